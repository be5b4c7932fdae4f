"""VOTIVE_HF_FAST=0 changes the speed and nothing else."""

import ast
import sys
from pathlib import Path

import pytest
import torch

from tests.support import tiny_models as tiny
from tests.support.exactness import TOLERANCE, worst_error
from votive import HuggingFaceBackend
from votive.backends import huggingface
from votive.errors import ConfigError

FAST = "votive.backends.huggingface.fast"
PROMPT = {"input_ids": torch.arange(10, 22)[None]}


@pytest.mark.parametrize("owned", [True, False])
def test_the_results_are_the_same_without_the_fast_package(tmp_path, monkeypatch, owned):
    model = tiny.causal()
    folder = tiny.saved(tmp_path, model)

    def run(*, shares):
        backend = HuggingFaceBackend(folder if owned else model, tokenizer=folder)
        runner = backend._load().runner
        assert (runner.batched is not None, backend.questions_at_once() > 1) == (shares, shares)
        assert worst_error(runner, model, PROMPT) < TOLERANCE
        return tiny.draw(backend, n=6, seed=1)

    monkeypatch.delenv("VOTIVE_HF_FAST", raising=False)
    fast = run(shares=True)
    monkeypatch.setenv("VOTIVE_HF_FAST", "0")
    for name in [name for name in sys.modules if name.startswith(FAST)]:
        monkeypatch.setitem(sys.modules, name, None)  # importing it now fails
    plain = run(shares=False)
    assert len({sample.text for sample in plain.samples}) > 1
    assert (tiny.texts(plain), plain.usage) == (tiny.texts(fast), fast.usage)


def test_an_unknown_value_is_refused(monkeypatch):
    monkeypatch.setenv("VOTIVE_HF_FAST", "maybe")
    with pytest.raises(ConfigError, match="VOTIVE_HF_FAST must be 0 or 1"):
        HuggingFaceBackend("some/model")


def test_no_other_module_uses_a_private_attribute_or_imports_fast_on_load():
    for path in Path(huggingface.__file__).parent.glob("*.py"):
        tree = ast.parse(path.read_text())
        imported = [node.module for node in tree.body if isinstance(node, ast.ImportFrom)]
        assert not [name for name in imported if name.startswith(FAST)], path.name
        private = [
            ast.unparse(node)
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and not node.attr.endswith("__")
            and ast.unparse(node.value)
            not in ("self", "backend")  # a HuggingFaceBackend, in its own module
        ]
        assert not private, path.name
