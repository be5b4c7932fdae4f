"""`votive calibrate`: a calibration, or the weights of a vote, from a recording or a log."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

import votive
from votive.cli import flags as shared
from votive.cli.flags import Json, flag, flag_words, recorded_names, switch
from votive.cli.terminal import print_report
from votive.cli.voter_flags import AnswerFlags, StrategyFlags, StrategyName, with_threshold_n
from votive.errors import ConfigError, InputError
from votive.storage.descriptions import build_strategy, read_voter
from votive.storage.log import is_log
from votive.support.files import as_private_as, is_saved_json, same_file
from votive.voter import Voter

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration
    from votive.storage.recording import Recording

_GUARANTEES = {
    True: "Each row holds with 90% probability, if new questions resemble these.",
    False: "Each row is an aim, not a promise: the true rate is often a little higher.",
}
_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)


@dataclass(frozen=True)
class _Flags:
    PANEL = "The calibration"

    output: Path | None = flag(
        "Where to save it; by default the --voter file, or beside the recording.", "FILE", "-o"
    )
    max_error: float | None = shared.MAX_ERROR
    aim: bool = switch("Treat the rates as aims, not promises, and answer more.")
    voter: Path | None = flag("Calibrate this saved Voter, and add the result to its file.", "FILE")
    review: Path | None = flag("Take the gold answers from this sheet of `votive label`.", "FILE")
    blank_is_right: bool = shared.BLANK_IS_RIGHT
    model: list[str] | None = shared.RECORDED_MODEL
    schema: str | None = shared.SCHEMA
    fit_weights: Path | None = flag(
        "Fit and save weights for --strategy weighted or routed instead.", "FILE"
    )

    def target(self, file: Path, *inputs: Path | None) -> Path:
        """Return where to save. Only an earlier calibration, weights or Voter may be there."""
        path = (
            self.fit_weights or self.output or self.voter or file.with_suffix(".calibration.json")
        )
        if any(other and same_file(path, other) for other in (file, *inputs)):
            raise ConfigError(f"Saving to {path} would overwrite an input. Name another file.")
        if os.path.isfile(path) and os.path.getsize(path) and not is_saved_json(path):
            raise ConfigError(
                f"{path} exists, and holds no calibration, weights or Voter. Name another file."
            )
        return path

    def saved_voter(self, answer: object = None) -> Voter | None:
        if self.voter is None:
            return None
        if self.model:
            raise ConfigError(
                "A saved Voter names its models, so --voter does not go with --model."
            )
        given = {} if answer is None else {"answer": answer}
        return Voter.load(self.voter, calibration=None, min_confidence=None, **given)

    def check_rate(self, calibration: Calibration) -> None:
        """Raise the error that says why `--max-error` has no threshold, if it has none."""
        if self.max_error is not None:
            calibration.threshold_for(self.max_error, guarantee=not self.aim)

    def save(self, calibration: Calibration, target: Path, voter: Voter | None) -> dict[str, Any]:
        """Save the calibration, alone or in `voter`. Report on it, with each rate's threshold."""
        if _has_threshold(self.voter):
            self.check_rate(calibration)  # without a new threshold, the one in use must stay
        rows = {}
        rates = {*_ERROR_RATES, *([] if self.max_error is None else [self.max_error])}
        for rate in sorted(rates) if calibration.random_sample else ():
            promise = calibration.promise(rate, guarantee=not self.aim)
            none = {"max_error": rate, "min_confidence": None, "answered": 0.0, "error": None}
            rows[rate] = promise._asdict() if promise else none
        threshold = None if self.max_error is None else rows[self.max_error]["min_confidence"]
        if voter is None:
            calibration.save(target)
        else:
            voter.replace(calibration=calibration, min_confidence=threshold).save(target)
        return {
            "file": os.fspath(target),
            "models": calibration.models,
            "questions": calibration.questions,
            "left_out": 0,
            "strategy": calibration.strategy,
            "guarantee": not self.aim,
            "min_confidence": threshold,
            "thresholds": list(rows.values()),
        }


def command(
    file: Annotated[
        Path, Argument(help="A recording of `votive eval`, a filled-in review sheet, or a log.")
    ],
    flags: _Flags,
    vote: StrategyFlags,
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
    calibrates = flags.output or flags.aim or flags.voter or flags.max_error is not None
    unweighted = vote.strategy not in (None, "weighted", "routed") or vote.probabilities
    if flags.fit_weights and (calibrates or unweighted or vote.weights or vote.threshold_n):
        raise ConfigError(
            "--fit-weights makes no calibration. It takes only --strategy weighted or routed, "
            "--model, --samples, --temperature, --stop, --schema and --json."
        )
    if not is_log(file):
        _from_recording(file, flags, vote, as_json)
    elif any((flags.fit_weights, flags.model, flags.schema, vote.changes_strategy)):
        raise ConfigError("A log is calibrated for the setup that it was written with.")
    else:
        _from_log(file, flags, as_json)


def _from_recording(file: Path, flags: _Flags, vote: StrategyFlags, as_json: bool) -> None:
    """Fit on a recording. `file` may also be a labelling job's review sheet, or its output."""
    # Importing these at the top would slow the start of every other command.
    from votive.analysis import Recording, replaying
    from votive.analysis.datasets.review_sheet import reviewed_recording
    from votive.labelling.files import files_of

    answer = AnswerFlags(schema=flags.schema).answer_type()
    job, record, sheet = files_of(file, flags.review)
    if sheet is not None:
        whole, drawn = reviewed_recording(record, sheet, answer, flags.blank_is_right)
    elif flags.blank_is_right:
        raise ConfigError("--blank-is-right goes with --review FILE.")
    else:
        whole, drawn = Recording.load(file, answer=answer), {}
    target = flags.target(file, vote.weights, record, sheet)
    names = recorded_names(flags.model or (job.saved.models if job else whole.models), whole.models)
    in_use = None
    if voter := flags.saved_voter(answer):
        whole = replaying.part_for(voter, whole, file)
        names, in_use = whole.models, voter.strategy
    elif job and names == job.saved.models and (spec := read_voter(job.voter).strategy):
        in_use = build_strategy(spec)
    recording = replaying.labelled_part(whole)
    facts = {"models": names, "questions": len(recording), "left_out": len(whole) - len(recording)}
    if flags.fit_weights:
        _fit_weights(recording, vote, target, facts, as_json)
        return
    verify = bool(voter.settings["verify"] if voter else job and whole.settings.get("verifier"))
    if in_use and not vote.names_strategy:
        chosen = vote.applied_to(in_use)
        if voter and not verify and chosen.budget(len(names)) == 1:
            raise ConfigError(
                "This Voter draws one sample, so all its answers have the same confidence. Save "
                "one with `votive eval --max-error RATE --save FILE`, or add --samples 8."
            )
    else:
        chosen = vote.make(vote.strategy, len(names))
        if not vote.changes_strategy and not replaying.can_replay(recording, chosen, names):
            name = StrategyName.majority if len(names) == 1 else StrategyName.entropy
            vote = replace(vote, strategy=name, **replaying.fullest_run(recording, names))
            chosen = vote.make(name, len(names))
    chosen = with_threshold_n(chosen, vote.threshold_n)
    results, correct = replaying.replay_all(recording, chosen, names, verify)
    # The promise is about a table's rows, so a text counts once for each row that was drawn.
    graded = [
        (result.model_copy(update={"id": f"{id} {n}"}) if n else result, right)
        for id, result, right in zip(recording.examples, results, correct, strict=True)
        for n in range(drawn.get(id, 1))
    ]
    calibration = votive.Calibration.fit(*zip(*graded, strict=True))
    if job and (job.saved.min_confidence or (not voter and _has_threshold(job.voter))):
        flags.check_rate(calibration)  # the job's threshold stays, unless there is a new one
    report = flags.save(calibration, target, voter and voter.replace(strategy=chosen))
    own = {"no-reasoning": not recording.reasoning, "calibration": target}
    words = ["--voter", os.fspath(target)] if voter else vote.strategy_words() + flag_words(own)
    report |= facts | {"questions": len(graded), "ask_flags": words}
    if sheet and not voter:
        as_private_as(target, record)
        as_private_as(target, sheet)
    if job and not voter and chosen == in_use:
        job.saved.calibration, job.saved.min_confidence = calibration, report["min_confidence"]
        job.save()
        report["job"] = os.fspath(job.path.parent / job.saved.output)
    lines = [*_heading(report), f"Strategy: {report['strategy']}", "", *_rate_lines(report)]
    if (voter or "weights=" in report["strategy"]) and not flags.aim:
        lines.append("That is strict only if these questions chose neither the setup nor weights.")
    print_report(report, as_json, *lines, *_next_step(report))
    flags.check_rate(calibration)


def _fit_weights(
    recording: Recording, vote: StrategyFlags, target: Path, facts: dict[str, Any], as_json: bool
) -> None:
    from votive.analysis.replaying import weights_for

    routed = vote.strategy == "routed"
    fitted = weights_for(recording, facts["models"], routed, vote.samples, vote.temperature)
    StrategyFlags(stop=vote.stop).applied_to(fitted).save(target)
    report = facts | {"file": str(target), "strategy": fitted.kind, "weights": fitted.weights}
    rows = [f"{weight:>10.4g}   {name}" for name, weight in fitted.weights.items()]
    words = shlex.join(flag_words({"strategy": fitted.kind, "weights": target}))
    saved = f"Saved {target}. Give `votive ask`:"
    print_report(report, as_json, *_heading(report), "", *rows, "", saved, f"  {words}")


def _from_log(log: Path, flags: _Flags, as_json: bool) -> None:
    """Fit on a log's feedback or, for an error rate, on a review of its answers."""
    from votive.analysis.logs import LoggedTraffic

    traffic, sheet = LoggedTraffic(log), flags.review or log.with_suffix(".review.csv")
    target = flags.target(log, sheet)
    if flags.max_error is None and flags.review is None:
        calibration = traffic.fitted_on_feedback()
        if flags.output is None and target.exists():
            # A threshold keeps its promise only on the curve that it was chosen for.
            old = read_voter(target).calibration if flags.voter else votive.Calibration.load(target)
            if old is not None and old.random_sample and not old.is_default:
                raise ConfigError(
                    f"{target} holds a calibration that can promise an error rate, and one from "
                    "feedback cannot. Give -o FILE to save the new one elsewhere."
                )
    elif sheet.exists():
        calibration = traffic.fitted_on_review(sheet, flags.blank_is_right)
    else:
        raise InputError(
            f"Feedback is no random sample, so it cannot promise a rate. {sheet} now holds "
            f"{traffic.write_review(sheet)} answers picked at random. From the top down, type "
            "ok or wrong under correct_label. Then run this command again."
        )
    report = flags.save(calibration, target, flags.saved_voter())
    threshold = report["min_confidence"]
    saved = f"Saved {target}" + f", for min_confidence={threshold}" * bool(threshold)
    print_report(report, as_json, *_heading(report), "", *_rate_lines(report), saved)
    flags.check_rate(calibration)


def _has_threshold(voter: Path | None) -> bool:
    return bool(voter and voter.exists() and read_voter(voter).min_confidence)


def _heading(report: dict[str, Any]) -> list[str]:
    lines = [f"Fitted on {report['questions']} labelled questions: {', '.join(report['models'])}"]
    if report["left_out"]:
        lines.append(f"Left out {report['left_out']}: no gold answer, no samples, or a repeat.")
    return lines


def _rate_lines(report: dict[str, Any]) -> list[str]:
    if not report["thresholds"]:
        return ["Feedback gives a curve and no promise. For a promise, add --max-error RATE."]
    lines = ["max error   answered   error seen   min confidence"]
    for row in report["thresholds"]:
        rate, least = f"{row['max_error'] * 100:g}%", row["min_confidence"]
        if least is None:
            lines.append(f"{rate:>9}   {'none':>8}")
        else:
            lines.append(f"{rate:>9}   {row['answered']:>8.0%}   {row['error']:>10.1%}   {least}")
    return [*lines, "", _GUARANTEES[report["guarantee"]]]


def _next_step(report: dict[str, Any]) -> list[str]:
    words, threshold = report["ask_flags"], report["min_confidence"]
    least = f"min_confidence {threshold}" if threshold else "no threshold, as --max-error gave none"
    saved = f"Saved {report['file']}"
    if "job" in report:
        again = f"  votive label TABLE -o {shlex.quote(report['job'])}"
        return [f"{saved}. The job's next run applies it, with {least}:", again]
    if "--voter" in words:
        saved += f", with {least}"
    else:
        words = [*words, "--min-confidence", str(threshold or "THRESHOLD")]
    return [f"{saved}. Give `votive ask`:", f"  {shlex.join(words)}"]
