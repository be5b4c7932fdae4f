"""The blocking driver: requests run in threads, or in the caller's where that is as good."""

from __future__ import annotations

import queue
from collections.abc import Generator
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from votive.answers.grouping import Compute
from votive.engine.dispatch import Call, Dispatch, Outcome
from votive.engine.model_state import Limits
from votive.engine.semaphore import semaphore_of
from votive.support.threads import spawn

U = TypeVar("U")

# How often a waiting thread checks whether its question has been abandoned.
_POLL_INTERVAL = 0.1


def drive(
    steps: Generator[Dispatch | Compute | U, Any, None], limits: Limits
) -> Generator[U, None, None]:
    """Do the work that `steps` yields, and pass on everything else."""
    with closing(steps):
        try:
            outcome = None
            while True:
                try:
                    step = steps.send(outcome)
                except StopIteration:
                    return
                outcome = None
                if isinstance(step, Dispatch):
                    _dispatch(step)
                elif isinstance(step, Compute):
                    outcome = _compute(step, limits)
                else:
                    yield step
        finally:
            limits.abandon()


def _dispatch(dispatch: Dispatch) -> None:
    limits = dispatch.limits
    done: queue.SimpleQueue[tuple[Call, Future[Outcome]]] = queue.SimpleQueue()

    def report(call: Call, future: Future[Outcome]) -> None:
        done.put((call, future))

    while (calls := dispatch.take()) or dispatch.in_flight:
        # A lone request needs no thread, unless it might have to be left behind at a deadline.
        if len(calls) == len(dispatch.in_flight) == 1 and not (
            calls[0].state.backend.remote and limits.seconds_left() is not None
        ):
            dispatch.settle(calls[0], _request(calls[0], dispatch))
            continue
        for call in calls:
            future = spawn(partial(_request, call, dispatch), daemon=call.state.backend.remote)
            future.add_done_callback(partial(report, call))
        try:
            call, future = done.get(timeout=limits.seconds_left())
        except queue.Empty:
            try:
                call, future = done.get(timeout=dispatch.grace())
            except queue.Empty:
                return
        dispatch.settle(call, future.result())


def _request(call: Call, dispatch: Dispatch) -> Outcome:
    limits = dispatch.limits
    if call.delay:
        limits.sleep(call.delay)
    backend = call.state.backend
    semaphore = semaphore_of(backend)
    ticket = semaphore.enter()
    try:
        while not ticket.done() and not limits.cancelled():
            if not wait([ticket], _POLL_INTERVAL).done:
                semaphore.overtake_if_stuck(ticket)
        if limits.cancelled() or call.state.down:
            return None
        return call.checked(backend.draw(call.opened, dispatch.start(call)))
    except Exception as error:
        return error
    finally:
        semaphore.leave(ticket)


def _compute(step: Compute, limits: Limits) -> Any:
    try:
        if (seconds := limits.seconds_left()) is None:
            return step.work()
        return spawn(step.work, daemon=False).result(seconds) if seconds else None
    except Exception:
        return None
