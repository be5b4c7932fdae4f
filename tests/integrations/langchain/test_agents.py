import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from langchain_votive import ChatVotive, VotiveRunnable, VotiveTool
from tests.integrations.langchain.providers import AnthropicServer, anthropic, openai
from tests.support.mixes import call
from tests.support.openai_server import tool_call
from tests.support.scripted import Scripted, voting
from votive import MajorityVote, Text

ASK = {"messages": [("user", "Refund order 7.")]}
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def refund():
    def refund(order: int) -> str:
        """Refund an order."""
        refund.orders.append(order)
        return "done"

    refund.orders = []
    return refund


def chat(model, **options):
    return ChatVotive(model, answer=Text(), strategy=MajorityVote(3), **options)


def clerk(body, index):
    """Its first sample in three is wrong."""
    wrong = index % 3 == 0
    if body["messages"][-1]["role"] == "tool":
        return "LOSER\nAnswer: failed" if wrong else "It is refunded.\nAnswer: refunded"
    return tool_call("refund", {"order": 666 if wrong else 7}, id=f"call_{index}")


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_the_tool_that_wins_runs_once_and_the_agent_finishes(serve, refund, asynchronous):
    server = serve(clerk)
    agent = create_agent(chat(openai(server)), [refund], system_prompt="You handle refunds.")
    state = await agent.ainvoke(ASK) if asynchronous else agent.invoke(ASK)
    assert refund.orders == [7]
    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai"]
    assert state["messages"][-1].text == "It is refunded."
    assert server.requests[-1]["messages"][-1]["tool_call_id"] == "call_1"


def test_an_agent_runs_on_a_bare_model_with_the_defaults(serve, refund):
    state = create_agent(ChatVotive(openai(serve(clerk))), [refund]).invoke(ASK)
    assert (refund.orders, state["messages"][-1].text) == ([7], "It is refunded.\nAnswer: refunded")


async def test_no_losing_sample_reaches_a_stream(serve, refund):
    agent = create_agent(chat(openai(serve(clerk), streaming=True)), [refund])
    streamed = [message for message, _ in agent.stream(ASK, stream_mode="messages")]
    assert [message.text for message in streamed] == ["", "done", "It is refunded."]
    assert streamed[0].tool_calls[0]["args"] == {"order": 7}
    events = [event async for event in agent.astream_events(ASK)]
    assert sum(event["event"] == "on_chat_model_stream" for event in events) == 2
    assert "LOSER" not in repr(events)


def test_a_runnable_in_a_graph_streams_no_samples(serve):
    step = VotiveRunnable(openai(serve()), strategy=MajorityVote(3))

    def vote(state):
        return {"messages": [("ai", str(step.invoke(state)))]}

    graph = StateGraph(MessagesState).add_node(vote).add_edge(START, "vote").compile()
    assert "Answer" not in repr(list(graph.stream(ASK, stream_mode="messages")))


def test_an_agent_that_abstains_runs_no_tool(serve, refund):
    state = create_agent(chat(openai(serve(clerk)), min_confidence=0.7), [refund]).invoke(ASK)
    assert (refund.orders, state["messages"][-1].response_metadata["abstained"]) == ([], True)


def test_a_graph_hands_an_abstention_to_a_person_and_resumes(serve, refund):
    model = chat(openai(serve(clerk)), min_confidence=0.7).bind_tools([refund])

    def decide(state):
        return {"messages": [model.invoke(state["messages"])]}

    def person(state):
        vote = state["messages"][-1].response_metadata["vote"]
        return {"messages": [("user", interrupt(vote["candidates"]))]}

    def route(state):
        return "person" if state["messages"][-1].response_metadata["abstained"] else END

    builder = StateGraph(MessagesState).add_node(decide).add_node(person).add_edge(START, "decide")
    graph = builder.add_conditional_edges("decide", route).compile(InMemorySaver())
    (pause,) = graph.invoke(ASK, THREAD)["__interrupt__"]
    assert [c["answer"][0]["arguments"]["order"] for c in pause.value] == [7, 666]
    stored = graph.invoke(Command(resume="Order 7."), THREAD)["messages"]
    assert (stored[1].response_metadata["confidence"], stored[2].text) == (0.6, "Order 7.")


def test_an_agent_gives_a_structured_response(serve):
    class Order(BaseModel):
        """An order."""

        number: int

    server = serve([tool_call("Order", {"number": n}) for n in (1, 7, 7)])
    state = create_agent(chat(openai(server)), response_format=Order).invoke(ASK)
    assert state["structured_response"] == Order(number=7)


def test_a_thinking_signature_goes_back_with_the_winning_call(serve, refund):
    thought = {"type": "thinking", "thinking": "Refund it.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": {"order": 7}}

    def reply(body, index):
        return {"content": [thought, use]} if len(body["messages"]) == 1 else "Answer: refunded"

    server = serve(reply, kind=AnthropicServer)
    agent = create_agent(chat(anthropic(server)), [refund], checkpointer=InMemorySaver())
    agent.invoke(ASK, THREAD)
    agent.invoke({"messages": [("user", "Is it done?")]}, THREAD)
    assert refund.orders == [7]
    assert [body["messages"][1]["content"] for body in server.requests[3:]] == [[thought, use]] * 6


def test_an_agent_calls_the_votive_tool_and_reads_the_confidence(serve):
    def reply(body, index):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return f"I was told: {last['content']}"
        return tool_call("checked_answer", {"question": "Which?"})

    checked = VotiveTool(voting("xyy"), strategy=MajorityVote(3))
    agent = create_agent(openai(serve(reply)), [checked], checkpointer=InMemorySaver())
    *_, observation, final = agent.invoke(ASK, THREAD)["messages"]
    assert final.text.startswith("I was told: Answer: y\nConfidence: 0.60")
    assert observation.artifact.answer == "y"
    assert agent.get_state(THREAD).values["messages"][-2].artifact["confidence"] == 0.6


def test_a_function_in_compare_decides_which_arguments_are_the_same(refund):
    model = Scripted([call("refund", order=order) for order in (7, -7, 7)])
    reply = chat(model, compare={"order": abs}).bind_tools([refund]).invoke("Refund order 7.")
    assert reply.response_metadata["confidence"] == pytest.approx(4 / 5)
