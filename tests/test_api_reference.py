"""The pages in docs/api/ have every name, field, code and flag, and nothing that the source lacks.

Tables whose first column has the same heading are read as one, whichever page they are on.
"""

import ast
import dataclasses
import importlib
import inspect
import re
from typing import get_args

import pytest
import typer.main

import votive
from tests.support import pages, source_codes
from votive import events
from votive.cli.app import app
from votive.engine.result_builder import _LIMITS
from votive.result import AbstainReason, Evidence, ModelReport, ReplyStats, Round

REFERENCE = "\n".join(pages.prose(page) for page in pages.PAGES if page.startswith("docs/api/"))
SPANS = pages.code_spans(REFERENCE)
MODULES = [
    "votive",
    "votive.adapters",
    "votive.analysis",
    "votive.events",
    "langchain_votive",
    "llama_index.evaluation.votive",
    "llama_index.llms.votive",
    "llama_index.query_engine.votive",
    "llama_index.response_synthesizers.votive",
    "llama_index.tools.votive",
]


@pytest.fixture(scope="module")
def public():
    modules = map(importlib.import_module, MODULES)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def table(heading):
    """Return the rows of all tables whose first column has this heading, as lists of cells."""
    bodies = re.findall(rf"(?m)^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", REFERENCE)
    assert bodies, f"no table has the heading {heading}"
    return [row.strip("| ").split(" | ") for body in bodies for row in body.splitlines()]


def first_column(heading):
    return {span for row in table(heading) for span in pages.code_spans(row[0])}


def test_every_public_name_is_there(public):
    missing = public.keys() - {re.match(r"\w*", span)[0] for span in SPANS}
    assert not missing


def test_every_member_exists_and_every_signature_is_the_real_one(public):
    checked = 0
    for span in SPANS:
        found = re.fullmatch(r"(\w+)(?:\.(\w+))?(\(.*\))?", span)
        if not found or found[1] not in public:
            continue
        owner, member, parameters = public[found[1]], found[2], found[3]
        if member in getattr(owner, "model_fields", ()):
            continue
        named = getattr(owner, member) if member else owner
        # An example such as Text() or Lead(4) is no signature.
        if not parameters or (not member and re.match(r"\([\d)]", parameters)):
            continue
        written = inspect.signature(eval(f"lambda {parameters[1:-1]}: None")).parameters
        own = inspect.isclass(named) and "__init__" in vars(named)
        real = dict(inspect.signature(named.__init__ if own else named).parameters)
        real = {name: each for name, each in real.items() if name != "self" and name[0] != "_"}
        assert list(written) == list(real), span
        for name, parameter in written.items():
            assert parameter.kind == real[name].kind, span
            assert parameter.default in (..., real[name].default), span
        checked += 1
    assert checked > 60


def test_the_fields_of_a_result_are_there():
    assert first_column("Field") == set(votive.Result.model_fields)


def test_the_fields_of_its_parts_and_of_the_analysis_values_are_there(public):
    classes = public | {part.__name__: part for part in (Evidence, ModelReport, ReplyStats, Round)}
    for name, cell in table("Part") + table("Value"):
        value = classes[name.strip("`")]
        if dataclasses.is_dataclass(value):
            fields = {field.name for field in dataclasses.fields(value)}
        else:
            fields = set(value.model_fields)
        assert not fields - set(pages.code_spans(cell)), name


def test_the_fields_of_each_event_are_there():
    written = {name.strip("`"): set(pages.code_spans(cell)) for name, cell in table("Event")}
    assert set(written) == set(events.__all__)
    for name, spans in written.items():
        assert not inspect.get_annotations(getattr(events, name)).keys() - spans, name


def test_the_warning_codes_are_those_in_the_source():
    assert first_column("Code") == source_codes.warning_codes(source_codes.modules("*.py"))


def test_the_stop_reasons_are_those_in_the_source():
    folders = ("strategies/*.py", "engine/*.py")
    modules = [module for folder in folders for module in source_codes.modules(folder)]
    assert first_column("`stop_reason`") == source_codes.stop_reasons(modules) | set(_LIMITS)


def test_the_abstain_reasons_are_those_in_the_source():
    assert first_column("`abstain_reason`") == set(get_args(AbstainReason))


@pytest.mark.parametrize(
    "source",
    [
        'Caveat(code="found", message="other")',
        'NAME = "found"\nCaveat(code=NAME)',
        'def note(self, text, code): ...\nself.note("other", "found")',
        'def note(text, *, code="found"): ...',
        'for code, text in (("found", "other"),): Caveat(code=code)',
        'TEXTS = {"found": "other"}\nCaveat(code=limit, message=TEXTS[limit])',
    ],
)
def test_a_warning_code_is_found_whatever_the_names_around_it(source):
    assert source_codes.warning_codes([ast.parse(source)]) == {"found"}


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
