"""What a judge is sent, and what it may spend."""

import json

import pytest

from tests.claims.judging import POLICY, TRUE, verdicts
from tests.support.judges import by_keyword
from tests.support.openai_server import OpenAIServer, error
from tests.support.scripted import Scripted
from votive import (
    Backend,
    BackendError,
    Batch,
    ClaimCheck,
    MajorityVote,
    Number,
    OpenAIBackend,
    Price,
    Sample,
    Semantic,
    Usage,
    Voter,
)

FIRE = ["Answer: a flood", "Answer: a fire", "Answer: fire broke out"]
group = by_keyword("fire").reply


class Thinker(Backend):
    """Thinks for `thinking` tokens before it replies, and stops at the token limit."""

    name = "thinker"
    price = Price(1, 10)

    def __init__(self, reply, thinking=0, supports=(), refuses_schema=False):
        self.reply, self.thinking, self.supports = reply, thinking, frozenset(supports)
        self.refuses_schema, self.requests = refuses_schema, []

    def draw(self, opened, draw):
        self.requests.append(opened)
        if opened.schema and self.refuses_schema:
            raise BackendError("Bad request.", status=400, fatal=True)
        prompt = opened.messages[-1].content
        text = self.reply(prompt)
        wanted = self.thinking + len(text) // 4
        tokens = min(wanted, opened.max_tokens or wanted)
        usage = Usage(requests=1, input_tokens=len(prompt) // 3, output_tokens=tokens)
        return Batch([Sample(text=text, cut_off=tokens < wanted)], usage)


def grouped(judge, **limits):
    model = Scripted(FIRE, price=Price(1, 10))
    voter = Voter(model, answer=Semantic(judge), strategy=MajorityVote(3), max_tokens=10, **limits)
    return voter.ask("What destroyed the mill?")


def checked(judge, **limits):
    voter = Voter(Scripted([TRUE], price=Price(1, 10)), claims=ClaimCheck(judge), **limits)
    return voter.check("What are the terms?", TRUE, context=POLICY)


def restated(judge, **limits):
    model = Scripted(["Between 3 and 4, or so", "Answer: 7"], price=Price(1, 10))
    settings = {"answer": Number(), "strategy": MajorityVote(2), "max_tokens": 10}
    return Voter(model, reader=judge, **settings, **limits).ask("How many?")


def votes(result):
    return [candidate.votes for candidate in result.candidates]


@pytest.mark.parametrize("ask", [grouped, checked, restated])
@pytest.mark.parametrize("size", [200, 500, 1000, 2000])
def test_a_judge_that_thinks_at_length_stays_within_the_budgets(ask, size):
    assert ask(Thinker(group, 5000)).usage.total_tokens > 5000
    assert ask(Thinker(group, 5000), token_budget=size).usage.total_tokens <= size
    assert (ask(Thinker(group, 5000), max_cost=size / 100_000).cost or 0) <= size / 100_000


@pytest.mark.parametrize("limits", [{}, {"token_budget": 7000}, {"max_cost": 0.06}])
def test_a_judge_has_room_to_think_where_the_budgets_allow(limits):
    assert votes(grouped(Thinker(group, 5000), **limits)) == [2, 1]
    claims = checked(Thinker(verdicts, 5000), **limits).claims
    assert [claim.verdict for claim in claims] == ["supported"] * 2


@pytest.mark.parametrize(("budget", "requests"), [(200, 0), (1000, 1)])
def test_a_budget_that_stops_the_judge_is_named(budget, requests):
    judge = Thinker(group, 5000)
    result = grouped(judge, token_budget=budget)
    assert (len(judge.requests), votes(result)) == (requests, [1, 1, 1])
    assert {"token_budget", "judge_failed"} <= {warning.code for warning in result.warnings}


def test_a_judge_that_never_ends_is_stopped_without_a_budget():
    assert grouped(Thinker(group, 100_000)).usage.output_tokens < 10_000


@pytest.mark.parametrize(
    ("supports", "refuses", "schemas"),
    [((), False, [False]), (["schema"], False, [True]), (["schema"], True, [True, False])],
)
def test_a_schema_goes_only_to_a_backend_that_takes_it(supports, refuses, schemas):
    judge = Thinker(group, supports=supports, refuses_schema=refuses)
    assert votes(grouped(judge)) == [2, 1]
    assert [request.schema is not None for request in judge.requests] == schemas
    assert judge.requests[-1].max_tokens


def served(body, index):
    groups = json.loads(group(body["messages"][-1]["content"]))
    return json.dumps({"groups": groups} if "response_format" in body else groups)


def refuses_schema(body, number):
    return error(400, "Bad request.") if "response_format" in body else None


def refuses_limit(body, number):
    if body.get("max_tokens", 0) > 4096:
        return error(400, "max_tokens is too large: at most 4096 tokens.", param="max_tokens")
    return None


@pytest.mark.parametrize(
    ("faults", "enforced"),
    [
        ({}, True),
        ({"refuse": ["response_format"]}, False),
        ({"fault": refuses_schema}, False),
        ({"fault": refuses_limit}, True),
    ],
)
def test_a_server_gives_its_verdict_whatever_it_refuses(faults, enforced):
    with OpenAIServer(served, **faults) as server:
        assert votes(grouped(OpenAIBackend("judge", server.url))) == [2, 1]
    assert server.requests[0]["response_format"]["json_schema"]["strict"]
    assert ("response_format" in server.requests[-1]) == enforced
    assert server.billed.requests == 1


def test_a_bad_key_is_not_tried_again():
    with OpenAIServer(served, api_key="another") as server:
        assert votes(grouped(OpenAIBackend("judge", server.url))) == [1, 1, 1]
    assert len(server.requests) == 1
