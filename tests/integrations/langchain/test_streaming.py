"""ChatVotive(stream_first=True)."""

import operator
from functools import reduce

import pytest

from langchain_votive import ChatVotive
from tests.integrations.langchain.providers import openai
from tests.support.mixes import TOOLS, call
from tests.support.openai_server import error
from tests.support.scripted import Scripted
from votive import Text

PROSE = "The mill was built in 1851.\n\nIt burned down later."


def early(model, **options):
    return ChatVotive(model, answer=Text(), stream_first=True, **options)


def test_text_comes_before_any_other_sample_is_drawn_and_the_verdict_last(serve):
    server = serve(f"<think>Hidden.</think>{PROSE}\nAnswer: 1851")
    stream = early(openai(server)).stream("When?")
    first = next(stream)
    assert (first.text[:3], len(server.requests)) == ("The", 1)
    whole = reduce(operator.add, stream, first)
    assert (whole.text, whole.response_metadata["confidence"]) == (PROSE, 6 / 7)
    assert [body.get("n", 1) for body in server.requests] == [1, 4]


async def test_a_streamed_reply_that_loses_is_marked_with_its_own_confidence(serve):
    server = serve(["It was 1900.\nAnswer: 1900", *[f"{PROSE}\nAnswer: 1851"] * 30])
    whole = reduce(operator.add, [chunk async for chunk in early(openai(server)).astream("When?")])
    metadata = whole.response_metadata
    assert (whole.text, metadata["abstained"]) == ("It was 1900.", True)
    assert "streamed_reply_lost" in metadata["warnings"]
    assert metadata["confidence"] == 2 / (metadata["vote"]["evidence"]["samples"] + 2)


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("Answer: 1851", "1851"),
        ("I'm sorry, but I can't help with that.", "I'm sorry, but I can't help with that."),
        ("Answer: NOT_IN_CONTEXT", "I cannot give a reliable answer to that."),
    ],
)
def test_a_reply_without_prose_streams_as_it_would_be_shown(serve, reply, shown):
    chunks = early(openai(serve(reply)), grounded=True).stream("When?")
    assert "".join(chunk.text for chunk in chunks) == shown


def test_a_stream_that_fails_before_any_text_is_drawn_like_any_sample(serve):
    refuse = {"max_completion_tokens": error(400, "Unsupported parameter: 'max_completion_tokens'")}
    server = serve(f"{PROSE}\nAnswer: 1851", refuse=refuse)
    chunks = early(openai(server), max_tokens=99).stream("When?")
    assert "".join(chunk.text for chunk in chunks) == PROSE


def test_a_tool_call_is_not_streamed_before_it_has_won():
    model = Scripted([call("escalate", order=7), *[call("refund", order=7, reason="Broken")] * 30])
    (chunk,) = early(model).bind_tools(TOOLS).stream("Help.")
    assert [each["name"] for each in chunk.tool_calls] == ["refund"]
