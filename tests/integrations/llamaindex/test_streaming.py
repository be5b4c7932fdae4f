"""`stream_first`, which shows one sample at once and gives the verdict at the end."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage
from llama_index.llms.votive import VotiveLLM, collect_votes
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.tools.votive import VotiveToolSpec

from tests.support.openai_server import error
from tests.support.scripted import Scripted
from votive import Number

PROSE = "The old water mill by the ford was built in the year 1820."
BUILT = f"{PROSE}\nAnswer: 1820"
CHAT = [ChatMessage(role="user", content="When was the mill built?")]


async def pieces_of(response):
    if hasattr(response, "async_response_gen"):
        async for piece in response.async_response_gen():
            yield piece
    else:
        for piece in response.response_gen:
            yield piece


async def test_text_comes_after_one_request_and_the_verdict_at_the_end(
    mill, server, openai_like, query
):
    server.reply = BUILT
    counter = TokenCountingHandler()
    engine = VotiveQueryEngine(
        mill, openai_like(), stream_first=True, callback_manager=CallbackManager([counter])
    )
    response = await query(engine)
    seen = [(piece, len(server.requests)) async for piece in pieces_of(response)]
    assert "".join(piece for piece, _ in seen) == BUILT
    assert len(seen) > 1
    assert {requests for _, requests in seen} == {1}
    result = response.metadata["result"]
    assert (result.confidence, len(result.samples)) == (pytest.approx(6 / 7), 5)
    assert [body.get("n", 1) for body in server.requests] == [1, 4]
    assert result.usage.total_tokens == server.billed.total_tokens == counter.total_llm_token_count


def test_a_streamed_reply_that_loses_is_not_given_the_winners_confidence(server, openai_like):
    server.reply = lambda body, index: BUILT if index else "It dates from 1901.\nAnswer: 1901"
    *_, last = VotiveLLM(openai_like(), answer=Number(), stream_first=True).stream_chat(CHAT)
    assert last.message.content == "It dates from 1901."
    assert last.raw["abstained"]
    assert last.raw["confidence"] < 0.3
    assert "streamed_reply_lost" in last.raw["warnings"]


def test_the_streamed_sample_has_the_llms_own_temperature(server, openai_like):
    list(VotiveLLM(openai_like(temperature=0.2), stream_first=True).stream_chat(CHAT))
    assert (server.requests[0]["stream"], server.requests[0]["temperature"]) == (True, 0.2)


def test_a_stream_that_fails_before_any_text_is_drawn_whole(server, openai_like):
    server.reply = BUILT
    server.fault = lambda body, number: error(400, "No streaming.") if body.get("stream") else None
    *_, last = VotiveLLM(openai_like(), stream_first=True).stream_chat(CHAT)
    assert (last.message.content, last.raw["confidence"]) == (BUILT, pytest.approx(6 / 7))


@pytest.mark.parametrize(
    "reply", [{"content": "Here is how to", "finish_reason": "content_filter"}, {"refusal": "No."}]
)
def test_a_streamed_refusal_is_declining(server, openai_like, reply):
    server.reply = reply
    *_, last = VotiveLLM(openai_like(), stream_first=True).stream_chat(CHAT)
    assert last.raw["abstain_reason"] == "declined"


async def test_a_chat_engine_streams_first_and_the_verdict_can_be_collected(index):
    engine = index.as_chat_engine("context", VotiveLLM(Scripted([BUILT]), stream_first=True))
    with collect_votes() as votes:
        text = "".join([piece async for piece in pieces_of(await engine.astream_chat("When?"))])
    assert (text, [vote["confidence"] for vote in votes]) == (BUILT, [pytest.approx(6 / 7)])


async def test_the_tool_waits_for_the_verdict(mill):
    spec = VotiveToolSpec(VotiveQueryEngine(mill, Scripted([BUILT]), stream_first=True))
    assert "Confidence: 0.86" in str(spec.ask("When?"))
    assert "Confidence: 0.86" in str(await spec.aask("When?"))


async def test_an_async_stream_does_not_wait_for_the_loops_own_threads(server, openai_like):
    server.reply = BUILT
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, release.wait, 20)
    chunks = await VotiveLLM(openai_like(), stream_first=True).astream_chat(CHAT)
    assert "".join([chunk.delta async for chunk in chunks]) == BUILT
    assert not busy.done()
    release.set()
