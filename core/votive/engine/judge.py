"""Turn the `Consult` steps of an answer type into requests to a judge, without doing I/O."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from votive.backends.base import Backend, Request
from votive.engine.dispatch import Dispatch
from votive.engine.emitter import Emitter
from votive.engine.limits import Limits
from votive.engine.model_state import ModelState
from votive.engine.spending import cost_of, usage_of
from votive.judging import Compute, Consult
from votive.message import Message
from votive.result import ModelReport

R = TypeVar("R")
Work = Dispatch | Compute


def judge_request(step: Consult, question_id: str | None = None) -> Request:
    return Request(
        (Message("user", step.prompt),),
        max_tokens=step.max_tokens,
        question_id=question_id,
        purpose="judge",
    )


class Judging:
    """Consults judges for one question. `states` keeps what each request spent."""

    def __init__(
        self, limits: Limits, emitter: Emitter, seed: int | None, question_id: str | None
    ) -> None:
        self._limits = limits
        self._emitter = emitter
        self._seed = seed
        self._question_id = question_id
        self.states: list[ModelState] = []

    def consult(self, judge: Backend[Any], step: Consult) -> Generator[Dispatch, Any, str | None]:
        """Return the judge's reply, or None if the request failed or the reply is incomplete."""
        request = judge_request(step, self._question_id)
        state = ModelState(judge, judge.name, request, self._seed, judge.retries)
        self.states.append(state)
        state.open()
        with closing(state):
            dispatch = Dispatch([(state, 1, 0.0)], self._limits, self._emitter)
            yield dispatch
        replies = dispatch.finish()[state]
        return replies[0].text if replies and not replies[0].cut_off else None


def judge_reports(
    states: Sequence[ModelState], voters: Sequence[Backend[Any]]
) -> tuple[ModelReport, ...]:
    """Report what each judge spent. That of a judge which also votes is in its own report."""
    by_judge: dict[int, list[ModelState]] = {}
    for state in states:
        if not any(state.backend is voter for voter in voters):
            by_judge.setdefault(id(state.backend), []).append(state)
    return tuple(
        ModelReport(name=spent[0].name, samples=0, usage=usage_of(spent), cost=cost_of(spent))
        for spent in by_judge.values()
    )


def with_judge_replies(
    steps: Generator[Consult | Compute, Any, R],
    consult: Callable[[Consult], Generator[Dispatch, Any, str | None]],
) -> Generator[Work, Any, R]:
    """Run `steps`, answering each Consult through `consult` and passing each Compute on."""
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            value: R = end.value
            return value
        outcome = (yield from consult(step)) if isinstance(step, Consult) else (yield step)
