"""The import contracts in pyproject.toml catch what they should, and private names stay private."""

import ast
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE, LANGCHAIN, LLAMA_INDEX = FOLDERS = (
    "core",
    "integrations/langchain",
    "integrations/llama_index",
)
LINT = "from importlinter.cli import lint_imports_command as lint; lint()"
# Members of named tuples and of the frameworks' models, which one of ours may be named like.
NOT_OURS = {"_asdict", "_fields", "_make", "_replace", "_model"}


def copy_source(folder):
    shutil.copy(ROOT / "pyproject.toml", folder)
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def lint(folder, *arguments):
    path = os.pathsep.join(str(folder / name) for name in FOLDERS)
    return subprocess.run(
        [sys.executable, "-c", LINT, "--no-cache", *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )


def test_the_source_keeps_every_contract():
    done = lint(ROOT)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("contract", "file", "imported"),
    [
        ("layers", f"{CORE}/votive/parsing/added.py", "votive.engine.loop"),
        # Indirectly, since the root package imports the Voter.
        ("layers", f"{CORE}/votive/support/added.py", "votive"),
        ("layers", f"{CORE}/votive/added.py", "json"),
        ("core", f"{CORE}/votive/cli/added.py", "langchain_core"),
        ("llama-index-only", f"{CORE}/votive/cli/added.py", "llama_index.core"),
        ("llama-index-only", f"{LANGCHAIN}/langchain_votive/added.py", "llama_index.tools.votive"),
        ("llama-index", f"{LLAMA_INDEX}/llama_index/votive/added.py", "langchain_votive"),
        ("strategies", f"{CORE}/votive/strategies/added.py", "votive.backends.base"),
    ],
)
def test_a_wrong_import_or_a_module_in_no_layer_fails_the_lint(contract, file, imported, tmp_path):
    copy_source(tmp_path)
    (tmp_path / file).write_text(f"import {imported}\n")
    done = lint(tmp_path, "--contract", contract)
    assert done.returncode == 1
    assert ".added" in done.stdout


def test_a_cycle_inside_one_layer_fails_the_lint(tmp_path):
    copy_source(tmp_path)
    (tmp_path / CORE / "votive/parsing/added_a.py").write_text("import votive.parsing.added_b\n")
    (tmp_path / CORE / "votive/parsing/added_b.py").write_text("import votive.parsing.added_a\n")
    done = lint(tmp_path, "--contract", "cycles")
    assert done.returncode == 1
    assert ".added_a" in done.stdout


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NOT_OURS


def defined_and_used(node):
    """Give the name that a node defines, and those that it takes from another object or module."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name, []
        case ast.Name(id=name, ctx=ast.Store()):
            return name, []
        case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
            return name, []
        case ast.Attribute(attr=name):
            return None, [name]
        case ast.ImportFrom(names=names):
            return None, [alias.name for alias in names]
    return None, []


def private_uses(sources):
    """Find each use of a private name that only other packages of this project define.

    Ruff's rule for this also flags a package's own members, and those of torch and the frameworks.
    """
    owners, uses = defaultdict(set), []
    for path, source in sources.items():
        parts = Path(path).parts
        package = parts[:2] if parts[0] == "votive" else parts[:1]
        for node in ast.walk(ast.parse(source)):
            defined, used = defined_and_used(node)
            owners[defined].add(package)
            uses += [(package, name, f"{path}:{node.lineno}") for name in used if is_private(name)]
    return [
        f"{place} {name}"
        for package, name, place in uses
        if owners[name] and package not in owners[name]
    ]


def test_no_package_uses_a_private_member_of_another():
    sources = {
        path.relative_to(ROOT / folder): path.read_text("utf-8")
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*.py")
    }
    assert private_uses(sources) == []


def test_a_private_member_is_found_only_outside_its_package():
    sources = {
        "votive/engine/a.py": "class A:\n  def _run(self): self._state = 1",
        "votive/engine/b.py": "a._run()",
        "votive/cli/c.py": "a._state\nlayer._modules\nfrom votive.engine.a import _run",
    }
    assert sorted(private_uses(sources)) == ["votive/cli/c.py:1 _state", "votive/cli/c.py:3 _run"]
