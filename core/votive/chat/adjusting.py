"""Adapt a Voter to a call that asks for something other than it was set up for."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from votive.engine.task import check_readable
from votive.errors import ConfigError
from votive.question import Question
from votive.result import Result
from votive.sample import Caveat
from votive.voter import Voter, config_of

# Each copy is reused, since a Voter remembers its judges and which of its models are down.
_without_examples: WeakKeyDictionary[Voter, Voter] = WeakKeyDictionary()


def for_question(voter: Voter, question: Question) -> Voter:
    """Leave out worked examples that would teach a reply of the wrong answer type."""
    config = config_of(voter)
    try:
        check_readable(config.examples, question.answer or voter.answer, config.reasoning)
    except ConfigError:
        if voter not in _without_examples:
            _without_examples[voter] = voter.replace(examples=())
        return _without_examples[voter]
    return voter


def with_mismatch(result: Result[Any], voter: Voter, question: Question) -> Result[Any]:
    """Warn if a fitted calibration was applied to tools or to another answer type."""
    calibration = config_of(voter).calibration
    if calibration is None or calibration.is_default:
        return result
    other = question.answer is not None and repr(question.answer) != repr(voter.answer)
    if not (other or question.tools):
        return result
    warning = Caveat(
        code="calibration_mismatch",
        message="The request has tools or an answer type of its own. Unless the calibration was "
        "fitted on such questions, the confidence may be off, and its promise does not hold.",
    )
    return result.model_copy(update={"warnings": (*result.warnings, warning)})


async def vote_on(voter: Voter, question: Question) -> Result[Any]:
    """Ask a client's question, which may bring its own tools or answer type."""
    result = await for_question(voter, question).aask(question)
    return with_mismatch(result, voter, question)
