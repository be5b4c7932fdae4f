"""The async driver: requests run as tasks of the caller's event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Collection, Generator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, TypeVar

from votive.engine.config import Config
from votive.engine.dispatch import Computation, Dispatch, Work
from votive.engine.flight import Flight, Outcome
from votive.engine.loop import Update, VoteLoop
from votive.question import Question
from votive.result import Result
from votive.support.threads import awaited, compute, in_thread

U = TypeVar("U")


async def run_question(
    config: Config, question: Question, job_ended: threading.Event | None = None
) -> Result[Any]:
    loop = await compute(lambda: VoteLoop(config, question, job_ended))
    (result,) = [update async for update in drive(loop.run()) if isinstance(update, Result)]
    return result


def stream_question(config: Config, question: Question) -> AsyncGenerator[Update, None]:
    return drive(VoteLoop(config, question).run(tallies=True))


async def drive(steps: Generator[Work | U, None, None]) -> AsyncGenerator[U, None]:
    """Do the work that `steps` yields, and pass on everything else."""
    with closing(steps):
        while (step := await compute(lambda: next(steps, None))) is not None:
            if isinstance(step, Dispatch):
                await _make_requests(step)
            elif not isinstance(step, Computation):
                yield step
            elif not step.vote.cancelled():
                with suppress(Exception):
                    work = in_thread(step.work, daemon=False)
                    step.value = await asyncio.wait_for(work, step.vote.seconds_left())


async def _make_requests(dispatch: Dispatch) -> None:
    tasks: dict[asyncio.Task[Outcome], Flight] = {}
    try:
        while (flights := dispatch.take()) or tasks:
            tasks |= {asyncio.create_task(_request(flight)): flight for flight in flights}
            over = dispatch.vote.cancelled()
            wait = dispatch.grace() if over else dispatch.seconds_to_wait()
            done, _ = await asyncio.wait(tasks, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            if over and not done:
                return
            for task in done:
                dispatch.settle(tasks.pop(task), task.result())
    except BaseException:
        dispatch.vote.abandoned.set()
        raise
    finally:
        await cancel(tasks)


async def cancel(tasks: Collection[asyncio.Task[U]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


async def _request(flight: Flight) -> Outcome:
    outcome: Outcome = None
    timer: asyncio.Timeout | None = None
    awaited.set(None)
    tickets: dict[Future[None], asyncio.Future[None]] = {}
    try:
        with closing(flight.waits(asyncio.get_running_loop())) as waits:
            for each in waits:
                if not isinstance(each, Future):
                    await asyncio.sleep(each)
                    continue
                if each not in tickets:
                    tickets[each] = asyncio.wrap_future(each)
                await asyncio.wait([tickets[each]], timeout=flight.poll_interval)
        if (draw := flight.start()) is not None:
            async with (timer := asyncio.timeout(flight.timeout)):
                with flight.span.current():
                    outcome = flight.checked(await flight.state.backend.adraw(flight.opened, draw))
    except Exception as error:
        outcome = flight.timed_out() if timer and timer.expired() else error
    finally:
        flight.end(outcome, awaited.get())
    return outcome
