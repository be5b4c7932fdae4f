"""LlamaIndex's own agents on VotiveLLM."""

import json

import pytest
from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ReActAgent
from llama_index.llms.votive import VotiveLLM, collect_votes
from pydantic import BaseModel

from tests.support import mixes
from tests.support.openai_server import tool_call
from tests.support.verifiers import judging
from votive import OpenAIBackend

DONE = "Order 7 is refunded.\nAnswer: refunded"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def refund(order: int, reason: str) -> str:
        """Refund an order."""
        ran.append(("refund", order))
        return "Refunded."

    def escalate(order: int) -> str:
        """Hand an order to a person."""
        ran.append(("escalate", order))
        return "Escalated."

    return [refund, escalate]


def chosen(index):
    """The first sample escalates, and the others refund, each in its own words."""
    if index == 0:
        return "escalate", {"order": 7}
    return "refund", {"order": 7, "reason": mixes.REASONS[index]}


def calls_tools(body, index):
    if body["messages"][-1]["role"] == "tool":
        return "Order 7 is refunded."
    return tool_call(*chosen(index), id=f"call_{index}")


def reasons_and_acts(body, index):
    if body["messages"][-1]["content"].startswith("Observation:"):
        return "Thought: I can answer.\nAnswer: Order 7 is refunded."
    name, arguments = chosen(index)
    return f"Thought: Idea {index}.\nAction: {name}\nAction Input: {json.dumps(arguments)}"


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("inner", ["llm", "backend"])
@pytest.mark.parametrize(
    ("kind", "reply"), [(FunctionAgent, calls_tools), (ReActAgent, reasons_and_acts)]
)
async def test_an_agent_runs_the_majoritys_tool_once_and_each_step_has_a_confidence(
    server, openai_like, tools, ran, kind, reply, inner, streaming
):
    server.reply = judging(reply)
    model = openai_like() if inner == "llm" else OpenAIBackend("m", base_url=server.url)
    agent = kind(tools=tools, llm=VotiveLLM(model, stream_first=True), streaming=streaming)
    with collect_votes() as votes:
        run = agent.run(mixes.PROMPT)
        steps = [event async for event in run.stream_events() if isinstance(event, AgentOutput)]
        output = await run
    assert (ran, str(output)) == ([("refund", 7)], "Order 7 is refunded.")
    assert output.raw["confidence"] == pytest.approx(6 / 7)
    assert [step.raw["confidence"] for step in steps] == [vote["confidence"] for vote in votes]
    assert 0.7 < votes[0]["confidence"] < 6 / 7
    assert sum(vote["vote"]["usage"]["requests"] for vote in votes) == len(server.requests)


async def test_the_tools_result_goes_back_under_the_calls_id(server, openai_like, tools):
    server.reply = judging(calls_tools)
    await FunctionAgent(tools=tools, llm=VotiveLLM(openai_like())).run(mixes.PROMPT)
    *_, called, result = server.requests[-1]["messages"]
    assert [call["id"] for call in called["tool_calls"]] == [result["tool_call_id"]]
    assert "confidence" not in json.dumps(server.requests[-1])


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
async def test_an_unsure_agent_runs_no_tool(server, openai_like, tools, ran, kind):
    def reply(body, index):
        arguments = {"order": 7 + index % 2, "reason": "It arrived damaged."}
        action = f"Thought: Yes.\nAction: refund\nAction Input: {json.dumps(arguments)}"
        return tool_call("refund", arguments) if body.get("tools") else action

    server.reply = reply
    llm = VotiveLLM(openai_like(), min_confidence=0.7, abstain_message="A person will help.")
    output = await kind(tools=tools, llm=llm).run(mixes.PROMPT)
    assert (ran, str(output)) == ([], "A person will help.")
    assert output.raw["abstain_reason"] == "low_confidence"


async def test_an_agents_structured_output_is_voted_on(server, openai_like, tools):
    class Outcome(BaseModel):
        refunded: bool

    def reply(body, index):
        if body.get("tools"):
            return DONE
        return json.dumps({"refunded": index % 5 != 0})

    server.reply = reply
    agent = FunctionAgent(tools=tools, llm=VotiveLLM(openai_like()), output_cls=Outcome)
    assert (await agent.run(mixes.PROMPT)).structured_response == {"refunded": True}
