"""Check a reply that the user already has. Samples are drawn only if there are no passages."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from votive.answers.prose import Prose
from votive.claims.claim_check import ClaimCheck
from votive.engine import run
from votive.engine.config import Config
from votive.errors import InputError
from votive.parsing.thinking import visible
from votive.question import Question
from votive.result import ModelReport, Result
from votive.support.surrogates import encodable


def check(config: Config, question: Question, reply: str) -> Result[Any]:
    """Return `reply` as a Result with its claims. Without `config.claims`, use `ClaimCheck()`."""
    draft, start = _draft(config, question, reply), time.monotonic()
    if not question.sources:
        draft = _with_samples(draft, run.run_question(*_sampling(config, question, reply)))
    return run.review_result(_reviewing(config, draft, start), question, draft)


async def acheck(config: Config, question: Question, reply: str) -> Result[Any]:
    draft, start = _draft(config, question, reply), time.monotonic()
    if not question.sources:
        draft = _with_samples(draft, await run.arun_question(*_sampling(config, question, reply)))
    return await run.areview_result(_reviewing(config, draft, start), question, draft)


def _draft(config: Config, question: Question, reply: object) -> Result[Any]:
    if not isinstance(reply, str):
        raise InputError(f"reply must be a string, not {type(reply).__name__}. Pass its text.")
    text = encodable(reply)
    # Offsets stay true to the reply as it was given, unless it holds a reasoning block.
    prose = text if visible(text).split() == text.split() else visible(text)
    return Result(
        id=question.id,
        answer=prose,
        text=text,
        edited_text=prose,
        confidence=0,
        calibrated=config.calibration is not None,
        stop_reason="checked",
        models=tuple(ModelReport(name=name, samples=0) for name in config.names),
    )


def _sampling(config: Config, question: Question, reply: str) -> tuple[Config, Question]:
    """Set up a vote on prose, in which the reply cannot bear itself out."""
    answer = question.answer or config.answer
    plain = replace(config, claims=None, calibration=None, min_confidence=None)
    return plain, replace(
        question,
        answer=answer if isinstance(answer, Prose) else Prose(),
        samples=[sample for sample in question.samples if sample.text != reply],
    )


def _with_samples(draft: Result[Any], vote: Result[Any]) -> Result[Any]:
    if vote.abstain_reason == "no_sources":
        return vote.model_copy(update={"text": draft.text})
    kept = ("strategy", "candidates", "rounds", "models", "usage", "cost", "warnings", "samples")
    return draft.model_copy(update={name: getattr(vote, name) for name in kept})


def _reviewing(config: Config, draft: Result[Any], start: float) -> Config:
    """Leave the judge what the sampling has not used of the question's limits."""
    left: dict[str, Any] = {} if config.claims else {"claims": ClaimCheck()}
    if draft.samples and config.timeout:
        left["timeout"] = max(0.001, config.timeout - (time.monotonic() - start))
    if draft.samples and config.token_budget:
        left["token_budget"] = max(1, config.token_budget - draft.usage.total_tokens)
    if draft.cost and config.max_cost:
        left["max_cost"] = max(1e-9, config.max_cost - draft.cost)
    return replace(config, **left) if left else config
