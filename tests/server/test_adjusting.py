"""A saved setup meets requests that it was not made for."""

import json
import threading

import httpx2
import mcp
import pytest

from tests.claims.judging import POLICY, TRUE, word_judge
from tests.support.labelled import labelled
from tests.support.serving import serving
from votive import Calibration, Choice, FunctionBackend, MajorityVote, Text, Voter
from votive.server.mcp import create_server

ASKED = [{"role": "user", "content": "Sky?"}]
AS_JSON = {"response_format": {"type": "json_object"}}
FITTED = Calibration.fit(*labelled({16: (195, 1), 12: (65, 35)}))


def reply(messages, temperature):
    """Follow a worked example if there is one, as a model would."""
    shown = [turn["content"] for turn in messages if turn["role"] == "assistant"]
    return shown[0] if shown else '{"a": 1}'


COLOURS = Voter(
    FunctionBackend(reply, name="m"),
    answer=Choice(["red", "blue"]),
    strategy=MajorityVote(16),
    calibration=FITTED,
    examples=[("Sea?", "blue")],
)


@pytest.fixture(scope="module")
def http():
    with serving(COLOURS) as url, httpx2.Client(base_url=url) as client:
        yield client


def chat(http, **fields):
    return http.post("/v1/chat/completions", json={"messages": ASKED, **fields}).json()["votive"]


def test_examples_are_left_out_only_for_another_answer_type(http):
    assert (chat(http)["answer"], chat(http, **AS_JSON)["answer"]) == ("blue", {"a": 1})


def test_a_calibration_warns_on_another_answer_type(http):
    assert "calibration_mismatch" not in chat(http)["warnings"]
    assert "calibration_mismatch" in chat(http, **AS_JSON)["warnings"]
    for options, warns in ((["red", "blue"], False), (["blue", "green"], True)):
        body = {"question": "Sky?", "answer": {"type": "choice", "options": options}}
        assert ("calibration_mismatch" in http.post("/v1/ask", json=body).text) == warns


async def test_the_text_of_an_mcp_result_says_when_its_confidence_is_in_doubt():
    async with mcp.Client(create_server(COLOURS, COLOURS)) as client:
        own = await client.call_tool("checked_answer", {"question": "Sky?"})
        other = await client.call_tool("checked_answer", {"question": "?", "answer_type": "text"})
    assert "Warning" not in own.content[0].text
    assert "Warning: The calibration may not hold" in other.content[0].text


async def test_a_calibrated_threshold_does_not_stop_a_reply_from_being_checked():
    fitted = FITTED.for_any_setup()
    voter = Voter(word_judge(), strategy=MajorityVote(16), calibration=fitted, min_confidence=0.96)
    async with mcp.Client(create_server(voter, voter)) as client:
        checked = await client.call_tool("check_reply", {"reply": TRUE, "passages": POLICY})
    assert {claim["verdict"] for claim in checked.structured_content["claims"]} == {"supported"}


async def test_an_mcp_call_reports_progress_and_gives_its_result_as_json_text_too(monkeypatch):
    monkeypatch.setattr("votive.server.mcp.PROGRESS_SECONDS", 0.01)
    steps, heard = [], threading.Event()

    async def progress(step, total, message):
        steps.append(step)
        if len(steps) == 3:
            heard.set()

    model = FunctionBackend(lambda messages, temperature: f"Answer: {heard.wait(20)}")
    voter = Voter(model, answer=Text(), strategy=MajorityVote(1))
    async with mcp.Client(create_server(voter, voter)) as client:
        checked = await client.call_tool(
            "checked_answer", {"question": "?"}, progress_callback=progress
        )
    assert steps[0] < steps[1] < steps[2]
    assert json.loads(checked.content[1].text) == checked.structured_content
    assert checked.structured_content["answer"] == "True"
