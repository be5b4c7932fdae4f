import subprocess
import sys


def run_without(packages, code):
    hide = f"import sys; sys.modules.update(dict.fromkeys({packages!r}))\n"
    return subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True)


def test_it_works_with_langchain_core_alone():
    others = ["llama_index", "langchain", "langgraph", "openai", "torch", "transformers"]
    code = """
from langchain_core.language_models import FakeListChatModel
from langchain_votive import ChatVotive, VotiveRunnable, VotiveTool
model = FakeListChatModel(responses=["Answer: four"])
print(VotiveRunnable(model).invoke("2 + 2?"), ChatVotive(model).invoke("2 + 2?").text)
print(VotiveTool(model).invoke("2 + 2?"))
"""
    done = run_without(others, code)
    assert done.stdout.startswith("four Answer: four\nAnswer: four\n"), done.stderr


def test_without_langchain_the_error_names_the_extra():
    done = run_without(["langchain_core"], "import langchain_votive")
    error = done.stderr.splitlines()[-1]
    assert error.startswith("votive.errors.MissingExtraError")
    assert 'pip install "votive[langchain]"' in error
