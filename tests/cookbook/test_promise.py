"""Recipe 7."""

import csv
import re
import zlib

import pytest

from votive import Calibration

PROMISE = "7_promised_error_rate.py"
TEAMS = ["billing", "delivery", "returns", "account", "product"]


@pytest.fixture
def gold(cookbook):
    with open(cookbook / "data" / "tickets.csv", encoding="utf-8", newline="") as file:
        return {row["question"]: row["gold"] for row in csv.DictReader(file)}


def ticket_of(body):
    return body["messages"][-1]["content"].split("\n")[0]


def is_hard(ticket):
    return zlib.crc32(ticket.encode()) % 4 == 0


def test_a_hosted_model_is_recorded_calibrated_and_deployed(run, server, gold, tmp_path):
    def reply(body, index):
        ticket = ticket_of(body)
        if ticket not in gold:
            return "returns" if "jug" in ticket else TEAMS[:4]
        wrong = [team for team in TEAMS if team != gold[ticket]]
        return wrong if is_hard(ticket) else gold[ticket]

    server.reply = reply
    printed = run(PROMISE, "--model", "openai:org/m", "--max-error", 0.1)
    hard = sum(map(is_hard, list(gold)[200:]))
    assert (
        f"it routes {100 - hard}, 0 of them wrongly. Routing them all would get {hard}" in printed
    )
    assert "this jug.' goes to returns." in printed
    assert "working.' goes to a person." in printed
    assert "calibration_mismatch" not in printed
    assert Calibration.load("openai-org-m.calibration.json").questions == 200
    assert (tmp_path / "openai-org-m.html").exists()
    assert len(server.requests) == 300 + 2


def test_no_promise_is_made_for_a_model_that_guesses(run, server, tmp_path):
    server.reply = "billing"
    with pytest.raises(SystemExit, match=r"cannot promise max_error=0\.2"):
        run(PROMISE, "--model", "openai:m")
    assert not (tmp_path / "openai-m.calibration.json").exists()


@pytest.mark.model
def test_the_shipped_recording_serves_the_default_model_whole(run, cookbook, tmp_path):
    printed = run(PROMISE)
    name = "hf-google-flan-t5-base.jsonl"
    assert (tmp_path / name).read_bytes() == (cookbook / "data" / name).read_bytes()
    routed = int(re.search(r"it routes (\d+),", printed)[1])
    assert routed >= 20
    assert "this jug.' goes to returns." in printed
    assert "calibration_mismatch" not in printed
