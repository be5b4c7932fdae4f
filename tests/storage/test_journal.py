import os
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from votive.errors import FileError
from votive.storage import journal
from votive.storage.journal import Journal

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")

# The child lives until its standard input closes. The parent exits without closing the journal.
ORPHAN = """
import os, sys
from votive.storage.journal import Journal
held = Journal(sys.argv[1])
if os.fork() == 0:
    print("forked", flush=True)
    sys.stdin.read()
os._exit(0)
"""
CHILD_CLOSES = """
import os, sys
from votive.errors import FileError
from votive.storage.journal import Journal
held = Journal(sys.argv[1])
if os.fork() == 0:
    held.append({"from": "child"})
    try:
        held.check()
    except FileError as error:
        print(error, flush=True)
    held.close()
    os._exit(0)
os.wait()
try:
    Journal(sys.argv[1])
except FileError as error:
    print(error)
held.append({"from": "parent"})
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@needs_fork
def test_locking_leaves_no_other_file_and_holds_under_another_name(path):
    with closing(Journal(path)):
        assert os.listdir(path.parent) == [path.name]
        (link := path.with_name("link")).symlink_to(path)
        with pytest.raises(FileError, match="Another run"):
            Journal(link)
    Journal(link).close()


def test_the_lock_file_that_windows_uses_admits_one_writer_at_a_time(path, monkeypatch):
    monkeypatch.setattr(journal, "sys", SimpleNamespace(platform="win32"))
    with closing(Journal(path)), pytest.raises(FileError, match="Another run"):
        Journal(path)
    Journal(path).close()


@needs_fork
def test_a_forked_child_that_outlives_the_run_does_not_keep_the_lock(path):
    command = [sys.executable, "-c", ORPHAN, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"forked\n"
        assert parent.wait() == 0
        Journal(path).close()


@needs_fork
def test_a_forked_child_can_neither_write_nor_release_its_parents_lock(path):
    output = subprocess.check_output([sys.executable, "-c", CHILD_CLOSES, path], text=True)
    assert "forked process" in output
    assert "Another run" in output
    assert path.read_text() == '{"from": "parent"}\n'
