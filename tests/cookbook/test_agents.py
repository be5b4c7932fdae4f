"""Recipe 3. No small local model calls tools, so the loopback server plays the model."""

import pytest

from tests.support.mixes import REASONS
from tests.support.openai_server import tool_call
from tests.support.verifiers import judging

GRAPH, AGENT = "3a_langgraph_agent.py", "3b_llamaindex_agent.py"


def shop(body, index):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    if "kettle" in last["content"]:
        return tool_call("refund", {"order": 101, "reason": REASONS[index]}, id=f"call_{index}")
    if "Supervisor: Replace the white one." in last["content"]:
        return tool_call("replace", {"order": 103}, id=f"call_{index}")
    return [
        tool_call("refund", {"order": 102, "reason": "Unwanted"}),
        tool_call("replace", {"order": 103}),
    ]


def test_a_clear_call_runs_once_and_an_unclear_one_waits_for_a_person(run, server):
    server.reply = judging(shop)
    kettle, teapot, _ = run(GRAPH, typed="Replace the white one.\n").split("\n\n")
    assert kettle.count("Ran ") == 1
    assert "Ran refund(101)" in kettle
    assert "Agent: Order 101 is refunded." in kettle
    assert "Voted, with confidence 0.90" in kettle
    assert "person" not in kettle
    before, after = teapot.split("What should it do?")
    assert "Ran " not in before
    assert "4 for [{'name': 'refund', 'arguments': {'order': 102, " in before
    assert after.count("Ran ") == 1
    assert "Agent: A replacement for order 103 is on its way." in after


def test_nothing_is_done_if_the_person_gives_no_order(run, server):
    server.reply = judging(shop)
    printed = run(GRAPH, "Something is wrong with a teapot.", "--model", "openai:m")
    assert "Left open." in printed
    assert "Ran " not in printed
    assert {body["model"] for body in server.requests} == {"m"}


def test_the_agent_reads_each_answer_with_its_confidence(run, server):
    def reply(body, index):
        if not body.get("tools"):
            about_dogs = "Are dogs allowed?" in body["messages"][-1]["content"]
            return "I don't know." if about_dogs else "9 pounds"
        turn = sum(message["role"] == "tool" for message in body["messages"])
        questions = ["What does an adult ticket cost?", "Are dogs allowed?"]
        if turn < len(questions):
            return tool_call("handbook", {"question": questions[turn]}, id=f"call_{turn}")
        return "18 pounds. I do not know about dogs."

    server.reply = reply
    printed = run(AGENT, "--model", "openai:m")
    price, dogs = (m["content"] for m in server.requests[-1]["messages"] if m["role"] == "tool")
    assert "Answer: 9 pounds\nConfidence: 0.86" in price
    assert "No reliable answer" in dogs
    assert "    Answer: 9 pounds\n    Confidence: 0.86" in printed
    assert printed.endswith("Agent: 18 pounds. I do not know about dogs.\n")


def test_the_agent_can_vote_on_its_own_steps(run, server):
    def reply(body, index):
        if body.get("tools") and body["messages"][-1]["role"] == "user":
            return tool_call("handbook", {"question": "What does an adult ticket cost?"})
        return "Answer: 9 pounds"

    server.reply = reply
    printed = run(AGENT, "--model", "openai:m", "--vote-on-steps")
    assert printed.count("next step has confidence 0.86") == 2
    assert printed.count("The agent asked") == 1


@pytest.mark.parametrize("script", [GRAPH, AGENT])
def test_without_a_key_or_a_server_it_names_the_model_that_it_needs(run, script):
    with pytest.raises(SystemExit, match=r"needs a model that calls tools.*OPENAI_API_KEY"):
        run(script)


@pytest.mark.parametrize("script", [GRAPH, AGENT])
def test_a_local_model_is_refused(run, server, script):
    with pytest.raises(SystemExit, match="needs a model that calls tools"):
        run(script, "--model", "hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    assert not server.requests
