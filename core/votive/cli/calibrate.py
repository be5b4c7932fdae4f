"""`votive calibrate`: a calibration, or the weights of a vote, from a recording."""

from __future__ import annotations

import json
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from votive.answers.base import AnswerType
from votive.cli.analysis_view import RecordedModels, recorded_names
from votive.cli.answer_flags import AnswerFlags, Schema
from votive.cli.flags import BlankIsRight, Json, MaxError, flag_words
from votive.cli.strategy_flags import (
    StrategyFlags,
    StrategyName,
    StrategySettings,
    with_threshold_n,
)
from votive.cli.terminal import escape_controls
from votive.errors import ConfigError, InputError
from votive.support.files import as_private_as, is_saved_json, same_file

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration
    from votive.labelling.job_file import JobFile
    from votive.storage.recording import Recording
    from votive.strategies.base import Strategy
    from votive.voter import Voter


_GUARANTEES = {
    True: "Each row holds with 90% probability, if new questions resemble these.",
    False: "Each row is an aim, not a promise: the true rate is often a little higher.",
}
_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)


class _Loaded(NamedTuple):
    recording: Recording
    paths: tuple[Path, ...]
    drawn: dict[str, int]
    """How many rows of a review sheet's random sample each question stands for."""
    job: JobFile | None


@dataclass(frozen=True)
class _Reviewed:
    PANEL = "Gold answers from a review sheet"

    review: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the gold answers from this sheet of `votive label`."),
    ] = None
    blank_is_right: BlankIsRight = False

    def load(self, file: Path, answer: AnswerType[Any] | None) -> _Loaded:
        """Load a recording. `file` may also be a labelling job's review sheet, or its output."""
        from votive.analysis.datasets.review_sheet import reviewed_recording
        from votive.labelling.job_file import JobFile
        from votive.storage.recording import Recording

        job, sheet, record = JobFile.beside(file), self.review, file
        saved, kind = job.saved, Path(file.stem).suffix
        known = bool(saved.record) and (
            kind in (".review", ".recording") or file.name in saved.labels
        )
        if sheet is None and file.suffix != ".jsonl" and kind == ".review":
            sheet, record = file, file.with_name(f"{Path(file.stem).stem}.recording.jsonl")
        if known:
            sheet = sheet or file.parent / saved.review
            record = file if kind == ".recording" else file.parent / saved.record
        if sheet is not None:
            recording, drawn = reviewed_recording(record, sheet, answer, self.blank_is_right)
            return _Loaded(recording, (record, sheet), drawn, job if known else None)
        if self.blank_is_right:
            raise ConfigError("--blank-is-right goes with --review FILE.")
        return _Loaded(Recording.load(file, answer=answer), (), {}, None)


def command(
    file: Annotated[
        Path, Argument(help="A recording of `votive eval`, a filled-in review sheet, or a log.")
    ],
    vote: StrategyFlags,
    reviewed: _Reviewed,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to save it; by default the --voter file, or beside the recording.",
        ),
    ] = None,
    max_error: MaxError = None,
    aim: Annotated[
        bool, Option("--aim", help="Treat the rates as aims, not promises, and answer more.")
    ] = False,
    voter: Annotated[
        Path | None,
        Option(metavar="FILE", help="Calibrate this saved Voter, and add the result to its file."),
    ] = None,
    model: RecordedModels = None,
    schema: Schema = None,
    fit_weights: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Fit and save weights for --strategy weighted or routed instead."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Calibrate the confidence, and find a threshold for it.

    It calls no model. Give it the strategy that you will use; a labelling job knows its own, and
    its next run applies the result. If --max-error cannot be promised, the exit status is 1.

    \b
    Examples:
      votive calibrate run.jsonl --voter best.json --max-error 0.05
      votive calibrate labelled.review.xlsx --max-error 0.05
    """
    # Importing these at the top would slow the start of every other command.
    from votive.analysis import replaying
    from votive.confidence.calibration import Calibration
    from votive.storage.descriptions import build_strategy
    from votive.storage.log import is_log

    others = (output, aim, voter, vote.weights, vote.probabilities, vote.threshold_n)
    unfit = vote.strategy not in (None, "weighted", "routed") or max_error is not None
    if fit_weights and (any(others) or unfit):
        raise ConfigError(
            "--fit-weights makes no calibration. It takes only --strategy weighted or routed, "
            "--model, --samples, --temperature, --stop, --schema and --json."
        )
    if is_log(file):
        if any((fit_weights, model, schema, vote.changes_strategy)):
            raise ConfigError("A log is calibrated for the setup that it was written with.")
        _calibrate_log(file, reviewed, output, voter, max_error, not aim, as_json)
        return
    answer = AnswerFlags(schema=schema).answer_type()
    whole, inputs, drawn, job = reviewed.load(file, answer)
    target = fit_weights or output or voter or file.with_suffix(".calibration.json")
    _refuse_to_overwrite(target, file, vote.weights, *inputs)
    names = recorded_names(model or (job.saved.models if job else whole.models), whole.models)
    labelled_with = build_strategy(job.saved.strategy) if job and job.saved.strategy else None
    saved = None if voter is None else _saved_voter(voter, answer, bool(model))
    if saved is not None:
        whole = replaying.part_for(saved, whole, file)
        names = whole.models
    recording = replaying.labelled_part(whole)
    report: dict[str, Any] = {
        "file": os.fspath(target),
        "models": names,
        "questions": len(recording),
        "left_out": len(whole) - len(recording),
    }
    if fit_weights:
        routed = vote.strategy == "routed"
        fitted = replaying.weights_for(recording, names, routed, vote.samples, vote.temperature)
        StrategySettings(stop=vote.stop).applied_to(fitted).save(target)
        report |= {"strategy": fitted.kind, "weights": fitted.weights}
        print(json.dumps(report, indent=2) if as_json else escape_controls(_weights_text(report)))
        return
    verify = bool(saved.settings["verify"] if saved else job and whole.settings.get("verifier"))
    if saved is not None and not vote.names_strategy:
        chosen = vote.applied_to(saved.strategy)
        if not verify:
            _check_votes(chosen, len(names))
    elif labelled_with and job and names == job.saved.models and not vote.names_strategy:
        chosen = vote.applied_to(labelled_with)
    else:
        chosen = vote.make(vote.strategy, len(names))
        if not vote.changes_strategy and not replaying.can_replay(recording, chosen, names):
            name = StrategyName.majority if len(names) == 1 else StrategyName.entropy
            vote = replace(vote, strategy=name, **replaying.fullest_run(recording, names))
            chosen = vote.make(name, len(names))
    chosen = with_threshold_n(chosen, vote.threshold_n)
    # The promise is about a table's rows, so a text counts once for each row that was drawn.
    graded = [
        (result.model_copy(update={"id": f"{id} {n}"}) if n else result, right)
        for id, result, right in zip(
            recording.examples, *replaying.replay_all(recording, chosen, names, verify), strict=True
        )
        for n in range(drawn.get(id, 1))
    ]
    calibration = Calibration.fit(*zip(*graded, strict=True))
    in_use = _has_threshold(voter or (job.voter if job else None))
    in_use |= bool(job and job.saved.min_confidence)
    report |= _figures(calibration, max_error, not aim, in_use)
    threshold = report["min_confidence"]
    if saved is None:
        calibration.save(target)
        for path in inputs:
            as_private_as(target, path)
        own = {"no-reasoning": not recording.reasoning, "calibration": target}
        flags = [*vote.strategy_words(), *flag_words(own)]
    else:
        changes = {"calibration": calibration, "min_confidence": threshold}
        saved.replace(strategy=chosen, **changes).save(target)
        flags = ["--voter", os.fspath(target)]
    if job and saved is None and (names, chosen) == (job.saved.models, labelled_with):
        job.saved.calibration, job.saved.min_confidence = calibration, threshold
        job.save(job.path)
        report["job"] = os.fspath(job.path.parent / job.saved.output)
    report |= {"questions": len(graded), "ask_flags": flags}
    print(json.dumps(report, indent=2) if as_json else escape_controls(_text(report)))
    if max_error is not None:
        calibration.threshold_for(max_error, guarantee=not aim)


def _calibrate_log(
    log: Path,
    reviewed: _Reviewed,
    output: Path | None,
    voter: Path | None,
    max_error: float | None,
    guarantee: bool,
    as_json: bool,
) -> None:
    """Fit on a log's feedback or, for an error rate, on a review of its answers."""
    from votive.analysis.logs import LoggedTraffic

    traffic, sheet = LoggedTraffic(log), reviewed.review or log.with_suffix(".review.csv")
    target = output or voter or log.with_suffix(".calibration.json")
    _refuse_to_overwrite(target, log, sheet)
    if max_error is None and reviewed.review is None:
        calibration = traffic.fitted_on_feedback()
        if output is None and target.exists():
            _refuse_to_weaken(target, is_voter=voter is not None)
    elif sheet.exists():
        calibration = traffic.fitted_on_review(sheet, reviewed.blank_is_right)
    else:
        raise InputError(
            f"Feedback is no random sample, so it cannot promise a rate. {sheet} now holds "
            f"{traffic.write_review(sheet)} answers picked at random. From the top down, type "
            "ok or wrong under correct_label. Then run this command again."
        )
    report: dict[str, Any] = {
        "file": os.fspath(target),
        "models": calibration.models,
        "questions": calibration.questions,
        "left_out": 0,
        **_figures(calibration, max_error, guarantee, _has_threshold(voter)),
    }
    threshold = report["min_confidence"]
    if voter is None:
        calibration.save(target)
    else:
        saved = _saved_voter(voter, None, other_models=False)
        saved.replace(calibration=calibration, min_confidence=threshold).save(target)
    if report["thresholds"]:
        ending = [*_rate_lines(report), "", _GUARANTEES[guarantee]]
    else:
        ending = ["Feedback gives a curve and no promise. For a promise, add --max-error RATE."]
    ending.append(f"Saved {target}" + f", for min_confidence={threshold}" * bool(threshold))
    text = escape_controls("\n".join([*_heading(report), "", *ending]))
    print(json.dumps(report, indent=2) if as_json else text)
    if max_error is not None:
        calibration.threshold_for(max_error, guarantee)


def _has_threshold(voter: Path | None) -> bool:
    from votive.storage.voter_file import read_voter

    return bool(voter and voter.exists() and read_voter(voter).min_confidence)


def _refuse_to_weaken(path: Path, is_voter: bool) -> None:
    """A threshold keeps its promise only on the curve that it was chosen for."""
    from votive.confidence.calibration import Calibration
    from votive.storage.voter_file import read_voter

    old = read_voter(path).calibration if is_voter else Calibration.load(path)
    if old is not None and old.random_sample and not old.is_default:
        raise ConfigError(
            f"{path} holds a calibration that can promise an error rate, and one from feedback "
            "cannot. Give -o FILE to save the new one elsewhere."
        )


def _saved_voter(path: Path, answer: object, other_models: bool) -> Voter:
    from votive.voter import Voter

    if other_models:
        raise ConfigError("A saved Voter names its models, so --voter does not go with --model.")
    given = {} if answer is None else {"answer": answer}
    return Voter.load(path, calibration=None, min_confidence=None, **given)


def _check_votes(strategy: Strategy, models: int) -> None:
    if strategy.budget(models) == 1:
        raise ConfigError(
            "This Voter draws one sample, so all its answers have the same confidence. Save one "
            "with `votive eval --max-error RATE --save FILE`, or add --samples 8."
        )


def _refuse_to_overwrite(target: Path, *inputs: Path | None) -> None:
    if any(path and same_file(target, path) for path in inputs):
        raise ConfigError(f"Saving to {target} would overwrite an input. Name another file.")
    if os.path.isfile(target) and os.path.getsize(target) and not is_saved_json(target):
        raise ConfigError(
            f"{target} exists, and holds no calibration, weights or Voter. Name another file."
        )


def _figures(
    calibration: Calibration, max_error: float | None, guarantee: bool, is_in_use: bool
) -> dict[str, Any]:
    """Find each rate's threshold. Without one for `max_error`, a threshold in use must stay."""
    if max_error is not None and is_in_use:
        calibration.threshold_for(max_error, guarantee)
    rates = {*_ERROR_RATES, *([] if max_error is None else [max_error])}
    rows = {r: _row(calibration, r, guarantee) for r in sorted(rates) if calibration.random_sample}
    return {
        "strategy": calibration.strategy,
        "guarantee": guarantee,
        "min_confidence": None if max_error is None else rows[max_error]["min_confidence"],
        "thresholds": list(rows.values()),
    }


def _row(calibration: Calibration, rate: float, guarantee: bool) -> dict[str, Any]:
    if promise := calibration.promise(rate, guarantee):
        return promise._asdict()
    return {"max_error": rate, "min_confidence": None, "answered": 0.0, "error": None}


def _heading(report: dict[str, Any]) -> list[str]:
    lines = [f"Fitted on {report['questions']} labelled questions: {', '.join(report['models'])}"]
    if report["left_out"]:
        lines.append(f"Left out {report['left_out']}: no gold answer, no samples, or a repeat.")
    return lines


def _text(report: dict[str, Any]) -> str:
    """Format the report as plain lines, so a narrow terminal cannot cut a number or a flag."""
    lines = [*_heading(report), f"Strategy: {report['strategy']}", ""]
    lines += [*_rate_lines(report), "", *_conditions(report)]
    flags, threshold = report["ask_flags"], report["min_confidence"]
    saved = f"Saved {report['file']}"
    if "job" in report:
        least = f"min_confidence {threshold}" if threshold else "no threshold"
        again = f"  votive label TABLE -o {shlex.quote(report['job'])}"
        return "\n".join([*lines, f"{saved}. The job's next run applies it, with {least}:", again])
    if "--voter" not in flags:
        flags = [*flags, "--min-confidence", str(threshold or "THRESHOLD")]
    elif threshold is None:
        saved += ", which answers every question until --max-error gives it a threshold"
    else:
        saved += f", with min_confidence {threshold}"
    return "\n".join([*lines, f"{saved}. Give `votive ask`:", f"  {shlex.join(flags)}"])


def _rate_lines(report: dict[str, Any]) -> list[str]:
    lines = ["max error   answered   error seen   min confidence"]
    for row in report["thresholds"]:
        rate = f"{row['max_error'] * 100:g}%"
        if row["min_confidence"] is None:
            lines.append(f"{rate:>9}   {'none':>8}")
            continue
        lines.append(
            f"{rate:>9}   {row['answered']:>8.0%}   {row['error']:>10.1%}   {row['min_confidence']}"
        )
    return lines


def _conditions(report: dict[str, Any]) -> list[str]:
    lines = [_GUARANTEES[report["guarantee"]]]
    if not report["guarantee"]:
        return lines
    if "weights=" in report["strategy"]:
        lines.append("That needs the weights to have been fitted on other questions than these.")
    if "--voter" in report["ask_flags"]:
        lines.append(
            "If these questions also chose the setup, the rows are a little optimistic. For a "
            "strict promise, record new ones with `votive eval --voter`, and calibrate on those."
        )
    return lines


def _weights_text(report: dict[str, Any]) -> str:
    rows = [f"{weight:>10.4g}   {name}" for name, weight in report["weights"].items()]
    flags = shlex.join(["--strategy", report["strategy"], "--weights", report["file"]])
    saved = f"Saved {report['file']}. Give `votive ask`:"
    return "\n".join([*_heading(report), "", *rows, "", saved, f"  {flags}"])
