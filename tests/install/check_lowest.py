"""The tests that lean on the light dependencies pass on the versions in constraints-lowest.txt.

Those are installed into a folder that goes before the development environment on the path, which
spares a second copy of torch. Only `.ci/check-install` runs this.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LOWEST = ROOT / "constraints-lowest.txt"

TESTS = {
    "pydantic, typing-extensions": [
        "test_voter.py",
        "test_result.py",
        "support/test_json_files.py",
        "answers/test_structured.py",
        "confidence/test_calibration.py",
    ],
    "beautifulsoup4": ["support/test_text_files.py", "analysis/datasets"],
    "filelock": ["recording"],
    "typer, rich": ["engine/test_bulk.py", "cli"],
    "numpy, matplotlib": [
        "analysis/stats/test_dependence.py",
        "analysis/diagnosing/test_diagnosis.py",
    ],
    "openai, httpx2": ["backends/openai", "--ignore=backends/openai/test_llama_cpp.py"],
    "pillow": ["test_question.py", "backends/huggingface/test_prompting.py"],
    "psutil": ["backends/huggingface/test_session.py"],
}


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_tests_pass_on_the_oldest_supported_versions(tmp_path):
    pins = dict(line.split("==") for line in LOWEST.read_text("utf-8").splitlines()[1:])
    assert pins.keys() == {name for names in TESTS for name in names.split(", ")}
    python("-m", "pip", "install", "--no-compile", "--target", tmp_path, "--requirement", LOWEST)

    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    versions = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    assert python("-c", versions, *pins, env=env).split() == list(pins.values())
    tests = [test for tests in TESTS.values() for test in tests]
    python("-m", "pytest", "-q", "-m", "not model", *tests, env=env, cwd=ROOT / "tests")
