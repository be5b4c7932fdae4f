import importlib
import pkgutil
import subprocess
import sys

import pytest

import votive
from votive.support import renamed


@pytest.mark.parametrize(("old", "new"), renamed.MODULES.items())
def test_an_old_module_serves_the_names_of_the_new_one(old, new):
    alias, module = importlib.import_module(old), importlib.import_module(new)
    moved = renamed.NAMES.get(old, ())
    for name, value in vars(module).items():
        # A package's submodules have aliases of their own.
        if not name.startswith("__") and name not in moved and name not in vars(alias):
            assert getattr(alias, name) is value
    assert not hasattr(alias, "no_such_name")


@pytest.mark.parametrize("module", renamed.NAMES)
def test_an_old_name_gives_the_renamed_object(module):
    for old, new in renamed.NAMES[module].items():
        assert getattr(importlib.import_module(module), old) is pkgutil.resolve_name(new)


def test_no_old_name_hides_a_module_of_today():
    today = {module.name for module in pkgutil.walk_packages(votive.__path__, "votive.")}
    assert not today & renamed.MODULES.keys()


def test_an_old_import_works_and_loads_no_other_old_module():
    program = """
import sys, votive
from votive.prompt import Question
from votive.support.renamed import MODULES
print(Question is votive.Question, *MODULES.keys() & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "True votive.prompt\n", done.stderr


def test_a_module_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("votive.polling.nothing")


def test_a_module_that_still_exists_serves_a_name_that_it_lost(tmp_path, monkeypatch):
    (tmp_path / "still_here.py").write_text("kept = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(renamed.NAMES, "still_here", {"Lost": "votive.voter.Voter"})
    module = importlib.import_module("still_here")
    del sys.modules["still_here"]
    assert (module.kept, module.Lost) == (1, votive.Voter)
    assert module.__loader__.get_source("still_here") == "kept = 1\n"
    assert not hasattr(module, "no_such_name")


def test_attributes_take_their_new_names():
    assert renamed.with_new_names({"old": 1, "kept": 2}, old="new") == {"new": 1, "kept": 2}
