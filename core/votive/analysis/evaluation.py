"""Plan, price and draw only the samples that a comparison of strategies needs.

Each strategy runs live on each question, through the recording. So they share every sample that
they can, and one that reacts to its votes pays only for the path that it takes.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean
from typing import Any

from votive.analysis.comparison import Comparison, check_max_error, summarise
from votive.analysis.datasets.questions import read_examples
from votive.analysis.graded import GradedRecording, checked_columns, of_golds, plain_cell
from votive.analysis.runs import Contender, ThresholdN, contenders_to_draw, run_contender
from votive.analysis.tables import dollars
from votive.answers.semantic.answer import Semantic
from votive.answers.structured import Structured
from votive.backends.replies import estimated_tokens
from votive.engine import bulk
from votive.engine.config import Config
from votive.engine.drivers import consult_judge, run_question
from votive.engine.rounds import run_on_classes
from votive.errors import BackendError, ConfigError, InputError, VotiveError
from votive.question import Question, as_question
from votive.sample import Usage
from votive.storage.descriptions import as_recorded, model_code
from votive.storage.grading import UNREADABLE, answer_type, gold_answers, grade, groups_by_key
from votive.storage.journal import Index, Journal
from votive.storage.recorder import Recorder
from votive.storage.recording import Example, Recording, Run, SampleKey, sample_key
from votive.strategies.base import Order, Strategy, Votes
from votive.strategies.standard import AdaptiveTemperature, MajorityVote
from votive.support.files import FilePath
from votive.voter import Prompt, Voter, config_of

Questions = FilePath | Iterable[Example | Prompt]
Path = frozenset[tuple[SampleKey, int]]
"""The samples that one vote draws, by key and position."""

# Nothing tells a reply's length in advance. These are typical with and without reasoning.
_REASONED_TOKENS, _BARE_TOKENS, _OBJECT_TOKENS = 200, 10, 80
# A vote at its shortest and at its longest: unanimous, tied throughout, and unreadable.
_EXTREMES: tuple[Callable[[int], int], ...] = (lambda i: 0, lambda i: i % 2, lambda i: UNREADABLE)
_FAILURES_TO_GIVE_UP = 10
_SAFE = "What was recorded is safe, and the same command resumes."


@dataclass(frozen=True)
class Plan:
    """Counts the samples left to draw: from `least` to `most`, depending on the votes."""

    questions: int
    labelled: int
    recorded: int
    """The number of samples of these questions that are already recorded."""
    least: int
    most: int
    by_temperature: dict[float, int]
    """The `least` samples, by temperature."""
    other_temperatures: list[float]
    """The temperatures at which further samples may be drawn."""
    judged: bool = False
    """True if a judge may make further requests."""
    least_cost: float | None = None
    most_cost: float | None = None
    """Estimates in dollars for `least` and `most`; None if a price is unknown."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"{self.questions:,} questions, {self.labelled:,} with a gold answer. "
        if self.recorded:
            text += f"{self.recorded:,} samples are recorded already. "
        if not self.most:
            return " ".join([text + "Nothing is left to draw.", *self.notes])
        sure = ", ".join(f"{n:,} at temperature {t:g}" for t, n in self.by_temperature.items())
        text += f"To draw: {self.least:,} samples" + (f" ({sure})" if sure else "")
        if self.most > self.least:
            temperatures = ", ".join(f"{t:g}" for t in self.other_temperatures)
            text += (
                f", and as the votes go up to {self.most - self.least:,} more "
                f"(at {temperatures}), so at most {self.most:,}"
            )
        if self.least_cost is not None and self.most_cost:
            amounts = dict.fromkeys(map(dollars, (self.least_cost, self.most_cost)))
            text += f". That costs about {' to '.join(amounts)}"
        text += ". The judge's requests come on top." if self.judged else "."
        return " ".join([text, *self.notes])


class SampleNeeds:
    """Lists the samples that one question may need. `scorers` are models that can score options."""

    def __init__(self, contenders: Sequence[Contender], scorers: Iterable[str] = ()) -> None:
        families: dict[str, set[Path]] = defaultdict(set)
        self._sure: Path = frozenset()
        for contender in contenders:
            paths = set(_paths(contender, set(scorers)))
            self._sure |= frozenset.intersection(*paths)
            families[_family(contender)] |= paths
        self._families = [{path - self._sure for path in paths} for paths in families.values()]
        self._maybe: Path = frozenset().union(*itertools.chain(*self._families))

    def beyond(
        self, runs: Mapping[SampleKey, Run]
    ) -> tuple[Counter[SampleKey], int, set[SampleKey]]:
        """Count what `runs` lack: certain samples by key, the most further ones, and their keys."""
        held = {(key, position) for key, run in runs.items() for position in run}
        sure = Counter(key for key, _ in self._sure - held)
        maybe = self._maybe - held
        more = sum(max(len(path - held) for path in paths) for paths in self._families)
        return sure, min(more, len(maybe)), {key for key, _ in maybe}


def _family(contender: Contender) -> str:
    """Name a contender without its stop rule, which only changes how far it follows a path."""
    strategy = contender.strategy
    if dataclasses.is_dataclass(strategy) and getattr(strategy, "stop", None):
        strategy = dataclasses.replace(strategy, stop=None)
    return f"{strategy.describe()} {contender.models} {contender.reasoning}"


def _paths(contender: Contender, scorers: set[str]) -> Iterator[Path]:
    if isinstance(contender.strategy, AdaptiveTemperature):
        yield from _adaptive_paths(contender, contender.strategy)
        return
    scorable = frozenset(i for i, model in enumerate(contender.models) if model in scorers)
    for answer in _EXTREMES:
        yield _walk(contender, answer, scorable)


def _walk(contender: Contender, answer: Callable[[int], int], scorable: frozenset[int]) -> Path:
    drawn: list[tuple[SampleKey, int]] = []

    def draw(order: Order, position: int) -> list[int]:
        key = sample_key(
            contender.models[order.model], order.temperature, contender.reasoning, order.scored
        )
        before = len(drawn)
        drawn.extend((key, position + i) for i in range(order.n))
        return [0] if order.scored else [answer(i) for i in range(before, len(drawn))]

    run_on_classes(contender.strategy, Votes(contender.models, scorable=scorable), draw)
    return frozenset(drawn)


def _adaptive_paths(contender: Contender, strategy: AdaptiveTemperature) -> Iterator[Path]:
    ends, (lowest, highest) = strategy.phase_ends, strategy.clamp
    for moves in itertools.product((-1, 0, 1) if ends[0] else (0,), repeat=2):
        temperature, drawn = strategy.start, set[tuple[SampleKey, int]]()
        for move, begin, end in zip((0, *moves), (0, *ends), ends, strict=False):
            temperature = min(max(temperature + move * strategy.step, lowest), highest)
            keys = (sample_key(m, temperature, contender.reasoning) for m in contender.models)
            drawn.update(itertools.product(keys, range(begin, end)))
            if strategy.stop is not None and drawn:
                yield frozenset(drawn)
        yield frozenset(drawn)


def assumed_reply_tokens(config: Config, reasoning: bool) -> int:
    tokens = _OBJECT_TOKENS if config.answer.schema else _BARE_TOKENS
    tokens += _REASONED_TOKENS if reasoning else 0
    return min(tokens, config.max_tokens or tokens)


def _mean_tokens(recording: Recording, model: str, reasoning: bool) -> tuple[float, float]:
    """Return the mean length of the recorded prompts and replies, or zeros if there are none."""
    records = [
        record
        for runs in recording.runs.values()
        for key, run in runs.items()
        if key == SampleKey(model, key.temperature, reasoning)
        for record in run.values()
    ]
    if not records:
        return 0, 0
    return fmean(r.prompt.input_tokens for r in records), fmean(r.output_tokens for r in records)


def _has_paid_judge(example: Example) -> bool:
    answer = answer_type(example)
    if example.question.tools or answer.judge_model is not None or isinstance(answer, Structured):
        return True
    return isinstance(answer, Semantic) and not answer.judge


def plan(
    voter: Voter,
    questions: Questions,
    *,
    record: FilePath | None = None,
    strategies: Sequence[Strategy] | None = None,
    samples: int | None = None,
    temperature: float | None = None,
    temperatures: Sequence[float] = (),
    compare_prompts: bool = False,
    by: str | Sequence[str] = (),
    threshold_n: ThresholdN = "drawn",
) -> Plan:
    """Return what `evaluate` would draw with the same arguments. Nothing is spent or written."""
    config = _config_of(voter, record)
    contenders = contenders_to_draw(
        config, strategies, samples, temperature, temperatures, compare_prompts, threshold_n
    )
    examples = _examples(config, questions, record)
    checked_columns(by, examples)
    return _Job(config, examples, contenders, Recorder(config, Index(record))).plan()


def evaluate(
    voter: Voter,
    questions: Questions,
    *,
    record: FilePath | None = None,
    strategies: Sequence[Strategy] | None = None,
    samples: int | None = None,
    temperature: float | None = None,
    temperatures: Sequence[float] = (),
    compare_prompts: bool = False,
    concurrency: int | None = None,
    progress: bulk.Progress = False,
    on_plan: Callable[[Plan], object] | None = None,
    on_cost: Callable[[float], object] | None = None,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
    threshold_n: ThresholdN = "drawn",
) -> Comparison:
    """Sample `questions` with the Voter's models and answer type, and compare strategies on them.

    - `questions`: a file as for `read_questions`, or a list of Examples or prompts.
    - `record`: a file that keeps every sample, from which the same call resumes.
    - `strategies`: by default the usual ones, with `samples` per model at `temperature`. With
      several models, their subsets, cascades, and routed and weighted votes are compared too.
    - `temperatures`: adds a majority vote at each, for the diagnosis by temperature; 0 adds one
      greedy reply, which a vote then has to beat.
    - `compare_prompts`: asks both for reasoning and for the answer alone.
    - `on_plan`: is given the Plan before anything is spent.
    - `on_cost`: is given the dollars that this call has spent so far, after each question.
    - `by`, `max_error`: as in `compare`. The recording keeps the columns that `by` names.
    - `threshold_n`: that of the usual adaptive strategies.

    If the Voter has `verify`, one sample and a vote are also compared with the verifier's score.
    Its own strategy, limits, calibration, `min_confidence` and `log` play no part. A question
    whose requests fail is left out, with a note.
    """
    config = _config_of(voter, record)
    contenders = contenders_to_draw(
        config, strategies, samples, temperature, temperatures, compare_prompts, threshold_n
    )
    examples = _examples(config, questions, record)
    columns = checked_columns(by, examples)
    check_max_error(max_error)
    width = bulk.checked_concurrency(config, concurrency)
    with ExitStack() as stack:
        index = Index(None) if record is None else stack.enter_context(closing(Journal(record)))
        recorder = Recorder(config, index)
        job = _Job(config, [_with_only(e, columns) for e in examples], contenders, recorder)
        if on_plan is not None:
            on_plan(job.plan())
        failures = job.run(width, progress, on_cost)
        recorder.keep_prices()
        recorder.check()
    notes = []
    if failures:
        id, error = next(iter(failures.items()))
        notes.append(
            f"{len(failures):,} of {len(examples):,} questions are left out, as their requests "
            f"failed; run the same thing again to try them. The first was {id!r}: {error}"
        )
    recording = recorder.recording
    recording.code = model_code(config)
    for id, example in zip(job.questions, examples, strict=True):
        known = recording.examples[id]
        recording.add_question(Example(known.question, known.gold, example.columns))
    graded = GradedRecording(
        recording.only(id for id in job.questions if id not in failures), notes
    )
    runs = [run_contender(graded, contender) for contender in contenders]
    return summarise(graded, runs, search=strategies is None, by=columns, max_error=max_error)


class _Job:
    """Runs an evaluation. The constructor checks the questions and strategies first."""

    def __init__(
        self,
        config: Config,
        examples: list[Example],
        contenders: list[Contender],
        recorder: Recorder,
    ) -> None:
        self._config, self._contenders, self._recorder = config, contenders, recorder
        unused = ("timeout", "token_budget", "max_cost", "calibration", "min_confidence", "log")
        self._configs = [
            recorder.config(**vars(each), **dict.fromkeys(unused))
            for each in sorted(contenders, key=_drawing_order)
        ]
        self._judge = recorder.config().judge
        self._ended = threading.Event()
        self._stopped_by: BackendError | None = None
        self.questions = recorder.register_all(examples)

    def plan(self) -> Plan:
        """Count and price what is left to draw."""
        config, recording, questions = self._config, self._recorder.recording, self.questions
        models = dict(zip(config.names, config.models, strict=True))
        scorers = [name for name, model in models.items() if "options" in model.supports]
        needs = {False: SampleNeeds(self._contenders), True: SampleNeeds(self._contenders, scorers)}
        fresh = {scorable: need.beyond({}) for scorable, need in needs.items()}
        prices = {name: recording.price(name) for name in models}
        lengths, assumed = cache(partial(_mean_tokens, recording)), set[int]()

        @cache
        def prompt_tokens(id: str) -> int:
            return estimated_tokens(turn.content for turn in config.request(questions[id]).messages)

        def cost(id: str, key: SampleKey, samples: int, rounds: int = 1) -> float:
            """Price samples by the recorded lengths or else by assumed ones, with no caching."""
            price = prices[key.model]
            if price is None or not samples or not (price.input or price.output):
                return 0.0
            prompt, reply = lengths(key.model, key.reasoning)
            if key.scored:
                reply = 1
            elif not reply:
                assumed.add(reply := assumed_reply_tokens(config, key.reasoning))
            requests = max(-(-samples // (models[key.model].max_n or samples)), rounds)
            once = key.model in recording.settings.get("prompt_once", ())
            sent = round((prompt or prompt_tokens(id)) * (1 if once else min(requests, samples)))
            return price.cost_of(Usage(input_tokens=sent, output_tokens=round(reply * samples)))

        sure, more, others, least, most = Counter[float](), 0, set[float](), 0.0, 0.0
        for id, question in questions.items():
            runs, scorable = recording.runs[id], bool(question.answer and question.answer.labels)
            surely, perhaps, keys = needs[scorable].beyond(runs) if runs else fresh[scorable]
            if runs and not surely.total() and (not perhaps or self._is_recorded(question)):
                continue
            for key, count in surely.items():
                sure[key.temperature] += count
                least += cost(id, key, count)
            more += perhaps
            others |= {key.temperature for key in keys}
            most += max((cost(id, key, perhaps, rounds=2) for key in keys), default=0)
        examples, priced = [recording.examples[id] for id in questions], None not in prices.values()
        guess = (
            f"The cost assumes replies of {' or '.join(map(str, sorted(assumed)))} tokens, and no "
            "images. A model that thinks may write far more: record a few questions first, and "
            "their lengths are used."
        )
        return Plan(
            questions=len(examples),
            labelled=sum(bool(example.gold) for example in examples),
            recorded=sum(len(run) for id in questions for run in recording.runs[id].values()),
            least=sure.total(),
            most=sure.total() + more,
            by_temperature=dict(sorted(sure.items())),
            other_temperatures=sorted(others),
            judged=bool(config.verify) or any(map(_has_paid_judge, examples)),
            least_cost=least if priced else None,
            most_cost=least + most if priced else None,
            notes=(*([guess] if assumed and priced else []), *of_golds(examples)),
        )

    def run(
        self, width: int, progress: bulk.Progress, on_cost: Callable[[float], object] | None
    ) -> dict[str, BackendError]:
        """Draw the missing samples, and return the error of each question that stays incomplete."""
        failures: dict[str, BackendError] = {}
        in_a_row, total, shown = 0, len(self.questions), 0.0

        def finished(_: object) -> None:
            # Strategies share their samples, so only the recorder knows what has been spent.
            nonlocal shown
            before, shown = shown, self._recorder.spent
            if on_cost is not None:
                on_cost(shown)
            advance(shown - before)

        with bulk.progress_meter(progress, total) as advance, ExitStack() as stack:
            stack.callback(self._ended.set)
            outcomes = bulk.in_order(self._complete, self.questions, width, finished, total)
            for done, (id, outcome) in enumerate(zip(self.questions, outcomes, strict=True), 1):
                if not isinstance(outcome, BackendError):
                    in_a_row = 0
                    continue
                failures[id] = outcome
                if bulk.stops_job(outcome):
                    message = f"{outcome} Stopped, as every question would fail. {_SAFE}"
                    raise BackendError(
                        message, status=outcome.status, cause=outcome.cause
                    ) from outcome
                # After any success, a fatal error is specific to its question, so go on.
                in_a_row += not outcome.fatal or len(failures) == done
                if in_a_row >= _FAILURES_TO_GIVE_UP or len(failures) == total:
                    raise BackendError(
                        f"{outcome} Stopped, as {in_a_row} questions in a row failed. {_SAFE}"
                    ) from outcome
        return failures

    def _complete(self, id: str) -> Any:
        """Draw a question's missing samples. Return the BackendError if that fails."""
        question = self.questions[id]
        if self._stopped_by is not None:
            return self._stopped_by
        try:
            for config in self._configs:
                self._vote(config, question)
        except BackendError as error:
            if bulk.stops_job(error):
                self._stopped_by = error
            return error
        recording = self._recorder.recording
        answer = answer_type(recording.examples[id])
        # Grading may put new questions to the judge, whose replies must be recorded too.
        if question.tools or not groups_by_key(answer):
            grade(recording, id, lambda step: consult_judge(self._judge(answer), step, self._ended))
        return None

    def _vote(self, config: Config, question: Question) -> None:
        try:
            result = run_question(config, question, self._ended)
        except BackendError:
            self._recorder.check()
            raise
        self._recorder.keep_restated(question.id or "", result)
        found = result.verification
        if found and found.score is None and result.usage.failed_requests:
            raise BackendError(found.problem)
        if any(report.lost for report in result.models):
            causes = [w for w in result.warnings if w.code in ("model_down", "samples_lost")]
            down = any(cause.code == "model_down" for cause in causes) and len(result.models) == 1
            raise BackendError(" ".join(cause.message for cause in causes), fatal=down)

    def _is_recorded(self, question: Question) -> bool:
        with suppress(VotiveError), self._recorder.frozen():
            for config in self._configs:
                self._vote(config, question)
            return True
        return False


def _drawing_order(contender: Contender) -> tuple[bool, bool, int]:
    """Sort the largest majority vote first, so that the others can reuse its samples."""
    strategy = contender.strategy
    stops = getattr(strategy, "stop", None) is not None
    return stops, not isinstance(strategy, MajorityVote), -contender.samples


def _config_of(voter: Voter, record: FilePath | None) -> Config:
    if not isinstance(voter, Voter):
        raise ConfigError(f"Give a Voter, such as Voter('openai:NAME'), not {voter!r:.80}.")
    config = config_of(voter)
    index = Index(record if config.defaults else None)
    return as_recorded(config, index.settings) if index.has_samples else config


def _with_only(example: Example, columns: Sequence[str]) -> Example:
    """Drop the other columns, which may be large or private, before a question is recorded."""
    kept = {name: plain_cell(example.columns.get(name)) for name in columns}
    return Example(example.question, example.gold, kept)


def _examples(config: Config, questions: Questions, record: FilePath | None) -> list[Example]:
    if isinstance(questions, str | os.PathLike):
        questions = read_examples(questions, None, config.answer, record=record)
    examples = []
    for index, item in enumerate(questions):
        try:
            given = item if isinstance(item, Example) else Example(as_question(item))
            question = as_question(given.question, given.question.answer or config.answer)
            gold_answers(example := Example(question, given.gold, given.columns))
            config.checked_request(question)
            if question.context == () and not question.images:
                raise InputError("Its context is empty, so no model would be asked.")
        except VotiveError as error:
            raise InputError(f"Question number {index + 1}: {error}") from None
        examples.append(example)
    if not examples:
        raise InputError("There are no questions to evaluate.")
    return examples
