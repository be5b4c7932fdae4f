"""Ask many questions at once, in order and in bounded memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sized,
)
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import aclosing, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from votive.engine.config import Config
from votive.engine.emitter import logger
from votive.engine.run import arun_question, run_question
from votive.engine.traffic import unwrapped
from votive.errors import BackendError, BatchError, InputError
from votive.question import Question, as_question
from votive.result import Result
from votive.sample import Usage
from votive.support.checks import check_count
from votive.support.threads import in_thread, spawn

if TYPE_CHECKING:
    import asyncio


Item = TypeVar("Item")
Task = TypeVar("Task", bound="Future[Outcome] | asyncio.Future[Outcome]")
Outcome = Result[Any] | Exception
Keep = Callable[[int, Outcome], None]
Progress = bool | Callable[[int, int | None], None]
Advance = Callable[[float | None], None]

# How far work may run ahead of one slow question, where the source's length is not known.
_LOOKAHEAD = 4096
_REMOTE_CONCURRENCY = 8
_STOPPING_CAUSES = ("bad_key", "no_credit", "unknown_model", "unavailable")


class BulkJob:
    """Runs many questions under one Config. A recording overrides `prepare` and `finish`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._stopped_by: BackendError | None = None

    def prepare(self, item: Any) -> Question:
        """Turn an item into the Question to ask. Called in the items' order, from one thread."""
        return as_question(item)

    def finish(self, question: Question, outcome: Outcome) -> Outcome:
        """Return the outcome that the caller gets for a prepared question."""
        return outcome

    def run(
        self, items: Iterable[Any], concurrency: int, progress: Progress, keep: Keep | None = None
    ) -> Generator[Outcome, None, None]:
        """Yield the outcomes in order. `keep` is given each one as soon as it is there."""
        ended = threading.Event()

        def ask(numbered: tuple[int, Question | Exception]) -> Outcome:
            index, question = numbered
            outcome: Outcome
            if isinstance(question, Exception):
                outcome = question
            else:
                try:
                    self._check_not_stopped()
                    outcome = run_question(self.config, question, ended)
                except Exception as error:
                    outcome = error
                outcome = self._finish(question, outcome)
            if keep is not None and not ended.is_set():  # else the vote was cut short
                keep(index, outcome)
            return outcome

        total, numbered = _length(items), enumerate(self._prepared(items))
        with progress_meter(progress, total) as advance:
            try:
                yield from in_order(ask, numbered, concurrency, lambda o: advance(_cost(o)), total)
            finally:
                ended.set()

    async def arun(
        self, items: Iterable[Any], concurrency: int, progress: Progress, keep: Keep | None = None
    ) -> AsyncGenerator[Outcome, None]:
        never_set = threading.Event()  # these questions end by being cancelled

        async def ask(numbered: tuple[int, Question | Exception]) -> Outcome:
            index, question = numbered
            outcome: Outcome
            if isinstance(question, Exception):
                outcome = question
            else:
                try:
                    self._check_not_stopped()
                    outcome = await arun_question(self.config, question, never_set)
                except Exception as error:
                    outcome = error
                outcome = self._finish(question, outcome)
            if keep is not None:
                keep(index, outcome)
            return outcome

        total, numbered = _length(items), enumerate(self._prepared(items))
        with progress_meter(progress, total) as advance:
            outcomes = in_order_async(
                ask, numbered, concurrency, lambda o: advance(_cost(o)), total
            )
            async with aclosing(outcomes):
                async for outcome in outcomes:
                    yield outcome

    def _finish(self, question: Question, outcome: Outcome) -> Outcome:
        if self._stopped_by is None and isinstance(outcome, BackendError) and stops_job(outcome):
            self._stopped_by = outcome
            logger.warning("The job has stopped (%s). No more questions are sent.", outcome.cause)
        return self.finish(question, outcome)

    def _check_not_stopped(self) -> None:
        if (error := self._stopped_by) is not None:
            raise BackendError(
                f"Not sent, as the job stopped at an earlier question. {error}",
                retryable=error.retryable,
                retry_after=error.retry_after,
                fatal=error.fatal,
                usage=Usage(),
                status=error.status,
                cause=error.cause,
            )

    def _prepared(self, items: Iterable[Any]) -> Iterator[Question | Exception]:
        """An item that cannot be prepared fails alone, and in its turn."""
        for item in items:
            try:
                yield self.prepare(item)
            except Exception as error:
                yield error


def stops_job(error: BackendError) -> bool:
    """Tell if every later question would fail in the same way."""
    return error.cause in _STOPPING_CAUSES


def checked_concurrency(config: Config, concurrency: int | None) -> int:
    """Return how many questions to run at once: by default, enough to fill the narrowest model."""
    remote = [model for model in config.models if model.remote]
    if concurrency is None:
        if not remote and config.timeout is None:
            return min(unwrapped(model).questions_at_once() for model in config.models)
        # In a local model's batch each question takes longer, and could miss its deadline.
        narrowest = min(model.concurrency or 1 for model in remote or config.models)
        return max(narrowest, _REMOTE_CONCURRENCY if remote else 1)
    concurrency = check_count("concurrency", concurrency)
    for model in remote:
        if model.concurrency is not None and model.concurrency < concurrency:
            logger.warning(
                "The job has concurrency=%d, but the backend of %s has concurrency=%d, so no more "
                "requests than that run at once.",
                *(concurrency, model.name, model.concurrency),
            )
    return concurrency


async def achecked_concurrency(config: Config, concurrency: int | None) -> int:
    """Do the same without blocking the event loop, as a local model may have to read its files."""
    if concurrency is not None or any(model.remote for model in config.models):
        return checked_concurrency(config, concurrency)
    return await in_thread(lambda: checked_concurrency(config, None), daemon=False)


def _cost(outcome: Outcome) -> float | None:
    return outcome.cost if isinstance(outcome, Result) else 0.0


def _length(items: Iterable[Any]) -> int | None:
    return len(items) if isinstance(items, Sized) else None


def checked_items(items: Iterable[Item]) -> Iterable[Item]:
    # A table would give its column names, and each would be paid for as a question.
    if hasattr(type(items), "columns"):
        raise InputError("Pass a list of prompts here, such as one column of this table.")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError("Pass a list of prompts here, or use ask() for a single one.")
    return items


def one_or_raise(outcome: Outcome, return_exceptions: bool) -> Outcome:
    if isinstance(outcome, Exception) and not return_exceptions:
        raise outcome
    return outcome


def all_or_raise(outcomes: list[Outcome], return_exceptions: bool) -> list[Outcome]:
    failed = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, Exception)}
    if failed and not return_exceptions:
        index, first = next(iter(failed.items()))
        raise BatchError(
            f"{len(failed)} of {len(outcomes)} questions failed, first the one at index {index}: "
            f"{first} The other results are in this error's `results`; pass "
            "return_exceptions=True to get that list instead.",
            outcomes,
        ) from first
    return outcomes


@contextmanager
def kept_if_interrupted(total: int) -> Iterator[Keep]:
    """Yield a function that keeps an outcome, so that Ctrl-C or cancelling loses none."""
    outcomes: list[Outcome | None] = [None] * total
    try:
        yield outcomes.__setitem__
    except (Exception, GeneratorExit):
        raise
    except BaseException as interrupt:  # KeyboardInterrupt, or asyncio's CancelledError
        vars(interrupt)["results"] = results = outcomes.copy()
        if finished := sum(outcome is not None for outcome in results):
            interrupt.add_note(
                f"{finished} of {total} questions had finished. They are in this exception's "
                "`results`, which is sys.last_value.results in a notebook."
            )
        raise


def in_order(
    ask: Callable[[Item], Outcome],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[Outcome], None],
    total: int | None,
) -> Generator[Outcome, None, None]:
    if concurrency == 1:
        for item in items:
            outcome = ask(item)
            advance(outcome)
            yield outcome
        return
    jobs = (spawn(partial(ask, item)) for item in items)
    window = _Window(jobs, concurrency, advance, total)
    while running := window.fill():
        yield from window.settle(wait(running, return_when=FIRST_COMPLETED).done)


async def in_order_async(
    ask: Callable[[Item], Awaitable[Outcome]],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[Outcome], None],
    total: int | None,
) -> AsyncGenerator[Outcome, None]:
    import asyncio

    jobs = (asyncio.ensure_future(ask(item)) for item in items)
    window = _Window(jobs, concurrency, advance, total)
    try:
        while running := window.fill():
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for outcome in window.settle(done):
                yield outcome
    finally:
        for task in window.running:
            task.cancel()
        if window.running:
            await asyncio.wait(window.running)


class _Window(Generic[Task]):
    """Tracks the questions started but not yet yielded. Taking from `jobs` starts one."""

    def __init__(
        self,
        jobs: Iterator[Task],
        concurrency: int,
        advance: Callable[[Outcome], None],
        total: int | None,
    ) -> None:
        self.running: set[Task] = set()
        self._queue: deque[Task] = deque()
        self._jobs = jobs
        self._concurrency = concurrency
        self._advance = advance
        self._most_ahead = max(total or 0, _LOOKAHEAD, 2 * concurrency)
        self._error: Exception | None = None

    def fill(self) -> set[Task]:
        """Start what there is room for, and return all that is running.

        If reading the items fails, that is raised after the questions that were already paid for.
        """
        ahead = self._most_ahead - len(self._queue)
        try:
            for job in islice(self._jobs, min(self._concurrency - len(self.running), ahead)):
                self._queue.append(job)
                self.running.add(job)
        except Exception as error:
            self._error = error
        if self._error is not None and not self.running:
            raise self._error
        return self.running

    def settle(self, done: Iterable[Task]) -> Iterator[Outcome]:
        """Mark these jobs as done, and yield the outcomes that are next in order."""
        for job in done:
            self.running.remove(job)
            self._advance(job.result())
        while self._queue and self._queue[0] not in self.running:
            yield self._queue.popleft().result()


@contextmanager
def progress_meter(progress: Progress, total: int | None) -> Iterator[Advance]:
    """Yield the function to call when a question has ended, with its dollars if they are known."""
    if progress is True:
        with _bar(total) as advance:
            yield advance
        return
    done = 0

    def count(dollars: float | None) -> None:
        nonlocal done
        done += 1
        if callable(progress):
            progress(done, total)

    yield count


def dollars_text(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.4f}"


@contextmanager
def _bar(total: int | None) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    cost = bars.TextColumn("{task.fields[cost]}")
    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn(), cost)
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Voting", total=total, cost="")
        spent, complete = 0.0, True

        def advance(dollars: float | None) -> None:
            nonlocal spent, complete
            spent, complete = spent + (dollars or 0), complete and dollars is not None
            amount = dollars_text(spent)
            shown = "" if not spent else amount if complete else f"at least {amount}"
            bar.update(task, advance=1, cost=shown)

        yield advance
