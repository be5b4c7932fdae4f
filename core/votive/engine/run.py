"""The engine's entry points: run a question, or consult a judge."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

from votive.backends.base import Backend
from votive.engine import blocking
from votive.engine.config import Config
from votive.engine.dispatch import Dispatch
from votive.engine.emitter import Emitter
from votive.engine.judge import Judging, with_judge_replies
from votive.engine.limits import Limits
from votive.engine.loop import Update, VoteLoop
from votive.judging import Compute, Consult
from votive.question import Question
from votive.result import Result
from votive.support.threads import compute

R = TypeVar("R")


def run_question(
    config: Config, question: Question, job_ended: threading.Event | None = None
) -> Result[Any]:
    """Vote on a question. Setting `job_ended` cuts the vote short."""
    with closing(stream_question(config, question, job_ended, tallies=False)) as updates:
        return next(update for update in updates if isinstance(update, Result))


async def arun_question(
    config: Config, question: Question, job_ended: threading.Event | None = None
) -> Result[Any]:
    updates = await compute(lambda: astream_question(config, question, job_ended, tallies=False))
    (result,) = [update async for update in updates if isinstance(update, Result)]
    return result


def stream_question(
    config: Config,
    question: Question,
    job_ended: threading.Event | None = None,
    *,
    tallies: bool = True,
) -> Generator[Update, None, None]:
    """Check the question at once; then yield a Tally after each round, and last the Result."""
    limits = config.limits(job_ended)
    return blocking.drive(VoteLoop(config, question, limits).run(tallies=tallies), limits)


def astream_question(
    config: Config,
    question: Question,
    job_ended: threading.Event | None = None,
    *,
    tallies: bool = True,
) -> AsyncGenerator[Update, None]:
    from votive.engine import asynchronous  # asyncio is a third of the import time

    limits = config.limits(job_ended)
    return asynchronous.drive(VoteLoop(config, question, limits).run(tallies=tallies), limits)


def consult_judge(
    judge: Backend[Any], step: Consult, job_ended: threading.Event | None = None
) -> str | None:
    """Put one step to `judge` outside a vote. The reply is None if that fails."""
    limits = Limits(None, None, job_ended)
    judging = Judging(limits, Emitter(None, None), None, None)
    return _run(judging.consult(judge, step), limits)


def run_steps(
    steps: Generator[Consult | Compute, Any, R], judge: Callable[[Consult], str | None]
) -> R:
    """Run a Reader's or a Grouping's steps outside a vote, with `judge` answering each Consult."""

    def consult(step: Consult) -> Generator[Dispatch, Any, str | None]:
        yield from ()
        return judge(step)

    return _run(with_judge_replies(steps, consult), Limits(None, None))


def _run(work: Generator[Dispatch | Compute, Any, R], limits: Limits) -> R:
    def value() -> Generator[Dispatch | Compute | tuple[R], Any, None]:
        yield ((yield from work),)

    ((result,),) = blocking.drive(value(), limits)
    return result
