import json
import re
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import get_usage_metadata_callback
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from langchain_votive import VotiveMiddleware
from tests.integrations.langchain.providers import openai
from tests.support.anthropic_server import CLAUDE, AnthropicServer
from tests.support.mixes import REASONS, call
from tests.support.openai_server import error, tool_call
from tests.support.scripted import Scripted
from tests.support.verifiers import Capable, is_verifying, judging, verdict
from votive import BackendError, ConfigError, MajorityVote

ASK = {"messages": [("user", "Order 7 arrived damaged.")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Shop:
    """An agent on a real client, with one harmless tool and one that is guarded."""

    def __init__(self, server, *, model=None, agent=(), **options):
        def look_up(topic: str) -> str:
            """Look something up."""
            return "found"

        def refund(order: int, reason: str) -> str:
            """Refund an order."""
            self.refunded.append(order)
            return "refunded"

        self.server, self.refunded = server, []
        self.agent = create_agent(
            model or openai(server),
            [look_up, refund],
            system_prompt="You run a shop.",
            middleware=[VotiveMiddleware([refund], **options)],
            checkpointer=InMemorySaver(),
            **dict(agent),
        )

    def run(self, given=ASK):
        return self.agent.invoke(given, THREAD)

    @property
    def samples(self):
        return [body.get("n", 1) for body in self.server.requests if "tools" in body]


def refund_of(order, index=0):
    return tool_call("refund", {"order": order, "reason": REASONS[index % 40]}, id=f"r{index}")


def clerk(*choices, look_ups=0, **how):
    """Look things up, then give `choices` in turn (a number refunds that order), then finish."""

    def reply(body, index):
        step = sum(message["role"] == "tool" for message in body["messages"])
        if step < look_ups:
            return tool_call("look_up", {"topic": f"topic{step}"}, id=f"l{step}")
        if step > look_ups:
            return "That is settled."
        choice = choices[(index - look_ups) % len(choices)]
        return refund_of(choice, index) if isinstance(choice, int) else choice

    return judging(reply, **how)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_five_steps_with_one_guarded_tool_pay_for_one_vote(serve, asynchronous):
    shop = Shop(serve(clerk(7, look_ups=3)))
    with get_usage_metadata_callback() as counter:
        state = await shop.agent.ainvoke(ASK, THREAD) if asynchronous else shop.run()
    assert shop.refunded == [7]
    # Five plain calls, and six more samples to make seven with the fourth call.
    assert shop.samples == [1, 1, 1, 1, 6, 1]
    plain, vote = [body for body in shop.server.requests if "tools" in body][3:5]
    assert (vote["messages"], vote["tools"]) == (plain["messages"], plain["tools"])
    metadata = state["messages"][-3].response_metadata
    assert metadata["confidence"] == pytest.approx(0.952, abs=0.001)
    assert metadata["verification"] == {"score": 0.95, "problem": ""}
    counted = sum(usage["total_tokens"] for usage in counter.usage_metadata.values())
    assert counted == shop.server.billed.total_tokens


@pytest.mark.parametrize(
    ("decision", "refunded"),
    [
        ({"type": "approve"}, [7]),
        ({"type": "reject"}, []),
        (
            {
                "type": "edit",
                "edited_action": {"name": "refund", "args": {"order": 8, "reason": ""}},
            },
            [8],
        ),
    ],
)
def test_an_unsure_vote_waits_for_a_person_and_is_not_repeated(serve, decision, refunded):
    shop = Shop(serve(clerk(7, 9, look_ups=3)))
    (pause,) = shop.run()["__interrupt__"]
    assert (shop.refunded, pause.value["name"], pause.value["args"]["order"]) == ([], "refund", 7)
    _, *competing, verified = pause.value["description"].splitlines()
    assert verified == "The verifier scores the leader 0.95."
    assert [line[:15] for line in competing] == ["4 of 7 samples:", "3 of 7 samples:"]
    assert '"order": 9' in competing[1]
    before = shop.samples
    state = shop.run(Command(resume={pause.id: decision}))
    assert (shop.refunded, shop.samples) == (refunded, [*before, 1])
    assert state["messages"][-1].text == "That is settled."


def test_a_person_is_told_how_many_samples_were_drawn_though_they_are_copies(serve):
    shop = Shop(serve(clerk(7)), strategy=MajorityVote(7, temperature=0))
    (pause,) = shop.run()["__interrupt__"]
    assert pause.value["description"].splitlines()[1].startswith("7 of 7 samples:")


def test_the_majority_replaces_a_plain_call_that_went_wrong(serve):
    shop = Shop(serve(clerk(9, *[7] * 30)))
    assert "__interrupt__" not in shop.run()
    assert shop.refunded == [7]


@pytest.mark.parametrize("words", ["I'm sorry, but I can't refund that.", "Which order is it?"])
def test_a_majority_that_does_not_act_is_shown_in_its_own_words(serve, words):
    shop = Shop(serve(clerk(7, *[words] * 30)))
    assert (shop.run()["messages"][-1].text, shop.refunded) == (words, [])


def test_it_can_decline_to_act_instead_of_asking(serve):
    shop = Shop(serve(clerk(7, 9)), on_unsure="decline", abstain_message="A colleague will write.")
    state = shop.run()
    assert (state["messages"][-1].text, shop.refunded) == ("A colleague will write.", [])
    assert "__interrupt__" not in state


def test_an_argument_can_be_made_to_count(serve):
    shop = Shop(serve(clerk(7)), compare={"reason": "exact"}, strategy=MajorityVote(5))
    assert "__interrupt__" in shop.run()


def test_a_vote_whose_requests_fail_confirms_nothing(serve):
    shop = Shop(serve(clerk(7), fault=lambda body, n: error(400, "No.") if n else None))
    (pause,) = shop.run()["__interrupt__"]
    assert re.search(r"Warning: .*No\.", pause.value["description"])
    assert shop.refunded == []


@pytest.mark.parametrize("on_unsure", ["interrupt", "decline"])
def test_another_model_that_is_down_confirms_nothing(serve, on_unsure):
    down = Scripted([BackendError("It is down.", fatal=True)])
    shop = Shop(serve(clerk(7)), voter=down, on_unsure=on_unsure)
    state = shop.run()
    assert shop.refunded == []
    if on_unsure == "interrupt":
        assert "It is down." in state["__interrupt__"][0].value["description"]
    else:
        assert state["messages"][-1].text == "I cannot give a reliable answer to that."


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (verdict(5, "Order 7 is\nsomeone else's."), 'Its problem: "Order 7 is someone else\'s."'),
        ("Hello!", "gave no verdict"),
    ],
)
def test_a_unanimous_call_that_the_verifier_does_not_pass_waits(serve, reply, shown):
    shop = Shop(serve(clerk(7, verify=lambda proposal: reply)))
    (pause,) = shop.run()["__interrupt__"]
    assert shown in pause.value["description"]
    assert shop.refunded == []


def test_the_verifier_can_be_another_model_or_none(serve):
    strict = openai(serve(verdict(9)), "strict")
    assert "__interrupt__" in Shop(serve(clerk(7)), verify=strict).run()
    shop = Shop(serve(clerk(7, verify=lambda proposal: verdict(9))), verify=False)
    assert "__interrupt__" not in shop.run()


def test_one_sample_and_a_verifier_is_enough_if_asked_for(serve):
    shop = Shop(serve(clerk(7)), strategy=MajorityVote(1))
    shop.run()
    assert (shop.refunded, len(shop.server.requests)) == ([7], 3)


def test_the_plain_call_is_verified_while_the_others_are_sampled(serve):
    both = threading.Barrier(2, timeout=20)

    def meet(body, number):
        if number in (1, 2):
            both.wait()

    shop = Shop(serve(clerk(7), fault=meet))
    state = shop.run()
    # The plain call; the samples beside the verifier; the comparison; and the closing reply.
    assert (len(shop.server.requests), both.broken) == (5, False)
    assert state["messages"][1].tool_calls[0]["args"]["reason"] == REASONS[0]


def test_the_call_that_runs_is_the_one_that_was_verified(serve):
    shop = Shop(serve(clerk(9, *[7] * 30, verify=lambda call: verdict(9 * ('"order": 7' in call)))))
    (pause,) = shop.run()["__interrupt__"]
    assert (pause.value["args"]["order"], shop.refunded) == (7, [])
    assert sum(is_verifying(body["messages"][0]["content"]) for body in shop.server.requests) == 2


EDIT = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": 8, "reason": ""}}}


@pytest.mark.parametrize("decision", [{"type": "reject"}, EDIT], ids=["reject", "edit"])
def test_a_tool_that_a_person_overruled_asks_until_the_users_next_message(serve, decision):
    def reply(body, index):
        roles = [message["role"] for message in body["messages"]]
        if roles.count("user") == 2:
            return refund_of(5) if roles[-1] == "user" else "Done."
        look_up = tool_call("look_up", {"topic": "it"}, id="l")
        steps = [refund_of((7, 9)[index % 2], index), look_up, refund_of(7, 1), refund_of(7, 2)]
        return [*steps, "Done."][roles.count("tool")]

    shop = Shop(serve(judging(reply)))
    state = shop.run(Command(resume={shop.run()["__interrupt__"][0].id: decision}))
    ran, votes = list(shop.refunded), shop.samples.count(6)
    for answer in ("approve", "reject"):
        (pause,) = state["__interrupt__"]
        assert "edited or rejected" in pause.value["description"]
        state = shop.run(Command(resume={pause.id: {"type": answer}}))
    assert (shop.refunded, shop.samples.count(6)) == ([*ran, 7], votes)
    assert "__interrupt__" not in shop.run({"messages": [("user", "Order 5 broke too.")]})
    assert shop.refunded[-1] == 5


def test_an_approval_does_not_make_the_tool_ask_again(serve):
    def reply(body, index):
        step = sum(message["role"] == "tool" for message in body["messages"])
        return [refund_of((7, 9)[index % 2], index), refund_of(5, 30), "Done."][step]

    shop = Shop(serve(judging(reply)))
    shop.run(Command(resume={shop.run()["__interrupt__"][0].id: {"type": "approve"}}))
    assert shop.refunded == [7, 5]


class Outcome(BaseModel):
    """The outcome."""

    refunded: bool


@pytest.mark.parametrize("form", [None, ProviderStrategy(Outcome)], ids=["text", "object"])
def test_a_winner_that_replaces_the_plain_call_brings_its_signed_thinking(form):
    def reply(body, index):
        if len(body["messages"]) > 1:
            return '{"refunded": true}'
        return refund_of(7 if index else 9)

    with AnthropicServer(judging(reply)) as server:
        claude = ChatAnthropic(model=CLAUDE, base_url=server.origin, api_key="key", max_retries=0)
        shop = Shop(server, model=claude, agent={"response_format": form})
        state = shop.run()
    assert (shop.refunded, state["messages"][-1].text) == ([7], '{"refunded": true}')
    assert state["messages"][1].content[0]["thinking"] != "Thought number 0."
    assert not [refusal for refusal in server.refusals if "temperature" not in refusal]


def test_another_model_can_vote_and_the_plain_call_is_not_its_sample(serve):
    checker = Capable([call("refund", order=8, reason="Broken.")])
    shop = Shop(serve(clerk(7)), voter=checker)
    vote = shop.run()["messages"][1].response_metadata["vote"]
    assert (shop.refunded, shop.samples) == ([8], [1, 1])
    assert [candidate["votes"] for candidate in vote["candidates"]] == [7]


@pytest.mark.parametrize(
    ("strategy", "finish"),
    [
        (ToolStrategy, tool_call("Outcome", {"refunded": False})),
        (ProviderStrategy, '{"refunded": false}'),
    ],
)
def test_a_majority_that_finishes_gives_the_structured_response(serve, strategy, finish):
    shop = Shop(serve(clerk(7, *[finish] * 30)), agent={"response_format": strategy(Outcome)})
    assert (shop.run()["structured_response"], shop.refunded) == (Outcome(refunded=False), [])


def test_no_sample_of_the_vote_reaches_the_message_stream(serve):
    shop = Shop(serve(clerk(7, 7, 666, *[7] * 30)))
    streamed = [message for message, _ in shop.agent.stream(ASK, THREAD, stream_mode="messages")]
    calls = [call["args"] for message in streamed for call in getattr(message, "tool_calls", ())]
    assert '"order": 666' not in json.dumps(calls)
    assert shop.refunded == [7]


def test_bad_settings_are_refused_or_warned_of(serve):
    with pytest.raises(ConfigError, match="tools to guard"):
        VotiveMiddleware([])
    with pytest.raises(ConfigError, match="on_unsure"):
        VotiveMiddleware(["refund"], on_unsure="ask")
    with pytest.raises(ConfigError, match="min_confidense"):
        VotiveMiddleware(["refund"], min_confidense=0.9)
    with pytest.warns(UserWarning, match="guards .'refnud'"):
        create_agent(openai(serve()), middleware=[VotiveMiddleware(["refnud"])]).invoke(ASK)
