"""The Voter: the one object that users ask."""

from __future__ import annotations

import inspect
import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
from functools import cache, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import votive.engine as engine
from votive.answers.base import AnswerType
from votive.backends.base import Backend, Request
from votive.backends.spec import as_backend
from votive.engine.config import Config, MismatchError, check_calibration, checked_examples
from votive.errors import ConfigError, InputError
from votive.events import Event
from votive.question import Chat, Question, as_question, with_prior
from votive.result import Result, Tally
from votive.sample import T
from votive.strategies.base import Strategy
from votive.strategies.standard import DEFAULT_FOR_SEVERAL, first_default
from votive.support.checks import encodable

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration
    from votive.engine.claim_check import ClaimCheck

Model = Backend[Any] | str
Prompt = str | Chat | Question
Images = Sequence[Any]
Context = str | Sequence[str] | None
# An exception stands in a Result's place only on request; the Any spares other callers a check.
Outcome: TypeAlias = "Result[Any] | Any"
FilePath = str | os.PathLike[str]

# Under this many tokens, reasoning would be cut off before its answer.
_ROOM_TO_REASON = 64


class Voter:
    """Asks `models` a question more than once, and returns one answer with a confidence.

    - `models`: one or a list, each a backend or `"openai:NAME"` or `"hf:NAME_OR_FOLDER"`.
    - `answer`: the answer type, `Semantic()` by default.
    - `strategy`: by default `AdaptiveTemperature(20, stop=Lead(4))` for one model, and
      `EntropySelection(stop=Lead(8), majority_wins=True)` for several.
    - `reasoning`: False asks for the answer alone, which is cheaper. So does a `max_tokens`
      under 64, which leaves no room to reason.
    - `max_tokens`: the longest reply; None leaves it to the backend.
    - `seed`: makes a run repeat, as far as the backends allow.
    - `timeout`, `token_budget`, `max_cost`: seconds, tokens and dollars per question. At any of
      them, the vote so far is returned with a warning.
    - `calibration`: a Calibration, or its file, that turns the confidence into P(correct). It is
      refused if it was fitted on another setup.
    - `min_confidence`: abstain below it.
    - `on_event`: called with each event of `votive.events`, possibly from several threads.
    - `reader`: a model that restates the replies that could not be read.
    - `claims`: a ClaimCheck, which checks each claim of the reply. By default the whole reply is
      then the answer, and one that fails is drawn again.
    - `verify`: True, or a model, checks the leading answer in one more request. True uses the first
      of `models`. The score enters the confidence, and `Result.verification` holds it.
    - `system`, `task`, `examples`: a system prompt, what to do with each prompt, and
      `(input, answer)` pairs. They come before every question.
    - `log`: a file to which each question and Result is added, under the Result's `id`.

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
        on_event: Callable[[Event], object] | None = None,
        max_cost: float | None = None,
        reader: Model | None = None,
        claims: ClaimCheck | None = None,
        verify: Model | bool = False,
        system: str | None = None,
        task: str | None = None,
        examples: Iterable[tuple[str, Any]] | Mapping[str, Any] = (),
        log: FilePath | None = None,
    ) -> None:
        listed = models if isinstance(models, list | tuple) else [models] if models else []
        if not listed:
            raise ConfigError("No model was given. Pass one such as 'openai:NAME' or 'hf:NAME'.")
        defaults = {"answer"} if answer is None else set()
        if claims is not None:
            if not isinstance(claims, engine.claim_check.ClaimCheck):
                raise ConfigError(f"claims must be ClaimCheck() or None, not {claims!r:.80}.")
            answer = claims.default_answer() if answer is None else answer
        calibration = None if calibration is None else _as_calibration(calibration)
        if strategy is None:
            defaults.add("strategy")
            strategy = first_default(len(listed), claims is not None)
            # Only the default for several models has changed, and a calibration keeps its own.
            is_kept = calibration is not None and calibration.strategy == strategy.describe()
            if len(listed) > 1 and claims is None and not is_kept:
                strategy = DEFAULT_FOR_SEVERAL
        if reasoning is True and isinstance(max_tokens, Integral) and max_tokens < _ROOM_TO_REASON:
            defaults.add("reasoning")
            reasoning = False
        models, examples = tuple(map(as_backend, listed)), checked_examples(examples)
        answer = _default_answer() if answer is None else answer
        reader = None if reader is None else as_backend(reader)
        verify = bool(verify) if isinstance(verify, bool | None) else as_backend(verify)
        if log is not None:
            from votive.storage.log import Log

            log = log if isinstance(log, Log) else Log(log)
        arguments = {name: value for name, value in locals().items() if name in ARGUMENTS}
        self._config = Config(**arguments, defaults=frozenset(defaults))
        check_calibration(self._config)

    @property
    def models(self) -> tuple[Backend[Any], ...]:
        return self._config.models

    @property
    def answer(self) -> AnswerType[Any]:
        return self._config.answer

    @property
    def strategy(self) -> Strategy:
        return self._config.strategy

    @property
    def settings(self) -> dict[str, Any]:
        """Return the constructor's arguments, by name."""
        return {name: getattr(self._config, name) for name in ARGUMENTS}

    def replace(self, **changes: Any) -> Voter:
        """Return a Voter with some arguments changed. It shares this one's backends."""
        copy = Voter(**(self._arguments() | changes))
        copy._config.judges.update(self._config.judges)
        return copy

    def save(self, path: FilePath) -> None:
        """Write the whole setup as JSON, without keys, `on_event` or `log`."""
        from votive.storage.descriptions import save_voter

        # With claims, the default answer type and way of drawing have no public names.
        resolved = {} if self._config.claims else {"strategy": self.strategy, "answer": self.answer}
        defaults = sorted(self._config.defaults & resolved.keys())
        save_voter(path, self._arguments() | resolved | {"defaults": defaults or None})

    @classmethod
    def load(cls, path: FilePath, **changes: Any) -> Voter:
        """Read a file that `save` wrote. No code from it is run.

        `changes` replace its arguments, and supply those parts that were your own code.
        """
        from votive.storage.descriptions import load_arguments

        arguments = load_arguments(path, changes)
        # A component has its own defaults, so what the user never chose must stay open to it.
        for name in set(arguments.pop("defaults") or ()) - changes.keys():
            if repr(arguments[name]) == repr(cls(arguments["models"]).settings[name]):
                arguments[name] = None
        try:
            return cls(**arguments)
        except MismatchError:
            # Earlier releases saved such Voters. They open, and their Results are not calibrated.
            if changes or "on_mismatch" in arguments["calibration"].model_fields_set:
                raise
            arguments["calibration"] = lenient(arguments["calibration"])
            return cls(**arguments)

    def request(self, prompt: Prompt) -> Request:
        """Return what the models would be sent for `prompt`. Nothing is spent."""
        return self._config.request(as_question(prompt))

    def ask(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[T] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Result[T]:
        """Vote on a string, a list of chat messages or a Question.

        `images` are paths, bytes, PIL images or URLs. `context` is the passages to answer from.
        """
        question = as_question(prompt, answer, images, context)
        return engine.drivers.run_question(self._config, question)

    async def aask(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[T] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Result[T]:
        """Do the same as `ask`, asynchronously. Cancelling it cancels the requests in flight."""
        question = as_question(prompt, answer, images, context)
        return await engine.drivers.arun_question(self._config, question)

    def check(self, prompt: Prompt, reply: str, context: Context = None) -> Result[str]:
        """Check the claims of a `reply` that you already have.

        With `context`, they are checked against those passages, and nothing is sampled. Without
        it, they are checked against the prompt and new samples. `ClaimCheck()` is used if the
        Voter has none. The reply is never replaced: under "retry", its claims are flagged.
        """
        return engine.drivers.run_question(*self._to_check(prompt, reply, context))

    async def acheck(self, prompt: Prompt, reply: str, context: Context = None) -> Result[str]:
        """Do the same as `check`, asynchronously."""
        return await engine.drivers.arun_question(*self._to_check(prompt, reply, context))

    def stream(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> Generator[Tally[Any] | Result[Any], None, None]:
        """Vote like `ask`, yielding a Tally after each round and then the Result."""
        vote = engine.loop.VoteLoop(self._config, as_question(prompt, answer, images, context))
        return engine.drivers.drive(vote.run(tallies=True))

    def astream(
        self,
        prompt: Prompt,
        *,
        answer: AnswerType[Any] | None = None,
        images: Images = (),
        context: Context = None,
    ) -> AsyncGenerator[Tally[Any] | Result[Any], None]:
        """Do the same as `stream`, asynchronously."""
        vote = engine.loop.VoteLoop(self._config, as_question(prompt, answer, images, context))
        return engine.drivers.adrive(vote.run(tallies=True))

    def ask_many(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: engine.bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
        batch: bool = False,
    ) -> list[Outcome]:
        """Return one Result per item, in order.

        - `concurrency`: questions at once; by default as many as the backends take, and at least
          8 if any model is remote.
        - `progress`: True shows a bar on standard error; a function gets `(done, total)`.
        - `return_exceptions`: put a failed question's exception in its place. Without it, the
          other questions still run, and then a BatchError is raised that holds their results.
        - `record`: a file that keeps every sample, from which the same call resumes.
        - `batch`: use OpenAI's Batch API, at half the price. Each round may take a day, so give
          `record` too.

        After Ctrl-C, the KeyboardInterrupt's `results` holds those that had finished.
        """
        # Read first, so that a source that fails halfway does so before anything is spent.
        items = list(engine.bulk.checked_items(items))
        with engine.bulk.collected(len(items), return_exceptions) as outcomes:
            keep = outcomes.__setitem__
            if batch:
                from votive.storage.recorder import ask_in_batches

                ask_in_batches(self._config, items, concurrency, progress, record, keep)
            else:
                width = engine.bulk.checked_concurrency(self._config, concurrency)
                with self._job(record) as job:
                    outcomes[:] = job.run(items, width, progress, keep)
        return outcomes

    async def aask_many(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: engine.bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> list[Outcome]:
        """Do the same as `ask_many`, asynchronously. A CancelledError has `results` too."""
        items = list(engine.bulk.checked_items(items))
        width = await engine.bulk.achecked_concurrency(self._config, concurrency)
        collected = engine.bulk.collected(len(items), return_exceptions)
        with collected as outcomes, self._job(record) as job:
            each = job.arun(items, width, progress, outcomes.__setitem__)
            outcomes[:] = [outcome async for outcome in each]
        return outcomes

    def ask_each(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: engine.bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> Generator[Outcome, None, None]:
        """Yield what `ask_many` returns. For long jobs: it reads lazily and keeps nothing.

        Without `return_exceptions`, a question's error is raised when its turn comes.
        """
        width = engine.bulk.checked_concurrency(self._config, concurrency)
        items = engine.bulk.checked_items(items)
        with self._job(record) as job, closing(job.run(items, width, progress)) as outcomes:
            for outcome in outcomes:
                yield engine.bulk.one_or_raise(outcome, return_exceptions)

    async def aask_each(
        self,
        items: Iterable[Prompt],
        *,
        concurrency: int | None = None,
        progress: engine.bulk.Progress = False,
        return_exceptions: bool = False,
        record: FilePath | None = None,
    ) -> AsyncGenerator[Outcome, None]:
        """Do the same as `ask_each`, asynchronously."""
        width = await engine.bulk.achecked_concurrency(self._config, concurrency)
        items = engine.bulk.checked_items(items)
        with self._job(record) as job:
            async with aclosing(job.arun(items, width, progress)) as outcomes:
                async for outcome in outcomes:
                    yield engine.bulk.one_or_raise(outcome, return_exceptions)

    def _job(self, record: FilePath | None) -> AbstractContextManager[engine.bulk.BulkJob]:
        if record is None:
            return nullcontext(engine.bulk.BulkJob(self._config))
        from votive.storage.recorder import recorded

        return recorded(self._config, record)

    def _to_check(self, prompt: Prompt, reply: object, context: Context) -> tuple[Config, Question]:
        if not isinstance(reply, str):
            raise InputError(f"reply must be a string, not {type(reply).__name__}. Pass its text.")
        question = with_prior(as_question(prompt, context=context), reply=encodable(reply))
        if self._config.claims is not None:
            return self._config, question
        # A calibration that was fitted on votes says nothing about claims, nor does its threshold.
        dropped = ("calibration", "min_confidence") if self._config.calibration else ()
        checker = self.replace(claims=engine.claim_check.ClaimCheck(), **dict.fromkeys(dropped))
        return checker._config, question

    def _arguments(self) -> dict[str, Any]:
        """Return `settings`, but leave what was not given to the default again."""
        return self.settings | {name: _UNSET[name] for name in self._config.defaults}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Voter, **self._arguments()), ()

    def __repr__(self) -> str:
        return f"Voter({list(self._config.names)}, strategy={self._config.description})"


_UNSET = {name: each.default for name, each in inspect.signature(Voter).parameters.items()}
ARGUMENTS = tuple(_UNSET)


def config_of(voter: Voter) -> Config:
    """Return a Voter's settings, checked and typed, for the layers above it."""
    return voter._config


def adjusted(voter: Voter, **changes: Any) -> Voter:
    """Replace settings for one call. If the calibration then does not hold, it is not applied."""
    calibration = config_of(voter).calibration
    return voter.replace(**{"calibration": calibration and lenient(calibration)} | changes)


def lenient(calibration: Calibration | FilePath) -> Calibration:
    """Return the calibration for a Voter whose setup is known only once it is asked."""
    if (fitted := _as_calibration(calibration)).on_mismatch != "refuse":
        return fitted
    return fitted.model_copy(update={"on_mismatch": "skip"})


@cache
def _default_answer() -> AnswerType[Any]:
    from votive.answers.semantic.answer import Semantic

    return Semantic()


def _as_calibration(calibration: object) -> Calibration:
    from votive.confidence.calibration import Calibration

    if isinstance(calibration, str | os.PathLike):
        return Calibration.load(calibration)
    if not isinstance(calibration, Calibration):
        raise ConfigError(
            f"calibration must be a Calibration or its file's path, not {calibration!r:.80}."
        )
    return calibration
