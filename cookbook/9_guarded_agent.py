"""A LangChain agent that votes only before it pays money out, and asks a person when it is unsure.

Every other step is one plain call. It needs a model that calls tools: a hosted one, or one such as
Qwen/Qwen3-8B behind vLLM, with OPENAI_BASE_URL set.
"""

import argparse
import os
import sys
import textwrap

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langchain_votive import VotiveMiddleware

POLICY = """You settle a shop's complaints without asking questions. Look up the customer's orders,
refund the one that they complain about, and say in one sentence what you did."""
REQUESTS = ["The kettle arrived broken.", "The teapot is chipped."]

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


def list_orders() -> str:
    """List the customer's orders."""
    print("  Ran list_orders(), without a vote")
    return "101: a kettle. 102: a blue teapot. 103: a white teapot."


def refund(order: int, reason: str) -> str:
    """Pay an order back."""
    print(f"  Ran refund({order}, {reason!r})")
    return f"Order {order} is refunded."


# The samples must agree on `order`, and in what `reason` means. One more request verifies the call.
guard = VotiveMiddleware([refund])
llm = ChatOpenAI(
    model=args.model.removeprefix("openai:"), api_key=os.getenv("OPENAI_API_KEY") or "unused"
)
agent = create_agent(
    llm,
    [list_orders, refund],
    system_prompt=POLICY,
    middleware=[guard],
    checkpointer=InMemorySaver(),
)


def review(call: dict) -> dict:
    print(textwrap.indent(call["description"], "  "))
    print(f"  Run {call['name']} with {call['args']}? [y/N]", flush=True)
    return {"type": "approve" if sys.stdin.readline().strip().lower() == "y" else "reject"}


for number, request in enumerate(args.requests):
    print(f"Customer: {request}")
    thread = {"configurable": {"thread_id": str(number)}, "recursion_limit": 20}
    state = agent.invoke({"messages": [("user", request)]}, thread)
    while pauses := state.get("__interrupt__"):
        decisions = {pause.id: review(pause.value) for pause in pauses}
        state = agent.invoke(Command(resume=decisions), thread)
    for message in state["messages"]:
        if vote := message.response_metadata.get("vote"):
            samples = vote["evidence"]["samples"]
            print(f"  One vote of {samples:g} samples, with confidence {vote['confidence']:.2f}")
    print(f"Agent: {state['messages'][-1].text}\n")
