"""Even a model with random weights gives only an option, or an object that fits its schema."""

import pickle
import sys
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from tests.support import tiny_models as tiny
from votive import Choice, HuggingFaceBackend, MajorityVote, Question, Structured, Voter
from votive.backends.huggingface import batch


class Part(BaseModel):
    size: int = Field(ge=0, le=99)


class Order(BaseModel):
    colour: Literal["red", "grün"]
    urgent: bool
    parts: list[Part] = Field(max_length=2)


def voter(backend=None, n=12, **settings):
    backend = backend or tiny.backend(tiny.causal(max_position_embeddings=4096))
    strategy = MajorityVote(n, temperature=2, stop=None)
    return Voter(backend, **{"strategy": strategy, "reasoning": False, "seed": 0, **settings})


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name, "parameters": parameters or {}}}


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(
    "answer",
    [Choice(["red", "blue", "green"]), Choice(["car", "cart", "ü"], letters=False)],
    ids=["letters", "names"],
)
def test_a_choice_gives_only_options_and_each_of_them(answer, ahead, monkeypatch):
    monkeypatch.setattr(batch, "runs_ahead", lambda device: ahead)
    result = voter(n=100, answer=answer).ask("Which?")
    assert {sample.answer for sample in result.samples} == set(answer.options)
    assert not any(sample.cut_off for sample in result.samples)


def test_a_letter_needs_no_step_after_the_prompt_and_keeps_its_odds():
    backend, calls = tiny.reciting("A", "B", "x", "y", context_window=999)
    result = voter(backend, 40, answer=Choice(["red", "blue", "green"]), max_tokens=1).ask("Which?")
    assert {sample.answer for sample in result.samples} == {"red", "blue"}
    assert (len(calls), result.usage.output_tokens) == (1, 40)


@pytest.mark.parametrize("answer", [Choice(["red", "blue"]), Structured(Order)])
def test_a_model_may_still_say_that_the_context_lacks_the_answer(answer):
    result = voter(tiny.saying("NOT_IN_CONTEXT"), 1, answer=answer).ask("Which?", context="Rain.")
    assert result.abstain_reason == "not_in_context"


def test_an_object_fits_its_schema():
    samples = voter(answer=Structured(Order)).ask("Order?").samples
    assert all(isinstance(sample.answer, Order) and not sample.cut_off for sample in samples)
    assert len({sample.text for sample in samples}) > 3


@pytest.mark.parametrize(
    ("settings", "backend"), [({"reasoning": True}, {}), ({}, {"constrain": False})]
)
@pytest.mark.parametrize("answer", [Choice(["red", "blue"]), Structured(Order)])
def test_a_reply_is_free_with_reasoning_or_on_request(answer, settings, backend):
    result = voter(tiny.saying("Let me see.", **backend), 1, answer=answer, **settings).ask("Hm?")
    assert result.samples[0].text == "Let me see."


@pytest.mark.parametrize(
    ("reply", "template"),
    [("<think>Hm.</think>\n\nx", tiny.TEMPLATE), ("Hm.</think>x", tiny.TEMPLATE + "<think>")],
)
@pytest.mark.parametrize("answer", [Choice(["red", "blue"]), Structured(Part)])
def test_thinking_is_free_and_the_reply_after_it_is_not(answer, reply, template):
    backend = tiny.saying(reply, special=("<think>", "</think>"), template=template)
    [sample] = voter(backend, 1, answer=answer).ask("Which?").samples
    assert sample.reasoning == "Hm."
    assert sample.answer is not None


@pytest.mark.parametrize(("choice", "names"), [("required", {"order", "wait"}), ("wait", {"wait"})])
def test_a_required_tool_is_called_with_valid_arguments(choice, names):
    tools = [tool("order", Order.model_json_schema()), tool("wait")]
    samples = (
        voter(n=40, reasoning=True).ask(Question("Go", tools=tools, tool_choice=choice)).samples
    )
    assert {sample.tool_calls[0].name for sample in samples} == names
    assert all(sample.candidate is not None for sample in samples)


def codes(result):
    return [warning.code for warning in result.warnings]


def test_a_schema_that_cannot_be_enforced_is_sampled_freely_with_a_warning():
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "(?=x)x"}}}
    result = voter(tiny.saying('{"a":"x"}'), 1, answer=Structured(schema)).ask("Which?")
    assert (result.answer, codes(result)) == ({"a": "x"}, ["not_constrained"])


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "llguidance", None)
    result = voter(tiny.saying('{"size":1}'), 1, answer=Structured(Part)).ask("Which?")
    assert result.answer == Part(size=1)
    assert "llguidance" in result.warnings[0].message


def test_turning_constraints_off_is_saved_and_pickled(tmp_path):
    free = Voter(HuggingFaceBackend("some/model", constrain=False))
    free.save(tmp_path / "voter.json")
    for again in (Voter.load(tmp_path / "voter.json"), pickle.loads(pickle.dumps(free))):
        assert again.models[0].sampling["constrain"] is False
    assert "constrain" not in HuggingFaceBackend("some/model").sampling
