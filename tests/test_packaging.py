"""What pyproject.toml promises. The installs themselves are checked in tests/install/."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import votive
from tests.install.check_lowest import HF_TESTS, LANGCHAIN_TESTS, TESTS, lowest_versions, pins

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
REQUIREMENTS = [
    Requirement(line)
    for extra, lines in [(None, PROJECT["dependencies"]), *EXTRAS.items()]
    for line in lines
    if extra != "dev" and not line.startswith("votive[")
]


@pytest.mark.parametrize("requirement", REQUIREMENTS, ids=lambda requirement: requirement.name)
def test_a_lower_bound_is_the_oldest_version_that_tests_run_on(requirement):
    current = pins("constraints.txt")[requirement.name]
    oldest = lowest_versions().get(requirement.name, current)
    assert [bound.version for bound in requirement.specifier if bound.operator == ">="] == [oldest]
    assert current in requirement.specifier


def test_the_extra_all_holds_those_of_every_feature():
    (everything,) = EXTRAS["all"]
    assert Requirement(everything).extras == EXTRAS.keys() - {"all", "cookbook", "dev"}


def test_the_package_states_the_version_that_it_is_released_as():
    assert votive.__version__ == PROJECT["version"]


def test_each_package_is_marked_as_typed_and_llama_index_stays_a_namespace():
    namespace = ROOT / "integrations/llama_index/llama_index"
    leaves = [namespace / "votive", *namespace.glob("*/votive")]
    assert leaves
    for package in (
        ROOT / "core/votive",
        ROOT / "integrations/langchain/langchain_votive",
        *leaves,
    ):
        assert (package / "py.typed").exists()
    # Such a file would hide llama_index.core.
    found = [*namespace.glob("__init__.py"), *namespace.glob("*/__init__.py")]
    assert found == [namespace / "votive/__init__.py"]


def test_the_check_on_the_oldest_versions_names_tests_that_exist():
    named = [test.removeprefix("--ignore=") for tests in TESTS.values() for test in tests]
    named += [*HF_TESTS, *LANGCHAIN_TESTS]
    assert [test for test in named if not (ROOT / "tests" / test).exists()] == []
