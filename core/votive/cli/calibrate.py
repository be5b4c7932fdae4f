"""`votive calibrate`: a calibration, or a WeightedVote's weights, from a recording."""

from __future__ import annotations

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from votive.cli import options
from votive.cli.answer_flags import AnswerFlags, Schema
from votive.cli.flag_groups import with_flag_groups
from votive.cli.review_flags import ReviewFlags
from votive.cli.terminal import escape_controls
from votive.errors import ConfigError
from votive.support.checks import check_number

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration
    from votive.recording import Recording

_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3)


@with_flag_groups
def command(
    file: Annotated[
        Path, Argument(help="A recording with gold answers, from `votive eval --record`.")
    ],
    reviewed: ReviewFlags,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="Output file; by default beside the recording."
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        Option(help="The error rate to promise, such as 0.1. Exits with 1 if it cannot be."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            "--model", "-m", metavar="NAME", help="Use only these recorded models, in this order."
        ),
    ] = None,
    strategy: Annotated[
        options.StrategyName | None,
        Option(help="The strategy you will use; the default is as in `votive ask`."),
    ] = None,
    samples: options.Samples = None,
    temperature: options.Temperature = None,
    stop: options.Stop = None,
    weights: options.Weights = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Use the recorded option probabilities.")
    ] = False,
    schema: Schema = None,
    fit_weights: Annotated[
        Path | None,
        Option(metavar="FILE", help="Fit and save weights for --strategy weighted instead."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Calibrate the confidence, and show how many questions are answered at each error rate."""
    # Importing these at the top would slow the start of every other command.
    from votive.analysis.comparing import fitting
    from votive.confidence.calibration import Calibration

    if max_error is not None:
        check_number("--max-error, a share such as 0.05,", max_error, most=1)
    if fit_weights and (output or weights or strategy or probabilities or max_error is not None):
        raise ConfigError(
            "--fit-weights makes no calibration. It takes only --model, --samples, --temperature, "
            "--stop, --schema and --json."
        )
    answer = AnswerFlags(schema=schema).answer_type()
    whole = reviewed.load(file, answer)
    target = fit_weights or output or file.with_suffix(".calibration.json")
    _refuse_to_overwrite(target, file, weights, reviewed.review)
    names = [_recorded_name(spec, whole) for spec in model or whole.models]
    recording = fitting.labelled_part(whole)
    settings: dict[str, Any] = {"samples": samples, "temperature": temperature, "stop": stop}
    settings |= {"weights": weights, "probabilities": probabilities}
    name = "majority" if fit_weights else strategy
    chosen = options.make_strategy(name, len(names), **settings)
    free = strategy is None and all(value is None or value is False for value in settings.values())
    if free and not fitting.can_replay(recording, chosen, names):
        settings |= fitting.fullest_run(recording, names)
        name = name or ("majority" if len(names) == 1 else "entropy")
        chosen = options.make_strategy(name, len(names), **settings)
    report: dict[str, Any] = {
        "file": os.fspath(target),
        "models": names,
        "questions": len(recording),
        "left_out": len(whole) - len(recording),
    }
    if fit_weights:
        weighted = fitting.weights_for(recording, chosen, names)
        weighted.save(target)
        report["weights"] = weighted.weights
        print(json.dumps(report, indent=2) if as_json else escape_controls(_weights_text(report)))
        return
    calibration = Calibration.fit(*fitting.votes_of(recording, chosen, names))
    calibration.save(target)
    flags = _flags({"strategy": name, **settings, "no-reasoning": not recording.reasoning})
    report |= {
        "strategy": calibration.strategy,
        "ask_flags": [*flags, "--calibration", os.fspath(target)],
        "thresholds": [_row(calibration, rate) for rate in _rates(max_error)],
    }
    print(json.dumps(report, indent=2) if as_json else escape_controls(_text(report, max_error)))
    if max_error is not None:
        calibration.threshold_for(max_error)


def _refuse_to_overwrite(target: Path, *inputs: Path | None) -> None:
    written = Path(os.path.expanduser(target))
    for path in map(os.path.expanduser, filter(None, inputs)):
        if os.path.exists(written) and os.path.exists(path) and written.samefile(path):
            raise ConfigError(f"Saving to {target} would overwrite an input. Name another file.")


def _recorded_name(spec: str, recording: Recording) -> str:
    """Find a model's name in the recording, from that name or its `votive eval` spec."""
    for name in (spec, spec.partition(":")[2]):
        if name in recording.models:
            return name
    raise ConfigError(f"The recording has no model {spec!r}. It has {recording.models}.")


def _flags(settings: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in settings.items():
        if value is True:
            flags.append(f"--{name}")
        elif value is not None and value is not False:
            flags += [f"--{name}", str(value)]
    return flags


def _rates(max_error: float | None) -> list[float]:
    return sorted({*_ERROR_RATES, *([] if max_error is None else [max_error])})


def _row(calibration: Calibration, rate: float) -> dict[str, Any]:
    if promise := calibration.promise(rate):
        return promise._asdict()
    return {"max_error": rate, "min_confidence": None, "answered": 0.0, "error": None}


def _heading(report: dict[str, Any]) -> list[str]:
    lines = [f"Fitted on {report['questions']} labelled questions: {', '.join(report['models'])}"]
    if report["left_out"]:
        lines.append(f"Left out {report['left_out']}: no gold answer, no samples, or a repeat.")
    return lines


def _text(report: dict[str, Any], max_error: float | None) -> str:
    """Format the report as plain lines, so a narrow terminal cannot cut a number or a flag."""
    lines = [*_heading(report), f"Strategy: {report['strategy']}", ""]
    lines.append("max error   answered   error seen   min confidence")
    threshold = "THRESHOLD"
    for row in report["thresholds"]:
        rate = f"{row['max_error'] * 100:g}%"
        if row["min_confidence"] is None:
            lines.append(f"{rate:>9}   {'none':>8}")
            continue
        lines.append(
            f"{rate:>9}   {row['answered']:>8.0%}   {row['error']:>10.1%}   {row['min_confidence']}"
        )
        if row["max_error"] == max_error:
            threshold = str(row["min_confidence"])
    lines += ["", "Each row holds with 90% probability, if new questions resemble these."]
    if "--weights" in report["ask_flags"]:
        lines.append("That needs the weights to have been fitted on other questions than these.")
    flags = shlex.join([*report["ask_flags"], "--min-confidence", threshold])
    return "\n".join([*lines, f"Saved {report['file']}. Give `votive ask`:", f"  {flags}"])


def _weights_text(report: dict[str, Any]) -> str:
    rows = [f"{weight:>10.4g}   {name}" for name, weight in report["weights"].items()]
    flags = shlex.join(["--strategy", "weighted", "--weights", report["file"]])
    saved = f"Saved {report['file']}. Give `votive ask`:"
    return "\n".join([*_heading(report), "", *rows, "", saved, f"  {flags}"])
