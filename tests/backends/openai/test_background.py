"""Responses that the server queues, and requests that nobody waits for."""

import math
import time

import pytest

from tests.support.responses_server import ResponsesServer
from votive import (
    BackendError,
    Draw,
    MajorityVote,
    Message,
    Number,
    OpenAIBackend,
    Price,
    Request,
    Voter,
)


def in_background(server, **options):
    backend = OpenAIBackend(
        "m", server.url, api="responses", extra_body={"background": True}, **options
    )
    return Voter(backend, answer=Number(), strategy=MajorityVote(4))


def test_a_queued_response_is_polled_until_it_is_ready(ask):
    with ResponsesServer() as server:
        result = ask(in_background(server))
    assert (result.answer, result.usage) == (4, server.billed)
    assert (len(server.requests), list(server.polls.values())) == (4, [2] * 4)
    assert server.cancelled == []


def test_responses_that_are_still_queued_at_the_deadline_are_cancelled(ask):
    with ResponsesServer() as server:
        server.polls_needed = math.inf
        with pytest.raises(BackendError, match="timeout"):
            ask(in_background(server).replace(timeout=3))
        for _ in range(2000):
            if len(server.cancelled) < len(server.requests):
                time.sleep(0.01)
    assert sorted(server.cancelled) == sorted(server.polls) != []


def test_a_response_that_is_queued_after_its_question_ended_is_cancelled():
    with ResponsesServer() as server:
        [backend] = in_background(server).models
        opened = backend.open(Request((Message("user", "q"),)))
        backend.close(opened)  # as while a blocking request is on its way
        with pytest.raises(BackendError, match="still queued"):
            backend.draw(opened, Draw(1, 1.0, cancelled=lambda: True))
        for _ in range(2000):
            if not server.cancelled:
                time.sleep(0.01)
    assert len(server.cancelled) == 1


def test_a_retry_after_the_timeout_polls_the_same_response(ask):
    def finish_at_the_retry(event):
        if type(event).__name__ == "RetryScheduled":
            server.polls_needed = 0

    with ResponsesServer() as server:
        server.polls_needed = math.inf
        voter = in_background(server, request_timeout=1.5)
        result = ask(voter.replace(strategy=MajorityVote(1), on_event=finish_at_the_retry))
    assert (result.answer, result.usage.failed_requests, len(server.requests)) == (4, 1, 1)


def test_a_request_abandoned_at_its_timeout_is_charged_to_the_budget(serve, ask):
    server = serve(delay=30)
    backend = OpenAIBackend("m", server.url, request_timeout=0.3, price=Price(0, 1000))
    # A request may cost 100 tokens at $0.001 each, so the budget covers two and no third.
    voter = Voter(backend, strategy=MajorityVote(1), max_tokens=100, max_cost=0.2)
    with pytest.raises(BackendError, match="in time"):
        ask(voter)
    assert len(server.requests) <= 2
