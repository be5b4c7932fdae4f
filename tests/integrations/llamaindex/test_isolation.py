import ast
import subprocess
import sys
from pathlib import Path

import votive

SOURCE = Path(__file__).parents[3] / "integrations" / "llama_index"

HIDE = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name.startswith({hidden!r}) else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
"""


def run_without(hidden, code):
    script = HIDE.format(hidden=hidden) + code
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_it_works_with_llama_index_core_alone():
    code = """
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.tools.votive import VotiveToolSpec
from votive import FunctionBackend

index = VectorStoreIndex([Document(text="Built in 1820.")], embed_model=MockEmbedding(4))
engine = VotiveQueryEngine(index.as_retriever(), FunctionBackend(lambda *_: "Answer: 1820"))
print(VotiveToolSpec(engine).ask("When?").result.answer)
"""
    hidden = ("langchain", "langgraph", "openai", "torch", "transformers", "llama_index.llms")
    assert run_without(hidden, code) == ["1820"]


def test_without_the_extra_each_package_names_it():
    code = """
import importlib, votive

for kind in ("query_engine", "response_synthesizers", "tools"):
    try:
        importlib.import_module(f"llama_index.{kind}.votive")
    except ImportError as error:
        print(isinstance(error, votive.VotiveError), str(error).rpartition(": ")[2])
"""
    assert (
        run_without(("llama_index.core",), code) == ['True pip install "votive[llama-index]"'] * 3
    )


def test_it_uses_only_public_names_of_votive():
    used = {
        (node.module, alias.name)
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "votive"
        for alias in node.names
    }
    assert ("votive", "Voter") in used
    assert used <= {("votive", name) for name in votive.__all__}
