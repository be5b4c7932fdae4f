"""Draw only the samples that a comparison of strategies needs.

Each strategy runs live on each question, through the recording. So they share every sample that
they can, and one that reacts to its votes pays only for the path that it takes.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from votive.analysis.comparing.comparison import Comparison, check_max_error, summarise
from votive.analysis.datasets.questions import read_examples
from votive.analysis.graded import GradedRecording, checked_columns, plain_cell
from votive.analysis.planning import Plan, plan_of
from votive.analysis.runs import Contender, ThresholdN, contenders_to_draw, run_contender
from votive.engine import bulk
from votive.engine.blocking import consult_judge, run_question
from votive.engine.config import Config
from votive.errors import BackendError, ConfigError, InputError, VotiveError
from votive.question import Question, as_question
from votive.storage.grading import answer_type, gold_answers, grade, groups_by_key
from votive.storage.journal import Index, Journal
from votive.storage.recorder import Recorder
from votive.storage.recording import Example
from votive.storage.settings import as_recorded, model_code
from votive.strategies.base import Strategy
from votive.strategies.standard import MajorityVote
from votive.support.files import FilePath
from votive.voter import Prompt, Voter, config_of

Questions = FilePath | Iterable[Example | Prompt]

_FAILURES_TO_GIVE_UP = 10
_SAFE = "What was recorded is safe, and the same command resumes."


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
    Its own strategy, limits, calibration and `min_confidence` play no part. A question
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
        self._config, self._recorder = config, recorder
        limits = ("timeout", "token_budget", "max_cost", "calibration", "min_confidence")
        self._contenders = sorted(contenders, key=_drawing_order)
        unlimited = dict.fromkeys(limits)
        self._configs = [recorder.config(**vars(each), **unlimited) for each in self._contenders]
        self._judge = recorder.config().judge
        self._ended = threading.Event()
        self._stopped_by: BackendError | None = None
        self.questions = recorder.register_all(examples)

    def plan(self) -> Plan:
        recording, contenders = self._recorder.recording, self._contenders
        return plan_of(self._config, recording, contenders, self.questions, self._is_recorded)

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
