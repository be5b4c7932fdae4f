"""`votive ask`: vote on one question, and print the Result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import Argument

from votive.chat.replies import abstain_sentence
from votive.cli.flags import Json, flag
from votive.cli.terminal import console, escape_controls, line
from votive.cli.voter_flags import VoterFlags
from votive.errors import FileError
from votive.parsing.prose import declining_prose
from votive.question import Question
from votive.result import Claim, Result
from votive.support.files import read_text

MAX_CONTEXT_BYTES = 10_000_000
_BAR_WIDTH = 20
_MAX_CANDIDATES = 8


def command(
    question: Annotated[str, Argument(help="The question.", show_default=False)],
    flags: VoterFlags,
    context: list[Path] | None = flag("A text file to answer from. Repeatable.", "FILE"),
    image: list[str] | None = flag("An image to ask about. Repeatable.", "FILE_OR_URL"),
    as_json: Json = False,
) -> None:
    """Ask a question, and get one answer with a confidence.

    \b
    Examples:
      votive ask "What is 17 * 23?" -m openai:gpt-5.4-mini --answer number
      votive ask "What is the refund policy?" -m openai:gpt-5.4-mini \\
          --context returns.md --claims
    """
    passages = [_passage(path) for path in context] if context else None
    asked = Question(question, context=passages, images=image or ())
    voter = flags.build()
    with console(stderr=True).status("Sampling"):
        result = voter.ask(asked)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        _show_result(result, [path.name for path in context or ()])


def _passage(path: Path) -> str:
    text = read_text(path, "context file", limit=MAX_CONTEXT_BYTES)
    if not text.strip():
        raise FileError(f"The context file {str(path)!r} is empty.")
    return text


def _show_result(result: Result[Any], sources: Sequence[str]) -> None:
    """Print a Result. `sources` names its passages."""
    out = console()
    summary = _grid()
    answer = abstain_sentence(result.abstain_reason) if result.abstain_reason else result
    summary.add_row("Answer", Text(escape_controls(answer), style="bold"))
    if result.claims:
        summary.add_row("Claims", _claims(result.claims, sources))
    elif result.abstain_reason == "declined" and (words := declining_prose(result.text)):
        summary.add_row("It said", Text(escape_controls(words)))
    measure = "agreement" if result.evidence.claims is None else "support for the claims"
    meaning = "calibrated" if result.calibrated else f"{measure}, not a probability"
    summary.add_row("Confidence", f"{result.confidence:.2f} ({meaning})")
    if (found := result.verification) and found.score is not None:
        summary.add_row("Verifier", line(f"{found.score:.2f} {found.problem}"))
    summary.add_row("Votes", _bars(result, out))
    if result.field_agreement:
        shares = (f"{name} {share:.2f}" for name, share in result.field_agreement.items())
        summary.add_row("Fields", line(", ".join(shares)))
    if result.not_compared:
        summary.add_row("Not compared", line(", ".join(result.not_compared)))
    summary.add_row("Rounds", rounds := _grid())
    for entry in result.rounds:
        drawn = _counted(entry.samples, "sample")
        rounds.add_row(drawn, f"temperature {entry.temperature:g}", f"margin {entry.margin:.2f}")
    if len(result.models) > 1:
        summary.add_row("Models", models := _grid())
        for model in result.models:
            entropy = "not asked" if model.entropy is None else f"entropy {model.entropy:.2f}"
            models.add_row(line(model.name), entropy, "chosen" * (model.name == result.model))
    usage = result.usage
    spent = _counted(usage.requests, "request")
    spent += f", {usage.input_tokens} tokens in, {usage.output_tokens} out"
    summary.add_row("Spent", spent if result.cost is None else f"{spent}, ${result.cost:.4g}")
    for warning in result.warnings:
        summary.add_row("Warning", line(warning, style="yellow"))
    out.print(summary)


def _grid() -> Table:
    return Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))


def _claims(claims: Sequence[Claim], sources: Sequence[str]) -> Table:
    table = _grid()
    for claim in claims:
        text = line(claim.text)
        named = ", ".join(sources[index] for index in claim.sources if index < len(sources))
        if detail := " ".join(filter(None, (claim.note, named and f"({named})"))):
            text.append("\n").append_text(line(detail, style="dim"))
        verdict = Text(claim.verdict, "green" if claim.passed else "red")
        table.add_row(verdict, f"{claim.confidence:.2f}", text)
    return table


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


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
