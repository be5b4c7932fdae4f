"""The two drivers, which make a vote's requests.

The blocking one uses threads, or the caller's own where that is as good. The async one uses tasks
of the caller's event loop, and imports asyncio late, as that is a third of the import time.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from votive.answers.text import Prose
from votive.backends.base import Backend
from votive.engine.config import Config
from votive.engine.dispatch import Computation, Dispatch, Steps, Work, consult
from votive.engine.flight import Flight, Outcome
from votive.engine.loop import VoteLoop
from votive.engine.state import VoteState
from votive.judging import Consult
from votive.question import Question
from votive.result import Result
from votive.strategies.standard import MajorityVote
from votive.support.threads import awaited, compute, in_thread, spawn

if TYPE_CHECKING:
    from asyncio import Task

R = TypeVar("R")


def run_question(
    config: Config, question: Question, job_ended: threading.Event | None = None
) -> Result[Any]:
    """Vote on a question. Setting `job_ended` cuts the vote short."""
    updates = drive(VoteLoop(config, question, job_ended).run())
    (result,) = [update for update in updates if isinstance(update, Result)]
    return result


def consult_judge(
    judge: Backend[Any], step: Consult, job_ended: threading.Event | None = None
) -> str | None:
    """Put one step to `judge` outside a vote, with no limits. The reply is None if that fails."""
    vote = VoteState(Config((judge,), Prose(), MajorityVote(1)), None, job_ended)

    def steps() -> Generator[Work | str | None, None, None]:
        with closing(vote):
            yield (yield from consult(judge, step, vote))

    (reply,) = drive(steps())
    return reply


def run_steps(steps: Steps[R], judge: Callable[[Consult], str | None]) -> R:
    """Run a Reader's or a Grouping's steps outside a vote, with `judge` answering each Consult."""
    outcome = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            value: R = end.value
            return value
        outcome = judge(step) if isinstance(step, Consult) else computed(step.work, None)


def drive(steps: Generator[Work | R, None, None]) -> Generator[R, None, None]:
    """Do the work that `steps` yields, and pass on everything else."""
    with closing(steps):
        for step in steps:
            if isinstance(step, Dispatch):
                _make_requests(step)
            elif isinstance(step, Computation):
                step.value = computed(step.work, step.vote.seconds_left())
            else:
                yield step


def _make_requests(dispatch: Dispatch) -> None:
    vote = dispatch.vote
    done: queue.SimpleQueue[Flight] = queue.SimpleQueue()
    threads: dict[Flight, Future[Outcome]] = {}

    def start(flight: Flight) -> None:
        threads[flight] = spawn(partial(request, flight), daemon=flight.state.backend.remote)
        threads[flight].add_done_callback(lambda _: done.put(flight))

    def settle_next(seconds: float | None) -> None:
        with suppress(queue.Empty):
            if (flight := done.get(timeout=seconds)) in threads:
                dispatch.settle(flight, threads.pop(flight).result())

    try:
        while (flights := dispatch.take()) or threads:
            if len(flights) == 1 and not threads and not _may_be_left_behind(flights[0]):
                dispatch.settle(flights[0], request(flights[0]))
                continue
            for flight in flights:
                start(flight)
            if vote.cancelled():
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
        vote.abandoned.set()
        raise
    finally:
        for flight, thread in threads.items():
            if flight.started is not None:  # the others end as they see the cancellation
                flight.end(None, thread)


def _may_be_left_behind(flight: Flight) -> bool:
    return flight.state.backend.remote and bool(flight.timeout or flight.vote.config.timeout)


def request(flight: Flight) -> Outcome:
    """Make one request in this thread, after its waits."""
    outcome: Outcome = None
    try:
        with closing(flight.waits()) as waits:
            for each in waits:
                if isinstance(each, Future):
                    wait([each], flight.poll_interval)
                else:
                    flight.vote.abandoned.wait(each)
        if (draw := flight.start()) is not None:
            with flight.span.current():
                outcome = flight.checked(flight.state.backend.draw(flight.opened, draw))
    except Exception as error:
        outcome = error
    finally:
        flight.end(outcome)
    return outcome


def computed(work: Callable[[], Any], seconds: float | None) -> Any:
    """Return what `work` gives, or None if it fails or takes longer than `seconds`."""
    try:
        if seconds is None:
            return work()
        return spawn(work, daemon=False).result(seconds) if seconds else None
    except Exception:
        return None


async def arun_question(
    config: Config, question: Question, job_ended: threading.Event | None = None
) -> Result[Any]:
    loop = await compute(lambda: VoteLoop(config, question, job_ended))
    (result,) = [update async for update in adrive(loop.run()) if isinstance(update, Result)]
    return result


async def adrive(steps: Generator[Work | R, None, None]) -> AsyncGenerator[R, None]:
    """Do the work that `steps` yields, and pass on everything else."""
    import asyncio

    with closing(steps):
        while (step := await compute(lambda: next(steps, None))) is not None:
            if isinstance(step, Dispatch):
                await _amake_requests(step)
            elif not isinstance(step, Computation):
                yield step
            elif not step.vote.cancelled():
                with suppress(Exception):
                    work = in_thread(step.work, daemon=False)
                    step.value = await asyncio.wait_for(work, step.vote.seconds_left())


async def _amake_requests(dispatch: Dispatch) -> None:
    import asyncio

    tasks: dict[asyncio.Task[Outcome], Flight] = {}
    try:
        while (flights := dispatch.take()) or tasks:
            tasks |= {asyncio.create_task(_arequest(flight)): flight for flight in flights}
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


async def cancel(tasks: Collection[Task[R]]) -> None:
    import asyncio

    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


async def _arequest(flight: Flight) -> Outcome:
    import asyncio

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
