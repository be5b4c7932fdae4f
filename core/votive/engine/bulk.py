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
from votive.engine.run import arun_question, run_question
from votive.errors import BatchError, InputError
from votive.question import Question, as_question
from votive.result import Result
from votive.support.checks import check_count
from votive.support.threads import spawn

if TYPE_CHECKING:
    import asyncio

Item = TypeVar("Item")
Task = TypeVar("Task", bound="Future[Outcome] | asyncio.Future[Outcome]")
Outcome = Result[Any] | Exception
Keep = Callable[[int, Outcome], None]
Progress = bool | Callable[[int, int | None], None]

# How far, in multiples of the concurrency, work may run ahead of one slow question.
_LOOKAHEAD = 16
_REMOTE_CONCURRENCY = 8


class BulkJob:
    """Runs many questions under one Config. A recording overrides `prepare` and `finish`."""

    def __init__(self, config: Config) -> None:
        self.config = config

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
                    outcome = run_question(self.config, question, ended)
                except Exception as error:
                    outcome = error
                outcome = self.finish(question, outcome)
            if keep is not None and not ended.is_set():  # else the vote was cut short
                keep(index, outcome)
            return outcome

        with progress_meter(progress, _length(items)) as advance:
            try:
                yield from in_order(ask, enumerate(self._prepared(items)), concurrency, advance)
            finally:
                ended.set()

    async def arun(
        self, items: Iterable[Any], concurrency: int, progress: Progress
    ) -> AsyncGenerator[Outcome, None]:
        async def ask(question: Question | Exception) -> Outcome:
            if isinstance(question, Exception):
                return question
            try:
                return self.finish(question, await arun_question(self.config, question))
            except Exception as error:
                return self.finish(question, error)

        with progress_meter(progress, _length(items)) as advance:
            outcomes = in_order_async(ask, self._prepared(items), concurrency, advance)
            async with aclosing(outcomes):
                async for outcome in outcomes:
                    yield outcome

    def _prepared(self, items: Iterable[Any]) -> Iterator[Question | Exception]:
        """An item that cannot be prepared fails alone, and in its turn."""
        for item in items:
            try:
                yield self.prepare(item)
            except Exception as error:
                yield error


def checked_concurrency(config: Config, concurrency: int | None) -> int:
    """Return how many questions to run at once."""
    if concurrency is None:
        return _REMOTE_CONCURRENCY if any(model.remote for model in config.models) else 1
    return check_count("concurrency", concurrency)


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
    """Yield a function that keeps an outcome, so that Ctrl-C loses none that was paid for."""
    outcomes: list[Outcome | None] = [None] * total
    try:
        yield outcomes.__setitem__
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["results"] = results = outcomes.copy()
        if finished := sum(outcome is not None for outcome in results):
            interrupt.add_note(
                f"{finished} of {total} questions had finished. They are in this exception's "
                "`results`, which is sys.last_value.results in a notebook."
            )
        raise


@contextmanager
def progress_meter(progress: Progress, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield the function to call when a question has ended."""
    if progress is True:
        from rich import progress as bars
        from rich.console import Console

        columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
        with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            yield partial(bar.advance, bar.add_task("Voting", total=total))
        return
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1
        if callable(progress):
            progress(done, total)

    yield advance


def in_order(
    ask: Callable[[Item], Outcome],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[], None],
) -> Generator[Outcome, None, None]:
    if concurrency == 1:
        for item in items:
            outcome = ask(item)
            advance()
            yield outcome
        return
    window = _Window((spawn(partial(ask, item)) for item in items), concurrency, advance)
    while running := window.fill():
        yield from window.settle(wait(running, return_when=FIRST_COMPLETED).done)


async def in_order_async(
    ask: Callable[[Item], Awaitable[Outcome]],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[], None],
) -> AsyncGenerator[Outcome, None]:
    import asyncio

    window = _Window((asyncio.ensure_future(ask(item)) for item in items), concurrency, advance)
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

    def __init__(self, jobs: Iterator[Task], concurrency: int, advance: Callable[[], None]) -> None:
        self.running: set[Task] = set()
        self._queue: deque[Task] = deque()
        self._jobs = jobs
        self._concurrency = concurrency
        self._advance = advance
        self._error: Exception | None = None

    def fill(self) -> set[Task]:
        """Start what there is room for, and return all that is running.

        If reading the items fails, that is raised after the questions that were already paid for.
        """
        ahead = self._concurrency * _LOOKAHEAD - len(self._queue)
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
            self._advance()
        while self._queue and self._queue[0] not in self.running:
            yield self._queue.popleft().result()
