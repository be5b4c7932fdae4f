"""`votive eval` and `votive diagnose`: measure whether voting helps, and explain why."""

from __future__ import annotations

import os
import re
import shlex
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit

from votive.answers.base import AnswerType
from votive.cli import flags as shared
from votive.cli.flags import JobFlags, Json, ThresholdN, flag, recorded_names, switch
from votive.cli.terminal import print_report, progress, say, show, show_table
from votive.cli.voter_flags import (
    AnswerFlags,
    SamplingFlags,
    StrategyName,
    StrategySettings,
    prices_for,
    with_threshold_n,
)
from votive.engine.bulk import dollars_text
from votive.errors import ConfigError, FileError
from votive.storage.descriptions import SimpleType
from votive.storage.log import is_log
from votive.strategies.base import Strategy
from votive.support.checks import require_extra
from votive.support.files import as_private_as
from votive.voter import Voter, adjusted, config_of

if TYPE_CHECKING:
    from votive.analysis import Comparison, Diagnosis, Example, Table

# No reply repeats a gold answer of more words than this.
_MOST_GOLD_WORDS = 20
_TABLES = {
    "temperature": ("adaptive", "by_difficulty", "moves", "by_temperature", "certainty"),
    "diversity": ("by_dataset", "dependency", "dependency_by_samples", "model_pairs", "by_entropy"),
}


@dataclass(frozen=True)
class _DatasetFlags:
    PANEL = "Reading the questions"

    question_column: list[str] | None = flag(
        "The question's column, by name or number. Several are joined as by `label`.",
        "COLUMN",
        "--text",
    )
    gold_column: str | None = flag("The column of right answers.", "COLUMN")
    options_column: list[str] | None = flag(
        "The column that lists the options, or each option's own.", "COLUMN"
    )
    context_column: list[str] | None = flag("A column of passages. Repeatable.", "COLUMN")
    image_column: list[str] | None = flag("A column of images. Repeatable.", "COLUMN")
    id_column: str | None = flag("The column of question ids.", "COLUMN")
    gold_is: Literal["text", "letter", "from-0", "from-1"] | None = flag(
        "How a gold answer names its option, if the file does not show."
    )
    sheet: str | None = shared.SHEET
    encoding: str | None = shared.ENCODING
    blank_is_right: bool = shared.BLANK_IS_RIGHT

    def read(
        self, path: Path, answer: AnswerType[Any] | None, record: Path | None
    ) -> list[Example]:
        """Read the questions, and stop if their gold answers would match no reply."""
        from votive.analysis.datasets.questions import read_examples, was_asked_as_text

        columns = {
            "question": self.question_column,
            "gold": self.gold_column,
            "options": self.options_column,
            "context": self.context_column,
            "images": self.image_column,
            "id": self.id_column,
        }
        examples = read_examples(
            path,
            answer,
            None,
            record=record,
            columns={field: names for field, names in columns.items() if names},
            gold_is=self.gold_is,
            sheet=self.sheet,
            encoding=self.encoding,
            blank_is_right=self.blank_is_right,
        )
        if not any(example.gold for example in examples):
            say("No question has a gold answer. If a column holds them, give --gold-column.")
        try:
            _check_text_golds([e.gold[0] for e in examples if e.gold and e.question.answer is None])
        except ConfigError:
            if not was_asked_as_text(record):
                raise
        return examples


def _check_text_golds(golds: list[str]) -> None:
    """Check the gold answers that would be compared as `Text` only because no type was given."""
    if not golds:
        return
    if (words := statistics.median(len(gold.split()) for gold in golds)) > _MOST_GOLD_WORDS:
        raise ConfigError(
            f"The gold answers have about {words:.0f} words, such as {golds[0]!r:.60}, and no "
            "reply would match one word for word. Give --answer number, math or semantic, or a "
            "--gold-column of short answers. To go on as it is, give --answer text."
        )
    if all(re.fullmatch(r"[-+(]?[$€£]?\d[\d.,/]*[-)%]?", gold) for gold in golds):
        say("The gold answers are numbers. Without --answer number, '18 apples' is not 18.")


@dataclass(frozen=True)
class _Flags(SamplingFlags):
    def _arguments(self) -> dict[str, Any]:
        # A saved Voter's strategy plays no part, and may not suit the models that flags give.
        return super()._arguments() | dict.fromkeys(("strategy", "calibration", "min_confidence"))


@dataclass(frozen=True)
class _Compared(StrategySettings):
    """The flags that say which strategies, temperatures and prompts to compare."""

    strategy: list[StrategyName] | None = flag(
        f"Compare this in place of the usual ones: {', '.join(StrategyName)}. Repeatable.", "NAME"
    )
    temperatures: str | None = flag("Also vote at each of these temperatures.", "T,T,...")
    compare_prompts: bool = switch("Ask both with reasoning and for the answer alone.")
    experiment: Literal["temperature", "diversity"] | None = flag(
        "Run a paper's experiment: adaptive temperature, or diversity of models."
    )

    def settings(self, models: int, labelled: bool, shown: _AnalysisFlags) -> dict[str, Any]:
        """Return the arguments that tell `plan` and `evaluate` what to draw."""
        from votive.analysis.papers.experiments import BUDGETS, STARTS

        temperatures, prompts, usual = _temperatures(self.temperatures), self.compare_prompts, None
        if self.experiment is not None:
            require_extra("eval", "--experiment", "numpy")
        if self.experiment == "diversity":
            prompts, usual = True, 16
        elif self.experiment == "temperature":
            if not labelled:
                raise ConfigError(
                    "--experiment temperature compares accuracies, so it needs gold answers."
                )
            temperatures, usual = sorted({*temperatures, *STARTS}), max(BUDGETS)
        samples = usual if self.samples is None else self.samples
        settings = {"temperatures": temperatures, "compare_prompts": prompts}
        if self.strategy or self.stop or self.weights or self.probabilities:
            made = replace(self, samples=samples)._strategies(models)
            return settings | {"strategies": [with_threshold_n(s, shown.threshold_n) for s in made]}
        return settings | {"samples": samples, "temperature": self.temperature}

    def _strategies(self, models: int) -> Iterator[Strategy]:
        names: list[str | None] = [*(self.strategy or ())]
        takers = ("weighted", "routed", None)
        if self.weights and not any(name in takers for name in names):
            names.append(None)  # the file says which strategy it is for
        for name in names or [None]:
            weights = self.weights if name in takers else None
            yield replace(self, weights=weights, probabilities=False).make(name, models)
        if self.probabilities:
            yield replace(self, stop=None, weights=None).make(None, models)


@dataclass(frozen=True)
class _AnalysisFlags:
    """The flags that say what to analyse, and which files to write."""

    PANEL = "The analysis"

    without: list[str] | None = flag("Leave this model out. Repeatable.", "NAME")
    by: list[str] | None = flag("Group the figures by this column. Repeatable.", "COLUMN")
    max_error: float | None = shared.MAX_ERROR
    threshold_n: ThresholdN | None = shared.THRESHOLD_N
    report: Path | None = flag("Write a page with plots.", "FILE.html")
    csv: Path | None = flag("Save each table as CSV.", "FOLDER")
    export: Path | None = flag(
        "Save each question's answer, confidence and gold as a table.", "FILE"
    )

    def settings(self) -> dict[str, Any]:
        """Return the arguments that `evaluate` and `diagnose` share."""
        threshold_n = self.threshold_n or "drawn"
        return {"by": self.by or (), "max_error": self.max_error, "threshold_n": threshold_n}

    def kept(self, models: Sequence[str]) -> list[str]:
        """Return the models that `--without` leaves."""
        dropped = recorded_names(self.without or (), models)
        if not (kept := [name for name in models if name not in dropped]):
            raise ConfigError("--without leaves no model.")
        return kept

    def check(
        self, *inputs: Path | None, save: Path | None = None, voters: Sequence[Path] = ()
    ) -> None:
        """Check the outputs before any work is done. Only `save` may replace one of `voters`."""
        from votive.analysis.report.page import check_can_report
        from votive.tables.files import check_format

        if self.report is not None:
            check_can_report()
        if self.export is not None:
            check_format(self.export)
        taken = [path.resolve() for path in inputs if path]
        outputs = {"save": save, "report": self.report, "export": self.export, "csv": self.csv}
        for name, given in outputs.items():
            if given is not None:
                _check_output(f"--{name}", path := given.resolve(), taken)
                taken.append(path)
            if name == "save":
                taken += [path.resolve() for path in voters]

    def write(self, source: Comparison | Diagnosis, like: Path) -> None:
        """Write the files. They quote the questions, so they are no more readable than `like`."""
        from votive.analysis import Diagnosis, write_report
        from votive.analysis.diagnosis import split_questions
        from votive.analysis.graded import GradedRecording

        comparison = source.comparison if isinstance(source, Diagnosis) else source
        if self.export is not None:
            comparison.answers.save(self.export)
            as_private_as(self.export, like)
            say(f"Wrote {len(comparison.answers.rows):,} answers to {self.export}")
        tables = source.tables
        if self.csv is not None and source is comparison:
            tables.append(split_questions(GradedRecording(comparison.recording)))
        self.write_tables(tables, lambda path: write_report(source, path), like)

    def write_tables(self, tables: list[Table], page: Callable[[Path], object], like: Path) -> None:
        """Write `--csv`, and have `page` write `--report`."""
        from votive.analysis import write_csv

        if self.csv is not None:
            for path in (paths := write_csv(tables, self.csv)):
                as_private_as(path, like)
            say(f"Wrote {len(paths)} tables to {self.csv}")
        if self.report is not None:
            page(self.report)
            as_private_as(self.report, like)
            say(f"Wrote {self.report}")


def _check_output(name: str, path: Path, taken: Sequence[Path]) -> None:
    if name != "--csv":
        if path.is_dir() or path in taken:
            raise ConfigError(
                f"{name} {path} is a folder, an input or another output. Name a new file."
            )
    elif path in taken:
        raise ConfigError(f"--csv cannot write into {path}, which is a file. Name a folder.")
    elif lost := [other for other in taken if other.parent == path and _is_table(other)]:
        raise ConfigError(f"--csv would overwrite {lost[0]}. Name another folder.")
    folder = path if name == "--csv" else path.parent
    nearest = next(p for p in (folder, *folder.parents) if os.path.exists(p))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FileError(f"{name} cannot write into {nearest}. Name another place.")


def _is_table(path: Path) -> bool:
    """Tell if `--csv` writes a file of this name."""
    from votive.analysis import Comparison, Diagnosis

    every = (field for kind in (Comparison, Diagnosis) for field in fields(kind))
    return path.name.lower() in {f"{field.name}.csv" for field in every if field.type == "Table"}


def eval_command(
    questions: Annotated[Path, Argument(help="Questions as JSON, CSV, Excel or Parquet.")],
    flags: _Flags,
    dataset: _DatasetFlags,
    compared: _Compared,
    job: JobFlags,
    shown: _AnalysisFlags,
    save: Path | None = flag("Save the recommended Voter, for --voter.", "FILE"),
    as_json: Json = False,
) -> None:
    """Measure whether voting helps, and which setup is best.

    It samples the questions into --record, which is required, and compares the models and
    strategies on those samples. With --max-error, it recommends what answers the most under
    a promise of that rate.

    \b
    Example:
      votive eval questions.csv -m openai:gpt-5.4-mini -m openai:gpt-5.4 \\
          --record run.jsonl --save best.json
    """
    from votive import analysis

    if (record := job.record) is None and not job.dry_run:
        raise ConfigError("Add --record FILE, which keeps the samples that you pay for.")
    inputs = (questions, record, compared.weights, flags.examples, flags.choices)
    shown.check(*inputs, save=save, voters=flags.voter or ())
    voter = flags.build(dataset.question_column, dataset.gold_column)
    if shown.without:
        backends = dict(zip(config_of(voter).names, voter.models, strict=True))
        voter = adjusted(voter, models=[backends[name] for name in shown.kept(list(backends))])
    named = flags.names_answer or flags.voter
    examples = dataset.read(questions, voter.answer if named else None, record)[: job.limit]
    labelled, experiment = any(example.gold for example in examples), compared.experiment
    settings = compared.settings(len(voter.models), labelled, shown)
    if job.dry_run:
        settings |= {key: shown.settings()[key] for key in ("by", "threshold_n")}
        plan = analysis.plan(voter, examples, record=record, **settings)
        print_report(asdict(plan), as_json, plan)
        return
    totals = [0.0]  # the dollars spent so far, each time that they are reported

    def begin(plan: object) -> None:
        assert record is not None
        as_private_as(record, questions)
        say(plan)

    comparison = analysis.evaluate(
        voter,
        examples,
        record=record,
        **settings,
        **shown.settings(),
        concurrency=job.concurrency,
        progress=progress("questions", lambda: totals[-1]),
        on_plan=begin,
        on_cost=totals.append,
    )
    if totals[-1]:
        say(f"This run spent {dollars_text(totals[-1])}.")
    found: Comparison | Diagnosis = comparison
    if experiment is not None or shown.report is not None:
        found = analysis.diagnose(comparison, threshold_n=shown.threshold_n or "drawn")
    if as_json:
        print_report((found if experiment else comparison).to_dict(), as_json)
    else:
        show([getattr(found, name) for name in _TABLES.get(experiment or "", ())], comparison)
    if save is not None:
        _save(comparison, voter, save, record, shown.max_error)
    shown.write(found, questions)
    if comparison.questions < len(examples):
        say("votive: some questions failed. Run the same command again for them.")
        raise Exit(1)


def diagnose_command(
    file: Annotated[Path, Argument(help="A recording from `votive eval`, or a Voter's log.")],
    shown: _AnalysisFlags,
    model: list[str] | None = shared.RECORDED_MODEL,
    price: list[str] | None = shared.PRICE,
    answer: SimpleType | None = flag("Read the replies as this type, not as recorded."),
    schema: str | None = shared.SCHEMA,
    as_json: Json = False,
) -> None:
    """Explain from a recording why voting helps, or why not.

    Given a log, it shows the confidence, abstentions and cost over time, the least sure replies,
    and any drift from the calibration. It calls no model.

    \b
    Example:
      votive diagnose run.jsonl --by topic --report report.html
    """
    from votive.analysis import Recording, diagnose

    shown.check(file)
    if is_log(file):
        _diagnose_log(file, shown, as_json)
        return
    recording = Recording.load(file, answer=AnswerFlags(answer, schema=schema).answer_type())
    models = shown.kept(recorded_names(model or recording.models, recording.models))
    prices = dict(zip(models, prices_for(price, len(models)), strict=False))
    found = diagnose(recording, models=models, prices=prices, **shown.settings())
    if as_json:
        print_report(found.to_dict(), as_json)
    else:
        show(found.summary_tables, found.comparison)
    shown.write(found, file)


def _diagnose_log(log: Path, shown: _AnalysisFlags, as_json: bool) -> None:
    from votive.analysis.logs import LoggedTraffic
    from votive.analysis.report.page import write_log_report

    if replace(shown, report=None, csv=None) != _AnalysisFlags():
        raise ConfigError("With a log, diagnose takes only --report, --csv and --json.")
    traffic = LoggedTraffic(log)
    tables, drift = [traffic.over_time(), traffic.least_sure()], traffic.drift()
    for table in () if as_json else tables:
        show_table(table)
    print_report({"drift": drift} | {each.name: each.rows for each in tables}, as_json, drift)
    shown.write_tables(tables, lambda path: write_log_report(traffic, path), like=log)


def _save(
    comparison: Comparison, voter: Voter, path: Path, record: Path | None, max_error: float | None
) -> None:
    """Save the recommended Voter, and name its next step only if that will work."""
    chosen, advice = comparison.voter(voter), comparison.recommendation
    chosen.save(path)
    say(f"Saved the recommended Voter to {path}. Use it with --voter, or Voter.load.")
    if len({repr(each.question.answer) for each in comparison.recording.examples.values()}) > 1:
        say("These questions bring their own answer types, so give each new one its own too.")
    if advice.answered:
        words = ["votive", "calibrate", str(record), "--voter", str(path)]
        say(f"To set its threshold: {shlex.join([*words, '--max-error', f'{max_error:g}'])}")
    elif max_error is None:
        say("For a setup that can be calibrated to a promised error rate, add --max-error RATE.")


def _temperatures(text: str | None) -> list[float]:
    try:
        return [float(part) for part in (text or "").replace(",", " ").split()]
    except ValueError:
        raise ConfigError(f"--temperatures takes a list such as 0.3,1.0, not {text!r}.") from None
