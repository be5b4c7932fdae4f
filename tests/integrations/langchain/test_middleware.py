import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.callbacks import get_usage_metadata_callback
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from langchain_votive import VotiveMiddleware
from tests.integrations.langchain.providers import openai
from tests.support.mixes import REASONS, call
from tests.support.openai_server import error, tool_call
from tests.support.scripted import Scripted
from votive import ConfigError, MajorityVote

ASK = {"messages": [("user", "Order 7 arrived damaged.")]}
THREAD = {"configurable": {"thread_id": "1"}}


class Shop:
    """An agent on a real client, with one harmless tool and one that is guarded."""

    def __init__(self, server, *, agent=(), **options):
        def look_up(topic: str) -> str:
            """Look something up."""
            return "found"

        def refund(order: int, reason: str) -> str:
            """Refund an order."""
            self.refunded.append(order)
            return "refunded"

        self.server, self.refunded = server, []
        self.agent = create_agent(
            openai(server),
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
        return [body.get("n", 1) for body in self.server.requests]


def refund_of(order, index=0):
    return tool_call("refund", {"order": order, "reason": REASONS[index % 40]}, id=f"r{index}")


def clerk(*choices, look_ups=0):
    """Look things up, then give `choices` in turn (a number refunds that order), then finish."""

    def reply(body, index):
        step = sum(message["role"] == "tool" for message in body["messages"])
        if step < look_ups:
            return tool_call("look_up", {"topic": f"topic{step}"}, id=f"l{step}")
        if step > look_ups:
            return "That is settled."
        choice = choices[(index - look_ups) % len(choices)]
        return refund_of(choice, index) if isinstance(choice, int) else choice

    return reply


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_five_steps_with_one_guarded_tool_pay_for_one_vote(serve, asynchronous):
    shop = Shop(serve(clerk(7, look_ups=3)))
    with get_usage_metadata_callback() as counter:
        state = await shop.agent.ainvoke(ASK, THREAD) if asynchronous else shop.run()
    assert shop.refunded == [7]
    # Five plain calls, and four more samples to make five with the fourth call.
    assert shop.samples == [1, 1, 1, 1, 4, 1]
    plain, vote = shop.server.requests[3:5]
    assert (vote["messages"], vote["tools"]) == (plain["messages"], plain["tools"])
    metadata = state["messages"][-3].response_metadata
    assert metadata["confidence"] == 6 / 7
    assert metadata["vote"]["not_compared"] == ["refund.reason"]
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
    assert "confidence 0.50" in pause.value["description"]
    before = shop.samples
    state = shop.run(Command(resume={pause.id: decision}))
    assert (shop.refunded, shop.samples) == (refunded, [*before, 1])
    assert state["messages"][-1].text == "That is settled."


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
    assert "__interrupt__" in shop.run()
    assert shop.refunded == []


def test_another_model_can_vote_and_the_plain_call_is_not_its_sample(serve):
    checker = Scripted([call("refund", order=8, reason="Broken.")])
    shop = Shop(serve(clerk(7)), voter=checker)
    vote = shop.run()["messages"][1].response_metadata["vote"]
    assert (shop.refunded, shop.samples) == ([8], [1, 1])
    assert [candidate["votes"] for candidate in vote["candidates"]] == [5]


def test_a_majority_that_finishes_gives_the_structured_response(serve):
    class Outcome(BaseModel):
        """The outcome."""

        refunded: bool

    finish = tool_call("Outcome", {"refunded": False})
    shop = Shop(serve(clerk(7, *[finish] * 30)), agent={"response_format": ToolStrategy(Outcome)})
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
