"""`votive label`: add a label and a confidence to each row of a table, and report on the job."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit

from votive.cli.flags import ENCODING, SHEET, JobFlags, Json, flag, flag_words, switch
from votive.cli.terminal import print_report, progress, say
from votive.cli.voter_flags import VoterFlags
from votive.engine.bulk import dollars_text
from votive.errors import ConfigError
from votive.support.checks import check_count, check_number
from votive.voter import Voter, config_of

if TYPE_CHECKING:
    from votive.labelling.files import JobFile

_SAMPLE = 300
_FOR_ONE_RUN = ("limit", "budget", "concurrency", "sample_only", "dry_run")


@dataclass(frozen=True)
class _TableFlags:
    PANEL = "The table"

    text: list[str] | None = flag(
        "A column to show the model, by name or number. Repeatable. Without it, the job goes on "
        "with the settings of its last run.",
        "COLUMN",
    )
    output: Path | None = flag("The copy with labels; by default NAME.labelled.EXT.", "FILE", "-o")
    sheet: str | None = SHEET
    header: bool | None = flag("For numbered columns: is the first row their names?")
    encoding: str | None = ENCODING
    prefix: str | None = flag("A prefix for the new columns.", "TEXT")


@dataclass(frozen=True)
class _BudgetedJob(JobFlags):
    budget: float | None = flag("Start no row after this run has spent this.", "DOLLARS")
    batch: bool | None = flag("Use the Batch API: half the price, and up to a day a round.")


@dataclass(frozen=True)
class _Flags(_BudgetedJob, _TableFlags):
    """All the flags that are not the Voter's."""

    PANEL = "The review sheet"

    review: Path | None = flag("The review sheet; by default OUT.review.xlsx or .csv.", "FILE")
    review_below: float | None = flag(
        "A row is unsure below this; by default --min-confidence, or else 0.8.", "P"
    )
    review_sample: int | None = flag("The rows in its random sample; 300 by default.", "N")
    sample_only: bool = switch("Label only that sample, to try or calibrate a setup.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("--budget", self.budget or 0, most=1e12)
        check_number("--review-below", self.review_below or 0, most=1)
        check_count("--review-sample", self.sample_size, least=int(self.sample_only))

    @property
    def sample_size(self) -> int:
        return _SAMPLE if self.review_sample is None else self.review_sample

    def to_remember(self) -> dict[str, Any]:
        """Return what the next run starts from. The job keeps the names of its files apart."""
        left_out = (*_FOR_ONE_RUN, "output", "record", "review")
        return {k: v for k, v in vars(self).items() if k not in left_out and v is not None}

    def as_last_time(self, files: JobFile) -> _Flags:
        """Give each flag that is missing the value that it had in the job's last run."""
        saved, folder = files.saved, files.output.parent
        if not saved.flags:
            raise ConfigError(
                f"Give --text COLUMN. No earlier run left its settings in {files.path}."
            )
        last: dict[str, Any] = saved.flags | {"record": folder / saved.record}
        if saved.output == files.output.name:
            last["review"] = folder / saved.review
        missing = (name for name, value in vars(self).items() if value in (None, []))
        return replace(self, **{name: last[name] for name in missing if name in last})


def command(
    file: Annotated[Path, Argument(help="A table: CSV, TSV, Excel, Parquet or JSON Lines.")],
    flags: _Flags,
    setup: VoterFlags,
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
    from votive.labelling.files import JobFile, read_source
    from votive.labelling.job import Job

    files, resumes = JobFile.for_table(file, flags.output), not flags.text
    flags = flags.as_last_time(files) if resumes else flags
    read = (setup.choices, setup.examples, setup.schema, setup.weights, setup.calibration)
    files.place(flags.record, flags.review, (*read, *(setup.voter or ())))
    text = flags.text or []
    voter = _last_voter(files, setup, text) if resumes and not setup.voter else setup.build(text)
    config = config_of(voter)
    told = config.task or config.system or config.examples or config.answer.schema
    if not told and not config.answer.option_count:
        say("There is no --instruction or --choice, so each row's text is asked as a question.")
    source = read_source(file, text, flags.sheet, flags.header, flags.encoding)
    job = Job(files, source, config, bool(flags.batch), flags.budget)
    drawn = source.shuffled_rows()[: flags.sample_size] if flags.sample_only else ()
    ids = list(islice(dict(drawn) or source.texts, flags.limit))
    if flags.dry_run:
        plan = job.estimate(ids)
        print_report(plan, as_json, *_plan_lines(plan))
        return
    remember = partial(files.remember, voter, flags.to_remember(), setup.schema)
    try:
        job.vote(ids, flags.concurrency, remember, progress("texts", lambda: job.spent), say)
    except KeyboardInterrupt:
        say(f"Stopped. The samples are in {files.record}, and the same command resumes.")
        raise
    report = job.write(flags.prefix or "", flags.review_below, flags.sample_size)
    words = ["votive", "calibrate", str(files.review)]
    if JobFile.beside(files.review).path != files.path:
        words[2:] = str(files.output), "--review", str(files.review)
    report["calibrate"] = shlex.join(words + flag_words({"schema": files.saved.schema_class}))
    print_report(report, as_json, *_summary_lines(report))
    if job.problem:
        say(f"votive: {job.problem} Run the same command again for the rest.")
        raise Exit(1)
    if not report["labelled"]:
        say("votive: No row got a label. The columns abstain_reason and note say why.")
        raise Exit(1)


def _last_voter(files: JobFile, flags: VoterFlags, text: list[str]) -> Voter:
    """Build the Voter of the job's last run, with what `votive calibrate` has left for it."""
    saved = files.saved
    if saved.schema_class and not flags.schema:
        raise ConfigError(
            f"Give --schema {saved.schema_class} again: no file makes votive run code."
        )
    voter = replace(flags, voter=[files.voter]).build(text)
    if saved.calibration is None or flags.calibration:
        return voter
    least = saved.min_confidence if flags.min_confidence is None else flags.min_confidence
    return voter.replace(calibration=saved.calibration, min_confidence=least)


def _plan_lines(plan: Mapping[str, Any]) -> Iterator[str]:
    yield "The first row's prompt:"
    for message in plan["first_prompt"]:
        yield f"  [{message['role']}]"
        yield from (f"  {line}" for line in message["content"].split("\n"))
    free = {"blank": "blank", "repeated": "repeats", "recorded": "recorded already"}
    parts = "".join(f"{plan[key]:,} {name}, " for key, name in free.items() if plan[key])
    yield f"\n{plan['rows']:,} rows: {parts}{plan['to_ask']:,} to ask."
    least, most = plan["samples"]
    if most:
        span = f"{least:,}" if least == most else f"{least:,} to {most:,}, as the votes go"
        yield f"Samples: {span}."
        sizes = f"{plan['prompt_tokens']:,} tokens a prompt and {plan['reply_tokens']:,} a reply"
        if plan["dollars"] is None:
            yield f"Expect about {sizes}. For dollars, give --price IN,OUT."
        else:
            low, high = map(dollars_text, plan["dollars"])
            yield f"Cost: about {low} to {high}, if there are {sizes}."
    yield "Nothing was sent or written."


def _summary_lines(report: Mapping[str, Any]) -> Iterator[str]:
    rest = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in report["unlabelled"].items()]
    labelled = f"Labelled {report['labelled']:,} of {report['rows']:,} rows"
    labelled += f", {report['reviewed']:,} of them in review." if report["reviewed"] else "."
    yield labelled + (f" Without a label: {', '.join(rest)}." if rest else "")
    if report["spent"] is not None:
        yield f"Spent {'about ' * (report['cost'] is None)}{dollars_text(report['spent'])}."
    for warning in report["warnings"]:
        where = "1 row" if warning["rows"] == 1 else f"{warning['rows']:,} rows, such as"
        yield f"Warning on {where}: {warning['message']}"
    yield f"Wrote {report['output']}, with the labels under {report['label_column']!r}."
    sample = f", and a random sample of {report['sample']:,}" if report["sample"] else ""
    yield f"Review {report['review']}: {report['unsure']:,} unsure rows to check{sample}."
    for path, copy in report["copies"].items():
        yield f"{path} held something that this run does not write. It is kept as {copy}."
    if not report["calibrated"] and report["sample"]:
        yield "The confidence measures agreement, and is not yet a probability. To calibrate it,"
        yield "fill in correct_label for each row with a sample number (ok if right), and run:"
        yield f"  {report['calibrate']}"
