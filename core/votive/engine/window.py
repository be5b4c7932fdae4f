"""Run many questions at once, and yield their outcomes in order."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from votive.result import Result
from votive.support.threads import spawn

if TYPE_CHECKING:
    import asyncio

Item = TypeVar("Item")
Task = TypeVar("Task", bound="Future[Outcome] | asyncio.Future[Outcome]")
Outcome = Result[Any] | Exception

# How far work may run ahead of one slow question, where the source's length is not known.
_LOOKAHEAD = 4096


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
