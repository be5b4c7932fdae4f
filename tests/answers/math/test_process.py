import os
import pickle
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.grouping import group
from tests.support.scripted import Scripted
from votive import MajorityVote, Math, Voter
from votive.answers.math import process

ROOTS = [r"2\sqrt{3}", r"\sqrt{12}", "2"]
# The size of a tower with a variable in it cannot be estimated beforehand, so it really hangs.
HANGING = [rf"{n}^{{9^{{9^{{9+x-x}}}}}}" for n in (9, 8, 7)]


@pytest.fixture
def reports(monkeypatch):
    seen, compare = [], process.compare
    monkeypatch.setattr(process, "compare", lambda *a: seen.append(compare(*a)) or seen[-1])
    return seen


def script(tmp_path, body):
    """A running program that has no `if __name__ == "__main__"`."""
    path = tmp_path / "program.py"
    head = "from tests.support.grouping import group\nfrom votive import Math\n"
    path.write_text(f"{head}ROOTS, HANGING = {ROOTS}, {HANGING}\n{textwrap.dedent(body)}")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "error::ResourceWarning", path]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )


def test_whole_numbers_and_equal_spellings_need_no_worker(reports):
    assert group(Math(), ["7", "07", "7.0", "8"])[0] == [0, 0, 0, 1]
    assert group(Math(), [r"\dfrac{1}{2}", r"\frac {1}{2}"])[0] == [0, 0]
    assert reports == []


def test_it_works_from_many_threads_and_after_pickling():
    math = pickle.loads(pickle.dumps(Math()))
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(lambda _: group(math, ROOTS), range(8)))
    assert outcomes == [([0, 0, 1], [])] * 8


async def test_it_works_on_an_event_loop():
    voter = Voter(Scripted(ROOTS), answer=Math(), strategy=MajorityVote(3))
    assert [c.votes for c in (await voter.aask("How long is it?")).candidates] == [2, 1]


def test_a_tower_of_powers_is_set_aside_without_a_wait(reports):
    answers = ["9^{9^{9^9}}", "x+1", "9^9^9^9", "(10^9)!", "1+x"]
    assert group(Math(), answers) == ([0, 1, 2, 3, 1], ["math_too_large"])
    assert all(report.equal is not None for report in reports)


def test_expressions_that_hang_cost_a_question_one_wait(reports):
    classes, warnings = group(Math(timeout=0.3), [HANGING[0], *ROOTS, *HANGING[1:], "4/2"])
    assert (classes, warnings) == ([0, 1, 1, 2, 3, 4, 2], ["math_timeout"])
    assert sum(report.equal is None for report in reports) == 1


def test_a_worker_that_cannot_start_merges_nothing_and_warns(monkeypatch):
    monkeypatch.setattr(process, "compare", process._Pool().compare)
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert group(Math(), ROOTS) == ([0, 1, 2], ["math_failed"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_plain_script_and_its_forked_child_each_have_a_worker(tmp_path):
    program = script(
        tmp_path,
        """
        import os, sys
        print(group(Math(), ROOTS), flush=True)
        if child := os.fork():
            os.waitpid(child, 0)
        print(group(Math(), ROOTS), "sympy" in sys.modules, flush=True)
        """,
    )
    lines = program.communicate(timeout=120)[0].splitlines()
    assert lines == ["([0, 0, 1], [])", *["([0, 0, 1], []) False"] * 2]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_busy_worker_does_not_outlive_a_killed_parent(tmp_path):
    body = """
        import threading, time
        group(Math(), ROOTS)
        threading.Timer(0.2, lambda: print("busy", flush=True)).start()
        group(Math(timeout=1), ["2", HANGING[0]])
        time.sleep(60)
        """
    with script(tmp_path, body) as program:
        program.stdout.readline()
        workers = psutil.Process(program.pid).children()
        program.kill()
    assert len(workers) == 1
    for _ in range(300):
        if not psutil.wait_procs(workers, 0.1)[1] or workers[0].status() == psutil.STATUS_ZOMBIE:
            return
    workers[0].kill()
    pytest.fail("The worker is still running.")
