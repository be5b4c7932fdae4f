"""votive as a user gets it. These need a package index, so only `.ci/check-install` runs them."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import httpx2
import openpyxl
import pytest

from tests.support.openai_server import OpenAIServer
from tests.support.serving import serve_command

ROOT = Path(__file__).parents[2]
PACKAGE_FOLDERS = ("core", "integrations/langchain", "integrations/llama_index")

CONSUMER = """
from langchain_votive import LangChainBackend
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.response_synthesizers.votive import VotiveSynthesizer
from llama_index.tools.votive import VotiveToolSpec
from votive import Choice, Voter
from votive.analysis import dependency

voter = Voter("openai:m")
reveal_type(voter.ask("?").confidence)
reveal_type(voter.ask("?", answer=Choice([1, 2])).answer)
reveal_type(dependency([]).nmi)
reveal_type(LangChainBackend.remote)
Voter("openai:m", max_tokens="many")
"""


def run(*command, cwd, check=True):
    # Nothing may lead back to the checkout.
    env = {name: value for name, value in os.environ.items() if not name.endswith("PYTHONPATH")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


class Venv:
    """A fresh environment that holds one requirement, and is the folder where commands run."""

    def __init__(self, folder, requirement):
        self.folder, self.python = folder, folder / "bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
        self.pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)

    def pip(self, *arguments):
        return run(
            sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder
        )

    def run(self, program, *arguments, check=True):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder, check=check)

    def packages(self):
        return {
            entry["name"].lower() for entry in json.loads(self.pip("list", "--format=json").stdout)
        }


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("base"), wheel)


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("wheel"), f"{wheel}[openai,serve,tables]")


@pytest.fixture(scope="module")
def from_git(dist, tmp_path_factory):
    # A repository made of the sdist holds the changes that are not yet committed, too.
    folder = tmp_path_factory.mktemp("repository")
    with tarfile.open(*dist.glob("*.tar.gz")) as sdist:
        sdist.extractall(folder, filter="data")
    (repository,) = folder.iterdir()
    git = ("git", "-c", "user.name=votive", "-c", "user.email=votive@example.invalid")
    for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "--message", "votive")):
        run(*git, *step, cwd=repository)
    # The pip that comes with Python 3.11 refuses a file URL without a host.
    url = f"git+file://localhost{repository}"
    requirement = f"votive[openai,eval,langchain,llama-index,serve,tables] @ {url}"
    return Venv(tmp_path_factory.mktemp("git"), requirement)


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    source = {
        path.relative_to(ROOT / folder).as_posix()
        for folder in PACKAGE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == source


def test_the_base_install_brings_no_torch_and_no_framework(base):
    heavy = {"torch", "transformers", "numpy", "openai", "langchain-core", "llama-index-core"}
    packages = base.packages()
    assert "votive" in packages
    assert not heavy & packages


def test_every_public_name_imports_in_the_base_install(base):
    program = "from votive import *; from votive.analysis import *; import votive; print(votive)"
    assert str(base.folder) in base.run("python", "-c", program).stdout


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("openai", ["-c", "import votive; votive.Voter('openai:m')"]),
        ("hf", ["-m", "votive", "ask", "Why?", "--model", "hf:m"]),
        ("math", ["-c", "import votive; votive.Math()"]),
        ("eval", ["-c", "import votive.analysis as a; a.dependency([[1, 2]])"]),
        ("serve", ["-m", "votive", "serve", "--model", "hf:m"]),
        ("mcp", ["-m", "votive", "mcp", "--model", "hf:m"]),
        ("langchain", ["-c", "import langchain_votive"]),
        ("llama-index", ["-c", "import llama_index.query_engine.votive"]),
    ],
)
def test_the_base_install_names_the_extra_that_is_missing(base, extra, command):
    assert f"votive[{extra}]" in base.run("python", *command, check=False).stderr.splitlines()[-1]


def test_a_consumers_mypy_sees_the_types(base):
    (base.folder / "consumer.py").write_text(CONSUMER)
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", base.python)
    lines = run(*mypy, "consumer.py", cwd=base.folder, check=False).stdout.splitlines()
    revealed = [line.split('"')[1] for line in lines if "Revealed type" in line]
    assert revealed == ["float", "int | None", "float | None", "bool"]
    (error,) = [line for line in lines if ": error:" in line]
    assert '"max_tokens"' in error


@pytest.mark.parametrize("install", ["from_wheel", "from_git"])
def test_votive_ask_runs_outside_the_checkout(install, request):
    venv = request.getfixturevalue(install)
    with OpenAIServer("Answer: 84") as server:
        model = ("--model", "openai:m", "--base-url", server.url)
        done = venv.run("votive", "ask", "7 * 12?", *model, "--answer", "number", "--json")
    assert json.loads(done.stdout)["answer"] == 84


@pytest.mark.parametrize("install", ["from_wheel", "from_git"])
def test_votive_label_and_serve_run_outside_the_checkout(install, request):
    venv = request.getfixturevalue(install)
    (venv.folder / "rows.csv").write_text("text\nSeven dozen?\n")
    with OpenAIServer("Answer: 84") as server:
        model = ("--model", "openai:m", "--base-url", server.url, "--answer", "number")
        venv.run("votive", "label", "rows.csv", "--text", "text", "-o", "out.xlsx", *model)
        outside = {"python": venv.python, "cwd": venv.folder, "env": {"PYTHONPATH": ""}}
        with serve_command(*model, **outside) as (_, url):
            assert httpx2.post(f"{url}/ask", json={"question": "7 * 12?"}).json()["answer"] == 84
    _, row = openpyxl.load_workbook(venv.folder / "out.xlsx").active.values
    assert row[:2] == ("Seven dozen?", 84)


def test_votive_eval_finds_its_report_template(from_git):
    (from_git.folder / "questions.csv").write_text(
        "question,gold\nSeven dozen?,84\nSix dozen?,72\n"
    )
    with OpenAIServer("Answer: 84") as server:
        model = ("--model", "openai:m", "--base-url", server.url)
        files = ("--record", "run.jsonl", "--report", "report.html")
        from_git.run("votive", "eval", "questions.csv", *model, *files)
    assert '<img src="data:' in (from_git.folder / "report.html").read_text("utf-8")


def test_the_integrations_run_on_their_extras_alone(from_git):
    program = """
from langchain_votive import ChatVotive
from llama_index.core import Document, SummaryIndex
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.tools.votive import VotiveToolSpec
from votive import FunctionBackend

model = FunctionBackend(lambda messages, temperature: "1820")
index = SummaryIndex.from_documents([Document(text="The mill was built in 1820.")])
engine = VotiveQueryEngine(index.as_retriever(), model)
print(ChatVotive(model).invoke("When?").text, engine.query("When?"))
"""
    assert from_git.run("python", "-c", program).stdout == "1820 1820\n"
    assert "torch" not in from_git.packages()
