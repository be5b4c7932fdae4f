"""Check a finished Result's prose, and bring its confidence and its bill up to date."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

from votive.engine.config import Config
from votive.engine.judge import Judging, Work, judge_reports, with_judge_replies
from votive.engine.model_state import ModelState
from votive.engine.spending import cost_of, usage_of
from votive.question import Question
from votive.result import Result


def review(
    config: Config, question: Question, result: Result[Any], judging: Judging
) -> Generator[Work, Any, Result[Any]]:
    """Run the Voter's claim check on `result`, if it has one and there is a reply to check."""
    if config.claims is None or result.abstained:
        return result
    earlier = len(judging.states)
    consult = partial(judging.consult, config.judge(config.claims))
    result = yield from with_judge_replies(config.claims.review(result, question), consult)
    spent = judging.states[earlier:]
    reports = tuple(
        report.model_copy(update=_bill(report, [s for s in spent if s.backend is model]))
        for report, model in zip(result.models, config.models, strict=False)
    )
    confidence = config.confidence(result.evidence)
    judges = judge_reports(judging.states, config.models)
    # A draft's own judges were consulted in another run.
    judges = judges if earlier else (*result.judges, *judges)
    changes = _bill(result, spent) | {"models": reports, "judges": judges, "confidence": confidence}
    if not result.abstained and confidence < (config.min_confidence or 0):
        changes |= {"answer": None, "abstained": True, "abstain_reason": "low_confidence"}
    return result.model_copy(update=changes)


def _bill(before: Any, spent: Sequence[ModelState]) -> dict[str, Any]:
    """Add the judge's requests to the `usage` and `cost` of a Result or a ModelReport."""
    usage = usage_of(spent)
    parts = [(before.usage, before.cost), (usage, cost_of(spent))]
    costs = [cost for used, cost in parts if used.requests]
    return {
        "usage": before.usage + usage,
        "cost": sum(costs) if costs and None not in costs else None,
    }
