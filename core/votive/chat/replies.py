"""Turn a Result into what a component gives: a reply with its metadata, or a tool's report."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from numbers import Number
from typing import Any

from pydantic import BaseModel, Field

from votive.answers.base import AnswerType, SetAnswerType
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.errors import ConfigError
from votive.parsing.prose import declining_prose
from votive.result import AbstainReason, Result, as_text
from votive.sample import Sample, ToolCall, Usage
from votive.voter import Voter, config_of

ABSTAIN_MESSAGE = "I cannot give a reliable answer to that."
"""The default reply to a user when a vote abstains, whatever the reason."""

_REASONS: dict[AbstainReason, str] = {
    "unreadable": "too few replies gave a readable answer",
    "low_confidence": "the confidence is too low",
    "not_in_context": "the documents do not say",
    "no_sources": "no documents were found",
    "declined": "the model declined to answer",
    "unsupported": "the reply makes claims that nothing supports",
    "prompt_truncated": "the prompt was too long for the model",
    "uncalibrated": "the calibration does not cover this question",
}


def adds_nothing(answer: AnswerType[Any]) -> bool:
    """Tell if an answer type has no instruction of its own, and so takes a reply as written."""
    return answer.instruction is ... and not answer.instruct(reasoning=True, grounded=True)


def abstain_sentence(reason: AbstainReason) -> str:
    """Say that there is no reliable answer, and why. An agent's tool returns this sentence."""
    return f"No reliable answer: {_REASONS[reason]}."


@dataclass(frozen=True)
class ShownReply:
    """The reply that a component gives its user."""

    text: str
    tool_calls: tuple[ToolCall, ...]
    """Each has an id."""
    metadata: dict[str, Any]
    """The vote in JSON values, as `vote_metadata` gives it."""
    result: Result[Any]
    sample: Sample[Any] | None = None
    """The sample that is shown; None for the `abstain_message`."""
    streamed: bool = False
    """Its text has come before it in a stream."""


def new_text(piece: str | ShownReply) -> str:
    """Return the text that a piece of a stream adds."""
    return piece if isinstance(piece, str) else "" if piece.streamed else piece.text


@dataclass(frozen=True)
class ReplyPolicy:
    """Turns a Result into the reply of a component that stands in for a chat model.

    - `abstain_message`: the reply in place of an answer that is withheld.
    - `own_words`: True shows the model's own words when it declines or says that the context does
      not tell, and False never does. None shows them, unless they are votive's own marker.
    - `stream_first`: a stream shows one sample at once, and ends with the verdict on it.
    """

    abstain_message: str = ABSTAIN_MESSAGE
    own_words: bool | None = None
    stream_first: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.abstain_message, str):
            raise ConfigError(
                f"abstain_message must be a sentence, not {self.abstain_message!r:.80}."
            )
        if not isinstance(self.own_words, bool | None):
            raise ConfigError(f"own_words must be True, False or None, not {self.own_words!r:.80}.")

    def show(
        self, result: Result[Any], answer: AnswerType[Any] | None = None, *, one_call: bool = False
    ) -> ShownReply:
        """Build the reply. `answer` is the vote's answer type; `one_call` keeps one tool call."""
        if not result.abstained:
            return self.show_leader(result, answer, one_call=one_call)
        as_written = answer is not None and adds_nothing(answer)
        wanted = self.own_words
        if wanted is None:
            wanted = as_written or result.abstain_reason == "declined"
        words = _own_words(result, as_written=as_written) if wanted else ""
        sample = result.winner if words and as_written else None
        metadata = vote_metadata(result, answer)
        return ShownReply(words or self.abstain_message, (), metadata, result, sample)

    def show_leader(
        self, result: Result[Any], answer: AnswerType[Any] | None, *, one_call: bool
    ) -> ShownReply:
        metadata = vote_metadata(result, answer)
        winner = result.winner
        if winner is None or not winner.tool_calls:
            return ShownReply(result.prose, (), metadata, result, winner)
        calls = with_ids(winner.tool_calls[: 1 if one_call else None])
        # `prose` falls back on the calls' JSON when no words came with them.
        text = "" if result.prose == str(result) else result.prose
        return ShownReply(text, calls, metadata, result, winner)


def with_ids(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    return tuple(
        call if call.id else call.model_copy(update={"id": f"call_{uuid.uuid4().hex[:24]}"})
        for call in calls
    )


def _own_words(result: Result[Any], *, as_written: bool) -> str:
    """Return the words in which the model declined, if it did."""
    winner = result.winner
    if result.abstain_reason not in ("declined", "not_in_context"):
        return ""
    if winner is not None and winner.refused and winner.finish_reason not in (None, "refusal"):
        return ""  # what came before a content filter stopped the reply is no refusal
    return result.text if as_written else declining_prose(result.text)


_ALWAYS = ("answer", "confidence", "kind", "calibrated", "abstained", "abstain_reason", "cost")
_WHERE_PRESENT = ("claims", "field_agreement", "not_compared", "verification")


def vote_metadata(result: Result[Any], answer: AnswerType[Any] | None = None) -> dict[str, Any]:
    """Describe a Result in JSON values, for the metadata of a framework's message or response.

    Metadata is streamed, logged and checkpointed, so it holds no words of a losing sample. The
    samples are left out. A losing candidate keeps its votes, but its answer only if that is one of
    the options of the `answer` type. In a vote that some answer won, numbers and tool calls are
    kept too, so that a person can review what was proposed.
    """
    vote = json.loads(result.model_dump_json(exclude={"samples", "text", "edited_text"}))
    fixed_options = answer is not None and answer.option_count is not None
    answered = result.abstain_reason in (None, "low_confidence", "uncalibrated", "unsupported")
    calls = {sample.candidate for sample in result.samples if sample.tool_calls}
    for place, candidate in enumerate(result.candidates):
        is_option = isinstance(candidate.answer, Enum) or (
            fixed_options and not isinstance(candidate.answer, list)
        )
        is_value = isinstance(candidate.answer, Number) or place in calls
        if not (is_option or (answered and (place == 0 or is_value))):
            vote["candidates"][place]["answer"] = None
    if isinstance(answer, SetAnswerType) and not fixed_options and result.candidates:
        kept = set(map(as_text, result.candidates[0].answer or ()))
        vote["field_agreement"] = {k: v for k, v in vote["field_agreement"].items() if k in kept}
    return {
        **{name: vote[name] for name in _ALWAYS},
        "warnings": [warning.code for warning in result.warnings],
        **{name: vote[name] for name in _WHERE_PRESENT if vote[name]},
        "vote": vote,
    }


def usage_by_model(
    voter: Voter, result: Result[Any], answer: AnswerType[Any] | None = None
) -> list[tuple[Backend[Any], Usage]]:
    """Return each model that answered a request, judges included, with what it spent.

    `answer` is the question's own answer type, if it has one. The parts add up to `result.usage`.
    """
    spent = [(model, r.usage) for model, r in zip(voter.models, result.models, strict=False)]
    config = config_of(voter)
    askers = (config.claims, answer or voter.answer)
    named = [*(asker and asker.judge_model for asker in askers), config.reader, config.verifier]
    for report in result.judges:
        judges = (as_backend(model) for model in named if model)
        judge = next((model for model in judges if model.name == report.name), voter.models[0])
        spent.append((judge, report.usage))
    return [(model, usage) for model, usage in spent if usage.requests or usage.total_tokens]


# The arguments of a tool that votes. A docstring here would be sent to the agent, in the schema.
class ToolArguments(BaseModel):
    question: str = Field(description="The whole question, with every fact needed to answer it.")
    choices: list[str] | None = Field(
        default=None, description="The possible answers, if it must be one of two or more."
    )


def tool_report(
    result: Result[Any], details: Iterable[str] = (), *, own_words: bool | None = None
) -> str:
    """Write what a tool returns to an agent: the answer, its confidence, then the `details`.

    `own_words` is that of ReplyPolicy. Each entry is kept to one line, so that a model's or a
    document's text cannot add an entry.
    """
    shown = ReplyPolicy(own_words=own_words).show(result)
    reason = result.abstain_reason
    if reason is None:
        lines = [f"Answer: {result.prose if result.claims else result}"]
    else:
        lines = [abstain_sentence(reason)]
        if shown.text != ABSTAIN_MESSAGE:
            lines.append(f"The model said: {shown.text}")
    # Agreement that the documents do not say would read as confidence in an answer.
    if reason in (None, "low_confidence"):
        lines.append(f"Confidence: {result.confidence:.2f} ({_basis(result)})")
    if reason is None:
        lines += [
            f"Claim {claim.verdict}: {claim.text} {claim.note}"
            for claim in result.claims
            if not claim.passed and claim.end > claim.start
        ]
    return "\n".join(" ".join(line.split()) for line in (*lines, *details))


def _basis(result: Result[Any]) -> str:
    if result.claims:
        passed = sum(claim.passed for claim in result.claims)
        counts = f"{passed} of {len(result.claims)} claims supported"
    else:
        votes = result.candidates[0].votes if result.candidates else 0
        counts = f"{votes} of {len(result.samples)} samples agree"
    if result.calibrated:
        return f"{counts}; the chance that it is right"
    return f"{counts}; a measure of {'support' if result.claims else 'agreement'}"
