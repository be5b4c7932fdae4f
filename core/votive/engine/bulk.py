"""Ask many questions at once, in order and in bounded memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from votive.engine.config import Config
from votive.engine.drivers import arun_question, cancel, run_question
from votive.engine.emitter import logger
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
_Numbered = tuple[int, Question | Exception]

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
        ended, total = threading.Event(), len(items) if isinstance(items, Sized) else None

        def ask(numbered: _Numbered) -> Outcome:
            try:
                outcome: Outcome = run_question(self.config, self._checked(numbered[1]), ended)
            except Exception as error:
                outcome = error
            # After the end, the vote was cut short.
            return self._finish(*numbered, outcome, None if ended.is_set() else keep)

        with progress_meter(progress, total) as advance:
            try:
                prepared = self._prepared(items)
                yield from in_order(ask, prepared, concurrency, lambda o: advance(_cost(o)), total)
            finally:
                ended.set()

    async def arun(
        self, items: Iterable[Any], concurrency: int, progress: Progress, keep: Keep | None = None
    ) -> AsyncGenerator[Outcome, None]:
        import asyncio  # it is a third of the import time

        # These questions end by being cancelled.
        never, total = threading.Event(), len(items) if isinstance(items, Sized) else None

        async def ask(index: int, question: Question | Exception) -> Outcome:
            try:
                outcome: Outcome = await arun_question(self.config, self._checked(question), never)
            except Exception as error:
                outcome = error
            return self._finish(index, question, outcome, keep)

        with progress_meter(progress, total) as advance:
            jobs = (asyncio.create_task(ask(*numbered)) for numbered in self._prepared(items))
            window = _Window(jobs, concurrency, total)
            try:
                while running := window.fill():
                    done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    for outcome in window.settle(done, lambda o: advance(_cost(o))):
                        yield outcome
            finally:
                await cancel(window.running)

    def _prepared(self, items: Iterable[Any]) -> Iterator[_Numbered]:
        """An item that cannot be prepared fails alone, and in its turn."""
        for index, item in enumerate(items):
            try:
                yield index, self.prepare(item)
            except Exception as error:
                yield index, error

    def _checked(self, question: Question | Exception) -> Question:
        if isinstance(question, Exception):
            raise question
        if (error := self._stopped_by) is not None:
            message = f"Not sent, as the job stopped at an earlier question. {error}"
            shared = ("retryable", "retry_after", "fatal", "status", "cause")
            raise BackendError(message, usage=Usage(), **{n: getattr(error, n) for n in shared})
        return question

    def _finish(
        self, index: int, question: Question | Exception, outcome: Outcome, keep: Keep | None
    ) -> Outcome:
        if self._stopped_by is None and isinstance(outcome, BackendError) and stops_job(outcome):
            self._stopped_by = outcome
            logger.warning("The job has stopped (%s). No more questions are sent.", outcome.cause)
        if isinstance(question, Question):
            outcome = self.finish(question, outcome)
        if keep is not None:
            keep(index, outcome)
        return outcome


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


def checked_items(items: Iterable[Item]) -> Iterable[Item]:
    # A table would give its column names, and each would be paid for as a question.
    is_table = hasattr(type(items), "columns")
    if is_table or isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(
            "Pass a list of prompts here, such as one column of a table, or use ask()."
        )
    return items


def one_or_raise(outcome: Outcome, return_exceptions: bool) -> Outcome:
    if isinstance(outcome, Exception) and not return_exceptions:
        raise outcome
    return outcome


@contextmanager
def collected(total: int, return_exceptions: bool) -> Iterator[list[Any]]:
    """Yield the list in which to put each outcome, so that no failure or Ctrl-C loses one."""
    outcomes: list[Any] = [None] * total
    try:
        yield outcomes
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
    failed = [index for index, outcome in enumerate(outcomes) if isinstance(outcome, Exception)]
    if failed and not return_exceptions:
        raise BatchError(
            f"{len(failed)} of {total} questions failed, first the one at index {failed[0]}: "
            f"{outcomes[failed[0]]} The other results are in this error's `results`; pass "
            "return_exceptions=True to get that list instead.",
            outcomes,
        ) from outcomes[failed[0]]


def in_order(
    ask: Callable[[Item], Outcome],
    items: Iterable[Item],
    concurrency: int,
    advance: Callable[[Outcome], None],
    total: int | None,
) -> Generator[Outcome, None, None]:
    if concurrency == 1:
        for outcome in map(ask, items):
            advance(outcome)
            yield outcome
        return
    window = _Window((spawn(partial(ask, item)) for item in items), concurrency, total)
    while running := window.fill():
        yield from window.settle(wait(running, return_when=FIRST_COMPLETED).done, advance)


class _Window(Generic[Task]):
    """Tracks the questions started but not yet yielded. Taking from `jobs` starts one."""

    def __init__(self, jobs: Iterator[Task], concurrency: int, total: int | None) -> None:
        self.running: set[Task] = set()
        self._queue: deque[Task] = deque()
        self._jobs, self._concurrency = jobs, concurrency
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

    def settle(self, done: Iterable[Task], advance: Callable[[Outcome], None]) -> Iterator[Outcome]:
        """Mark these jobs as done, and yield the outcomes that are next in order."""
        for job in done:
            self.running.remove(job)
            advance(job.result())
        while self._queue and self._queue[0] not in self.running:
            yield self._queue.popleft().result()


@contextmanager
def progress_meter(progress: Progress, total: int | None) -> Iterator[Advance]:
    """Yield the function to call when a question has ended, with its dollars if they are known."""
    if progress is not True:
        done = count(1)
        yield lambda _: progress(next(done), total) if callable(progress) else None
        return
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


def dollars_text(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.4f}"
