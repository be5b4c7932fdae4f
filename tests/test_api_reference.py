"""docs/api.md has every name, field, code and flag, and nothing that the source lacks."""

import ast
import dataclasses
import importlib
import inspect
import re
from typing import get_args

import pytest
import typer.main

import votive
from tests.support import pages
from votive.cli.app import app
from votive.result import AbstainReason, Evidence, ModelReport, Round

PAGE = pages.prose("docs/api.md")
SPANS = pages.code_spans(PAGE)
MODULES = [
    "votive",
    "votive.analysis",
    "langchain_votive",
    "llama_index.query_engine.votive",
    "llama_index.response_synthesizers.votive",
    "llama_index.tools.votive",
]


@pytest.fixture(scope="module")
def public():
    modules = map(importlib.import_module, MODULES)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def table(heading):
    """The cells of the table whose first column has this heading."""
    rows = re.search(rf"(?m)^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", PAGE)[1]
    return [row.strip("| ").split(" | ") for row in rows.splitlines()]


def first_column(heading):
    return {span for row in table(heading) for span in pages.code_spans(row[0])}


def nodes(pattern):
    paths = [path for top in ("core", "integrations") for path in (pages.ROOT / top).rglob(pattern)]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]


def words(*expressions):
    """The snake_case strings that these expressions can have as their value."""
    found = set()
    for expression in expressions:
        match expression:
            case ast.Constant(str(word)) if re.fullmatch(r"[a-z_]+", word):
                found.add(word)
            case ast.IfExp(_, first, second):
                found |= words(first, second)
            case ast.BoolOp(_, values):
                found |= words(*values)
    return found


def test_every_public_name_is_there(public):
    assert not public.keys() - {re.match(r"\w*", span)[0] for span in SPANS}


def test_every_member_exists_and_every_signature_is_the_real_one(public):
    checked = 0
    for span in SPANS:
        found = re.fullmatch(r"(\w+)(?:\.(\w+))?(\(.*\))?", span)
        if not found or found[1] not in public:
            continue
        owner, member, parameters = public[found[1]], found[2], found[3]
        named = getattr(owner, member) if member else owner
        # An example such as Text() or Lead(4) is no signature.
        if not parameters or (not member and re.match(r"\([\d)]", parameters)):
            continue
        written = inspect.signature(eval(f"lambda {parameters[1:-1]}: None")).parameters
        own = inspect.isclass(named) and "__init__" in vars(named)
        real = dict(inspect.signature(named.__init__ if own else named).parameters)
        real.pop("self", None)
        assert list(written) == list(real), span
        for name, parameter in written.items():
            assert parameter.kind == real[name].kind, span
            assert parameter.default in (..., real[name].default), span
        checked += 1
    assert checked > 60


def test_the_fields_of_a_result_are_there():
    assert first_column("Field") == set(votive.Result.model_fields)


def test_the_fields_of_its_parts_and_of_the_analysis_values_are_there(public):
    classes = public | {part.__name__: part for part in (Evidence, ModelReport, Round)}
    for name, cell in table("Part") + table("Value"):
        value = classes[name.strip("`")]
        if dataclasses.is_dataclass(value):
            fields = {field.name for field in dataclasses.fields(value)}
        else:
            fields = set(value.model_fields)
        assert not fields - set(pages.code_spans(cell)), name


def test_the_warning_codes_are_those_in_the_source():
    codes = set()
    for node in nodes("*.py"):
        match node:
            case ast.keyword("code", value) | ast.Call(ast.Attribute(attr="_warn"), [value, *_]):
                codes |= words(value)
            case ast.arguments(kwonlyargs=[ast.arg("code")], kw_defaults=[value]):
                codes |= words(value)
            case ast.Assign([ast.Name("_MISMATCH")], value):
                codes |= words(value)
            case ast.Assign([ast.Name("_LIMITS")], ast.Dict(keys)):
                codes |= words(*keys)
            case ast.For(ast.Tuple([ast.Name("code"), *_]), ast.Tuple(rows)):
                codes |= words(*(row.elts[0] for row in rows))
    assert first_column("Code") == codes


def test_the_stop_reasons_are_those_in_the_source():
    reasons = set()
    for node in nodes("strategies/*.py") + nodes("engine/*.py"):
        match node:
            case ast.Return(value):
                reasons |= words(value) - set(get_args(AbstainReason))
            case ast.keyword("stop_reason", value) | ast.Assign(
                [ast.Attribute(_, "reached")], value
            ):
                reasons |= words(value)
    assert first_column("`stop_reason`") == reasons


def test_every_flag_is_there_with_the_commands_that_take_it():
    commands = typer.main.get_command(app).commands
    real = {
        (name, flag)
        for name, command in commands.items()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    }
    written = {
        (name, flag)
        for flags, names, _ in table("Flag")
        for flag in pages.code_spans(flags)
        for name in names.split(", ")
    }
    assert written == real
    assert {span.split()[1] for span in first_column("Command")} == set(commands)
