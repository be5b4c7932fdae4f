"""Asking many questions at once, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from votive.errors import VotiveError
from votive.result import Result
from votive.threads import spawn

Item = TypeVar("Item")
Outcome = Result[Any] | Exception
Progress = bool | Callable[[int, int | None], None]

# How far, in multiples of the concurrency, work may run ahead of one slow question.
_LOOKAHEAD = 16


class BatchError(VotiveError):
    """Some questions of `ask_many` failed. `results` holds each one's Result or exception."""

    def __init__(self, message: str, results: Iterable[Outcome] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def raise_if_failed(outcomes: list[Outcome]) -> None:
    failed = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, Exception)}
    if failed:
        index, first = next(iter(failed.items()))
        raise BatchError(
            f"{len(failed)} of {len(outcomes)} questions failed, first the one at index {index}: "
            f"{first} The other results are in this error's `results`; pass "
            "return_exceptions=True to get that list instead.",
            outcomes,
        ) from first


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
    waiting, queue = iter(items), deque[Future[Outcome]]()
    running: set[Future[Outcome]] = set()
    while True:
        while _has_room(len(running), len(queue), concurrency):
            if (item := next(waiting, _END)) is _END:
                break
            queue.append(spawn(partial(ask, item)))
            running.add(queue[-1])
        if not queue:
            return
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for _ in done:
            advance()
        while queue and queue[0] not in running:
            yield queue.popleft().result()


async def in_order_async(
    ask: Callable[[Item], Awaitable[Outcome]],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[], None],
) -> AsyncGenerator[Outcome, None]:
    import asyncio

    waiting, queue = iter(items), deque[asyncio.Future[Outcome]]()
    running: set[asyncio.Future[Outcome]] = set()
    try:
        while True:
            while _has_room(len(running), len(queue), concurrency):
                if (item := next(waiting, _END)) is _END:
                    break
                queue.append(asyncio.ensure_future(ask(item)))
                running.add(queue[-1])
            if not queue:
                return
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for _ in done:
                advance()
            while queue and queue[0] not in running:
                yield queue.popleft().result()
    finally:
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)


_END: Any = object()


def _has_room(running: int, queued: int, concurrency: int) -> bool:
    return running < concurrency and queued < concurrency * _LOOKAHEAD
