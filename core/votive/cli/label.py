"""`votive label`: add a label and a confidence to each row of a table, and report on the job."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from votive.cli.flags import JobFlags, Json, Sheet, flag_words
from votive.cli.terminal import ProgressLog, escape_controls, say
from votive.cli.voter_flags import VoterFlags
from votive.engine.bulk import Advance, dollars_text, progress_meter
from votive.engine.config import Config
from votive.errors import BackendError, ConfigError, FileError
from votive.support.checks import check_count, check_number
from votive.support.files import same_file
from votive.voter import config_of

if TYPE_CHECKING:
    from votive.labelling.job import JobResults


# An uncalibrated vote of four or more samples reaches this if they all agree.
_SURE = 0.8


@dataclasses.dataclass(frozen=True)
class _BudgetedJob(JobFlags):
    budget: Annotated[
        float | None, Option(metavar="DOLLARS", help="Start no row after this run has spent this.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget is not None:
            check_number("--budget", self.budget, most=1e12)


@dataclasses.dataclass(frozen=True)
class _ReviewFlags:
    PANEL = "The review sheet"

    review: Annotated[
        Path | None,
        Option(metavar="FILE", help="The review sheet; by default OUT.review.xlsx or .csv."),
    ] = None
    review_below: Annotated[
        float | None,
        Option(
            metavar="P",
            help="A row is unsure below this; by default --min-confidence, or else 0.8.",
        ),
    ] = None
    review_sample: Annotated[
        int, Option(metavar="N", help="The size of the review sheet's random sample.")
    ] = 300
    sample_only: Annotated[
        bool, Option("--sample-only", help="Label only that sample, to try or calibrate a setup.")
    ] = False

    def __post_init__(self) -> None:
        check_count("--review-sample", self.review_sample, least=int(self.sample_only))
        if self.review_below is not None:
            check_number("--review-below", self.review_below, most=1)


def command(
    file: Annotated[
        Path, Argument(help="A table: CSV, TSV, Excel, Parquet or JSON Lines.", show_default=False)
    ],
    text: Annotated[
        list[str],
        Option(metavar="COLUMN", help="A column to show the model, by name or number. Repeatable."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The copy with labels; by default NAME.labelled.EXT.",
        ),
    ] = None,
    *,
    flags: VoterFlags,
    job: _BudgetedJob,
    checks: _ReviewFlags,
    sheet: Sheet = None,
    no_header: Annotated[
        bool, Option("--no-header", help="The first row is data. Give --text a number.")
    ] = False,
    prefix: Annotated[str, Option(metavar="TEXT", help="A prefix for the new columns.")] = "",
    as_json: Json = False,
) -> None:
    """Add a label and a confidence to each row of a table.

    It also writes a sheet of rows to review, and keeps the samples in OUT.recording.jsonl. Run
    the same command again to resume, or to take in the review.

    \b
    Examples:
      votive label tickets.xlsx --text Subject --text Description \\
          -m openai:gpt-5.4-mini --choices teams.csv --dry-run
      votive label reviews.csv --text Review -m openai:gpt-5.4-mini \\
          --choice positive --choice negative -o labelled.csv
    """
    from votive.labelling.job import estimate, run_job
    from votive.labelling.review import Review
    from votive.labelling.table import final_rows, read_source, write_labelled
    from votive.tables.files import check_format

    output, record, review = _output_paths(file, output, job.record, checks.review, flags)
    config = config_of(flags.build_for_table(text))
    _check_task(config)
    source = read_source(file, text, sheet, header=not no_header)
    check_format(output, source.table)
    Review(review, config.answer)  # a mistyped correction stops the job before it spends
    ids = source.shuffled_ids()[: checks.review_sample] if checks.sample_only else source.texts
    asked = {id: source.texts[id] for id in islice(ids, job.limit)}
    if job.dry_run:
        plan = dataclasses.asdict(estimate(config, source, asked, record))
        print(json.dumps(plan, indent=2) if as_json else _plan_text(plan))
        return
    try:
        with _progress(len(asked)) as advance:
            votes = run_job(
                config,
                asked,
                record,
                concurrency=job.concurrency,
                budget=job.budget,
                advance=advance,
            )
    except KeyboardInterrupt:
        say(f"Stopped. The samples are in {record}, and the same command resumes.")
        raise
    _check_any_answered(votes)
    # Read it again, as someone may have typed in it while the job ran.
    reviewed = Review(review, config.answer)
    rows = final_rows(source, votes.labels, reviewed.corrections)
    prefix = write_labelled(output, source, rows, config.answer, prefix)
    if (below := checks.review_below) is None:
        below = _SURE if config.min_confidence is None else 0
    listed = reviewed.rows(source, votes.labels, below, checks.review_sample)
    earlier = reviewed.write(listed)
    reasons = Counter(row.abstain_reason for row in rows)
    report: dict[str, Any] = {
        "output": os.fspath(output),
        "recording": os.fspath(record),
        "review": os.fspath(review),
        "earlier_review": earlier and os.fspath(earlier),
        "label_column": f"{prefix}label",
        "rows": len(rows),
        "labelled": reasons.pop("", 0),
        "unlabelled": dict(reasons.most_common()),
        "reviewed": sum(id in reviewed.corrections for id in source.ids),
        "unsure": sum(row.is_unsure and not row.correct_label for row in listed),
        "sample": sum(row.sample is not None for row in listed),
        "calibrated": config.calibration is not None,
        "spent": None if votes.cost is None and not votes.spent else votes.spent,
        "cost": votes.cost,
        "warnings": [
            {"code": code, "rows": n, "message": votes.warnings[code]}
            for code, n in votes.warned.most_common()
        ],
        "calibrate": _calibrate_command(record, review, flags, config.names),
    }
    print(json.dumps(report, indent=2) if as_json else _summary_text(report))
    failure = next((row.note for row in rows if row.abstain_reason == "failed"), None)
    if problem := votes.stopped or (failure and f"Some rows failed. The first: {failure}"):
        say(f"votive: {problem} Run the same command again for the rest.")
        raise Exit(1)


def _output_paths(
    file: Path, output: Path | None, record: Path | None, review: Path | None, flags: VoterFlags
) -> tuple[Path, Path, Path]:
    """Return the table, the recording and the review sheet to write, after checking each."""
    from votive.tables.files import WRITTEN, check_format

    if output is None:
        suffix = file.suffix.lower()
        other = ".xlsx" if suffix in (".xlsm", ".xlsb", ".xls", ".ods") else ".csv"
        output = file.parent / f"{file.stem}.labelled{suffix if suffix in WRITTEN else other}"
    check_format(output)
    kind = ".xlsx" if output.suffix.lower() in (".xlsx", ".parquet") else ".csv"
    given = {
        "-o": output,
        "--record": record or output.with_suffix(".recording.jsonl"),
        "--review": review or output.with_suffix(f".review{kind}"),
    }
    paths = {flag: Path(os.path.expanduser(path)) for flag, path in given.items()}
    if paths["--review"].suffix.lower() not in (".xlsx", ".csv", ".tsv"):
        raise ConfigError("--review names a file that ends in .xlsx, .csv or .tsv.")
    check_format(paths["--review"])
    read = (flags.choices, flags.examples, flags.schema, flags.weights, flags.calibration)
    taken: list[str | Path] = [file, *(path for path in read if path), *(flags.voter or ())]
    for flag, path in paths.items():
        if clash := next((other for other in taken if same_file(path, other)), None):
            raise ConfigError(f"{flag} {path} would overwrite {clash}. Name another file.")
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise FileError(f"{flag} cannot write {path}. Name a file in a folder that exists.")
        taken.append(path)
    return paths["-o"], paths["--record"], paths["--review"]


def _check_task(config: Config) -> None:
    told = config.task or config.system or config.examples or config.answer.schema
    if not told and not config.answer.option_count:
        say("There is no --instruction or --choice, so each row's text is asked as a question.")


def _check_any_answered(votes: JobResults) -> None:
    """Keep an earlier output in place if this run has nothing to put there."""
    if all(row.confidence is None for row in votes.labels.values()):
        reason = next((row.note for row in votes.labels.values()), votes.stopped)
        raise BackendError(f"No row was labelled, so nothing was written. {reason}")


def _calibrate_command(record: Path, review: Path, flags: VoterFlags, models: Sequence[str]) -> str:
    """Write the command that calibrates the strategy of this run."""
    words = ["votive", "calibrate", str(record), "--review", str(review)]
    if flags.voter:
        words += ["--voter", str(flags.voter[0])]
    else:  # the recording may hold other models too
        words += [word for model in models for word in ("--model", model)]
    return shlex.join([*words, *flags.strategy_words(), *flag_words({"schema": flags.schema})])


@contextmanager
def _progress(total: int) -> Iterator[Advance]:
    """Show a bar on a terminal. Elsewhere, print a line now and then."""
    if sys.stderr.isatty():
        with progress_meter(True, total) as advance:
            yield advance
        return
    log, done = ProgressLog("texts"), count(1)

    def note(dollars: float | None) -> None:
        log.spent += dollars or 0
        log.advance(next(done), total)

    yield note


def _plan_text(plan: Mapping[str, Any]) -> str:
    lines = ["The first row's prompt:"]
    for message in plan["first_prompt"]:
        lines += [f"  [{message['role']}]", *(f"  {s}" for s in message["content"].split("\n"))]
    free = {"blank": "blank", "repeated": "repeats", "recorded": "recorded already"}
    parts = [f"{plan[key]:,} {name}" for key, name in free.items() if plan[key]]
    lines += ["", f"{plan['rows']:,} rows: {', '.join([*parts, ''])}{plan['to_ask']:,} to ask."]
    least, most = plan["samples"]
    if most:
        span = f"{least:,}" if least == most else f"{least:,} to {most:,}, as the votes go"
        lines.append(f"Samples: {span}.")
        sizes = f"{plan['prompt_tokens']:,} tokens a prompt and {plan['reply_tokens']:,} a reply"
        if plan["dollars"] is None:
            lines.append(f"Expect about {sizes}. For dollars, give --price IN,OUT.")
        else:
            low, high = map(dollars_text, plan["dollars"])
            lines.append(f"Cost: about {low} to {high}, if there are {sizes}.")
    return escape_controls("\n".join([*lines, "Nothing was sent or written."]))


def _summary_text(report: Mapping[str, Any]) -> str:
    rest = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in report["unlabelled"].items()]
    labelled = f"Labelled {report['labelled']:,} of {report['rows']:,} rows"
    labelled += f", {report['reviewed']:,} of them in review." if report["reviewed"] else "."
    lines = [labelled + (f" Without a label: {', '.join(rest)}." if rest else "")]
    if report["spent"] is not None:
        spent, cost = dollars_text(report["spent"]), dollars_text(report["cost"] or 0)
        earlier = report["cost"] and report["cost"] > report["spent"] and cost != spent
        lines.append(f"Spent {spent}" + (f", and {cost} with earlier runs." if earlier else "."))
    for warning in report["warnings"]:
        where = "1 row" if warning["rows"] == 1 else f"{warning['rows']:,} rows, such as"
        lines.append(f"Warning on {where}: {warning['message']}")
    lines.append(f"Wrote {report['output']}, with the labels under {report['label_column']!r}.")
    sample = f", and a random sample of {report['sample']:,}" if report["sample"] else ""
    lines.append(f"Review {report['review']}: {report['unsure']:,} unsure rows to check{sample}.")
    if report["earlier_review"]:
        lines.append(f"It has your corrections. The earlier sheet is {report['earlier_review']}.")
    if not report["calibrated"] and report["sample"]:
        lines += [
            "The confidence measures agreement, and is not yet a probability. To calibrate it,",
            "fill in correct_label for each row with a sample number (ok if right), and run:",
            f"  {report['calibrate']}",
        ]
    return escape_controls("\n".join(lines))
