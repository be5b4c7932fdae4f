"""VotiveLLM's own calls. Chat engines and agents on it have their own files."""

import json
import pickle

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.base.llms.types import ThinkingBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.llms.votive import VotiveLLM, collect_votes
from pydantic import BaseModel

from tests.support import mixes
from tests.support.scripted import Scripted, voting
from tests.support.verifiers import Capable
from votive import (
    ConfigError,
    InputError,
    MajorityVote,
    Number,
    OpenAIBackend,
    Sample,
    Text,
    ToolCall,
)

BUILT = "It was built in 1820.\nAnswer: 1820"
CHAT = [ChatMessage(role="user", content="When was the mill built?")]
NO_ANSWER = "I cannot give a reliable answer to that."


def refund(order: int, reason: str) -> str:
    """Refund an order."""
    return "done"


REFUND = FunctionTool.from_defaults(refund)


class Ticket(BaseModel):
    category: str
    urgent: bool
    summary: str


def tickets():
    return [
        json.dumps({"category": "billing", "urgent": True, "summary": reason + " and it is late"})
        for reason in mixes.REASONS
    ]


async def last_response(llm, method, given):
    response = getattr(llm, method)(given)
    if method.startswith("a"):
        response = await response
    if "stream" not in method:
        return response
    chunks = [c async for c in response] if method.startswith("a") else list(response)
    assert "".join(chunk.delta for chunk in chunks) == "It was built in 1820."
    return chunks[-1]


@pytest.mark.parametrize("prefix", ["", "a", "stream_", "astream_"])
@pytest.mark.parametrize("kind", ["chat", "complete"])
async def test_every_call_gives_the_winner_and_its_vote(prefix, kind):
    model = Scripted(["Answer: 1901", BUILT, BUILT, BUILT], "one")
    llm = VotiveLLM(model, answer=Number(), strategy=MajorityVote(4))
    response = await last_response(llm, prefix + kind, CHAT if kind == "chat" else "When?")
    assert str(response).removeprefix("assistant: ") == "It was built in 1820."
    assert response.additional_kwargs["confidence"] == pytest.approx(4 / 6)
    assert response.additional_kwargs["total_tokens"] == 10 + 4 * 3
    assert response.raw["result"].answer == json.loads(json.dumps(response.raw))["answer"] == 1820


@pytest.mark.parametrize(
    ("replies", "options", "shown"),
    [
        (["I'm sorry, but I can't share that."], {}, "I'm sorry, but I can't share that."),
        (
            ["I'm sorry, but I can't share that."],
            {"abstain_message": "Ask us.", "own_words": False},
            "Ask us.",
        ),
        (["Write to support.\nAnswer: NOT_IN_CONTEXT"], {"grounded": True}, NO_ANSWER),
        (
            ["Write to support.\nAnswer: NOT_IN_CONTEXT"],
            {"grounded": True, "own_words": True},
            "Write to support.",
        ),
        (["", "", "", "Answer: SAVE20"], {}, NO_ANSWER),
    ],
)
def test_what_an_abstention_shows(replies, options, shown):
    response = VotiveLLM(Scripted(replies), answer=Text(), **options).chat(CHAT)
    assert (response.message.content, response.raw["abstained"]) == (shown, True)


@pytest.mark.parametrize("stream_first", [False, True])
@pytest.mark.parametrize("inner", ["llm", "backend"])
def test_per_call_settings_reach_the_inner_model(server, openai_like, inner, stream_first):
    model = openai_like() if inner == "llm" else OpenAIBackend("m", base_url=server.url)
    llm = VotiveLLM(model, stream_first=stream_first)
    list(llm.stream_chat(CHAT, user="u-1", extra_headers={"X-Team": "mill"}, max_tokens=9))
    assert {(body["user"], body["max_tokens"]) for body in server.requests} == {("u-1", 9)}
    assert {headers["x-team"] for headers in server.headers} == {"mill"}


def test_a_temperature_for_one_call_is_not_silently_dropped():
    with pytest.warns(UserWarning, match="ignores temperature"):
        VotiveLLM(voting("a")).complete("When?", temperature=0)


def test_wording_does_not_split_a_tool_call():
    llm = VotiveLLM(Capable(mixes.KINDS["refund"]))
    response = llm.chat_with_tools([REFUND], mixes.PROMPT)
    (call,) = llm.get_tool_calls_from_response(response)
    assert (call.tool_name, call.tool_kwargs["order"]) == ("refund", 7)
    assert response.raw["confidence"] == pytest.approx(6 / 7)


def test_a_split_on_the_order_runs_no_tool():
    replies = [mixes.KINDS["refund"][0], mixes.KINDS["wrong_order"][0]]
    llm = VotiveLLM(Scripted(replies), min_confidence=0.7)
    response = llm.chat_with_tools([REFUND], mixes.PROMPT)
    assert response.raw["confidence"] <= 0.55
    with pytest.raises(ValueError, match=r"abstained \(low_confidence\)"):
        llm.get_tool_calls_from_response(response)


def test_an_argument_that_the_tools_schema_converts_is_the_same_call():
    replies = [mixes.call("refund", order=order, reason="Broken") for order in ("7", 7)]
    response = VotiveLLM(Scripted(replies)).chat_with_tools([REFUND], mixes.PROMPT)
    assert response.raw["confidence"] == pytest.approx(6 / 7)


def test_compare_makes_free_text_count():
    llm = VotiveLLM(Scripted(mixes.KINDS["refund"]), compare={"reason": "exact"})
    assert llm.chat_with_tools([REFUND], mixes.PROMPT).raw["confidence"] < 0.2


def test_a_required_call_cannot_lose_to_prose():
    model = Scripted([mixes.KINDS["refund"][0], mixes.KINDS["refund"][1], "Answer: no"])
    output = VotiveLLM(model).predict_and_call([REFUND], mixes.PROMPT, tool_required=True)
    assert (str(output), model.requests[0].tool_choice) == ("done", "required")


@pytest.mark.parametrize("in_blocks", [True, False])
def test_a_history_keeps_its_tool_calls_and_results(in_blocks):
    block = ToolCallBlock(tool_call_id="c1", tool_name="refund", tool_kwargs='{"order": 7}')
    listed = {"id": "c1", "function": {"name": "refund", "arguments": '{"order": 7}'}}
    called = ChatMessage(
        role="assistant",
        blocks=[ThinkingBlock(content="Hm."), *[block] * in_blocks],
        additional_kwargs={} if in_blocks else {"tool_calls": [listed]},
    )
    result = ChatMessage(role="tool", content="done", additional_kwargs={"tool_call_id": "c1"})
    model = voting("a")
    VotiveLLM(model).chat([*CHAT, called, result])
    _, call, answer = model.requests[0].messages
    assert call.tool_calls == (ToolCall(name="refund", arguments={"order": 7}, id="c1"),)
    assert (answer.role, answer.content, answer.tool_call_id) == ("tool", "done", "c1")


def test_what_a_provider_needs_back_returns_with_the_history():
    model = Scripted([Sample(text=BUILT, temperature=0.7, extra={"signature": "s-1"})])
    llm = VotiveLLM(model)
    llm.chat([*CHAT, llm.chat(CHAT).message, *CHAT])
    assert model.requests[-1].messages[1].extra == {"signature": "s-1"}


@pytest.mark.parametrize("prefix", ["", "a", "stream_", "astream_"])
async def test_an_object_that_differs_only_in_free_text_stops_at_the_first_check(prefix):
    llm = VotiveLLM(Capable(tickets()))
    with collect_votes() as votes:
        made = getattr(llm, f"{prefix}structured_predict")(Ticket, PromptTemplate("{t}"), t="Hi")
        made = await made if prefix.startswith("a") else made
        if "stream" in prefix:
            (made,) = [m async for m in made] if prefix.startswith("a") else made
    assert (made.category, made.urgent) == ("billing", True)
    assert (votes[0]["confidence"], len(votes[0]["result"].samples)) == (pytest.approx(6 / 7), 5)


def test_a_structured_llm_votes_and_one_invalid_object_cannot_win():
    llm = VotiveLLM(Scripted(['{"category": 3}', *tickets()])).as_structured_llm(Ticket)
    assert llm.chat(CHAT).raw.category == "billing"


def test_without_an_object_it_raises_with_the_reason():
    llm = VotiveLLM(Scripted(["I cannot help with that request."]))
    with pytest.raises(ValueError, match="No Ticket was returned"):
        llm.structured_predict(Ticket, PromptTemplate("Hi"))


def test_the_window_is_the_smallest_less_room_for_the_instruction(openai_like):
    models = [openai_like(context_window=8000), openai_like(model="small", context_window=4000)]
    metadata = VotiveLLM(models).metadata
    assert 3000 < metadata.context_window < 4000
    assert (metadata.model_name, metadata.is_function_calling_model) == ("served+small", True)


def test_a_pickled_copy_still_votes(server):
    llm = VotiveLLM(OpenAIBackend("m", base_url=server.url), abstain_message="Ask us.")
    loaded = pickle.loads(pickle.dumps(llm))
    assert (loaded.complete("2 + 2?").raw["answer"], loaded.abstain_message) == (
        "Answer: 4",
        "Ask us.",
    )


def test_its_description_for_tracers_holds_no_key(openai_like):
    llm = VotiveLLM(openai_like(api_key="sk-secret-value"))
    assert "sk-secret-value" not in llm.to_json() + repr(llm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stratgy": None}, "Unknown argument 'stratgy'"),
        ({"abstain_message": ""}, "abstain_message"),
        ({"own_words": "yes"}, "own_words"),
        ({"passages_from": "context"}, "passages_from"),
        ({"context_window": 0}, "context_window"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        VotiveLLM(voting("a"), **options)


def test_a_string_given_to_chat_is_refused():
    with pytest.raises(InputError, match="list of ChatMessage"):
        VotiveLLM(voting("a")).chat("When?")
