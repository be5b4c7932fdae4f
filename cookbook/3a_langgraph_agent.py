"""A LangGraph agent that votes on its tool calls, and hands over to a person when it is unsure.

It needs a model that calls tools, which the small local ones cannot: a hosted one, or one such as
Qwen/Qwen3-8B behind vLLM, with OPENAI_BASE_URL set.
"""

import argparse
import os
import sys

from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from langchain_votive import ChatVotive
from votive import MajorityVote

POLICY = """You settle a shop's complaints without asking questions. Refund what is unwanted, and
replace what is broken. Then say in one sentence what you did. This customer's orders are
101 (a kettle), 102 (a blue teapot) and 103 (a white teapot)."""
REQUESTS = ["I no longer want the kettle.", "The teapot is not quite right. Please sort it out."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("requests", nargs="*", default=REQUESTS)
parser.add_argument("--model", default="openai:gpt-5.4-mini")
args = parser.parse_args()
if args.model.startswith("hf:") or not (
    os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL")
):
    sys.exit(
        "This recipe needs a model that calls tools, such as openai:gpt-5.4-mini. Set "
        "OPENAI_API_KEY, or set OPENAI_BASE_URL to your own server and pass --model openai:NAME."
    )


def refund(order: int, reason: str) -> str:
    """Pay an order back."""
    print(f"  Ran refund({order})")
    return f"Order {order} is refunded."


def replace(order: int) -> str:
    """Send an order again."""
    print(f"  Ran replace({order})")
    return f"A replacement for order {order} is on its way."


tools = [refund, replace]
# 7 of 8 samples give a confidence of 0.8. They must agree on the tool and on `order`, and a judge
# says whether their reasons mean the same. Recipe 9 votes on the risky steps only.
chat = ChatVotive(args.model, strategy=MajorityVote(8), min_confidence=0.8)
model = chat.bind_tools(tools)


def decide(state: MessagesState) -> dict:
    message = model.invoke([SystemMessage(POLICY), *state["messages"]])
    print(f"  Voted, with confidence {message.response_metadata['confidence']:.2f}")
    return {"messages": [message]}


def route(state: MessagesState) -> str:
    # A vote that abstains calls no tool, so nothing has happened yet.
    unsure = state["messages"][-1].response_metadata["abstained"]
    return "person" if unsure else tools_condition(state)


def person(state: MessagesState) -> Command:
    order = interrupt(state["messages"][-1].response_metadata["vote"]["candidates"])
    if not order:
        return Command(goto=END)
    return Command(goto="decide", update={"messages": [HumanMessage(f"Supervisor: {order}")]})


builder = StateGraph(MessagesState)
builder.add_node(decide).add_node(person).add_node("tools", ToolNode(tools))
builder.add_edge(START, "decide").add_edge("tools", "decide")
builder.add_conditional_edges("decide", route, ["person", "tools", END])
graph = builder.compile(InMemorySaver())

for number, request in enumerate(args.requests):
    print(f"Customer: {request}")
    thread = {"configurable": {"thread_id": str(number)}, "recursion_limit": 20}
    state = graph.invoke({"messages": [HumanMessage(request)]}, thread)
    while "__interrupt__" in state:
        print("  Unsure, so it is over to a person. The samples proposed:")
        for candidate in state["__interrupt__"][0].value:
            print(f"    {candidate['votes']} for {candidate['answer'] or 'a reply without a call'}")
        print("  What should it do? (Enter leaves the case open.)", flush=True)
        state = graph.invoke(Command(resume=sys.stdin.readline().strip()), thread)
    last = state["messages"][-1]
    print("Left open.\n" if last.response_metadata["abstained"] else f"Agent: {last.text}\n")
