import ast
import subprocess
import sys
from pathlib import Path

import langchain_votive
import votive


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
    assert done.stdout.startswith("four four\nAnswer: four\n"), done.stderr


def test_without_langchain_the_error_names_the_extra():
    done = run_without(["langchain_core"], "import langchain_votive")
    assert 'pip install "votive[langchain]"' in done.stderr.splitlines()[-1]


def test_only_public_names_of_votive_are_used():
    used = {
        (node.module, alias.name)
        for path in Path(langchain_votive.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "votive"
        for alias in node.names
    }
    assert ("votive", "Voter") in used
    assert used <= {("votive", name) for name in votive.__all__}
