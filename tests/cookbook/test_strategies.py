"""Recipes 4 and 5."""

import re

import pytest
from PIL import Image

from tests.support.models import SMOLLM, SMOLVLM

PANEL, ADAPTIVE = "4_entropy_panel.py", "5_adaptive_temperature.py"


def test_the_surest_model_wins_each_question(run, server):
    def reply(body, index):
        if "tallest" in str(body["messages"]):
            return "green" if body["model"] == "tiny" else ["green", "yellow"]
        return "blue" if body["model"] == "large" else ["red", "red", "red", "blue"]

    server.reply = reply
    printed = run(PANEL, "--model", "openai:large", "--small", "openai:tiny", "openai:small")
    _, tallest, shortest, _ = printed.split("\n\n")
    assert "(It is green.)" in tallest
    assert "large: 8 green, 8 yellow; entropy 0.25" in tallest
    assert "Chosen: green, from tiny; confidence 0.66" in tallest
    # Red and blue have 24 votes each, so only the entropy tells them apart.
    assert "Chosen: blue, from large; confidence 0.50" in shortest
    assert all("data:image/png" in str(body["messages"]) for body in server.requests)


@pytest.mark.model
def test_a_local_vision_model_votes_beside_a_hosted_one(run, server):
    server.reply = ["red", "yellow"]
    printed = run(PANEL, "--model", "openai:large", "--samples", 4)
    assert re.search(rf"(?i)tallest.*\n  {SMOLVLM}: \d green", printed)
    assert printed.lower().count("large: 2 red, 2 yellow") == 2


def test_a_clear_vote_warms_and_a_close_one_cools(run, server):
    server.reply = lambda body, i: "7" if "week" in str(body["messages"]) else ["1", "2"]
    clear, close = "Days in a week?", r"What is $\oops 5 plus $6?"
    printed = run(ADAPTIVE, clear, close, "--model", "openai:m")
    expected = [0.7, 0.8, 0.9, 0.7, 0.6, 0.5]
    assert [float(heat) for heat in re.findall(r"temperature (\d\.\d)", printed)] == expected
    assert [body["temperature"] for body in server.requests] == expected
    assert "Answer: 7, with confidence 0.95" in printed
    with Image.open("temperature.png") as plot:
        colours = {colour for _, colour in plot.convert("RGB").getcolors(1 << 24)}
    assert {(0x1F, 0x77, 0xB4), (0xFF, 0x7F, 0x0E)} <= colours  # matplotlib's first two lines


@pytest.mark.model
def test_the_rounds_of_a_local_model_are_plotted(run, tmp_path):
    printed = run(ADAPTIVE, "What is 2 plus 2?", "--model", f"hf:{SMOLLM}", "--samples", 4)
    assert "Round 1:  2 samples at temperature 0.7" in printed
    assert "Round 2:  2 samples" in printed
    assert (tmp_path / "temperature.png").exists()
