"""The manual is true: its Python runs, its commands parse and its links lead somewhere.

Every Markdown file under docs/ is found and tested. To test one page, give its path to `-k`, as in
`pytest tests/test_docs.py -k docs/voter.md`.
"""

import json
import re
import shlex
import shutil
import sys
from types import ModuleType

import pytest
import typer.main

from tests.support import pages
from tests.support.models import FLAN_T5, SMOLLM, SMOLVLM
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.pages import PAGES, ROOT
from votive.cli.app import app

COMMANDS = typer.main.get_command(app).commands

LOCAL_MODEL = re.compile(r'("hf:|HuggingFaceBackend\(\s*")([^"]+)')


def smallest_of_its_kind(named):
    """Whichever local model a page names, the test loads a real one that is quick to run."""
    name = named[2].lower()
    return named[1] + (FLAN_T5 if "t5" in name else SMOLVLM if "vl" in name else SMOLLM)


def python_of(page):
    return [block for block in pages.blocks(page) if block.language == "python"]


def is_local(page):
    return any(LOCAL_MODEL.search(block.text) for block in python_of(page))


def instance_of(schema):
    if "properties" in schema:
        return {name: instance_of(part) for name, part in schema["properties"].items()}
    simplest = {"string": "text", "integer": 7, "number": 7.5, "boolean": False, "array": []}
    return simplest.get(schema.get("type"))


def obliging_reply(body, index):
    """A reply of the form that was asked for: a tool call, an object, a letter or a number."""
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        tool = body["tools"][0]["function"]
        return tool_call(tool["name"], instance_of(tool["parameters"]))
    if "json_schema" in body.get("response_format", {}):
        return json.dumps(instance_of(body["response_format"]["json_schema"]["schema"]))
    return "Answer: A" if "Options:" in str(body["messages"]) else "Answer: 84"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with OpenAIServer(obliging_reply) as server:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
        monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", None)  # a page may set one
        yield server


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.model] if is_local(page) else [])
        for page in PAGES
        if python_of(page)
    ],
)
def test_the_python_of_a_page_runs_and_prints_what_the_page_shows(
    page, server, monkeypatch, capsys
):
    shutil.copytree(ROOT / "cookbook/data", "cookbook/data")  # pages read it as from a clone
    script = ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", script)  # pickle and pydantic look classes up there
    for block in python_of(page):
        source, requests = LOCAL_MODEL.sub(smallest_of_its_kind, block.text), len(server.requests)
        exec(compile("\n" * block.line + source, ROOT / page, "exec"), vars(script))
        printed = capsys.readouterr().out
        asked_a_model = is_local(page) or len(server.requests) > requests
        if block.output is not None and not asked_a_model:
            assert printed == block.output, f"{page}:{block.line}"


def command_lines(page):
    """The arguments of each `votive` command that a page shows in full."""
    indented = re.findall(r"(?m)^ {4}.*\n", pages.prose(page))
    shell = [b.text for b in pages.blocks(page) if b.language in ("sh", "bash", "console", "")]
    prompted = [b.text for b in pages.blocks(page) if b.language == "text"]
    for texts, prompt in ((["".join(indented), *shell], r"(?:\$ )?"), (prompted, r"\$ ")):
        for text in texts:
            command = rf"(?m)^ *{prompt}(?:\w+=\S+ )*(?:\S*/|python -m )?votive (.*)"
            for line in re.findall(command, text.replace("\\\n", " ")):
                yield shlex.split(re.split(r" [|>] ", line)[0], comments=True)


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(words, id=f"{page}-{words[0]}")
        for page in PAGES
        for words in command_lines(page)
    ],
)
def test_a_command_line_parses(words):
    name, *arguments = words
    assert COMMANDS[name].make_context(name, arguments).args == []


@pytest.mark.parametrize("page", PAGES)
def test_a_command_in_a_sentence_has_the_flags_that_it_is_given(page):
    for span in pages.code_spans(pages.prose(page)):
        if named := re.match(r"votive ([a-z]+)(.*)", span):
            flags = {f for p in COMMANDS[named[1]].params for f in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"--[\w-]+", named[2])) <= {*flags, "--help"}, span


@pytest.mark.parametrize("page", [*PAGES, "cookbook/README.md"])
def test_relative_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", pages.prose(page)):
        path, _, fragment = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (fragment and fragment not in pages.anchors(target)):
            broken.append(link)
    assert not broken
