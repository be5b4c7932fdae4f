"""`votive eval`: sample some questions once, and compare strategies on them."""

from __future__ import annotations

import dataclasses
import json
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from votive.cli import analysis_view, options
from votive.cli.analysis_view import AnalysisFlags, say
from votive.cli.dataset_flags import DatasetFlags
from votive.cli.flag_groups import with_flag_groups
from votive.cli.voter_flags import SamplingFlags
from votive.errors import ConfigError
from votive.strategies.base import Strategy
from votive.support.checks import check_count, require_extra
from votive.voter import config_of

if TYPE_CHECKING:
    from votive.analysis import Comparison, Diagnosis, Table
    from votive.voter import Voter


class Experiment(StrEnum):
    temperature = "temperature"
    diversity = "diversity"


@dataclasses.dataclass(frozen=True)
class _Flags(SamplingFlags):
    def _arguments(self) -> dict[str, Any]:
        # A saved Voter's strategy plays no part, and may not suit the models that flags give.
        return super()._arguments() | dict.fromkeys(("strategy", "calibration", "min_confidence"))


@with_flag_groups
def command(
    questions: Annotated[
        Path, Argument(help="Questions as JSON, CSV, Excel or Parquet.", show_default=False)
    ],
    flags: _Flags,
    dataset: DatasetFlags,
    shown: AnalysisFlags,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Save every sample here. Run again to resume.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Save the recommended Voter, for --voter.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the samples and dollars needed, and exit.")
    ] = False,
    strategy: Annotated[
        list[options.StrategyName] | None,
        Option(help="Compare this strategy in place of the usual ones. Repeatable."),
    ] = None,
    samples: options.Samples = None,
    temperature: options.Temperature = None,
    stop: options.Stop = None,
    weights: options.Weights = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also score the options in one request per model.")
    ] = False,
    temperatures: Annotated[
        str | None, Option(metavar="T,T,...", help="Also vote at each of these temperatures.")
    ] = None,
    compare_prompts: Annotated[
        bool, Option("--compare-prompts", help="Ask both with reasoning and for the answer alone.")
    ] = False,
    experiment: Annotated[
        Experiment | None,
        Option(help="Run a paper's experiment: adaptive temperature, or diversity of models."),
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Use the first N questions.")] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Questions to run concurrently.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure whether voting helps on your questions, and which models and strategy are best."""
    from votive import analysis

    if record is None and not dry_run:
        raise ConfigError("Add --record FILE, which keeps the samples that you pay for.")
    if limit is not None:
        check_count("--limit", limit)
    shown.check(
        questions,
        record,
        weights,
        flags.examples,
        flags.choices,
        save=save,
        voters=flags.voter or (),
    )
    voter = _without(flags.build_for_table(dataset.question_column, dataset.gold_column), shown)
    named = flags.answer or flags.choice or flags.choices or flags.schema or flags.voter
    examples = dataset.read(questions, voter.answer if named else None, record)[:limit]
    settings: dict[str, Any] = {"samples": samples, "temperature": temperature}
    extra = {"temperatures": _temperatures(temperatures), "compare_prompts": compare_prompts}
    if experiment is not None:
        _set_up(experiment, settings, extra, any(example.gold for example in examples))
    if strategy or stop or weights or probabilities:
        models = len(voter.models)
        chosen = _strategies(strategy, models, stop, weights, settings)
        if probabilities:
            chosen += [options.make_strategy(None, models, probabilities=True, **settings)]
        settings = {"strategies": [options.with_threshold_n(s, shown.threshold_n) for s in chosen]}
    settings |= extra | {"record": record}
    if dry_run:
        plan = analysis.plan(voter, examples, **settings, by=shown.by or ())
        print(json.dumps(dataclasses.asdict(plan), indent=2) if as_json else plan)
        return
    log = _ProgressLog()
    comparison = analysis.evaluate(
        voter,
        examples,
        **settings,
        **shown.settings(),
        concurrency=concurrency,
        progress=sys.stderr.isatty() or log.advance,
        on_plan=say,
        on_cost=log.note_cost,
    )
    if log.spent:
        say(f"This run spent {log.spent}.")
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
        analysis_view.show(tables, comparison)
    if save is not None:
        _save(comparison, voter, save, record, shown.max_error)
    shown.write(found)
    if comparison.questions < len(examples):
        say("votive: some questions failed. Run the same command again for them.")
        raise Exit(1)


_TABLES: dict[Experiment | None, tuple[str, ...]] = {
    Experiment.temperature: ("adaptive", "by_difficulty", "directions", "certainty"),
    Experiment.diversity: ("dependency", "dependency_by_samples", "model_pairs", "by_entropy"),
}


def _set_up(
    experiment: Experiment, settings: dict[str, Any], extra: dict[str, Any], labelled: bool
) -> None:
    """Change `settings` and `extra` so that they draw what the experiment needs."""
    from votive.analysis.papers.temperatures import BUDGETS, STARTS

    require_extra("eval", "--experiment", "numpy")
    if experiment == Experiment.diversity:
        extra["compare_prompts"], samples = True, 16
    elif labelled:
        extra["temperatures"], samples = sorted({*extra["temperatures"], *STARTS}), max(BUDGETS)
    else:
        raise ConfigError("--experiment temperature compares accuracies, so it needs gold answers.")
    if settings["samples"] is None:
        settings["samples"] = samples


def _without(voter: Voter, shown: AnalysisFlags) -> Voter:

    if not shown.without:
        return voter
    backends = dict(zip(config_of(voter).names, voter.models, strict=True))
    return voter.replace(models=[backends[name] for name in shown.kept(list(backends))])


def _save(
    comparison: Comparison, voter: Voter, path: Path, record: Path | None, max_error: float | None
) -> None:
    chosen = comparison.voter(voter)
    chosen.save(path)
    say(f"Saved the recommended Voter to {path}. Use it with --voter, or Voter.load.")
    if comparison.labelled and chosen.strategy.budget(len(chosen.models)) > 1:
        rate = ["--max-error", f"{max_error:g}"] if max_error else []
        words = ["votive", "calibrate", str(record), "--voter", str(path), *rate]
        say(f"To calibrate its confidence: {shlex.join(words)}")


def _strategies(
    names: list[options.StrategyName] | None,
    models: int,
    stop: str | None,
    weights: Path | None,
    settings: dict[str, Any],
) -> list[Strategy]:
    listed: list[str | None] = [*(names or ())]
    takers = ("weighted", "routed", None)
    if weights and not any(name in takers for name in listed):
        listed.append(None)  # the file says which strategy it is for
    return [
        options.make_strategy(
            name, models, stop=stop, weights=weights if name in takers else None, **settings
        )
        for name in listed or [None]
    ]


def _temperatures(text: str | None) -> list[float]:
    try:
        return [float(part) for part in (text or "").replace(",", " ").split()]
    except ValueError:
        raise ConfigError(f"--temperatures takes a list such as 0.3,1.0, not {text!r}.") from None


class _ProgressLog:
    """Prints a line after each tenth of the work, for output that is not a terminal."""

    spent = ""

    def note_cost(self, total: float) -> None:
        from votive.analysis.tables import dollars

        self.spent = dollars(total) if total else ""

    def advance(self, done: int, total: int | None) -> None:
        if total and done * 10 // total > (done - 1) * 10 // total:
            say(", ".join(filter(None, (f"{done:,} of {total:,} questions", self.spent))))
