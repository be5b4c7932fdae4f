"""Recipes run as scripts, from an empty folder. Most share this process, to import torch once."""

import io
import runpy
import sys
from pathlib import Path

import pytest

from tests.support import models
from tests.support.openai_server import OpenAIServer

COOKBOOK = Path(__file__).parents[2] / "cookbook"


@pytest.fixture
def cookbook():
    return COOKBOOK


@pytest.fixture
def server(monkeypatch):
    with OpenAIServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        yield running


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """`run(script, *arguments, typed="")` gives what the recipe printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("votive.backends.huggingface.backend.HuggingFaceBackend", models.backend)

    def run_recipe(script, *arguments, typed=""):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        runpy.run_path(str(COOKBOOK / script), run_name="__main__")
        return capsys.readouterr().out

    return run_recipe
