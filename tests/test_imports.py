"""Who may import whom, and what `import votive` costs."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import votive

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "transformers", "openai", "numpy", "langchain_core", "llama_index", "sympy"}


def imports(folder):
    """Each (module, name) that the source under `folder` imports, however late."""
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found |= {(alias.name, None) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, (
                    f"{path} has a relative import, which this test can't follow"
                )
                found |= {(node.module, alias.name) for alias in node.names}
    assert found
    return found


def among(found, *prefixes):
    return {(module, name) for module, name in found if f"{module}.{name}".startswith(prefixes)}


def test_every_public_name_imports_without_a_heavy_library():
    program = "import sys; from votive import *; import votive.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "votive.backends.huggingface" in loaded
    assert not HEAVY & set(loaded)


def test_analysis_is_reached_from_a_plain_import():
    program = "import votive; print(votive.analysis.dependency([[1, 1], [2, 2]]).nmi)"
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(1)


def test_the_core_imports_no_framework():
    assert not among(imports("core"), "langchain", "langgraph", "llama_index")


def test_strategies_import_no_backend_no_answer_type_and_nothing_async():
    banned = ("votive.backends", "votive.answers", "votive.engine", "votive.voter", "asyncio")
    assert not among(imports("core/votive/strategies"), *banned)


@pytest.mark.parametrize("folder", ["answers", "backends"])
def test_answer_types_and_backends_know_nothing_of_the_vote(folder):
    banned = ("votive.strategies", "votive.engine", "votive.voter")
    assert not among(imports(f"core/votive/{folder}"), *banned)


@pytest.mark.parametrize(
    ("folder", "other"), [("langchain", "llama_index"), ("llama_index", "langchain")]
)
def test_an_integration_uses_public_names_and_not_the_other_framework(folder, other):
    found = imports(f"integrations/{folder}")
    assert among(found, "votive.") <= {("votive", name) for name in votive.__all__}
    assert not among(found, other)
