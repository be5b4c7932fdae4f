"""Turn a function into a command with grouped flags, and define the flags that several share.

A frozen dataclass of flags is one parameter of a command. Its `PANEL` is the heading under which
`--help` lists the flags that it declares. A command's other flags are listed under "Options".
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from typer import Option, Typer
from typer.core import TyperCommand

from votive.support.checks import check_count, check_number


def flag(help: str, metavar: str | None = None, *aliases: str, default: object = None) -> Any:
    """Declare the flag that is named like this field or parameter. `metavar` names its value."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "aliases": aliases})


switch = functools.partial(flag, default=False)


def _share(value: float | None) -> float | None:
    if value is not None:
        check_number("--max-error, a share such as 0.05,", value, most=1)
    return value


Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
MaxError = Annotated[
    float | None,
    Option(metavar="RATE", callback=_share, help="The error rate to stay within, such as 0.05."),
]
Sheet = Annotated[
    str | None,
    Option(metavar="NAME", help="The workbook's sheet; by default the first with the columns."),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text file's encoding, such as cp1251; by default detected."),
]
BlankIsRight = Annotated[
    bool,
    Option(
        "--blank-is-right",
        help="In a review sheet, every sample row was checked, and only errors were marked.",
    ),
]
Threshold = Annotated[
    Literal["drawn", "budget"] | None,
    Option(help="For adaptive: the n of its threshold; drawn by default."),
]


@dataclass(frozen=True)
class JobFlags:
    """The flags of a command that asks many questions."""

    PANEL = "The job"

    record: Path | None = flag("Keep every sample here, so that the same command resumes.", "FILE")
    dry_run: bool = switch("Show the samples and dollars needed, and send nothing.")
    limit: int | None = flag("Ask only the first N questions or distinct texts.", "N")
    concurrency: int | None = flag("How many to ask at once.", "N")

    def __post_init__(self) -> None:
        if self.limit is not None:
            check_count("--limit", self.limit)


def spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def flag_words(values: Mapping[str, object]) -> list[str]:
    """Write values as the flags of a command line, leaving out each None and False."""
    words = []
    for name, value in values.items():
        if value is not None and value is not False:
            words += [spelt(name)] if value is True else [spelt(name), str(value)]
    return words


def add_command(app: Typer, name: str, command: Callable[..., None]) -> None:
    """Show typer each field of a dataclass parameter as a flag, and pass the dataclass on."""
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {key: kind for key, kind in hints.items() if is_dataclass(kind)}
    parameters = []
    panels: dict[str, str] = {}
    for key, parameter in inspect.signature(command).parameters.items():
        if key not in groups:
            parameters.append(_parameter(key, hints[key], parameter.default))
            continue
        types = get_type_hints(groups[key], include_extras=True)
        parameters += [_parameter(f.name, types[f.name], f) for f in fields(groups[key])]
        for base in groups[key].__mro__[:-1]:
            panels |= dict.fromkeys(inspect.get_annotations(base), base.PANEL)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for key, kind in groups.items():
            given[key] = kind(**{f.name: given.pop(f.name) for f in fields(kind)})
        command(**given)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=_with_panels(panels))(run)


def _parameter(name: str, kind: Any, default: Any) -> inspect.Parameter:
    if isinstance(default, Field):
        if told := default.metadata:
            # Given no name, typer makes the pair --x and --no-x, which suits a bool that may be unset.
            names = () if kind == bool | None else (spelt(name), *told["aliases"])
            kind = Annotated[kind, Option(*names, metavar=told["metavar"], help=told["help"])]
        default = default.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)


def _with_panels(panels: Mapping[str, str]) -> type[TyperCommand]:
    # typer's own panels need rich's layout, which cuts long flags short and rewraps the examples.
    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            listed: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
            for each in self.get_params(ctx):
                other = "Arguments" if each.param_type_name == "argument" else "Options"
                if record := each.get_help_record(ctx):
                    listed.setdefault(panels.get(each.name or "", other), []).append(record)
            for title, records in listed.items():
                if records:
                    with formatter.section(title):
                        formatter.write_dl(records, col_max=26)

    return Command
