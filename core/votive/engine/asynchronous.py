"""The async driver: requests run as tasks of the caller's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from typing import Any, TypeVar

from votive.answers.grouping import Compute
from votive.engine.dispatch import Call, Dispatch, Outcome
from votive.engine.model_state import Limits
from votive.engine.semaphore import semaphore_of
from votive.support.threads import awaited, in_thread

U = TypeVar("U")


async def drive(
    steps: Generator[Dispatch | Compute | U, Any, None], limits: Limits
) -> AsyncGenerator[U, None]:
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
                    await _dispatch(step)
                elif isinstance(step, Compute):
                    outcome = await _compute(step, limits)
                else:
                    yield step
        finally:
            limits.abandon()


async def _dispatch(dispatch: Dispatch) -> None:
    limits = dispatch.limits
    tasks: dict[asyncio.Task[Outcome], Call] = {}
    try:
        while (calls := dispatch.take()) or tasks:
            tasks |= {asyncio.create_task(_request(call, dispatch)): call for call in calls}
            done = await _first_of(tasks, limits.seconds_left())
            if not (done := done or await _first_of(tasks, dispatch.grace())):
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


async def _first_of(
    tasks: dict[asyncio.Task[Outcome], Call], timeout: float | None
) -> set[asyncio.Task[Outcome]]:
    return (await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED))[0]


async def _request(call: Call, dispatch: Dispatch) -> Outcome:
    limits = dispatch.limits
    if call.delay:
        await asyncio.sleep(call.delay)
    backend = call.state.backend
    semaphore = semaphore_of(backend)
    ticket = semaphore.enter(asyncio.get_running_loop())
    awaited.set(None)
    try:
        if not ticket.done():
            await asyncio.wrap_future(ticket)
        if limits.cancelled() or call.state.down:
            return None
        return call.checked(await backend.adraw(call.opened, dispatch.start(call)))
    except Exception as error:
        return error
    finally:
        if (thread := awaited.get()) is None:
            semaphore.leave(ticket)
        else:
            semaphore.leave_after(ticket, thread)


async def _compute(step: Compute, limits: Limits) -> Any:
    if limits.cancelled():
        return None
    try:
        return await asyncio.wait_for(in_thread(step.work, daemon=False), limits.seconds_left())
    except Exception:
        return None
