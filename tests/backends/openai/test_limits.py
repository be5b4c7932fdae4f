"""Concurrency, deadlines, cancellation and budgets, as the server sees them."""

import asyncio
import gc
import multiprocessing
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from votive import BackendError, MajorityVote, OpenAIBackend, Voter


def voter_of(server, samples=4, **options):
    return Voter(OpenAIBackend("m", server.url, **options), strategy=MajorityVote(samples))


def echo(body, index):
    return "Answer: " + body["messages"][0]["content"].split()[0]


def eventually(holds):
    deadline = time.monotonic() + 10
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds()


def test_one_voter_serves_sixteen_threads(serve):
    voter, questions = voter_of(serve(echo, n="ignored"), 2), [f"q{i}" for i in range(48)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(voter.ask, questions))
    assert [[s.answer for s in result.samples] for result in results] == [[q, q] for q in questions]


def test_the_limit_holds_across_threads_loops_and_ask_many(serve):
    server = serve(n="ignored", delay=0.02)
    voter = voter_of(server, concurrency=3)
    jobs = [
        lambda: [voter.ask("q")],
        lambda: voter.ask_many(["q"] * 4),
        lambda: [asyncio.run(voter.aask("q"))],
        lambda: asyncio.run(voter.replace(seed=1).aask_many(["q"] * 4)),
    ]
    with ThreadPoolExecutor(4) as pool:
        results = [result for results in pool.map(lambda job: job(), jobs) for result in results]
    assert [len(result.samples) for result in results] == [4] * 10
    assert server.most_in_flight == 3


def test_connections_are_reused(serve):
    server = serve()
    voter = voter_of(server)
    voter.ask_many(["q"] * 5, concurrency=1)
    asyncio.run(voter.aask_many(["q"] * 5, concurrency=1))
    assert server.connections == 2


def test_successive_loops_leave_no_socket_and_no_noise(serve, caplog):
    server = serve(n="ignored")
    voter = voter_of(server)
    with warnings.catch_warnings(record=True) as noise:
        warnings.simplefilter("always", ResourceWarning)
        for _ in range(4):
            assert asyncio.run(voter.aask("q")).usage.failed_requests == 0
            assert eventually(lambda: server.open_connections == 0)
        del voter
        gc.collect()
    port = str(urlsplit(server.url).port)
    assert [warning for warning in noise if port in str(warning.message)] == []
    assert caplog.records == []


def test_a_loop_that_was_closed_by_hand_does_no_harm(serve):
    voter = voter_of(serve())
    for _ in range(2):
        loop = asyncio.new_event_loop()
        assert loop.run_until_complete(voter.aask("q")).usage.failed_requests == 0
        loop.close()


async def test_a_dropped_backend_closes_its_sockets_while_the_loop_goes_on(serve):
    server = serve()
    voter = voter_of(server)
    await voter.aask("q")
    voter.ask("q")
    assert server.open_connections == 2

    del voter
    gc.collect()
    assert await asyncio.to_thread(eventually, lambda: server.open_connections == 0)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_opens_its_own_connection(serve):
    server = serve()
    voter = voter_of(server)
    voter.ask("q")

    child = multiprocessing.get_context("fork").Process(target=voter.ask, args=["q"], daemon=True)
    child.start()
    child.join(20)
    assert (child.exitcode, server.connections) == (0, 2)
    assert voter.ask("q").usage.failed_requests == 0


def test_the_deadline_returns_the_vote_so_far(serve, ask):
    server = serve(delay=lambda body, number: 0 if number < 3 else 60)
    result = ask(voter_of(server, 5, omit=["n"]).replace(timeout=1))
    # The two replies that never came count against the confidence.
    assert (result.answer, result.confidence) == ("4", pytest.approx(4 / 7))
    assert result.warnings[0].code == "deadline"


def test_a_deadline_with_no_reply_is_an_error_that_frees_its_place(serve, ask):
    server = serve(delay=lambda body, number: 0 if number else 60)
    voter = voter_of(server, concurrency=1)
    with pytest.raises(BackendError, match="timeout"):
        ask(voter.replace(timeout=0.5))
    assert ask(voter.replace(timeout=20)).answer == "4"


async def test_cancelling_drops_the_requests_in_flight_and_starts_no_more(serve):
    server = serve(delay=lambda body, number: 60 if number < 2 else 0)
    voter = voter_of(server, 8, omit=["n"], concurrency=2)
    task = asyncio.create_task(voter.aask("first"))
    assert await asyncio.to_thread(eventually, lambda: server.in_flight == 2)

    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == {asyncio.current_task()}
    # Both places are free again, although the server has answered neither request.
    await asyncio.wait_for(voter.aask("second"), 20)
    assert len(server.requests) == 2 + 8


@pytest.mark.parametrize("many", [False, True])
def test_after_ctrl_c_no_request_starts(serve, many):
    interrupted = threading.Event()
    main = threading.main_thread().ident

    def press_ctrl_c(body, number):
        if number == 1:
            signal.pthread_kill(main, signal.SIGINT)
        interrupted.wait(20)

    server = serve(fault=press_ctrl_c)
    voter = voter_of(server, 8, omit=["n"], concurrency=2)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        voter.ask_many(["q"] * 20) if many else voter.ask("q")
    interrupted.set()

    assert eventually(lambda: all(t.name != "votive" for t in set(threading.enumerate()) - before))
    assert len(server.requests) == 2


@pytest.mark.parametrize("n", ["honoured", "ignored"])
def test_a_token_budget_is_kept(serve, ask, n):
    server = serve("word " * 48 + "Answer: 4", n=n)
    result = ask(voter_of(server, 16).replace(token_budget=400, max_tokens=50))

    assert result.usage == server.billed
    assert 300 < result.usage.total_tokens <= 400
    assert "token_budget" in [warning.code for warning in result.warnings]
