"""`votive eval` and `votive diagnose`: measure whether voting helps, and explain why."""

from __future__ import annotations

import dataclasses
import json
import shlex
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from votive.cli.analysis_view import (
    AnalysisFlags,
    RecordedModels,
    recorded_names,
    show,
    show_tables,
)
from votive.cli.answer_flags import AnswerFlags, AnswerName, Schema
from votive.cli.dataset_flags import DatasetFlags
from votive.cli.flags import JobFlags, Json
from votive.cli.strategy_flags import StrategyName, StrategySettings, with_threshold_n
from votive.cli.terminal import ProgressLog, say
from votive.cli.voter_flags import Prices, SamplingFlags, prices_for
from votive.engine.bulk import dollars_text
from votive.errors import ConfigError, InputError
from votive.strategies.base import Strategy
from votive.support.checks import require_extra
from votive.support.files import as_private_as
from votive.voter import adjusted, config_of

if TYPE_CHECKING:
    from votive.analysis import Comparison, Diagnosis, Table
    from votive.voter import Voter


class Experiment(StrEnum):
    temperature = "temperature"
    diversity = "diversity"


_TABLES: dict[Experiment | None, tuple[str, ...]] = {
    Experiment.temperature: ("adaptive", "by_difficulty", "moves", "by_temperature", "certainty"),
    Experiment.diversity: (
        "by_dataset",
        "dependency",
        "dependency_by_samples",
        "model_pairs",
        "by_entropy",
    ),
}


@dataclasses.dataclass(frozen=True)
class _Flags(SamplingFlags):
    def _arguments(self) -> dict[str, Any]:
        # A saved Voter's strategy plays no part, and may not suit the models that flags give.
        return super()._arguments() | dict.fromkeys(("strategy", "calibration", "min_confidence"))


@dataclasses.dataclass(frozen=True)
class _Compared(StrategySettings):
    """The flags that say which strategies, temperatures and prompts to compare."""

    strategy: Annotated[
        list[StrategyName] | None,
        Option(
            metavar="NAME",
            help=f"Compare this in place of the usual ones: {', '.join(StrategyName)}. Repeatable.",
        ),
    ] = None
    temperatures: Annotated[
        str | None, Option(metavar="T,T,...", help="Also vote at each of these temperatures.")
    ] = None
    compare_prompts: Annotated[
        bool, Option("--compare-prompts", help="Ask both with reasoning and for the answer alone.")
    ] = False
    experiment: Annotated[
        Experiment | None,
        Option(help="Run a paper's experiment: adaptive temperature, or diversity of models."),
    ] = None

    def settings(self, models: int, labelled: bool, shown: AnalysisFlags) -> dict[str, Any]:
        """Return the arguments that tell `plan` and `evaluate` what to draw."""
        from votive.analysis.papers.temperatures import BUDGETS, STARTS

        temperatures, prompts, usual = _temperatures(self.temperatures), self.compare_prompts, None
        if self.experiment is not None:
            require_extra("eval", "--experiment", "numpy")
        if self.experiment == Experiment.diversity:
            prompts, usual = True, 16
        elif self.experiment == Experiment.temperature:
            if not labelled:
                raise ConfigError(
                    "--experiment temperature compares accuracies, so it needs gold answers."
                )
            temperatures, usual = sorted({*temperatures, *STARTS}), max(BUDGETS)
        samples = usual if self.samples is None else self.samples
        settings = {"temperatures": temperatures, "compare_prompts": prompts}
        if self.strategy or self.stop or self.weights or self.probabilities:
            chosen = dataclasses.replace(self, samples=samples)._strategies(models)
            return settings | {
                "strategies": [with_threshold_n(s, shown.threshold_n) for s in chosen]
            }
        return settings | {"samples": samples, "temperature": self.temperature}

    def _strategies(self, models: int) -> Iterator[Strategy]:
        names: list[str | None] = [*(self.strategy or ())]
        takers = ("weighted", "routed", None)
        if self.weights and not any(name in takers for name in names):
            names.append(None)  # the file says which strategy it is for
        for name in names or [None]:
            weights = self.weights if name in takers else None
            yield StrategySettings(self.samples, self.temperature, self.stop, weights).make(
                name, models
            )
        if self.probabilities:
            yield dataclasses.replace(self, stop=None, weights=None).make(None, models)


def eval_command(
    questions: Annotated[
        Path, Argument(help="Questions as JSON, CSV, Excel or Parquet.", show_default=False)
    ],
    flags: _Flags,
    dataset: DatasetFlags,
    compared: _Compared,
    job: JobFlags,
    shown: AnalysisFlags,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save the recommended Voter, for --voter.")
    ] = None,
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
    voter = _without(flags.build_for_table(dataset.question_column, dataset.gold_column), shown)
    named = flags.answer or flags.choice or flags.choices or flags.schema or flags.voter
    examples = dataset.read(questions, voter.answer if named else None, record)[: job.limit]
    labelled, experiment = any(example.gold for example in examples), compared.experiment
    settings = compared.settings(len(voter.models), labelled, shown)
    settings["record"] = record
    if job.dry_run:
        plan = analysis.plan(voter, examples, **settings, by=shown.by or ())
        print(json.dumps(dataclasses.asdict(plan), indent=2) if as_json else plan)
        return
    log = ProgressLog("questions")

    def begin(plan: object) -> None:
        assert record is not None
        as_private_as(record, questions)
        say(plan)

    comparison = analysis.evaluate(
        voter,
        examples,
        **settings,
        **shown.settings(),
        concurrency=job.concurrency,
        progress=sys.stderr.isatty() or log.advance,
        on_plan=begin,
        on_cost=log.note_cost,
    )
    if log.spent:
        say(f"This run spent {dollars_text(log.spent)}.")
    found: Comparison | Diagnosis = comparison
    tables: list[Table] = []
    if experiment is not None or shown.report is not None:
        found = diagnosis = analysis.diagnose(
            comparison, threshold_n=shown.settings()["threshold_n"]
        )
        tables = [getattr(diagnosis, name) for name in _TABLES.get(experiment, ())]
    if as_json:
        print(json.dumps((found if experiment else comparison).to_dict(), indent=2))
    else:
        show(tables, comparison)
    if save is not None:
        _save(comparison, voter, save, record, shown.max_error)
    shown.write(found, questions)
    if comparison.questions < len(examples):
        say("votive: some questions failed. Run the same command again for them.")
        raise Exit(1)


def diagnose_command(
    file: Annotated[
        Path, Argument(help="A recording from `votive eval`, or a Voter's log.", show_default=False)
    ],
    shown: AnalysisFlags,
    model: RecordedModels = None,
    price: Prices = None,
    answer: Annotated[
        AnswerName | None, Option(help="Read the replies as this type, not as recorded.")
    ] = None,
    schema: Schema = None,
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
    from votive.storage.log import is_log

    shown.check(file)
    if is_log(file):
        _diagnose_log(file, shown, as_json)
        return
    recording = Recording.load(file, answer=AnswerFlags(answer, schema=schema).answer_type())
    models = shown.kept(recorded_names(model or recording.models, recording.models))
    prices = dict(zip(models, prices_for(price, len(models)), strict=False))
    found = diagnose(recording, models=models, prices=prices, **shown.settings())
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        show(found.summary_tables, found.comparison)
    shown.write(found, file)


def _diagnose_log(log: Path, shown: AnalysisFlags, as_json: bool) -> None:
    from votive.analysis import write_csv
    from votive.analysis.logs import LoggedTraffic
    from votive.analysis.report.page import write_log_report

    if dataclasses.replace(shown, report=None, csv=None) != AnalysisFlags():
        raise ConfigError("With a log, diagnose takes only --report, --csv and --json.")
    traffic = LoggedTraffic(log)
    tables, drift = [traffic.over_time(), traffic.least_sure()], traffic.drift()
    if as_json:
        print(json.dumps({"drift": drift} | {each.name: each.rows for each in tables}, indent=2))
    else:
        show_tables(tables)
        print(drift)
    # They quote what users asked, so they are as private as the log.
    if shown.csv is not None:
        for path in write_csv(tables, shown.csv):
            as_private_as(path, log)
    if shown.report is not None:
        write_log_report(traffic, shown.report)
        as_private_as(shown.report, log)
        say(f"Wrote {shown.report}")


def _without(voter: Voter, shown: AnalysisFlags) -> Voter:
    if not shown.without:
        return voter
    backends = dict(zip(config_of(voter).names, voter.models, strict=True))
    return adjusted(voter, models=[backends[name] for name in shown.kept(list(backends))])


def _save(
    comparison: Comparison, voter: Voter, path: Path, record: Path | None, max_error: float | None
) -> None:
    """Save the recommended Voter, and name its next step only if that will work."""
    from votive.analysis.replaying import calibration_of

    chosen, advice = comparison.voter(voter), comparison.recommendation
    chosen.save(path)
    say(f"Saved the recommended Voter to {path}. Use it with --voter, or Voter.load.")
    if len({repr(each.question.answer) for each in comparison.recording.examples.values()}) > 1:
        say("These questions bring their own answer types, so give each new one its own too.")
    words = ["votive", "calibrate", str(record), "--voter", str(path)]
    if advice.answered:
        say(f"To set its threshold: {shlex.join([*words, '--max-error', f'{max_error:g}'])}")
    elif chosen.strategy.budget(len(chosen.models)) == 1 and not advice.setup.verify:
        instead = " For a promised error rate, add --max-error RATE." * (max_error is None)
        say(f"It draws one sample, so it has no confidence to calibrate.{instead}")
    elif comparison.labelled:
        try:
            calibration_of(comparison.recording, **vars(advice.setup))
        except InputError as error:
            say(f"It cannot be calibrated yet. {error}")
        else:
            say(f"To calibrate it, and see the rates that it can promise: {shlex.join(words)}")


def _temperatures(text: str | None) -> list[float]:
    try:
        return [float(part) for part in (text or "").replace(",", " ").split()]
    except ValueError:
        raise ConfigError(f"--temperatures takes a list such as 0.3,1.0, not {text!r}.") from None
