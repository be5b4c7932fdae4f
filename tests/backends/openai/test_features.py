"""Images, tools, JSON schema mode and option probabilities."""

import base64
import io
import math

import PIL.Image
import pytest
from pydantic import BaseModel

from tests.support.openai_server import error, tool_call
from votive import (
    Choice,
    EntropySelection,
    MajorityVote,
    Message,
    OpenAIBackend,
    Question,
    Structured,
    Voter,
)

ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


class Part(BaseModel):
    name: str


class Order(BaseModel):
    parts: list[Part]


class Note(BaseModel):
    text: str = ""


class Counts(BaseModel):
    counts: dict[str, int]


def voter_of(server, samples=3):
    return Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(samples))


def test_images_go_as_data_and_a_url_is_passed_on_unfetched(serve, tmp_path):
    server, host = serve(), serve()
    picture, path = PIL.Image.new("RGB", (2, 2), "red"), tmp_path / "red.png"
    picture.save(path)
    voter_of(server).ask("Colour?", images=[path, path.read_bytes(), picture, host.url + "/a.png"])

    parts = server.requests[0]["messages"][0]["content"]
    *inline, link = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    assert (len(inline), link, host.connections) == (3, host.url + "/a.png", 0)
    for url in inline:
        data = base64.b64decode(url.removeprefix("data:image/png;base64,"))
        assert PIL.Image.open(io.BytesIO(data)).getpixel((0, 0)) == (255, 0, 0)


def test_tool_calls_are_voted_on_by_name_and_arguments(serve, ask):
    server = serve(
        [
            tool_call("add", '{"a": 9, "b": 2}', id="x"),
            tool_call("add", '{"a": 1, "b": 2}', id="y"),
            tool_call("add", '{"b":2,"a":1}', id="z"),
        ]
    )
    result = ask(voter_of(server), Question("1 + 2?", tools=[ADD]))

    assert server.requests[0]["tools"] == [ADD]
    assert result.answer == [{"name": "add", "arguments": {"a": 1, "b": 2}}]
    assert [sample.tool_calls[0].id for sample in result.samples] == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        (None, None),
        ("required", "required"),
        ("add", {"type": "function", "function": {"name": "add"}}),
    ],
)
def test_tool_choice_is_translated(serve, choice, sent):
    server = serve(tool_call("add", ""))
    result = voter_of(server).ask(Question("q", tools=[ADD], tool_choice=choice))
    assert server.requests[0].get("tool_choice") == sent
    assert result.answer == [{"name": "add", "arguments": {}}]


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1, 2]"])
def test_a_tool_call_with_broken_arguments_does_not_vote(serve, arguments):
    broken = {**tool_call("add", arguments), "content": "Answer: calling it"}
    server = serve([broken, broken, tool_call("add", {"a": 1})])
    result = voter_of(server).ask(Question("q", tools=[ADD]))
    assert [sample.candidate for sample in result.samples] == [None, None, 0]


def test_what_a_provider_wants_back_with_a_tool_call_is_sent_back(serve):
    reply = {**tool_call("add", {}), "reasoning_content": "Add them."}
    reply["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    server = serve(reply)
    (sample,) = voter_of(server, 1).ask(Question("q", tools=[ADD])).samples

    turns = [
        Message("user", "q"),
        Message("assistant", tool_calls=sample.tool_calls, extra=sample.extra),
        Message("tool", "3", tool_call_id="call_1"),
    ]
    voter_of(server, 1).ask(Question(turns, tools=[ADD]))
    assert server.requests[1]["messages"][1] == {**reply, "role": "assistant", "content": ""}


def test_a_schema_is_sent_in_strict_mode_and_the_users_is_left_alone(serve, ask):
    server, answer = serve('{"parts": [{"name": "bolt"}]}'), Structured(Order)
    assert ask(voter_of(server), answer=answer).answer == Order(parts=[Part(name="bolt")])

    sent = server.requests[0]["response_format"]["json_schema"]
    assert (sent["name"], sent["strict"]) == ("Order", True)
    assert sent["schema"]["additionalProperties"] is False
    assert sent["schema"]["$defs"]["Part"]["additionalProperties"] is False
    assert answer.schema == Order.model_json_schema()


@pytest.mark.parametrize("model", [Note, Counts])
def test_a_schema_that_strict_mode_cannot_state_is_sent_as_it_is(serve, model):
    server = serve("{}")
    voter_of(server).ask("q", answer=Structured(model))
    expected = {"name": model.__name__, "schema": model.model_json_schema()}
    assert server.requests[0]["response_format"]["json_schema"] == expected


def mode(body):
    form = body.get("response_format", {})
    return "strict" if form.get("json_schema", {}).get("strict") else form.get("type")


@pytest.mark.parametrize(
    ("message", "tried"),
    [
        ("Invalid schema for response_format 'Part'.", ["strict", "json_schema"]),
        ("This response_format type is unavailable now", ["strict", "json_object"]),
        ("Unknown parameter: 'response_format'.", ["strict", "json_object", None]),
    ],
)
def test_a_refused_schema_falls_back_step_by_step_and_once(serve, message, tried):
    refusal = error(400, message)
    server = serve('{"name": "x"}', fault=lambda b, _: None if mode(b) == tried[-1] else refusal)
    voter = voter_of(server)

    for _ in range(2):
        assert voter.ask("q", answer=Structured(Part)).answer == Part(name="x")
    assert [mode(body) for body in server.requests] == [*tried, tried[-1]]

    server.fault = None
    voter.ask("q", answer=Structured(Order))
    assert mode(server.requests[-1]) == "strict"


def with_logprobs(*positions):
    """A reply from each position's `{token: probability}`, where the first token was chosen."""
    content = [
        {
            "token": next(iter(top)),
            "top_logprobs": [{"token": t, "logprob": math.log(p)} for t, p in top.items()],
        }
        for top in positions
    ]
    return {"content": "".join(c["token"] for c in content), "logprobs": {"content": content}}


def scoring(server):
    strategy = EntropySelection(4, probabilities=True)
    return Voter(OpenAIBackend("m", server.url), answer=Choice(["x", "y", "z"]), strategy=strategy)


@pytest.mark.parametrize("lead_in", [[], ["Answer", ":", " **"], ["The", " answer", " is"]])
def test_option_probabilities_are_read_where_the_label_stands(serve, ask, lead_in):
    label = {" A": 0.2, " B": 0.5, "B": 0.1, " Because": 0.15}
    server = serve(with_logprobs(*({token: 0.9, "C": 0.01} for token in lead_in), label))
    result = ask(scoring(server))

    assert (result.answer, result.usage.requests) == ("y", 1)
    assert result.samples[0].probabilities == pytest.approx({"A": 0.2, "B": 0.6, "C": 0})
    assert (server.requests[0]["logprobs"], server.requests[0]["top_logprobs"]) == (True, 20)


def test_a_letter_inside_prose_is_not_taken_for_the_answer(serve):
    prose = with_logprobs({"Unlike": 0.9}, {" A": 0.99})
    result = scoring(serve(lambda body, _: prose if "logprobs" in body else "Answer: B")).ask("q")
    assert (result.answer, len(result.samples)) == ("y", 4)


@pytest.mark.parametrize("refuse", [(), ["logprobs"]])
def test_a_server_without_logprobs_is_sampled_and_seldom_asked_for_them_again(serve, ask, refuse):
    server = serve("Answer: B", refuse=refuse)
    voter = scoring(server)

    for _ in range(5):
        result = ask(voter)
        assert (result.answer, len(result.samples)) == ("y", 4)
        assert [warning.code for warning in result.warnings] == ["no_probabilities"]
    assert sum("logprobs" in body for body in server.requests) == (1 if refuse else 2)


def test_a_lower_limit_on_top_logprobs_is_learned(serve):
    refusal = error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
    server = serve(
        with_logprobs({"C": 0.9}),
        fault=lambda body, _: refusal if body["top_logprobs"] > 5 else None,
    )
    assert scoring(server).ask("q").answer == "z"
    assert [body["top_logprobs"] for body in server.requests] == [20, 5]
