"""Turn a round's orders, or the steps of a judge or a verifier, into requests, without doing I/O.

A driver calls `take` for the requests that may start, makes them, and reports each to `settle`,
until none is in flight. Here a round is split by what a backend can give at once, missing
samples are asked for again, failures are retried, and the limits are kept. Every sample has a fixed
position, so the order of arrival changes nothing.
"""

from __future__ import annotations

import json
import random
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from votive.answers.verifier import asking, verification_in
from votive.backends.base import Backend, Batch, Request
from votive.engine.flight import POLL_INTERVAL, Call, Flight, Outcome
from votive.engine.state import ModelState, Reserve, VoteState
from votive.errors import BackendError, VotiveError, wrap_exception
from votive.events import RequestFailed, RetryScheduled
from votive.judging import Compute, Consult
from votive.result import Result, Verification
from votive.sample import FORMERLY, PROPOSAL, TIMED_OUT, Caveat, Message, Sample, Usage

_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0
_LOCAL_GRACE = 1.0
_MOST_CORRECTIONS = 24
_FAILURES_TO_DROP_OUT = 3

_jitter = random.Random()


class Dispatch:
    def __init__(self, vote: VoteState, orders: Iterable[tuple[ModelState, int, float]]) -> None:
        self.vote = vote
        self._in_flight: dict[Flight, Reserve] = {}
        self._budget_reached = "token_budget"
        self._busy: Counter[ModelState | None] = Counter()
        self._pending: dict[ModelState, deque[Call]] = {}
        self._arrived: dict[ModelState, dict[int, Sample[Any]]] = {}
        self._timed_out: list[Call] = []
        self._interrupted: list[Call] = []
        for state, n, temperature in orders:
            call = Call(state, state.position, n, temperature)
            self._pending.setdefault(state, deque()).append(call)
            self._arrived[state] = {}
            state.position += n

    def carry(self, other: Dispatch) -> None:
        """Make the requests of `other` beside these. Its own `finish` still gives its samples."""
        self._pending |= other._pending
        self._arrived |= other._arrived

    def take(self, *, at_once: bool = False) -> list[Flight]:
        """Return the requests that may start now. A batch takes them all, however many."""
        if self.vote.cancelled():
            return []
        flights = []
        for state, pending in self._pending.items():
            while pending and not state.down and (at_once or self._busy[state.lane] < state.width):
                call = pending[0]
                most = min(call.n, state.max_n or call.n)
                reserve = self.vote.affordable(state, most, self._in_flight.values())
                self._budget_reached = reserve.limit or self._budget_reached
                if (n := reserve.n) == 0:
                    break
                pending.popleft()
                if n < call.n:
                    pending.appendleft(call._replace(position=call.position + n, n=call.n - n))
                    call = call._replace(n=n)
                self._busy[state.lane] += 1
                flights.append(Flight(call, self.vote))
                self._in_flight[flights[-1]] = reserve
        return flights

    def seconds_to_wait(self) -> float | None:
        """Return how long a driver may wait before it checks `vote.cancelled` again."""
        left = self.vote.seconds_left()
        # The clock may be stopped with next to no time left.
        wait = max(left, POLL_INTERVAL / 10) if left else left
        return min(wait or 1.0, 1.0) if self.vote.in_job and wait != 0 else wait

    def settle(self, flight: Flight, outcome: Outcome) -> None:
        reserve = self._in_flight.pop(flight)
        self._busy[flight.state.lane] -= 1
        if isinstance(outcome, Batch):
            self._receive(flight, outcome)
        elif isinstance(outcome, BackendError):
            if outcome.cause == "timeout":
                self.vote.forfeit(reserve)
            self._fail(flight, outcome)
        elif isinstance(outcome, VotiveError):
            raise outcome
        elif outcome is None:
            self._pending[flight.state].append(flight.call)
        else:
            self._fail(flight, wrap_exception(outcome))

    def grace(self) -> float:
        """Return the extra seconds that a local model gets to hand in its unfinished replies."""
        return _LOCAL_GRACE if self._busy[None] else 0.0

    def finish(self) -> dict[ModelState, list[Sample[Any]]]:
        """End the round, and return each model's samples in the order of request."""
        unsent = any(calls and not state.down for state, calls in self._pending.items())
        if self._in_flight or unsent:
            self.vote.reached = "deadline" if self.vote.cancelled() else self._budget_reached
        for state, arrived in self._arrived.items():
            most = 1 if state.traffic.health.dropouts else _FAILURES_TO_DROP_OUT
            if not arrived and state.failures_in_a_row >= most:
                state.down = True
        self._count_timeouts()
        return {state: [got[p] for p in sorted(got)] for state, got in self._arrived.items()}

    def _count_timeouts(self) -> None:
        """Put an unreadable sample in the place of each that took too long.

        Long replies are the ones that time out, so leaving them out would hand the vote to the
        short ones. That cannot happen if no reply came at all, or none of this round by the
        deadline.
        """
        running = [flight.call for flight in self._in_flight if flight.started is not None]
        late = [call for call in (*running, *self._interrupted) if self._arrived[call.state]]
        for call in (*late, *(call for call in self._timed_out if call.state.usage.requests)):
            lost: Sample[Any] = Sample(
                text="", temperature=call.temperature, cut_off=True, finish_reason=TIMED_OUT
            )
            positions = range(call.position, call.position + call.n)
            self._arrived[call.state].update(dict.fromkeys(positions, lost))

    def _receive(self, flight: Flight, batch: Batch) -> None:
        call, state, samples = flight.call, flight.state, batch.samples[: flight.call.n]
        if state.variants:
            # A replayed sample keeps the variant that it was drawn with.
            own = {"variant": flight.variant}
            samples = [s.model_copy(update=own) if s.variant is None else s for s in samples]
        self.vote.spend(state, batch.usage, samples)
        state.warnings.extend(batch.warnings)
        self._arrived[state].update(enumerate(samples, call.position))
        if batch.response_id:
            state.responses.append((batch.response_id, samples))
        if samples:
            state.failures_in_a_row = 0
        elif call.corrections >= _MOST_CORRECTIONS:
            self._fail(flight, BackendError("Its replies held no samples.", fatal=True))
            return
        if missing := call.n - len(samples):
            position = call.position + len(samples)
            corrections = 0 if samples else call.corrections + 1
            rest = Call(state, position, missing, call.temperature, 0.0, call.attempt, corrections)
            self._pending[state].appendleft(rest)

    def _fail(self, flight: Flight, error: BackendError) -> None:
        call, state, emit = flight.call, flight.state, self.vote.emitter.emit
        self.vote.spend(state, usage := error.usage or Usage(failed_requests=1))
        if usage != Usage():  # else it was held back, and never sent
            facts = error.status, error.retryable, error.fatal
            emit(RequestFailed, state.name, call.attempt, *facts)
        if self.vote.cancelled():
            self._pending[state].append(call)
            self._interrupted.append(call)
            return
        if error.cause == "over_token_limit" and call.n > 1:
            state.traffic.lower_n(state.prompt_tokens, call.n // 2)
            self._pending[state].appendleft(call)
            return
        state.failures_in_a_row += 1
        again = None
        if not state.down:
            state.error, state.down = error, error.fatal
            if error.retryable:
                again = flight.retry(error, _backoff(call.attempt, error))
        if again is not None:
            emit(RetryScheduled, state.name, again.attempt, again.delay or error.retry_after or 0.0)
            self._pending[state].appendleft(again)
        elif error.cause == "timeout":
            self._timed_out.append(call)


@dataclass
class Computation:
    """Slow work on this machine. A driver sets `value`, unless it fails or the deadline passes."""

    work: Callable[[], Any]
    vote: VoteState
    value: Any = None


Work = Dispatch | Computation


def _backoff(attempt: int, error: BackendError) -> float:
    delay: float = min(_FIRST_BACKOFF * 2 ** min(attempt, 16), _LONGEST_BACKOFF)
    delay *= _jitter.uniform(0.5, 1)
    return delay if error.retry_after is None else error.retry_after + _jitter.uniform(0, delay / 4)


R = TypeVar("R")
Steps = Generator[Consult | Compute, Any, R]
Doing = Generator[Work, None, R]
_Asking = Generator[Dispatch, None, Sample[Any] | BackendError | None]

# Thinking counts towards a token limit. A local model gets less room: it holds memory for the whole
# limit, and a small one that cannot judge tends to write until it is stopped.
_THINKING_TOKENS, _LOCAL_THINKING_TOKENS = 8000, 512
_MAY_BE_A_PARAMETER = (None, "too_long", "over_token_limit")


def judge_request(step: Consult, question_id: str | None = None) -> Request:
    """Return the part of a judge's request by which a recording finds its reply."""
    keys = {FORMERLY: step.formerly, PROPOSAL: step.proposal}
    extra = {name: text for name, text in keys.items() if text}
    messages = (Message("user", step.prompt, step.images, extra=extra),)
    return Request(messages, question_id=question_id, purpose="judge")


def judged(steps: Steps[R], judge: Backend[Any], vote: VoteState) -> Doing[R]:
    """Run `steps`, and put each Consult to `judge`."""
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            value: R = end.value
            return value
        if isinstance(step, Compute):
            yield (computation := Computation(step.work, vote))
            outcome = computation.value
        else:
            outcome = yield from consult(judge, step, vote)


def consult(judge: Backend[Any], step: Consult, vote: VoteState) -> Doing[str | None]:
    """Return the judge's reply, or None if it failed, is incomplete or cannot be afforded."""
    reply = yield from _ask(judge, step, vote)
    return None if not isinstance(reply, Sample) or reply.cut_off else reply.text


def _ask(judge: Backend[Any], step: Consult, vote: VoteState) -> _Asking:
    """Return the judge's sample, or its error, or None if a limit stopped the request.

    A judge that refuses the schema, or so high a token limit, is asked again without it.
    """
    schema = step.schema if "schema" in judge.supports else None
    thinking = _THINKING_TOKENS if judge.remote else _LOCAL_THINKING_TOKENS
    while True:
        # Some providers bill the schema as a part of the prompt.
        room, budget = vote.reply_room(judge, step.prompt + json.dumps(schema))
        # A reply that is cut off would be paid for and give nothing.
        if room < step.reply_tokens / 2:
            vote.reached = budget
            return None
        # Without a budget, a server that refused the limit applies its own.
        limit = int(min(room, step.reply_tokens + thinking)) if thinking or budget else None
        request = replace(
            judge_request(step, vote.emitter.question_id),
            max_tokens=limit,
            schema=schema,
            options=step.options if "options" in judge.supports else (),
            allowed_replies=(schema,) if schema else (),
        )
        state = vote.add(judge, request)
        state.open()
        yield (dispatch := Dispatch(vote, [(state, 1, 0.0)]))
        state.close()
        replies, error = dispatch.finish()[state], state.error
        # A judge that saw only a part of its prompt has no verdict.
        if replies and all(warning.code != "prompt_truncated" for warning in state.warnings):
            if replies[0].cut_off and limit == room:
                vote.reached = budget
            return replies[0]
        if not error or error.retryable or error.cause not in _MAY_BE_A_PARAMETER:
            return error
        if thinking and re.search(r"(?i)tokens|too long|context (length|window)", str(error)):
            thinking = 0
        elif schema:
            schema = None
        else:
            return error


class Verifier:
    """Asks `judge` whether an answer to `request` is right."""

    def __init__(self, judge: Backend[Any], request: Request, vote: VoteState) -> None:
        self._judge, self._request, self._vote = judge, request, vote
        self._begun: dict[str, _Asking] = {}

    def begin(self, given: Sequence[Sample[Any]], dispatch: Dispatch) -> None:
        """Verify a call that the caller already has beside the first round, as it usually wins."""
        if given and given[0].tool_calls:
            step = asking(self._request.messages, self._request.tools, given[0])
            steps = _ask(self._judge, step, self._vote)
            if (own := next(steps, None)) is not None:
                dispatch.carry(own)
                self._begun[step.prompt] = steps

    def verified(self, draft: Result[Any], *, may_pass: bool = True) -> Doing[Result[Any]]:
        """Add the verdict on the draft's answer. With no verdict, the score counts as 0.

        Unless the draft `may_pass`, nothing new is asked. A verdict that is already paid for still
        helps the person who takes over, but it cannot raise the confidence.
        """
        if draft.answer is None or not (may_pass or self._begun):
            return draft
        # A set of labels, or a reply that is only being checked, is no sample's answer.
        calls = draft.winner.tool_calls if draft.winner else ()
        proposal: Sample[Any] = Sample(text="", answer=draft.answer, tool_calls=calls)
        step = asking(self._request.messages, self._request.tools, proposal)
        if not (may_pass or step.prompt in self._begun):
            return draft
        reply = yield from self._begun.get(step.prompt) or _ask(self._judge, step, self._vote)
        warnings = draft.warnings
        if not isinstance(reply, Sample) or (found := verification_in(reply)) is None:
            why = reply or "No time or budget was left."
            if isinstance(reply, Sample):
                why = f"Its reply, {reply.text[:80]!r}, gives no risk and no clear probability."
            found = Verification(problem=f"The verifier {self._judge.name} gave no verdict. {why}")
            warnings += (Caveat(code="verifier_failed", message=found.problem),)
        score = min(found.score or 0.0, 1.0 if may_pass else 0.5)
        evidence = draft.evidence.model_copy(update={"verified": score})
        changes = {"verification": found, "evidence": evidence, "warnings": warnings}
        return draft.model_copy(update=changes)
