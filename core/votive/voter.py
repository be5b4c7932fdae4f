"""The Voter: the one object that users ask."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import aclosing, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from votive.answers.base import AnswerType
from votive.answers.text import Text
from votive.backends.base import Backend, Request
from votive.backends.spec import as_backend
from votive.engine import blocking, bulk
from votive.engine.config import Settings
from votive.engine.loop import Poll
from votive.engine.model_state import Limits
from votive.errors import VotiveError
from votive.question import Chat, Question, as_question
from votive.result import Result, Tally
from votive.sample import T
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Strategy
from votive.strategies.entropy import EntropySelection
from votive.strategies.stopping import Lead
from votive.support.checks import check_count

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration

Model = Backend[Any] | str
Prompt = str | Chat | Question
Images = Sequence[Any]
Context = str | Sequence[str] | None
# An exception stands in a Result's place only on request; the Any spares other callers a check.
Outcome = Result[Any] | Any
FilePath = str | os.PathLike[str]

_REMOTE_CONCURRENCY = 8


class Voter:
    """Asks `models` a question more than once, and returns one answer with a confidence.

    - `models`: one or a list, each a backend or `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `answer`: the answer type, `Text()` by default.
    - `strategy`: by default `AdaptiveTemperature(20, stop=Lead(4))` for one model, and
      `EntropySelection()` for several.
    - `reasoning`: False asks for the answer alone, which is cheaper.
    - `max_tokens`: the longest reply; None leaves it to the backend.
    - `seed`: makes a run repeat, as far as the backends allow.
    - `timeout`, `token_budget`: seconds and tokens per question. At either, the vote so far is
      returned with a warning.
    - `calibration`: a Calibration, or its file, that turns the confidence into P(correct).
    - `min_confidence`: abstain below it.

    One Voter serves many threads and event loops at once. Its pickle holds no weights or keys.
    """

    def __init__(
        self,
        models: Model | Sequence[Model],
        *,
        answer: AnswerType[Any] | None = None,
        strategy: Strategy | None = None,
        reasoning: bool = True,
        max_tokens: int | None = None,
        seed: int | None = None,
        timeout: float | None = None,
        token_budget: int | None = None,
        calibration: Calibration | FilePath | None = None,
        min_confidence: float | None = None,
    ) -> None:
        listed = models if isinstance(models, list | tuple) else [models] if models else []
        if not listed:
            raise VotiveError("No model was given. Pass one such as 'openai:NAME' or 'hf:NAME'.")
        self._strategy_given = strategy
        if strategy is None:
            one = len(listed) == 1
            strategy = AdaptiveTemperature(20, stop=Lead(4)) if one else EntropySelection()
        self._settings = Settings(
            models=tuple(map(as_backend, listed)),
            answer=Text() if answer is None else answer,
            strategy=strategy,
            reasoning=reasoning,
            max_tokens=max_tokens,
            seed=seed,
            timeout=timeout,
            token_budget=token_budget,
            calibration=None if calibration is None else _as_calibration(calibration),
            min_confidence=min_confidence,
        )

    @property
    def models(self) -> tuple[Backend[Any], ...]:
        return self._settings.models

    @property
    def answer(self) -> AnswerType[Any]:
        return self._settings.answer

    @property
    def strategy(self) -> Strategy:
        return self._settings.strategy

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        fields = dataclasses.fields(self._settings)
        return {field.name: getattr(self._settings, field.name) for field in fields if field.init}

    def replace(self, **changes: Any) -> Voter:
        """A Voter with some arguments changed. It shares this one's backends."""
        return Voter(**(self._arguments() | changes))

    def request(self, prompt: Prompt) -> Request:
        """What the models would be sent for `prompt`. Nothing is spent."""
        return self._settings.request(as_question(prompt))

    @overload
    def ask(
        self, prompt: Prompt, *, answer: AnswerType[T], images: Images = (), context: Context = None
    ) -> Result[T]: ...
    @overload
    def ask(
        self, prompt: Prompt, *, answer: None = None, images: Images = (), context: Context = None
    ) -> Result[Any]: ...
    def ask(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Result[Any]:
        """Vote on a string, a list of chat messages or a Question.

        `images` are paths, bytes, PIL images or URLs. `context` is the passages to answer from.
        """
        return self._ask(as_question(prompt, answer, images, context), self._limits())

    @overload
    async def aask(
        self, prompt: Prompt, *, answer: AnswerType[T], images: Images = (), context: Context = None
    ) -> Result[T]: ...
    @overload
    async def aask(
        self, prompt: Prompt, *, answer: None = None, images: Images = (), context: Context = None
    ) -> Result[Any]: ...
    async def aask(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Result[Any]:
        """`ask`, async. Cancelling it cancels the requests in flight."""
        events = self._adrive(as_question(prompt, answer, images, context), tallies=False)
        (result,) = [event async for event in events if isinstance(event, Result)]
        return result

    def stream(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Generator[Tally[Any] | Result[Any], None, None]:
        """`ask`, yielding the Tally after each round and then the Result."""
        poll = Poll(self._settings, as_question(prompt, answer, images, context))
        return blocking.drive(poll, self._limits(), tallies=True)

    def astream(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> AsyncGenerator[Tally[Any] | Result[Any], None]:
        """`stream`, async."""
        return self._adrive(as_question(prompt, answer, images, context), tallies=True)

    def ask_many(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> list[Outcome]:
        """One Result per item, in order.

        - `concurrency`: questions at once; by default 8, or 1 if all the models are local.
        - `progress`: True shows a bar on standard error; a function gets `(done, total)`.
        - `return_exceptions`: put a failed question's exception in its place. Without it, the
          other questions still run, and then a BatchError is raised that holds their results.
        - `record`: a file that keeps every sample, from which the same call resumes.

        After Ctrl-C, the KeyboardInterrupt's `results` holds those that had finished.
        """
        # Read first, so that a source that fails halfway does so before anything is spent.
        items = list(bulk.checked_items(items))
        with bulk.kept_if_interrupted(len(items)) as keep:
            outcomes = list(self._each(items, concurrency, progress, record, keep))
        return bulk.all_or_raise(outcomes, return_exceptions)

    async def aask_many(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> list[Outcome]:
        """`ask_many`, async."""
        items = list(bulk.checked_items(items))
        each = self.aask_each(
            items, concurrency=concurrency, progress=progress, return_exceptions=True, record=record
        )
        return bulk.all_or_raise([outcome async for outcome in each], return_exceptions)

    def ask_each(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> Generator[Outcome, None, None]:
        """`ask_many` as an iterator, for long jobs: it reads `items` lazily and keeps nothing.

        Without `return_exceptions`, a question's error is raised when its turn comes.
        """
        with closing(self._each(items, concurrency, progress, record)) as each:
            for outcome in each:
                yield bulk.one_or_raise(outcome, return_exceptions)

    async def aask_each(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> AsyncGenerator[Outcome, None]:
        """`ask_each`, async."""
        width = self._width(items, concurrency)

        async def ask(voter: Voter, item: Prompt) -> bulk.Outcome:
            try:
                return await voter.aask(item)
            except Exception as error:
                return error

        with self._job(items, progress, record) as (voter, items, advance):
            outcomes = bulk.in_order_async(partial(ask, voter), items, width, advance)
            async with aclosing(outcomes):
                async for outcome in outcomes:
                    yield bulk.one_or_raise(outcome, return_exceptions)

    def _each(
        self,
        items: Iterable[Prompt],
        concurrency: int | None,
        progress: bulk.Progress,
        record: FilePath | None,
        keep: bulk.Keep | None = None,
    ) -> Generator[bulk.Outcome, None, None]:
        """The outcomes in order. `keep` hears of each as soon as it is there."""
        width = self._width(items, concurrency)
        ended = threading.Event()

        def ask(voter: Voter, numbered: tuple[int, Prompt]) -> bulk.Outcome:
            index, item = numbered
            outcome: bulk.Outcome
            try:
                outcome = voter._ask(as_question(item), voter._limits(ended))
            except Exception as error:
                outcome = error
            if keep is not None and not ended.is_set():  # else the vote was cut short
                keep(index, outcome)
            return outcome

        with self._job(items, progress, record) as (voter, items, advance):
            try:
                yield from bulk.in_order(partial(ask, voter), enumerate(items), width, advance)
            finally:
                ended.set()

    def _arguments(self) -> dict[str, Any]:
        """`settings`, but a strategy that was left to the default is left to it again."""
        return {**self.settings, "strategy": self._strategy_given}

    def _limits(self, job_ended: threading.Event | None = None) -> Limits:
        return Limits(self._settings.timeout, self._settings.token_budget, job_ended)

    def _ask(self, question: Question, limits: Limits) -> Result[Any]:
        with closing(blocking.drive(Poll(self._settings, question), limits, tallies=False)) as run:
            return next(event for event in run if isinstance(event, Result))

    def _adrive(
        self, question: Question, *, tallies: bool
    ) -> AsyncGenerator[Tally[Any] | Result[Any], None]:
        from votive.engine import asynchronous  # asyncio is a third of the import time

        return asynchronous.drive(Poll(self._settings, question), self._limits(), tallies=tallies)

    def _width(self, items: Iterable[Any], concurrency: int | None) -> int:
        bulk.checked_items(items)
        if concurrency is None:
            return _REMOTE_CONCURRENCY if any(model.remote for model in self.models) else 1
        return check_count("concurrency", concurrency)

    @contextmanager
    def _job(
        self, items: Iterable[Prompt], progress: bulk.Progress, record: FilePath | None
    ) -> Iterator[tuple[Voter, Iterable[Prompt], Any]]:
        """The Voter and the items to run a bulk job with, and the call that advances its meter."""
        with bulk.progress_meter(
            progress, len(items) if isinstance(items, Sized) else None
        ) as tick:
            if record is None:
                yield self, items, tick
                return
            from votive.recording import recorded

            with recorded(self, items, record) as (voter, questions):
                yield voter, questions, tick

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Voter, **self._arguments()), ()

    def __repr__(self) -> str:
        return f"Voter({list(self._settings.names)}, strategy={self._settings.description})"


def _as_calibration(calibration: object) -> Calibration:
    from votive.confidence.calibration import Calibration

    if isinstance(calibration, str | os.PathLike):
        return Calibration.load(calibration)
    if not isinstance(calibration, Calibration):
        raise VotiveError(
            f"calibration must be a Calibration or its file's path, not {calibration!r:.80}."
        )
    return calibration
