"""An evaluator that checks each claim of a response."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

# This comes first because it names the extra if LlamaIndex is missing.
from llama_index.votive.backend import LlamaIndexBackend, Models, as_voter

# isort: split
from llama_index.core import Settings
from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse
from llama_index.core.evaluation import BaseEvaluator, EvaluationResult
from llama_index.core.prompts.mixin import PromptDictType
from llama_index.core.schema import MetadataMode
from llama_index.votive.vote import llm_events

from votive import Claim, ClaimCheck, ConfigError, InputError, Question, Result, Voter
from votive.voter import config_of

__all__ = ["LlamaIndexBackend", "VotiveEvaluator"]

# The check needs only the passages, but a Question cannot be empty.
_NO_QUERY = "What do the passages say?"


class CheckedEvaluation(EvaluationResult):
    """An EvaluationResult with each claim's verdict. A claim's `sources` index `contexts`."""

    claims: tuple[Claim, ...] = ()
    cost: float | None = None


class VotiveEvaluator(BaseEvaluator):
    """Checks each claim of a response against its contexts, or else against fresh samples.

    `voter` is a Voter, or one or more LLMs, backends or model strings. Further keywords go to the
    Voter; `claims` is `ClaimCheck()` by default. `score` is the confidence, and a response passes
    if all its claims are supported and the score reaches `min_confidence`.
    """

    def __init__(self, voter: Models, *, min_confidence: float = 0, **options: Any) -> None:
        # It is not given to the Voter, which refuses one that its few samples could not reach.
        if not (isinstance(min_confidence, int | float) and 0 <= min_confidence <= 1):
            raise ConfigError(f"min_confidence must be from 0 to 1, not {min_confidence!r:.80}.")
        self.min_confidence = min_confidence
        own = config_of(voter).claims if isinstance(voter, Voter) else None
        options["claims"] = options.get("claims") or own or ClaimCheck()
        given = as_voter(voter, options)
        # Dropping a claim would take it out of the score, which is about the response as it is.
        self.voter = given.replace(claims=replace(options["claims"], unsupported="flag"))

    def evaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> CheckedEvaluation:
        question, outcome = _prepared(query, response, contexts)
        if question is None or response is None:
            return outcome
        with llm_events(Settings.callback_manager, self.voter, question) as end:
            end(result := self.voter.check(question, response))
        return _judged(outcome, result, self.min_confidence)

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> CheckedEvaluation:
        question, outcome = _prepared(query, response, contexts)
        if question is None or response is None:
            return outcome
        with llm_events(Settings.callback_manager, self.voter, question) as end:
            end(result := await self.voter.acheck(question, response))
        return _judged(outcome, result, self.min_confidence)

    def evaluate_response(
        self, query: str | None = None, response: RESPONSE_TYPE | None = None, **kwargs: Any
    ) -> CheckedEvaluation:
        """Check a response against what an LLM sees of its nodes, which includes their metadata."""
        return self.evaluate(query, *_parts(response))

    async def aevaluate_response(
        self, query: str | None = None, response: RESPONSE_TYPE | None = None, **kwargs: Any
    ) -> CheckedEvaluation:
        if isinstance(response, AsyncStreamingResponse):
            response = await response.get_response()
        return await self.aevaluate(query, *_parts(response))

    def _get_prompts(self) -> PromptDictType:
        return {}

    def _update_prompts(self, prompts: PromptDictType) -> None:
        """Do nothing: the judge's prompt belongs to the ClaimCheck."""


def _parts(response: RESPONSE_TYPE | None) -> tuple[str | None, list[str] | None]:
    if response is None:
        return None, None
    contexts = [source.node.get_content(MetadataMode.LLM) for source in response.source_nodes]
    # LlamaIndex prints an empty response as "None".
    return str(response) if getattr(response, "response", True) else "", contexts


def _prepared(
    query: str | None, response: str | None, contexts: Sequence[str] | None
) -> tuple[Question | None, CheckedEvaluation]:
    """Build the Question and the outcome so far. Without a Question, the outcome says why."""
    if not isinstance(response, str):
        raise InputError(f"response must be the text to check, not {response!r:.80}.")
    asked = query if query and query.strip() else None
    question = Question(asked or _NO_QUERY, context=contexts)
    listed = [contexts] if isinstance(contexts, str) else contexts
    outcome = CheckedEvaluation(query=query, response=response, contexts=listed)
    if not response.strip():
        return None, _invalid(outcome, "The response is empty.")
    if question.context == ():
        return None, _invalid(outcome, "The contexts hold no text to check the response against.")
    if question.context is None and asked is None:
        raise InputError("Give contexts to check the response against, or a query to sample.")
    return question, outcome


def _judged(
    outcome: CheckedEvaluation, result: Result[Any], min_confidence: float
) -> CheckedEvaluation:
    # A Question leaves out blank passages, which shifts the indexes.
    places = [place for place, text in enumerate(outcome.contexts or ()) if text.strip()]
    claims = tuple(
        claim.model_copy(update={"sources": tuple(places[index] for index in claim.sources)})
        for claim in result.claims
    )
    outcome.claims, outcome.cost = claims, result.cost
    failed = [claim for claim in claims if not claim.passed]
    if not claims:
        return _invalid(outcome, "The response makes no claim to check.")
    if failed and all(claim.verdict == "unchecked" for claim in failed):
        causes = " ".join(warning.message for warning in result.warnings)
        return _invalid(outcome, f"{len(failed)} of {len(claims)} claims are unchecked. {causes}")
    lines = [f"{len(claims) - len(failed)} of {len(claims)} claims are supported."]
    lines += [" ".join(f"{c.verdict}: {c.text} {c.note}".split()) for c in failed]
    outcome.passing = not (failed or result.abstained) and result.confidence >= min_confidence
    outcome.score, outcome.feedback = result.confidence, "\n".join(lines)
    return outcome


def _invalid(outcome: CheckedEvaluation, reason: str) -> CheckedEvaluation:
    outcome.invalid_reason = outcome.feedback = reason.strip()
    outcome.invalid_result, outcome.passing = True, False
    return outcome
