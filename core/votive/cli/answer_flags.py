"""Define the flags that choose the answer type, and build it."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import votive
from votive.answers.base import AnswerType
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.errors import ConfigError, FileError
from votive.storage.descriptions import named_answer
from votive.support.files import read_text

_MAX_SCHEMA_BYTES = 1_000_000


class AnswerName(StrEnum):
    text = "text"
    number = "number"
    math = "math"
    semantic = "semantic"
    boolean = "boolean"
    date = "date"
    items = "items"


Schema = Annotated[
    str | None,
    Option(
        "--schema",
        metavar="MODULE:CLASS",
        help="Vote on objects of this pydantic model, or of a JSON Schema in a .json file.",
    ),
]


@dataclass(frozen=True)
class AnswerFlags:
    PANEL = "The answer"

    answer: Annotated[AnswerName | None, Option(help="The answer type; semantic by default.")] = (
        None
    )
    choice: Annotated[
        list[str] | None, Option(metavar="TEXT", help="An answer to choose from. Give two or more.")
    ] = None
    choices: Annotated[
        Path | None,
        Option("--choices", "--options", metavar="FILE", help="The choices, with descriptions."),
    ] = None
    multiple: Annotated[
        bool, Option("--multiple", help="Allow several of the choices at once.")
    ] = False
    rotate: Annotated[
        bool, Option("--rotate", help="Show the choices in another order to each sample.")
    ] = False
    schema: Schema = None
    judge: Annotated[
        str | None,
        Option(metavar="SPEC", help="For --answer semantic or --claims: a model, or 'entailment'."),
    ] = None
    locale: Annotated[
        str | None, Option(metavar="CODE", help="How numbers and dates are written, such as de.")
    ] = None
    tolerance: Annotated[
        float | None, Option(help="For --answer number: how close two equal numbers must be.")
    ] = None

    def answer_type(
        self, backend: Callable[[str], Backend[Any]] = as_backend
    ) -> AnswerType[Any] | None:
        """Build the answer type, or return None if no flag names one."""
        self._check()
        if listed := self._options():
            described = list(listed.values()) if isinstance(listed, Mapping) else None
            return named_answer(
                "multi_choice" if self.multiple else "choice",
                options=list(listed),
                descriptions=described,
                rotate=self.rotate or None,
            )
        # A description holds neither the user's own class nor a backend that is already built.
        if self.schema:
            return votive.Structured(_schema(self.schema))
        if self.answer == "semantic":
            return votive.Semantic(self.judge_of(backend))
        if self.answer is None:
            return None
        return named_answer(self.answer, locale=self.locale or None, tolerance=self.tolerance)

    def judge_of(self, backend: Callable[[str], Backend[Any]]) -> Any:
        if self.judge == "entailment":
            return votive.EntailmentJudge()
        return backend(self.judge) if self.judge else None

    def _options(self) -> Iterable[str] | None:
        if self.choices is None:
            return self.choice
        from votive.tables.option_lists import read_options

        return read_options(self.choices)

    def _check(self) -> None:
        if self.choice and self.choices:
            raise ConfigError("Give the options with --choice, or in --choices FILE, not both.")
        listed = self.choice or self.choices
        if sum(map(bool, (self.answer, listed, self.schema))) > 1:
            raise ConfigError("Give only one of --answer, --choice and --schema.")
        for flag, given, fits, partner in (
            ("multiple", self.multiple, listed, "--choice"),
            ("rotate", self.rotate, listed and not self.multiple, "a single --choice"),
            ("locale", self.locale, self.answer in ("number", "date"), "--answer number or date"),
            ("tolerance", self.tolerance, self.answer == "number", "--answer number"),
        ):
            if given and not fits:
                raise ConfigError(f"--{flag} goes with {partner}.")


def _schema(spec: str) -> Any:
    if spec.lower().endswith(".json"):
        from votive.tables.json_records import without_fences

        text = read_text(spec, "schema file", limit=_MAX_SCHEMA_BYTES)
        try:
            return json.loads(without_fences(text))
        except json.JSONDecodeError as error:
            raise FileError(f"The schema file {spec!r} is not JSON: {error}.") from None
    module, _, name = spec.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except Exception as error:
        raise ConfigError(f"Cannot import --schema {spec!r} as MODULE:CLASS: {error}.") from None
