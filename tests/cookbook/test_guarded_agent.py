"""Recipe 9. The loopback server plays the model."""

import pytest

from tests.support.mixes import REASONS
from tests.support.openai_server import tool_call
from tests.support.verifiers import judging

RECIPE = "9_guarded_agent.py"


def shop(body, index):
    _, request, *steps = body["messages"]
    if not steps:
        return tool_call("list_orders", {}, id=f"call_{index}")
    if len(steps) > 2:
        return "It is refunded." if "is refunded" in steps[-1]["content"] else "Nothing was done."
    order = 101 if "kettle" in request["content"] else 102 + index % 2
    return tool_call("refund", {"order": order, "reason": REASONS[index % 40]}, id=f"call_{index}")


@pytest.mark.parametrize(("typed", "refunds"), [("y\n", 1), ("", 0)])
def test_a_clear_refund_runs_once_and_an_unclear_one_needs_approval(run, server, typed, refunds):
    server.reply = judging(shop)
    kettle, teapot, _ = run(RECIPE, typed=typed).split("\n\n")
    assert kettle.count("Ran refund(101") == kettle.count("One vote") == 1
    assert "One vote of 7 samples, with confidence 0.95\nAgent: It is refunded." in kettle
    before, after = teapot.split("[y/N]")
    assert "Ran refund" not in before
    assert after.count("Ran refund") == refunds


def test_without_a_key_or_a_server_it_names_the_model_that_it_needs(run):
    with pytest.raises(SystemExit, match=r"needs a model that calls tools.*OPENAI_API_KEY"):
        run(RECIPE)
