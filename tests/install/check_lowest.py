"""The tests that lean on each dependency pass on its oldest supported version.

Those versions are installed into a folder that goes before the development environment on the
path. Only `.ci/check-install` runs this.
"""

import os
import site
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

TESTS = {
    "pydantic, typing-extensions": [
        "test_voter.py",
        "test_result.py",
        "support/test_json_files.py",
        "answers/test_structured.py",
        "confidence/test_calibration.py",
    ],
    "filelock": ["storage"],
    "typer, click, rich": ["engine/test_bulk.py", "cli"],
    "babel": ["answers/test_number.py", "answers/test_date.py"],
    "jsonschema": ["answers/fields"],
    # The agent libraries that call /v1/responses need a newer openai than the oldest.
    "fastapi, starlette, uvicorn": ["server", "--ignore=server/test_responses.py"],
    "opentelemetry-api, opentelemetry-sdk": ["engine/test_tracing.py"],
    "pyarrow, pandas": ["analysis/datasets"],
    "numpy, matplotlib": [
        "analysis/papers/test_diversity.py",
        "analysis/test_diagnosis.py",
    ],
    "openai, httpx2": ["backends/openai", "--ignore=backends/openai/test_llama_cpp.py"],
    "pillow": ["test_question.py", "backends/huggingface/test_prompting.py"],
    "psutil": ["backends/huggingface/test_session.py"],
}


_LANGCHAIN = ("chat_model", "runnable", "tool", "sources", "schemas", "streaming", "backend")
LANGCHAIN_TESTS = [f"integrations/langchain/test_{name}.py" for name in _LANGCHAIN]
# The tests that a NEWER_ name matches are of features that the old library does not have.
# The old ChatOpenAI reports a refusal only for the first of several choices.
NEWER_LANGCHAIN = (
    "every_way_to_run or temperature_that_the_client_refuses or (gives_no_answer and declined)"
)
HF_TESTS = ["backends/huggingface"]
NEWER_TRANSFORMERS = "transformers_knows_the_form or control_tokens_in_a_message or qwen4"


def pins(file):
    lines = (ROOT / file).read_text("utf-8").splitlines()
    return dict(line.split("==") for line in lines if line and not line.startswith("#"))


def lowest_versions():
    """Return the oldest version of each package that votive itself requires."""
    core = {"langchain-core": pins(".ci/lowest-langchain.txt")["langchain-core"]}
    return pins("constraints-lowest.txt") | pins(".ci/lowest-hf.txt") | core


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, versions, *flags):
    requirements = (f"{name}=={version}" for name, version in versions.items())
    run(sys.executable, "-m", "pip", "install", "--target", folder, *flags, *requirements)


def check(folder, versions, tests, python=sys.executable):
    # An old version of a package may lack the pytest plugin that the new one registers.
    env = os.environ | {"PYTHONPATH": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    found = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    installed = run(python, "-c", found, *versions, env=env).split()
    assert [version.split("+")[0] for version in installed] == list(versions.values())
    pytest = (python, "-m", "pytest", "-p", "pytest_asyncio.plugin", "-q", "-m", "not model")
    run(*pytest, *tests, env=env, cwd=ROOT / "tests")


def test_the_oldest_light_dependencies(tmp_path):
    versions = pins("constraints-lowest.txt")
    assert versions.keys() == {name for names in TESTS for name in names.split(", ")}
    install(tmp_path, versions)
    check(tmp_path, versions, dict.fromkeys(test for tests in TESTS.values() for test in tests))


def test_the_oldest_langchain(tmp_path):
    versions = pins(".ci/lowest-langchain.txt")
    install(tmp_path, versions, "--no-deps")
    check(tmp_path, versions, [*LANGCHAIN_TESTS, "-k", f"not ({NEWER_LANGCHAIN})"])


def test_the_oldest_torch_and_transformers(tmp_path):
    versions = pins(".ci/lowest-hf.txt")
    folder, conda = tmp_path / "packages", tmp_path / "conda"
    install(folder, {n: version for n, version in versions.items() if n != "torch"}, "--no-deps")
    # PyPI has only CUDA builds of torch, of several gigabytes.
    packages = ("python={}.{}".format(*sys.version_info), f"pytorch={versions['torch']}=cpu_gen*")
    run("micromamba", "create", "-qy", "--prefix", conda, "--channel", "conda-forge", *packages)
    # The installed `kernels` is too new for that transformers, which does not need it.
    (folder / "sitecustomize.py").write_text(
        f"import site, sys\nsite.addsitedir({site.getsitepackages()[0]!r})\n"
        "sys.modules['kernels'] = None\n"
    )
    check(folder, versions, [*HF_TESTS, "-k", f"not ({NEWER_TRANSFORMERS})"], conda / "bin/python")
