"""Turn `Consult` steps into requests to a judge, within the budgets, without doing I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from votive.backends.base import Backend, Request
from votive.engine.dispatch import Dispatch
from votive.engine.emitter import Emitter
from votive.engine.limits import Limits
from votive.engine.model_state import ModelState
from votive.engine.spending import cost_of, reply_room, usage_of
from votive.errors import BackendError
from votive.judging import Compute, Consult
from votive.message import FORMERLY, PROPOSAL, Message
from votive.result import ModelReport
from votive.sample import Sample

R = TypeVar("R")
Work = Dispatch | Compute

# Thinking counts towards a token limit. A local model gets less room: it holds memory for the whole
# limit, and a small one that cannot judge tends to write until it is stopped.
_THINKING_TOKENS, _LOCAL_THINKING_TOKENS = 8000, 512


def judge_request(step: Consult, question_id: str | None = None) -> Request:
    """Return the part of a judge's request by which a recording finds its reply."""
    keys = {FORMERLY: step.formerly, PROPOSAL: step.proposal}
    extra = {name: text for name, text in keys.items() if text}
    messages = (Message("user", step.prompt, step.images, extra=extra),)
    return Request(messages, question_id=question_id, purpose="judge")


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
        """Return the judge's reply, or None if it failed, is incomplete or cannot be afforded."""
        reply = yield from self.reply(judge, step)
        return None if not isinstance(reply, Sample) or reply.cut_off else reply.text

    def reply(
        self, judge: Backend[Any], step: Consult
    ) -> Generator[Dispatch, Any, Sample[Any] | BackendError | None]:
        """Return the judge's sample, or its error, or None if a limit stopped the request.

        A judge that refuses the schema, or so high a token limit, is asked again without it.
        """
        schema = step.schema if "schema" in judge.supports else None
        thinking = _THINKING_TOKENS if judge.remote else _LOCAL_THINKING_TOKENS
        while True:
            # Some providers bill the schema as a part of the prompt.
            room, budget = reply_room(judge, self._limits, step.prompt + json.dumps(schema))
            # A reply that is cut off would be paid for and give nothing.
            if room < step.reply_tokens / 2:
                self._limits.reached = budget
                return None
            # Without a budget, a server that refused the limit applies its own.
            limit = int(min(room, step.reply_tokens + thinking)) if thinking or budget else None
            request = replace(
                judge_request(step, self._question_id),
                max_tokens=limit,
                schema=schema,
                options=step.options if "options" in judge.supports else (),
                allowed_replies=(schema,) if schema else (),
            )
            reply, error = yield from self._send(judge, request)
            if reply is not None:
                if reply.cut_off and limit == room:
                    self._limits.reached = budget
                return reply
            if error is None or not _may_refuse_a_parameter(error):
                return error
            if thinking and re.search(r"(?i)tokens|too long|context (length|window)", str(error)):
                thinking = 0
            elif schema:
                schema = None
            else:
                return error

    def _send(
        self, judge: Backend[Any], request: Request
    ) -> Generator[Dispatch, Any, tuple[Sample[Any] | None, BackendError | None]]:
        state = ModelState(judge, judge.name, request, self._seed, judge.retries)
        self.states.append(state)
        state.open()
        with closing(state):
            dispatch = Dispatch([(state, 1, 0.0)], self._limits, self._emitter)
            yield dispatch
        # A judge that saw only a part of its prompt has no verdict.
        whole = all(warning.code != "prompt_truncated" for warning in state.warnings)
        replies = dispatch.finish()[state]
        return next(iter(replies if whole else ()), None), state.error


def _may_refuse_a_parameter(error: BackendError) -> bool:
    return not error.retryable and error.cause in (None, "too_long", "over_token_limit")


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
