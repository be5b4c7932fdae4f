"""`votive eval`: sample some questions once, and compare strategies on them."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from votive.cli import analysis_view, options
from votive.cli.dataset_flags import DatasetFlags
from votive.cli.flag_groups import with_flag_groups
from votive.cli.voter_flags import SamplingFlags
from votive.errors import ConfigError
from votive.strategies.base import Strategy
from votive.support.checks import check_count


@with_flag_groups
def command(
    questions: Annotated[
        Path, Argument(help="Questions as JSON, CSV, Excel or Parquet.", show_default=False)
    ],
    flags: SamplingFlags,
    dataset: DatasetFlags,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Save every sample here. Run again to resume.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print how many samples are needed, and exit.")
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
    limit: Annotated[int | None, Option(metavar="N", help="Use the first N questions.")] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Questions to run concurrently.")
    ] = None,
    report: analysis_view.Report = None,
    csv: analysis_view.Csv = None,
    as_json: options.Json = False,
) -> None:
    """Measure whether voting helps on your questions, and which strategy is best."""
    from votive import analysis

    if record is None and not dry_run:
        raise ConfigError("Add --record FILE, which keeps the samples that you pay for.")
    if limit is not None:
        check_count("--limit", limit)
    analysis_view.check_outputs(report, csv, questions, record)
    voter = flags.build()
    named = flags.answer or flags.choice or flags.choices or flags.schema or flags.voter
    examples = dataset.read(questions, voter.answer if named else None)[:limit]
    models = voter.models
    settings: dict[str, Any] = {"samples": samples, "temperature": temperature}
    if strategy or stop or weights or probabilities:
        chosen = _strategies(strategy, len(models), stop, weights, settings)
        if probabilities:
            chosen += [options.make_strategy(None, len(models), probabilities=True, **settings)]
        settings = {"strategies": chosen}
    settings |= {
        "record": record,
        "temperatures": _temperatures(temperatures),
        "compare_prompts": compare_prompts,
    }
    if dry_run:
        plan = analysis.plan(voter, examples, **settings)
        print(json.dumps(dataclasses.asdict(plan), indent=2) if as_json else plan)
        return
    comparison = analysis.evaluate(
        voter,
        examples,
        **settings,
        concurrency=concurrency,
        progress=sys.stderr.isatty() or _log_progress,
        on_plan=analysis_view.say,
    )
    if as_json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        analysis_view.show((), comparison)
    analysis_view.write_outputs(comparison, report, csv)
    if comparison.questions < len(examples):
        analysis_view.say("votive: some questions failed. Run the same command again for them.")
        raise Exit(1)


def _strategies(
    names: list[options.StrategyName] | None,
    models: int,
    stop: str | None,
    weights: Path | None,
    settings: dict[str, Any],
) -> list[Strategy]:
    listed: list[str | None] = [*(names or ())]
    if weights and "weighted" not in listed:
        listed.append("weighted")
    return [
        options.make_strategy(
            name, models, stop=stop, weights=weights if name == "weighted" else None, **settings
        )
        for name in listed or [None]
    ]


def _temperatures(text: str | None) -> list[float]:
    try:
        return [float(part) for part in (text or "").replace(",", " ").split()]
    except ValueError:
        raise ConfigError(f"--temperatures takes a list such as 0.3,1.0, not {text!r}.") from None


def _log_progress(done: int, total: int | None) -> None:
    """Print a line after each tenth of the work, for output that is not a terminal."""
    if total and done * 10 // total > (done - 1) * 10 // total:
        analysis_view.say(f"{done:,} of {total:,} questions")
