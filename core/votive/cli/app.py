"""Registers the commands, and turns their errors into messages and exit codes."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from votive import __version__
from votive.cli import ask, calibrate, evaluate, label, serve
from votive.cli.flags import add_command
from votive.cli.terminal import line
from votive.errors import VotiveError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
add_command(app, "ask", ask.command)
add_command(app, "label", label.command)
add_command(app, "eval", evaluate.eval_command)
add_command(app, "diagnose", evaluate.diagnose_command)
add_command(app, "calibrate", calibrate.command)
add_command(app, "serve", serve.serve_command)
add_command(app, "mcp", serve.mcp_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Ask language models more than once; get one answer, and how far to trust it.

    \b
    Examples:
      votive ask "What is 17 * 23?" -m openai:gpt-5.4-mini --answer number
      votive label --help
    """
    if version or context.invoked_subcommand is None:
        print(f"votive {__version__}" if version else context.get_help())
        raise typer.Exit


def main(args: Sequence[str] | None = None) -> None:
    """Exit with 0 (abstaining too), 1 for an error, 2 for a wrong flag, or 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An answer that was paid for must print, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(args, prog_name="votive")
    except VotiveError as error:
        print(f"votive: {line(error).plain}", file=sys.stderr)
        sys.exit(1)
