"""Asking many questions at once, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from votive.errors import BatchError, VotiveError
from votive.result import Result
from votive.support.threads import spawn

if TYPE_CHECKING:
    import asyncio

Item = TypeVar("Item")
Job = TypeVar("Job", bound="Future[Outcome] | asyncio.Future[Outcome]")
Outcome = Result[Any] | Exception
Keep = Callable[[int, Outcome], None]
Progress = bool | Callable[[int, int | None], None]

# How far, in multiples of the concurrency, work may run ahead of one slow question.
_LOOKAHEAD = 16


def checked_items(items: Iterable[Item]) -> Iterable[Item]:
    # A table would give its column names, and each would be paid for as a question.
    if hasattr(type(items), "columns"):
        raise VotiveError("Pass a list of prompts here, such as one column of this table.")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise VotiveError("Pass a list of prompts here, or use ask() for a single one.")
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
    """Gives the function that keeps an outcome, so that Ctrl-C loses none that was paid for."""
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
    """Gives the function to call when a question has ended."""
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


class _Window(Generic[Job]):
    """The questions that have started and not been handed over. Taking from `jobs` starts one."""

    def __init__(self, jobs: Iterator[Job], concurrency: int, advance: Callable[[], None]) -> None:
        self.running: set[Job] = set()
        self._queue: deque[Job] = deque()
        self._jobs = jobs
        self._concurrency = concurrency
        self._advance = advance
        self._error: Exception | None = None

    def fill(self) -> set[Job]:
        """Start what there is room for, and give all that is running.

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

    def settle(self, done: Iterable[Job]) -> Iterator[Outcome]:
        """The outcomes whose turn has come, now that these jobs are `done`."""
        for job in done:
            self.running.remove(job)
            self._advance()
        while self._queue and self._queue[0] not in self.running:
            yield self._queue.popleft().result()
