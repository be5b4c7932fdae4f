import subprocess
import sys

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
engine = VotiveQueryEngine(index.as_retriever(), FunctionBackend(lambda *_: "1820"))
print(VotiveToolSpec(engine).ask("When?").result.answer)
"""
    hidden = ("langchain", "langgraph", "openai", "torch", "transformers", "llama_index.llms.o")
    assert run_without(hidden, code) == ["1820"]


def test_without_the_extra_each_package_names_it():
    code = """
import importlib, votive

for kind in ("evaluation", "llms", "query_engine", "response_synthesizers", "tools"):
    try:
        importlib.import_module(f"llama_index.{kind}.votive")
    except ImportError as error:
        print(isinstance(error, votive.MissingExtraError), str(error).rpartition(": ")[2])
"""
    assert (
        run_without(("llama_index.core",), code) == ['True pip install "votive[llama-index]"'] * 5
    )
