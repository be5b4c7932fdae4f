"""Prints a Result to a terminal."""

from __future__ import annotations

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from votive.cli.terminal import console, escape_controls, line
from votive.result import Result

_BAR_WIDTH = 20
_MAX_CANDIDATES = 8

_ABSTENTIONS = {
    "unreadable": "no reply gave a readable answer",
    "low_confidence": "the confidence is under --min-confidence",
    "not_in_context": "the context does not say",
    "no_sources": "there was no context",
}


def show_result(result: Result[Any]) -> None:
    out = console()
    summary = _grid()
    if result.abstain_reason:
        summary.add_row(
            "Answer", line(f"none: {_ABSTENTIONS[result.abstain_reason]}", style="bold")
        )
    else:
        summary.add_row("Answer", Text(escape_controls(result), style="bold"))
    meaning = "calibrated" if result.calibrated else "agreement, not a probability"
    summary.add_row("Confidence", f"{result.confidence:.2f} ({meaning})")
    summary.add_row("Votes", _bars(result, out))
    if result.field_agreement:
        shares = (f"{name} {share:.2f}" for name, share in result.field_agreement.items())
        summary.add_row("Fields", line(", ".join(shares)))
    rounds = _grid()
    for entry in result.rounds:
        rounds.add_row(
            _counted(entry.samples, "sample"),
            f"temperature {entry.temperature:g}",
            f"margin {entry.margin:.2f}",
        )
    summary.add_row("Rounds", rounds)
    if len(result.models) > 1:
        summary.add_row("Models", _models(result))
    usage = result.usage
    spent = _counted(usage.requests, "request")
    spent += f", {usage.input_tokens} tokens in, {usage.output_tokens} out"
    summary.add_row("Spent", spent if result.cost is None else f"{spent}, cost {result.cost:.4g}")
    for warning in result.warnings:
        summary.add_row("Warning", line(warning, style="yellow"))
    out.print(summary)


def _grid() -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold")
    grid.add_column(overflow="fold")
    return grid


def _bars(result: Result[Any], out: Console) -> Table:
    shown, rest = result.candidates[:_MAX_CANDIDATES], result.candidates[_MAX_CANDIDATES:]
    rows = [(str(candidate), candidate.votes) for candidate in shown]
    rows.append((f"({_counted(len(rest), 'other')})", sum(other.votes for other in rest)))
    rows.append(("(unreadable)", sum(sample.candidate is None for sample in result.samples)))
    block = "#" if out.options.ascii_only else "█"
    bars = _grid()
    for place, (label, votes) in enumerate(rows):
        if votes:
            length = max(1, round(_BAR_WIDTH * votes / len(result.samples)))
            bar = Text(block * length, style="dim" if place else "green")
            bars.add_row(bar, str(votes), line(label, width=38))
    return bars


def _models(result: Result[Any]) -> Table:
    models = _grid()
    for model in result.models:
        models.add_row(
            line(model.name),
            "not asked" if model.entropy is None else f"entropy {model.entropy:.2f}",
            "chosen" if model.name == result.model else "",
        )
    return models


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
