"""Turn a function into a command with grouped flags, and define the flags that several share.

A frozen dataclass of flags is one parameter of a command. Its `PANEL` is the heading under which
`--help` lists the flags that it declares. A command's other flags are listed under "Options".
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from typer import Option, Typer
from typer.core import TyperCommand

from votive.errors import ConfigError
from votive.support.checks import check_count, check_number
from votive.support.files import as_path


def flag(
    help: str, metavar: str | None = None, *aliases: str, default: Any = None, **more: Any
) -> Any:
    """Declare a flag, named like its field or parameter. `more` goes to typer's Option."""
    option = functools.partial(Option, metavar=metavar, help=help, **more)
    return field(default=default, metadata={"option": option, "aliases": aliases})


switch = functools.partial(flag, default=False)


def _share(value: float | None) -> float | None:
    if value is not None:
        check_number("--max-error, a share such as 0.05,", value, most=1)
    return value


Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
ThresholdN = Literal["drawn", "budget"]

# Several dataclasses hold each of these fields, so all of them must give it the same name.
MAX_ERROR = flag("The error rate to stay within, such as 0.05.", "RATE", callback=_share)
SHEET = flag("The workbook's sheet; by default the first with the columns.", "NAME")
ENCODING = flag("The text file's encoding, such as cp1251; by default detected.", "NAME")
BLANK_IS_RIGHT = switch(
    "In a review sheet, every sample row was checked, and only errors were marked."
)
THRESHOLD_N = flag("For adaptive: the n of its threshold; drawn by default.")
RECORDED_MODEL = flag("Use only these recorded models, in this order.", "NAME", "-m")
PRICE = flag(
    "Dollars per million tokens. Give it once, or once for each --model.", "IN,OUT[,CACHED]"
)
SCHEMA = flag(
    "Vote on objects of this pydantic model, or of a JSON Schema in a .json file.", "MODULE:CLASS"
)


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


def recorded_names(specs: Iterable[str], models: Sequence[str]) -> list[str]:
    """Find each model's name among `models`, from that name or from its `--model` spec."""
    names = []
    for spec in specs:
        if not (found := [name for name in (spec, spec.partition(":")[2]) if name in models]):
            raise ConfigError(f"There is no model {spec!r}. The models are {list(models)}.")
        names.append(found[0])
    return list(dict.fromkeys(names))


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
        given = {key: _expanded(value) for key, value in given.items()}
        for key, kind in groups.items():
            given[key] = kind(**{f.name: given.pop(f.name) for f in fields(kind)})
        command(**given)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=_with_panels(panels))(run)


def _expanded(value: object) -> object:
    """Expand the `~` that a shell leaves in --flag=~/FILE, so that every check sees that file."""
    if isinstance(value, list):
        return list(map(_expanded, value))
    return as_path(value) if isinstance(value, Path) else value


def _parameter(name: str, kind: Any, default: Any) -> inspect.Parameter:
    if isinstance(default, Field):
        if told := default.metadata:
            # Given no name, typer makes the pair --x and --no-x, which suits an optional bool.
            names = () if kind == bool | None else (spelt(name), *told["aliases"])
            kind = Annotated[kind, told["option"](*names)]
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
