"""Check what `import votive` loads, and that the LlamaIndex components stay apart."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = {"torch", "transformers", "openai", "numpy", "langchain_core", "llama_index", "sympy"}


def imports(folder):
    """Return each (module, name) that the source under `folder` imports, also in functions."""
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


def test_every_public_name_imports_without_a_heavy_library():
    program = "import sys; from votive import *; import votive.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "votive.backends.huggingface" in loaded
    assert not HEAVY & set(loaded)


def test_no_language_data_is_loaded_before_a_reply_needs_it():
    program = "import sys; from votive import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"babel", "tomllib"} & set(loaded)


def test_importing_the_voter_builds_no_pydantic_schema():
    program = (
        "from votive import Result, Usage, Voter\n"
        "print(Usage.__pydantic_complete__ or Result.__pydantic_complete__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_analysis_is_reached_from_a_plain_import():
    program = "import votive; print(votive.analysis.dependency([[1, 1], [2, 2]]).nmi)"
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(1)


@pytest.mark.parametrize(
    "component", ["evaluation", "llms", "query_engine", "response_synthesizers", "tools"]
)
def test_a_llamaindex_component_imports_no_inner_module_of_another(component):
    found = imports(f"integrations/llama_index/llama_index/{component}")
    inner = (re.match(r"llama_index\.(\w+)\.votive\.", module) for module, _ in found)
    assert {match[1] for match in inner if match} <= {component}
