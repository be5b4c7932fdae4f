"""Tool calls and objects through ChatVotive."""

import json
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputError, ToolStrategy
from langchain.tools import ToolRuntime, tool
from pydantic import BaseModel, field_validator

from langchain_votive import ChatVotive
from tests.support.mixes import REASONS, TOOLS, call
from tests.support.verifiers import Capable
from votive import ConfigError, MajorityVote, VotiveError

METHODS = ["function_calling", "json_schema"]


class Ticket(BaseModel):
    """A support ticket."""

    category: Literal["billing", "shipping"]
    urgent: bool
    summary: str

    @field_validator("summary")
    @classmethod
    def _is_not_blank(cls, summary):
        if not summary:
            raise ValueError("blank")
        return summary


def tickets(method, *changes):
    fields = [{"category": "billing", "urgent": True, "summary": text} for text in REASONS]
    objects = [each | changes[i % len(changes)] for i, each in enumerate(fields)]
    as_call = method == "function_calling"
    return Capable([call("Ticket", **each) if as_call else json.dumps(each) for each in objects])


def extract(model, method, schema=Ticket, **options):
    chain = ChatVotive(model).with_structured_output(
        schema, method=method, include_raw=True, **options
    )
    output = chain.invoke("I was charged twice.")
    return output["parsed"], output["raw"].response_metadata["vote"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("schema", [Ticket, Ticket.model_json_schema()], ids=["model", "dict"])
def test_a_ticket_that_differs_only_in_its_summary_stops_at_the_first_check(method, schema):
    parsed, vote = extract(tickets(method, {}), method, schema)
    assert dict(parsed)["summary"] in REASONS
    assert (vote["confidence"], len(vote["rounds"])) == (6 / 7, 1)


@pytest.mark.parametrize("method", METHODS)
def test_fields_names_the_only_fields_that_vote(method):
    split = ({"urgent": True}, {"urgent": False})
    assert extract(tickets(method, *split), method)[1]["confidence"] == 0.5
    assert extract(tickets(method, *split), method, fields=["category"])[1]["confidence"] == 6 / 7
    with pytest.raises(ConfigError, match="fields must name"):
        extract(tickets(method, {}), method, fields=["colour"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("invalid", [{"category": "other"}, {"summary": ""}])
def test_an_invalid_object_is_noise(method, invalid):
    parsed, vote = extract(tickets(method, invalid, *[{}] * 19), method)
    assert parsed.summary in REASONS[1:]
    assert vote["candidates"][0]["votes"] == vote["evidence"]["samples"] - 1


@pytest.mark.parametrize("method", METHODS)
def test_a_model_that_declines_gives_no_object(method):
    parsed, vote = extract(Capable(["I'm sorry, but I can't help with that."]), method)
    assert (parsed, vote["abstain_reason"]) == (None, "declined")


@pytest.mark.parametrize(
    ("strategy", "method"), [(ToolStrategy, "function_calling"), (ProviderStrategy, "json_schema")]
)
def test_an_agents_response_format_is_compared_in_the_same_way(strategy, method):
    model = ChatVotive(
        tickets(method, {"urgent": True}, {"urgent": False}), compare={"urgent": "ignore"}
    )
    state = create_agent(model, response_format=strategy(Ticket)).invoke({"messages": ["Help."]})
    assert state["structured_response"].category == "billing"
    assert state["messages"][1].response_metadata["confidence"] == 6 / 7


def test_an_agent_whose_vote_on_an_object_abstains_does_not_vote_until_one_wins():
    scripted = tickets("function_calling", {"urgent": True}, {"urgent": False})
    model = ChatVotive(scripted, min_confidence=0.8, strategy=MajorityVote(4))
    agent = create_agent(model, response_format=Ticket)
    with pytest.raises(VotiveError, match="response_format abstained"):
        agent.invoke({"messages": ["Help."]}, {"recursion_limit": 6})
    assert len(scripted.draws) == 1


def test_other_agents_whose_vote_on_an_object_abstains_stop_too():
    def search(query: str) -> str:
        """Search."""

    model, ask = ChatVotive(Capable(["I can't help with that."])), {"messages": ["Help."]}
    state = create_agent(model, [search], response_format=Ticket).invoke(ask)
    assert state.get("structured_response") is None
    with pytest.raises(StructuredOutputError):
        create_agent(model, response_format=ProviderStrategy(Ticket)).invoke(ask)


def test_a_chat_that_ends_in_an_abstention_can_still_be_classified():
    refusal = ChatVotive(Capable(["I don't know."])).invoke("Why?")
    classify = ChatVotive(tickets("function_calling", {})).with_structured_output(Ticket)
    assert classify.invoke(["Why?", refusal]).category == "billing"


def test_an_argument_that_the_tool_converts_is_neither_noise_nor_different():
    def refund(order: int, runtime: ToolRuntime) -> str:
        """Refund an order."""

    model = ChatVotive(Capable([call("refund", order="7"), call("refund", order=7)]))
    reply = model.bind_tools([tool(refund)]).invoke("Refund 7.")
    assert reply.response_metadata["confidence"] == 6 / 7


@pytest.mark.parametrize("method", METHODS)
def test_the_components_judge_also_compares_objects(method):
    model, judge = tickets(method, {}), Capable([], "judge")
    ChatVotive(model, judge=judge).with_structured_output(Ticket, method=method).invoke("Help.")
    assert (len(model.prompts), len(judge.prompts)) == (0, 1)


def test_two_orders_half_each_stay_unsure():
    model = Capable([call("refund", order=order, reason="Broken.") for order in (7, 9)])
    reply = ChatVotive(model, min_confidence=0.7).bind_tools(TOOLS).invoke("Refund it.")
    assert (reply.tool_calls, reply.response_metadata["confidence"]) == ([], 0.5)


def test_each_argument_has_its_agreement_and_can_be_made_to_count():
    model = ChatVotive(Capable([call("refund", order=7, reason=text) for text in REASONS]))
    metadata = model.bind_tools(TOOLS).invoke("Refund 7.").response_metadata
    assert metadata["field_agreement"] == {"refund.order": 6 / 7, "refund.reason": 6 / 7}
    strict = model.bind_tools(TOOLS, compare={"refund.reason": "exact"}).invoke("Refund 7.")
    assert strict.response_metadata["confidence"] < 0.1
