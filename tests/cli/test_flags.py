import re
import shlex
import subprocess
import sys

import pytest
import typer.main

from tests.support.command import run_votive
from votive.cli.app import app

COMMANDS = typer.main.get_command(app).commands


def panels(name):
    """Map each heading of a command's help to the long flags under it."""
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", run_votive(name, "--help").out)
    first_flag = r"(?m)^  (?:-\w, )?(--[\w-]+)"
    return {title: re.findall(first_flag, text) for title, text in sections}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_flag_once_in_short_panels(name):
    listed = panels(name).values()
    options = [flag for flag in COMMANDS[name].params if flag.param_type_name == "option"]
    real = [next(spelt for spelt in flag.opts if spelt.startswith("--")) for flag in options]
    assert sorted(flag for flags in listed for flag in flags) == sorted([*real, "--help"])
    assert max(map(len, listed)) <= 12


def test_a_flag_is_under_the_heading_of_its_topic():
    listed = panels("label")
    assert "--voter" in listed["Models"]
    assert "--choices" in listed["The answer"]
    assert "--threshold-n" in listed["The vote"]
    assert {"--record", "--budget"} <= set(listed["The job"])


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_help_parse(name):
    shown = run_votive(name, "--help").out.replace("\\\n", " ")
    examples = re.findall(rf"(?m)^    votive {name} (.*)", shown)
    assert examples
    for example in examples:
        assert COMMANDS[name].make_context(name, shlex.split(example)).args == []


def test_no_summary_of_a_command_is_cut_short():
    assert "..." not in run_votive("--help").out.partition("Commands:")[2]


def test_help_loads_no_optional_library_and_no_analysis():
    command = [sys.executable, "-X", "importtime", "-m", "votive", "label", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "votive.cli.label" in loaded
    heavy = {"numpy", "torch", "openai", "openpyxl", "pyarrow", "fastapi", "mcp", "votive.analysis"}
    assert not heavy & loaded
