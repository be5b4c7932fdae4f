"""`votive ask`: one question."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from votive.cli import options
from votive.cli.flag_groups import with_flag_groups
from votive.cli.terminal import console, line
from votive.cli.vote_view import show_result
from votive.cli.voter_flags import VoterFlags
from votive.errors import FileError
from votive.question import Question
from votive.result import Result
from votive.support.text_files import read_text
from votive.voter import Voter

MAX_CONTEXT_BYTES = 10_000_000


@with_flag_groups
def command(
    question: Annotated[str, Argument(help="The question.", show_default=False)],
    flags: VoterFlags,
    context: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A text file to answer from. Repeatable.")
    ] = None,
    image: Annotated[
        list[str] | None, Option(metavar="FILE_OR_URL", help="An image to ask about. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Ask a question, and get one answer with a confidence."""
    passages = [_passage(path) for path in context] if context else None
    asked = Question(question, context=passages, images=image or ())
    voter = flags.build()
    result = _vote(voter, asked)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        show_result(result, [path.name for path in context or ()])


def _passage(path: Path) -> str:
    text = read_text(path, "context file", limit=MAX_CONTEXT_BYTES)
    if not text.strip():
        raise FileError(f"The context file {str(path)!r} is empty.")
    return text


def _vote(voter: Voter, question: Question) -> Result[Any]:
    """Ask, with a spinner on a terminal and a line for each round."""
    events = voter.stream(question)
    progress = console(stderr=True)
    names = ", ".join(model.name for model in voter.models)
    with progress.status(line(f"Sampling {names}")):
        while not isinstance(event := next(events), Result):
            counts = "-".join(str(candidate.votes) for candidate in event.candidates[:6])
            message = f"round {len(event.rounds)}: {event.drawn} samples, votes {counts or 'none'}"
            progress.print(line(message, style="dim"))
    return event
