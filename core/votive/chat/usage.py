"""Split a Result's usage by the model that spent it, for a framework's usage callbacks."""

from __future__ import annotations

from typing import Any

from votive.answers.base import AnswerType
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.result import Result
from votive.sample import Usage
from votive.voter import Voter, config_of


def usage_by_model(
    voter: Voter, result: Result[Any], answer: AnswerType[Any] | None = None
) -> list[tuple[Backend[Any], Usage]]:
    """Return each model that answered a request, judges included, with what it spent.

    `answer` is the question's own answer type, if it has one. The parts add up to `result.usage`.
    """
    spent = [(model, r.usage) for model, r in zip(voter.models, result.models, strict=False)]
    config = config_of(voter)
    askers = (config.claims, answer or voter.answer)
    named = [*(asker and asker.judge_model for asker in askers), config.reader]
    for report in result.judges:
        judges = (as_backend(model) for model in named if model)
        judge = next((model for model in judges if model.name == report.name), voter.models[0])
        spent.append((judge, report.usage))
    return [(model, usage) for model, usage in spent if usage.requests or usage.total_tokens]
