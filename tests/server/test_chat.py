"""Real clients against the server, with a loopback provider behind it."""

import base64
import json
import time

import openai
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel

from tests.support.openai_server import OpenAIServer, error, tool_call
from tests.support.serving import serving
from votive import MajorityVote, Number, OpenAIBackend, Voter

ASKED = [{"role": "user", "content": "What is 6 * 7?"}]
REPLIES = ["Six sevens are 42.\nAnswer: 42"] * 4 + ["It is 48.\nAnswer: 48"]
ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": ORDER}}]
CALLS = [tool_call("refund", {"order": order}) for order in (7, 7, 9, 7, 7)]


class Ticket(BaseModel):
    urgent: bool


def refund(order: int) -> str:
    """Refund an order."""
    return "done"


@pytest.fixture(scope="module")
def served():
    with OpenAIServer() as provider:
        model = OpenAIBackend("inner", base_url=provider.url, retries=0)
        voter = Voter(model, answer=Number(), strategy=MajorityVote(5), max_tokens=100)
        with serving(voter, keep_alive=0.5) as url:
            yield provider, f"{url}/v1"


@pytest.fixture
def provider(served):
    provider, _ = served
    provider.reply, provider.fault, provider.delay = REPLIES, None, 0
    provider.requests.clear()
    return provider


@pytest.fixture
def url(served, provider):
    return served[1]


@pytest.fixture
def chat(url):
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        yield client.chat.completions


def test_the_winner_comes_with_its_confidence_and_the_whole_bill(chat, provider):
    before = provider.billed
    raw = chat.with_raw_response.create(model="votive", messages=ASKED)
    reply = raw.parse()
    assert reply.choices[0].message.content == "Six sevens are 42."
    assert (reply.votive["answer"], reply.votive["confidence"]) == (42, 5 / 7)
    assert raw.headers["x-votive-confidence"] == "0.7143"
    assert reply.usage.total_tokens == provider.billed.total_tokens - before.total_tokens
    assert "It is 48" not in raw.text


def test_a_stream_has_the_text_the_vote_and_the_usage(chat):
    options = {"include_usage": True}
    stream = chat.create(model="votive", messages=ASKED, stream=True, stream_options=options)
    text, end, usage = stream
    assert text.choices[0].delta.content == "Six sevens are 42."
    assert (end.choices[0].finish_reason, end.votive["confidence"]) == ("stop", 5 / 7)
    assert (usage.choices, usage.usage.completion_tokens) == ([], 29)


def test_a_slow_stream_is_kept_alive(chat, provider):
    provider.delay = 0.8
    with chat.with_streaming_response.create(model="votive", messages=ASKED, stream=True) as raw:
        lines = list(filter(None, raw.iter_lines()))
    assert (lines[0], lines[-1]) == (": voting", "data: [DONE]")


def test_a_clients_temperature_and_other_settings_do_not_reach_the_model(chat, provider):
    smuggled = {"models": "hf:/x", "base_url": "x", "timeout": 9e9, "extra_headers": {"a": "b"}}
    reply = chat.create(
        model="votive", messages=ASKED, temperature=0, user="u-1", extra_body=smuggled
    )
    (sent,) = provider.requests
    assert (sent["temperature"], sent["model"], sent["user"]) == (0.7, "inner", "u-1")
    assert not sent.keys() & smuggled.keys()
    assert set(reply.votive["ignored"]) == {"temperature", *smuggled}


@pytest.mark.parametrize(("asked", "sent"), [(20, 20), (10**6, 100)])
def test_a_request_can_lower_the_token_limit_but_not_raise_it(chat, provider, asked, sent):
    chat.create(model="votive", messages=ASKED, max_completion_tokens=asked)
    (body,) = provider.requests
    assert body.get("max_tokens", body.get("max_completion_tokens")) == sent


def test_history_and_images_reach_the_model(chat, provider):
    image = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n..").decode()
    parts = [{"type": "text", "text": "And?"}, {"type": "image_url", "image_url": {"url": image}}]
    history = [*ASKED, {"role": "assistant", "content": "42"}, {"role": "user", "content": parts}]
    chat.create(model="votive", messages=history)
    turns = provider.requests[0]["messages"]
    assert [turn["role"] for turn in turns] == ["system", "user", "assistant", "user"]
    assert turns[3]["content"][0]["image_url"]["url"] == image


def test_a_tool_call_wins_and_its_signature_goes_back_to_the_provider(chat, provider):
    signed = tool_call("refund", {"order": 7})
    signed["tool_calls"][0]["extra_content"] = {"signature": "s"}
    provider.reply = [signed] * 4 + [tool_call("refund", {"order": 9})]
    (choice,) = chat.create(model="votive", messages=ASKED, tools=TOOLS).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, json.loads(call.function.arguments)) == (
        "tool_calls",
        {"order": 7},
    )
    done = {"role": "tool", "tool_call_id": call.id, "content": "ok"}
    chat.create(model="votive", messages=[*ASKED, choice.message, done], tools=TOOLS)
    assert provider.requests[1]["messages"][2]["tool_calls"][0]["extra_content"] == {
        "signature": "s"
    }


def test_the_sdk_parses_an_object_and_sees_an_abstention_as_a_refusal(chat, provider):
    provider.reply = ['{"urgent": true}'] * 4 + ['{"urgent": false}']
    reply = chat.parse(model="votive", messages=ASKED, response_format=Ticket)
    assert reply.choices[0].message.parsed == Ticket(urgent=True)
    strict = {"votive": {"min_confidence": 0.8}}
    reply = chat.parse(model="votive", messages=ASKED, response_format=Ticket, extra_body=strict)
    assert (reply.choices[0].message.parsed, reply.votive["abstained"]) == (None, True)
    assert "reliable" in reply.choices[0].message.refusal


def test_a_model_that_mostly_refuses_refuses(chat, provider):
    provider.reply = ["I'm sorry, but I can't share that."] * 4 + ["Answer: 1234"]
    raw = chat.with_raw_response.create(model="votive", messages=ASKED)
    assert raw.parse().choices[0].message.content == "I'm sorry, but I can't share that."
    assert raw.headers["x-votive-abstain-reason"] == "declined"
    assert "1234" not in json.dumps(raw.parse().votive["vote"]["candidates"])


def test_the_sdk_does_not_repeat_a_failed_vote(chat, provider):
    provider.fault = lambda body, number: error(500, "Down.")
    with pytest.raises(openai.InternalServerError) as failure:
        chat.create(model="votive", messages=ASKED)
    assert (failure.value.status_code, failure.value.code) == (502, "vote_failed")
    assert len(provider.requests) == 1


def test_a_prompt_that_is_too_long_is_the_clients_error(chat, provider):
    provider.fault = lambda body, number: error(400, "Too long.", code="context_length_exceeded")
    with pytest.raises(openai.BadRequestError) as failure:
        chat.create(model="votive", messages=ASKED, stream=True)
    assert failure.value.code == "context_length_exceeded"


def test_a_failure_after_the_stream_began_raises_in_the_sdk(chat, provider):
    provider.fault = lambda body, number: time.sleep(0.8) or error(400, "No.")
    stream = chat.create(model="votive", messages=ASKED, stream=True)
    with pytest.raises(openai.APIError, match="No sample came back"):
        list(stream)


def test_only_served_models_can_be_named(url, chat):
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        assert [model.id for model in client.models.list()] == ["votive"]
        assert client.models.retrieve("votive").id == "votive"
    assert chat.create(model="inner", messages=ASKED).model == "votive"
    with pytest.raises(openai.NotFoundError, match="Choose from: votive"):
        chat.create(model="hf:/some/folder", messages=ASKED)


@pytest.mark.parametrize("streaming", [False, True])
def test_chat_openai_runs_a_tool_loop(url, provider, streaming):
    provider.reply = CALLS
    llm = ChatOpenAI(
        model="votive",
        base_url=url,
        api_key="x",
        streaming=streaming,
        include_response_headers=True,
    ).bind_tools([refund])
    asked = HumanMessage("Refund order 7.")
    reply = llm.invoke([asked])
    (call,) = reply.tool_calls
    assert call["args"] == {"order": 7}
    assert reply.response_metadata["headers"]["x-votive-confidence"] == "0.7143"
    provider.reply = REPLIES
    last = llm.invoke([asked, reply, ToolMessage("done", tool_call_id=call["id"])])
    assert last.text == "Six sevens are 42."


def test_openai_like_chats_streams_and_calls_tools(url, provider):
    llm = OpenAILike(
        model="votive",
        api_base=url,
        api_key="x",
        is_chat_model=True,
        is_function_calling_model=True,
    )
    asked = [ChatMessage(content="What is 6 * 7?")]
    assert llm.chat(asked).raw.votive["confidence"] == 5 / 7
    assert list(llm.stream_chat(asked))[-1].message.content == "Six sevens are 42."
    assert provider.requests[0]["temperature"] == 0.7
    provider.reply = CALLS
    *_, reply = llm.stream_chat_with_tools(
        [FunctionTool.from_defaults(refund)], user_msg="Refund 7"
    )
    assert llm.get_tool_calls_from_response(reply)[0].tool_kwargs == {"order": 7}


@pytest.mark.parametrize(
    "turn",
    [{"content": None, "refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}],
)
def test_an_earlier_refusal_stays_in_the_history(chat, provider, turn):
    chat.create(model="votive", messages=[*ASKED, {"role": "assistant", **turn}, *ASKED])
    assert provider.requests[0]["messages"][2] == {"role": "assistant", "content": "No."}


def test_only_the_allowed_tools_are_offered(chat, provider):
    provider.reply = CALLS
    other = {"type": "function", "function": {"name": "delete"}}
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS}}
    chat.create(model="votive", messages=ASKED, tools=[other, *TOOLS], tool_choice=choice)
    (sent,) = provider.requests
    assert (sent["tools"], sent["tool_choice"]) == (TOOLS, "required")
    with pytest.raises(openai.BadRequestError, match="allowed_tools"):
        chat.create(model="votive", messages=ASKED, tools=[other], tool_choice=choice)


def test_deprecated_functions_are_refused_before_any_spend(chat, provider):
    with pytest.raises(openai.BadRequestError, match="as tools"):
        chat.create(model="votive", messages=ASKED, functions=[TOOLS[0]["function"]])
    assert not provider.requests


def test_replies_that_were_all_cut_off_finish_with_length(chat, provider):
    provider.reply = {"content": "Let me think about", "finish_reason": "length"}
    reply = chat.create(model="votive", messages=ASKED, max_tokens=80)
    assert (reply.choices[0].finish_reason, reply.votive["abstained"]) == ("length", True)
    provider.reply = "Hmm."
    assert chat.create(model="votive", messages=ASKED).choices[0].finish_reason == "stop"


def test_a_limit_with_no_room_to_reason_still_gets_an_answer(chat, provider):
    cut = {"content": "Let me think about", "finish_reason": "length"}
    provider.reply = lambda body, index: cut if "reason" in str(body["messages"]) else "42"
    assert chat.create(model="votive", messages=ASKED, max_tokens=5).votive["answer"] == 42
