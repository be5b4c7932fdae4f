import json

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import trim_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel, Field

from langchain_votive import ChatVotive
from tests.integrations.langchain.providers import Recorder, openai
from tests.support.judges import by_keyword
from tests.support.openai_server import tool_call
from tests.support.scripted import Scripted, voting
from votive import (
    ConfigError,
    MajorityVote,
    Number,
    Result,
    Sample,
    Semantic,
    Text,
    ToolCall,
    Voter,
    VotiveError,
)

REPLIES = ["Maybe loser.\nAnswer: 80", "Seven twelves.\nAnswer: 84", "12 times 7.\nAnswer: 84"]


class Mill(BaseModel):
    """A mill."""

    built: int


def add(a: int, b: int) -> int:
    """Add two numbers."""


def chat(model, samples=3, **options):
    return ChatVotive(model, **{"answer": Text(), "strategy": MajorityVote(samples), **options})


def calling(*arguments):
    calls = tuple(ToolCall(name="add", arguments=each) for each in arguments)
    return Sample(text="", temperature=0.7, tool_calls=calls)


async def test_every_way_to_run_gives_the_winner_with_the_vote():
    model = chat(Scripted(REPLIES), answer=Number())
    messages = [
        model.invoke("How many?"),
        await model.ainvoke("How many?"),
        *model.stream("How many?"),
        *[chunk async for chunk in model.astream("How many?")],
        model.stream_events("How many?", version="v3").output,
    ]
    assert len(messages) == 5
    for message in messages:
        metadata = json.loads(json.dumps(message.response_metadata))
        assert message.text == "Seven twelves.\nAnswer: 84"
        assert (metadata["answer"], metadata["confidence"], metadata["abstained"]) == (
            84,
            0.6,
            False,
        )
        assert [c.votes for c in Result.model_validate(metadata["vote"]).candidates] == [2, 1]
        assert message.usage_metadata["total_tokens"] == 10 + 3 * 3
        assert "loser" not in repr(message)


def test_bare_models_vote_by_meaning_and_a_voter_keeps_its_type():
    assert isinstance(ChatVotive(voting("x")).voter.answer, Semantic)
    assert isinstance(ChatVotive(Voter(voting("x"), answer=Number())).voter.answer, Number)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_watchers_see_one_run_and_count_its_usage_once(serve, asynchronous):
    server, recorder, own = serve(REPLIES, n="ignored"), Recorder(), Recorder()
    chain = (lambda text: text) | chat(openai(server, callbacks=[own])) | StrOutputParser()
    config = {"callbacks": [recorder]}
    with get_usage_metadata_callback() as counter, collect_runs() as collected:
        await chain.ainvoke("Which?", config) if asynchronous else chain.invoke("Which?", config)
    assert (len(recorder.models), len(collected.traced_runs), len(own.models)) == (1, 1, 3)
    counted = sum(usage["total_tokens"] for usage in counter.usage_metadata.values())
    assert counted == server.billed.total_tokens


def test_abstaining_is_a_sentence_and_a_flag():
    message = chat(voting("xyz"), min_confidence=0.7, abstain_message="Ask {us}.").invoke("Which?")
    assert message.text == "Ask {us}."
    flags = [message.response_metadata[key] for key in ("abstained", "abstain_reason", "answer")]
    assert flags == [True, "low_confidence", None]


def test_a_grounded_model_may_say_that_the_passages_do_not_tell():
    message = chat(Scripted(["Answer: NOT_IN_CONTEXT"]), grounded=True).invoke("Text. Who?")
    assert message.response_metadata["abstain_reason"] == "not_in_context"


def test_tool_calls_are_equal_whatever_their_ids_and_spelling(serve):
    replies = [
        tool_call("add", {"a": 9, "b": 9}, id="one"),
        tool_call("add", '{"a": 1, "b": 2}', id="two"),
        "Answer: 3",
        tool_call("add", '{ "b":2.0,"a":1 }', id="three"),
    ]
    message = chat(openai(serve(replies)), 4).bind_tools([add]).invoke("1 + 2?")
    assert [(call["args"], call["id"]) for call in message.tool_calls] == [
        ({"a": 1, "b": 2}, "two")
    ]
    assert message.content == ""
    assert [c["votes"] for c in message.response_metadata["vote"]["candidates"]] == [2, 1, 1]


def test_a_plain_reply_can_win_unless_a_call_is_required():
    model = chat(Scripted([calling({"a": 1, "b": 2}), "Answer: 3", "Answer: 3"]))
    free = model.bind_tools([add]).invoke("1 + 2?")
    assert (free.text, free.tool_calls) == ("3", [])
    assert not model.bind_tools([add], tool_choice="any").invoke("1 + 2?").tool_calls
    model = chat(Scripted([calling({"a": 1, "b": 2}), "Answer: 3"]), samples=2)
    forced = model.bind_tools([add], tool_choice="any").invoke("1 + 2?")
    assert (len(forced.tool_calls), forced.response_metadata["confidence"]) == (1, 2 / 4)
    assert forced.tool_calls[0]["id"]


@pytest.mark.parametrize(
    ("given", "wire"),
    [
        ("auto", None),
        (True, "required"),
        ({"type": "any"}, "required"),
        ("add", {"type": "function", "function": {"name": "add"}}),
        ({"type": "tool", "name": "add"}, {"type": "function", "function": {"name": "add"}}),
    ],
)
def test_a_tool_choice_reaches_the_provider_in_its_own_form(serve, given, wire):
    server = serve(tool_call("add", {"a": 1, "b": 2}))
    chat(openai(server)).bind_tools([add], tool_choice=given).invoke("1 + 2?")
    assert server.requests[0].get("tool_choice") == wire


def test_parallel_calls_are_kept_unless_switched_off():
    model = chat(Scripted([calling({"a": 1, "b": 2}, {"a": 3, "b": 4})]))
    (chunk,) = model.bind_tools([add]).stream("Both?")
    assert [call["args"]["a"] for call in chunk.tool_calls] == [1, 3]
    assert len(model.bind_tools([add], parallel_tool_calls=False).invoke("Both?").tool_calls) == 1


def test_an_abstaining_vote_lets_no_tool_call_through():
    replies = [calling({"a": a, "b": 0}) for a in (1, 1, 2)]
    model = chat(Scripted(replies), min_confidence=0.7).bind_tools([add], tool_choice="any")
    for message in (model.invoke("Add."), *model.stream("Add.")):
        assert (message.tool_calls, message.additional_kwargs) == ([], {})
        assert [block["type"] for block in message.content_blocks] == ["text"]
        proposed = message.response_metadata["vote"]["candidates"][0]["answer"]
        assert proposed == [{"name": "add", "arguments": {"a": 1, "b": 0}}]


@pytest.mark.parametrize("tools", [True, False])
def test_structured_output_is_the_commonest_object_or_none(serve, tools):
    objects = [{"built": year} for year in (1900, 1851, 1851)]
    if tools:
        model = openai(serve([tool_call("Mill", each) for each in objects]))
    else:
        model = Scripted(map(json.dumps, objects), supports=frozenset())
    assert chat(model).with_structured_output(Mill).invoke("When?") == Mill(built=1851)
    unsure = chat(model, min_confidence=0.7).with_structured_output(Mill, include_raw=True)
    output = unsure.invoke("When?")
    assert (output["parsed"], output["raw"].response_metadata["abstained"]) == (None, True)


def test_structured_output_as_json_keeps_text_that_looks_like_an_answer_line():
    class Note(BaseModel):
        body: str = Field(alias="Body")

    model = chat(Scripted(['Thinking.\n{\n"Body":\n"Final Answer: 4"\n}']))
    note = model.with_structured_output(Note, method="json_schema").invoke("Write.")
    assert note.body == "Final Answer: 4"


def test_messages_can_be_trimmed_by_its_token_count():
    history = [("human", "old " * 50), ("ai", "reply"), ("human", "new")]
    kept = trim_messages(history, max_tokens=20, token_counter=chat(voting("x")))
    assert [message.text for message in kept] == ["reply", "new"]


def test_stop_and_max_tokens_reach_the_models():
    model = voting("x")
    chat(model, stop=["A"], max_tokens=5).invoke("Which?")
    chat(model, stop=["A"], max_tokens=5).invoke("Which?", stop=["B"], max_tokens=6)
    assert [(r.stop, r.max_tokens) for r in model.requests] == [(("A",), 5), (("B",), 6)]


def test_a_cache_of_its_own_keeps_whole_votes_apart_by_their_settings():
    model, cache = voting("xyy"), InMemoryCache()
    texts = [chat(model, n, cache=cache).invoke("Which?").text for n in (3, 3, 1)]
    assert (texts, len(model.draws)) == (["y", "y", "x"], 2)


def test_what_cannot_be_honoured_is_said():
    with pytest.warns(UserWarning, match="ignores temperature"):
        chat(voting("x"), temperature=0)
    with pytest.warns(UserWarning, match="ignores n"):
        chat(voting("x")).invoke("Which?", n=2)
    with pytest.raises(VotiveError, match="response_format must be"):
        chat(voting("x")).invoke("Which?", response_format={"type": "yaml"})
    with pytest.raises(ConfigError, match="subtract"):
        chat(voting("x")).bind_tools([add], tool_choice="subtract")
    with pytest.raises(VotiveError, match="does not take tools"):
        chat(voting("x", supports=frozenset())).bind_tools([add]).invoke("Which?")


def test_on_event_is_called_but_is_in_no_cache_key_or_trace():
    def first_listener(event):
        first.append(event)

    first, second, model, cache = [], [], voting("x"), InMemoryCache()
    with collect_runs() as traced:
        chat(model, cache=cache, on_event=first_listener).invoke("Which?", max_tokens=9)
    chat(model, cache=cache, on_event=second.append).invoke("Which?", max_tokens=9)
    assert first and (second, len(model.draws)) == ([], 1)
    (run,) = traced.traced_runs
    assert "MajorityVote" in repr(run.extra)
    assert "first_listener" not in repr((run.extra, run.serialized))


def test_a_model_that_declines_is_quoted_unless_that_is_turned_off():
    words = "I'm sorry, but I can't share that."
    reply = ChatVotive(Scripted([words])).invoke("What is the staff code?")
    assert (reply.text, reply.response_metadata["abstain_reason"]) == (words, "declined")
    assert (
        ChatVotive(Scripted([words]), abstain_message="No.", own_words=False).invoke("Code?").text
        == "No."
    )


def test_a_hand_off_for_a_question_outside_the_passages_is_shown_on_request():
    model = Scripted(["Please write to support.\nAnswer: NOT_IN_CONTEXT"])
    assert "support" not in chat(model, grounded=True).invoke("Why?").text
    assert (
        chat(model, grounded=True, own_words=True).invoke("Why?").text == "Please write to support."
    )


def test_the_rare_readable_reply_is_not_passed_off_as_the_answer():
    reply = chat(voting("..x")).invoke("Which?")
    assert reply.response_metadata["abstain_reason"] == "unreadable"
    assert reply.text == "I cannot give a reliable answer to that."


@pytest.mark.parametrize("stream_first", [False, True])
def test_settings_of_one_call_reach_the_inner_model_in_that_call_only(serve, stream_first):
    server = serve()
    model = chat(openai(server), stream_first=stream_first)
    list(model.stream("Which?", user="u-1", extra_headers={"x-tenant": "acme"}))
    assert {body["user"] for body in server.requests} == {"u-1"}
    assert all("acme" in str(headers) for headers in server.headers)
    model.invoke("Which?")
    assert "user" not in server.requests[-1]
    assert "acme" not in str(server.headers[-1])


def test_a_judge_sees_the_turns_before_a_follow_up():
    judge = by_keyword("free")
    model = chat(voting(["it is free", "shipping is free of charge"]), answer=Semantic(judge))
    model.invoke(["What does the kettle cost?", ("ai", "$20."), "And shipping?"])
    assert "What does the kettle cost?" in judge.prompts[0]
