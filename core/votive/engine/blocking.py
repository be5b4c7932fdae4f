"""The blocking driver: requests run in threads, or in the caller's where that is as good."""

from __future__ import annotations

import queue
from collections.abc import Generator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from votive.engine.dispatch import Dispatch
from votive.engine.flight import Flight
from votive.engine.limits import Limits
from votive.engine.model_state import Outcome
from votive.judging import Compute
from votive.support.threads import spawn

U = TypeVar("U")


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
                    outcome = compute(step, limits)
                else:
                    yield step
        finally:
            limits.abandon()


def _dispatch(dispatch: Dispatch) -> None:
    limits = dispatch.limits
    done: queue.SimpleQueue[Flight] = queue.SimpleQueue()
    threads: dict[Flight, Future[Outcome]] = {}

    def report(flight: Flight, _: object) -> None:
        done.put(flight)

    def settle_next(seconds: float | None) -> None:
        with suppress(queue.Empty):
            if (flight := done.get(timeout=seconds)) in threads:
                dispatch.settle(flight, threads.pop(flight).result())

    try:
        while (flights := dispatch.take()) or threads:
            if len(flights) == 1 and not threads and not _may_be_left_behind(flights[0], limits):
                dispatch.settle(flights[0], request(flights[0], limits))
                continue
            for flight in flights:
                remote = flight.call.state.backend.remote
                threads[flight] = spawn(partial(request, flight, limits), daemon=remote)
                threads[flight].add_done_callback(partial(report, flight))
            if limits.cancelled():
                waiting = len(threads)
                settle_next(dispatch.grace())
                if len(threads) == waiting:
                    return
                continue
            waits = [dispatch.seconds_to_wait(), *(each.seconds_left() for each in threads)]
            settle_next(min((wait for wait in waits if wait is not None), default=None))
            for flight in [each for each in threads if each.seconds_left() == 0]:
                if not threads[flight].done():
                    flight.end(error := flight.timed_out(), threads.pop(flight))
                    dispatch.settle(flight, error)
    except BaseException:
        limits.abandon()
        raise
    finally:
        for flight, thread in threads.items():
            if flight.started is not None:  # the others end as they see the cancellation
                flight.end(None, thread)


def _may_be_left_behind(flight: Flight, limits: Limits) -> bool:
    remote = flight.call.state.backend.remote
    return remote and (flight.timeout is not None or limits.seconds_left() is not None)


def request(flight: Flight, limits: Limits) -> Outcome:
    """Make one request in this thread, after its waits."""
    call = flight.call
    outcome: Outcome = None
    try:
        with closing(flight.waits()) as waits:
            for each in waits:
                if isinstance(each, Future):
                    wait([each], flight.poll_interval)
                else:
                    limits.sleep(each)
        if (draw := flight.start()) is not None:
            with flight.span.current():
                outcome = call.checked(call.state.backend.draw(call.opened, draw))
    except Exception as error:
        outcome = error
    finally:
        flight.end(outcome)
    return outcome


def compute(step: Compute, limits: Limits) -> Any:
    try:
        if (seconds := limits.seconds_left()) is None:
            return step.work()
        return spawn(step.work, daemon=False).result(seconds) if seconds else None
    except Exception:
        return None
