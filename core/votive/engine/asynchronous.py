"""The async driver: requests run as tasks of the caller's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from votive.engine.dispatch import Dispatch
from votive.engine.flight import Flight
from votive.engine.limits import Limits
from votive.engine.model_state import Outcome
from votive.judging import Compute
from votive.support.threads import awaited, compute, in_thread

U = TypeVar("U")


async def drive(
    steps: Generator[Dispatch | Compute | U, Any, None], limits: Limits
) -> AsyncGenerator[U, None]:
    """Do the work that `steps` yields, and pass on everything else."""
    with closing(steps):
        try:
            outcome = None
            while True:
                if not (taken := await compute(partial(_advance, steps, outcome))):
                    return
                (step,) = taken
                outcome = None
                if isinstance(step, Dispatch):
                    await _dispatch(step)
                elif isinstance(step, Compute):
                    outcome = await _compute(step, limits)
                else:
                    yield step
        finally:
            limits.abandon()


def _advance(steps: Generator[U, Any, None], outcome: object) -> list[U]:
    """Return the next step, or none at the end: StopIteration cannot cross a thread."""
    try:
        return [steps.send(outcome)]
    except StopIteration:
        return []


async def _dispatch(dispatch: Dispatch) -> None:
    limits = dispatch.limits
    tasks: dict[asyncio.Task[Outcome], Flight] = {}
    try:
        while (flights := dispatch.take()) or tasks:
            tasks |= {asyncio.create_task(_request(flight)): flight for flight in flights}
            over = limits.cancelled()
            seconds = dispatch.grace() if over else dispatch.seconds_to_wait()
            done, _ = await asyncio.wait(
                tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            if over and not done:
                return
            for task in done:
                dispatch.settle(tasks.pop(task), task.result())
    except BaseException:
        limits.abandon()
        raise
    finally:
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)


async def _request(flight: Flight) -> Outcome:
    call = flight.call
    outcome: Outcome = None
    timer: asyncio.Timeout | None = None
    awaited.set(None)
    try:
        await _wait_turn(flight)
        if (draw := flight.start()) is not None:
            async with (timer := asyncio.timeout(flight.timeout)):
                with flight.span.current():
                    outcome = call.checked(await call.state.backend.adraw(call.opened, draw))
    except Exception as error:
        outcome = flight.timed_out() if timer and timer.expired() else error
    finally:
        flight.end(outcome, awaited.get())
    return outcome


async def _wait_turn(flight: Flight) -> None:
    tickets: dict[Future[None], asyncio.Future[None]] = {}
    with closing(flight.waits(asyncio.get_running_loop())) as waits:
        for each in waits:
            if not isinstance(each, Future):
                await asyncio.sleep(each)
                continue
            if each not in tickets:
                tickets[each] = asyncio.wrap_future(each)
            await asyncio.wait([tickets[each]], timeout=flight.poll_interval)


async def _compute(step: Compute, limits: Limits) -> Any:
    if limits.cancelled():
        return None
    try:
        return await asyncio.wait_for(in_thread(step.work, daemon=False), limits.seconds_left())
    except Exception:
        return None
