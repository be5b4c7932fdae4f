"""The limit on concurrent requests, where those who hold the places cannot go on."""

import asyncio
import multiprocessing
import os
import threading

import pytest

from votive import FunctionBackend, MajorityVote, Voter
from votive.engine import traffic


def voter_of(fn, concurrency):
    backend = FunctionBackend(fn, concurrency=concurrency)
    return Voter(backend, strategy=MajorityVote(4), timeout=20)


async def test_a_blocking_ask_gets_past_the_questions_of_the_loop_that_it_blocks(monkeypatch):
    monkeypatch.setattr(traffic, "_STALLED_AFTER", 0.05)
    started, release, inside, most = asyncio.Event(), asyncio.Event(), [], []

    async def reply(messages, temperature):
        if messages[0]["content"].startswith("first"):
            started.set()
            await release.wait()
        else:
            inside.append(None)
            await asyncio.sleep(0.15)
            most.append(len(inside))
            inside.pop()
        return "Answer: x"

    voter = voter_of(reply, 2)
    first = asyncio.create_task(voter.aask("first"))
    await started.wait()

    assert len(voter.ask("second").samples) == 4
    assert max(most) == 1
    release.set()
    assert len((await first).samples) == 4


async def test_nobody_gets_past_the_slow_requests_of_a_loop_that_runs(monkeypatch):
    monkeypatch.setattr(traffic, "_STALLED_AFTER", 0.05)
    slots = traffic.Semaphore(1)
    held, waiting = slots.enter(asyncio.get_running_loop()), slots.enter()
    for _ in range(3):
        slots.overtake_if_stuck(waiting)
        await asyncio.sleep(0.06)
    assert not waiting.done()
    slots.leave(held)
    assert waiting.done()


async def test_a_thread_that_outlives_its_question_keeps_its_place():
    started, release, calls = threading.Event(), threading.Event(), []

    def reply(messages, temperature):
        calls.append(release.is_set())
        started.set()
        assert release.wait(20)
        return "Answer: x"

    voter = voter_of(reply, 1)
    first = asyncio.create_task(voter.aask("first"))
    await asyncio.to_thread(started.wait)
    first.cancel()
    await asyncio.wait([first])
    second = asyncio.create_task(voter.aask("second"))
    await asyncio.sleep(0.1)
    release.set()

    assert len((await second).samples) == 4
    assert calls == [False, True, True, True, True]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_its_parents_requests():
    parent, started, release = os.getpid(), threading.Event(), threading.Event()

    def reply(messages, temperature):
        if os.getpid() == parent:
            started.set()
            release.wait(30)
        return "Answer: x"

    voter = voter_of(reply, 1)
    asking = threading.Thread(target=voter.ask, args=["q"])
    asking.start()
    started.wait(20)
    child = multiprocessing.get_context("fork").Process(target=voter.ask, args=["q"], daemon=True)
    child.start()
    child.join(25)
    release.set()
    asking.join()
    assert child.exitcode == 0
