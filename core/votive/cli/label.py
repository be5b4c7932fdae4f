"""`votive label`: add a label and a confidence to each row of a table, and report on the job."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Exit, Option

from votive.cli.flags import Encoding, JobFlags, Json, Sheet, flag_words
from votive.cli.terminal import ProgressLog, escape_controls, say
from votive.cli.voter_flags import VoterFlags
from votive.engine.bulk import Advance, checked_concurrency, dollars_text, progress_meter
from votive.engine.config import Config
from votive.errors import BackendError, ConfigError, FileError
from votive.support.checks import check_count, check_number
from votive.support.files import as_private_as, same_file
from votive.voter import Voter, config_of

if TYPE_CHECKING:
    from votive.labelling.job import JobResults
    from votive.labelling.job_file import JobFile
    from votive.labelling.outputs import Paths
    from votive.storage.recorder import RecordedJob

Flags = TypeVar("Flags", "_TableFlags", "_BudgetedJob", "_ReviewFlags")

_SAMPLE = 300
_REMEMBERED = (
    "text",
    "sheet",
    "header",
    "encoding",
    "prefix",
    "review_below",
    "review_sample",
    "batch",
)


@dataclasses.dataclass(frozen=True)
class _TableFlags:
    PANEL = "The table"

    text: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column to show the model, by name or number. Repeatable. Without it, the job "
            "goes on with the settings of its last run.",
        ),
    ] = None
    sheet: Sheet = None
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="For numbered columns: is the first row their names?"),
    ] = None
    encoding: Encoding = None
    prefix: Annotated[str | None, Option(metavar="TEXT", help="A prefix for the new columns.")] = (
        None
    )


@dataclasses.dataclass(frozen=True)
class _BudgetedJob(JobFlags):
    budget: Annotated[
        float | None, Option(metavar="DOLLARS", help="Start no row after this run has spent this.")
    ] = None
    batch: Annotated[
        bool | None,
        Option(
            "--batch/--no-batch", help="Use the Batch API: half the price, and up to a day a round."
        ),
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
        int | None, Option(metavar="N", help="The rows in its random sample; 300 by default.")
    ] = None
    sample_only: Annotated[
        bool, Option("--sample-only", help="Label only that sample, to try or calibrate a setup.")
    ] = False

    def __post_init__(self) -> None:
        check_count("--review-sample", self.sample_size, least=int(self.sample_only))
        if self.review_below is not None:
            check_number("--review-below", self.review_below, most=1)

    @property
    def sample_size(self) -> int:
        return _SAMPLE if self.review_sample is None else self.review_sample


def command(
    file: Annotated[
        Path, Argument(help="A table: CSV, TSV, Excel, Parquet or JSON Lines.", show_default=False)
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
    table: _TableFlags,
    flags: VoterFlags,
    job: _BudgetedJob,
    checks: _ReviewFlags,
    as_json: Json = False,
) -> None:
    """Add a label and a confidence to each row of a table.

    It also writes a sheet of rows to review, and keeps the samples in OUT.recording.jsonl. To
    resume, or to take in corrections and a calibration, give the file names again.

    \b
    Examples:
      votive label tickets.xlsx --text Subject --text Description \\
          -m openai:gpt-5.4-mini --choices teams.csv --dry-run
      votive label reviews.csv --text Review -m openai:gpt-5.4-mini \\
          --choice positive --choice negative -o labelled.csv
      votive label reviews.csv -o labelled.csv
    """
    from votive.engine.batching import for_batches
    from votive.labelling.job import estimate, opened_job
    from votive.labelling.job_file import JobFile
    from votive.labelling.outputs import read_corrections, write_outputs
    from votive.labelling.table import read_source
    from votive.tables.files import check_format, naming_rows

    output = _output_path(file, output)
    known, resumes = JobFile(output), not table.text
    if resumes:
        table, job, checks = _as_last_time(known, output, table, job, checks)
    paths = _checked_paths(file, output, job.record, checks.review, flags, known)
    text = table.text or []
    voter = _remembered_voter(known, flags, text) if resumes else flags.build_for_table(text)
    config = for_batches(config_of(voter)) if job.batch else config_of(voter)
    _check_task(config)
    source = read_source(file, text, table.sheet, table.header, table.encoding)
    with naming_rows(file):
        check_format(output, source.table)
    read_corrections(paths, known, source, config)  # a mistyped one stops the job before it spends
    drawn = source.shuffled_rows()[: checks.sample_size] if checks.sample_only else ()
    ids = dict(drawn) or source.texts
    asked = {id: source.texts[id] for id in islice(ids, job.limit)}
    if job.dry_run:
        plan = dataclasses.asdict(estimate(config, source, asked, paths.record, bool(job.batch)))
        print(json.dumps(plan, indent=2) if as_json else _plan_text(plan))
        return
    as_private_as(paths.record, paths.input)
    try:
        with opened_job(config, paths.record, job.budget, bool(job.batch)) as opened:
            _remember(known, paths, voter, flags.schema, vars(table) | vars(job) | vars(checks))
            votes = _vote(opened, asked, job)
    except KeyboardInterrupt:
        say(f"Stopped. The samples are in {paths.record}, and the same command resumes.")
        raise
    _check_any_answered(votes)
    report, failure = write_outputs(
        paths,
        known,
        source,
        config,
        votes,
        table.prefix or "",
        checks.review_below,
        checks.sample_size,
    )
    words = ["votive", "calibrate", str(paths.review)]
    if JobFile.beside(paths.review).path != known.path:
        words[2:] = str(output), "--review", str(paths.review)
    report["calibrate"] = shlex.join(words + flag_words({"schema": known.saved.schema_class}))
    print(json.dumps(report, indent=2) if as_json else _summary_text(report))
    if problem := votes.stopped or (failure and f"Some rows failed. The first: {failure}"):
        say(f"votive: {problem} Run the same command again for the rest.")
        raise Exit(1)
    if not report["labelled"]:
        say("votive: No row got a label. The columns abstain_reason and note say why.")
        raise Exit(1)


def _vote(opened: RecordedJob, asked: Mapping[str, str], job: _BudgetedJob) -> JobResults:
    from votive.labelling.job import run_batches, run_job

    width = checked_concurrency(opened.config, job.concurrency)
    if job.batch:
        return run_batches(opened, asked, concurrency=width, budget=job.budget, say=say)
    with _progress(len(asked)) as advance:
        return run_job(opened, asked, concurrency=width, budget=job.budget, advance=advance)


def _as_last_time(
    known: JobFile, output: Path, table: _TableFlags, job: _BudgetedJob, checks: _ReviewFlags
) -> tuple[_TableFlags, _BudgetedJob, _ReviewFlags]:
    """Give each flag that is missing the value that it had in the job's last run."""
    saved = known.saved
    if not saved.flags:
        raise ConfigError(f"Give --text COLUMN. No earlier run left its settings in {known.path}.")
    last: dict[str, Any] = {name: saved.flags.get(name) for name in _REMEMBERED}
    last["record"] = output.parent / saved.record
    last["review"] = output.parent / saved.review if saved.output == output.name else None

    def filled(given: Flags) -> Flags:
        missing = (name for name, value in vars(given).items() if value in (None, []))
        return dataclasses.replace(given, **{name: last[name] for name in missing if name in last})

    return filled(table), filled(job), filled(checks)


def _remembered_voter(known: JobFile, flags: VoterFlags, text: list[str]) -> Voter:
    saved = known.saved
    if flags.voter:
        return flags.build_for_table(text)
    if saved.schema_class and not flags.schema:
        raise ConfigError(
            f"Give --schema {saved.schema_class} again: no file makes votive run code."
        )
    voter = dataclasses.replace(flags, voter=[known.voter]).build_for_table(text)
    if saved.calibration is None or flags.calibration:
        return voter
    least = saved.min_confidence if flags.min_confidence is None else flags.min_confidence
    return voter.replace(calibration=saved.calibration, min_confidence=least)


def _remember(
    known: JobFile, paths: Paths, voter: Voter, schema: str | None, given: Mapping[str, Any]
) -> None:
    """Save the settings before anything is spent, so that a job that is killed has them too."""
    from votive.storage.descriptions import describe_strategy

    saved, folder = known.saved, paths.output.parent
    saved.flags = {name: given[name] for name in _REMEMBERED if given[name] is not None}
    saved.output, saved.record, saved.review = (os.path.relpath(p, folder) for p in paths[1:])
    saved.models, saved.strategy = list(config_of(voter).names), describe_strategy(voter.strategy)
    saved.schema_class = None if not schema or schema.lower().endswith(".json") else schema
    saved.calibration = saved.min_confidence = None
    with known.writing(known.voter, paths.input):
        as_private_as(known.voter, paths.input)
        voter.save(known.voter)


def _output_path(file: Path, output: Path | None) -> Path:
    from votive.tables.files import WRITTEN, check_format

    if output is None:
        suffix = file.suffix.lower()
        other = ".xlsx" if suffix in (".xlsb", ".xls", ".ods") else ".csv"
        output = file.parent / f"{file.stem}.labelled{suffix if suffix in WRITTEN else other}"
    check_format(output)
    return Path(os.path.expanduser(output))


def _checked_paths(
    file: Path,
    output: Path,
    record: Path | None,
    review: Path | None,
    flags: VoterFlags,
    known: JobFile,
) -> Paths:
    """Return the job's files, after checking that each can be written, and is no input."""
    from votive.labelling.outputs import Paths
    from votive.tables.files import WORKBOOKS, check_format

    kind = ".xlsx" if output.suffix.lower() in (*WORKBOOKS, ".parquet") else ".csv"
    record = record or output.with_suffix(".recording.jsonl")
    review = review or output.with_suffix(f".review{kind}")
    paths = Paths(*(Path(os.path.expanduser(path)) for path in (file, output, record, review)))
    if review.suffix.lower() not in (".xlsx", ".csv", ".tsv"):
        raise ConfigError("--review names a file that ends in .xlsx, .csv or .tsv.")
    check_format(review)
    read = (flags.choices, flags.examples, flags.schema, flags.weights, flags.calibration)
    taken: list[str | Path] = [file, *(path for path in read if path), *(flags.voter or ())]
    for flag, path in zip(
        ("-o", "--record", "--review", "-o"), (*paths[1:], known.path), strict=True
    ):
        if clash := next((other for other in taken if same_file(path, other)), None):
            raise ConfigError(f"{flag} {path} would overwrite {clash}. Name another file.")
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise FileError(f"{flag} cannot write {path}. Name a file in a folder that exists.")
        taken.append(path)
    return paths


def _check_task(config: Config) -> None:
    told = config.task or config.system or config.examples or config.answer.schema
    if not told and not config.answer.option_count:
        say("There is no --instruction or --choice, so each row's text is asked as a question.")


def _check_any_answered(votes: JobResults) -> None:
    """Keep an earlier output in place if this run has nothing to put there."""
    if all(row.confidence is None for row in votes.labels.values()):
        reason = next((row.note for row in votes.labels.values()), votes.stopped)
        raise BackendError(f"No row was labelled, so nothing was written. {reason}")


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
        spent = spent if report["cost"] is not None else f"about {spent}"
        earlier = report["cost"] and report["cost"] > report["spent"] and cost != spent
        lines.append(f"Spent {spent}" + (f", and {cost} with earlier runs." if earlier else "."))
    for warning in report["warnings"]:
        where = "1 row" if warning["rows"] == 1 else f"{warning['rows']:,} rows, such as"
        lines.append(f"Warning on {where}: {warning['message']}")
    lines.append(f"Wrote {report['output']}, with the labels under {report['label_column']!r}.")
    sample = f", and a random sample of {report['sample']:,}" if report["sample"] else ""
    lines.append(f"Review {report['review']}: {report['unsure']:,} unsure rows to check{sample}.")
    for path, copy in report["copies"].items():
        lines.append(
            f"{path} held something that this job had not written. That is kept as {copy}."
        )
    if not report["calibrated"] and report["sample"]:
        lines += [
            "The confidence measures agreement, and is not yet a probability. To calibrate it,",
            "fill in correct_label for each row with a sample number (ok if right), and run:",
            f"  {report['calibrate']}",
        ]
    return escape_controls("\n".join(lines))
