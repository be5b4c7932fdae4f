import json
import pickle
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, Field, RootModel, field_validator

from tests.support.mixes import REASONS
from tests.support.verifiers import Capable
from votive import ConfigError, MajorityVote, OpenAIBackend, Question, Structured, Voter
from votive.answers.reader import Reader
from votive.storage.descriptions import build_answer


class Ticket(BaseModel):
    category: Literal["billing", "shipping"]
    urgent: bool
    summary: str


class Line(BaseModel):
    sku: str = Field(alias="SKU")
    count: int = 1
    note: str | None = None


class Order(BaseModel):
    items: list[Line] = []
    due: date | None = None
    steps: list[str] = []
    crew: set[str] = set()
    findings: list[str] = []
    error: str | None = None


SCHEMA = Ticket.model_json_schema()
TICKETS = [json.dumps({"category": "shipping", "urgent": True, "summary": r}) for r in REASONS]
LONG = ["the box was left out in the rain", "nobody signed for it at the door"]


def vote(objects, answer, min_confidence=None, **more):
    replies = [each if isinstance(each, str) else json.dumps(each) for each in objects]
    voter = Voter(
        Capable(replies),
        answer=answer,
        strategy=MajorityVote(len(replies)),
        min_confidence=min_confidence,
    )
    return voter.ask("Read it.", **more)


@pytest.mark.parametrize("model", [Ticket, SCHEMA], ids=["pydantic", "schema"])
def test_a_ticket_that_differs_only_in_its_summary_stops_at_the_first_check(model):
    result = Voter(Capable(TICKETS), answer=Structured(model)).ask("File it.")
    assert (len(result.samples), round(result.confidence, 2)) == (5, 0.86)
    assert result.not_compared == ()
    assert result.field_agreement == pytest.approx(
        {"category": 6 / 7, "urgent": 6 / 7, "summary": 6 / 7}
    )
    assert dict(result.answer) == json.loads(result.text)


@pytest.mark.parametrize("model", [Ticket, SCHEMA], ids=["pydantic", "schema"])
def test_invalid_objects_never_beat_a_valid_one(model):
    invalid = {"category": "other", "urgent": True, "summary": "x"}
    result = vote([invalid] * 3 + TICKETS[:1], Structured(model), min_confidence=0)
    assert (dict(result.answer)["category"], result.confidence) == ("shipping", 2 / 6)


def test_a_models_own_validator_makes_noise_whatever_it_raises():
    class Count(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def known(cls, n):
            return {1: 1}[n]

    assert vote([{"n": 2}, {"n": 2}, {"n": 1}], Structured(Count), min_confidence=0).answer.n == 1


@pytest.mark.parametrize(
    ("first", "second", "compare", "equal"),
    [
        ({"items": [{"SKU": "a"}]}, {"items": [{"SKU": "a", "count": 1, "note": None}]}, {}, True),
        ({"items": [{"SKU": "a"}]}, {"items": [{"SKU": "A"}]}, {}, False),
        ({"due": "2026-01-02"}, {"due": "2026-01-03"}, {}, False),
        ({"crew": ["a", "b"]}, {"crew": ["b", "a", "a"]}, {}, True),
        ({"steps": ["a", "b"]}, {"steps": ["b", "a"]}, {}, False),
        ({"steps": ["a", "b"]}, {"steps": ["b", "a"]}, {"steps": "unordered"}, True),
        ({"steps": LONG}, {"steps": LONG[::-1]}, {"steps": "ordered"}, False),
        ({"findings": LONG}, {"findings": []}, {}, False),
        ({"error": LONG[0]}, {"error": LONG[1]}, {"error": bool}, True),
        ({"error": LONG[0]}, {"error": None}, {}, False),
        (
            {"items": [{"SKU": "a", "note": "red"}]},
            {"items": [{"SKU": "a", "note": "blue"}]},
            {"items.note": "exact"},
            False,
        ),
        (
            {"items": [{"SKU": "a", "count": 2}]},
            {"items": [{"SKU": "b", "count": 2}]},
            {"items": "ignore", "items.count": "exact"},
            True,
        ),
    ],
)
def test_nested_objects_and_lists(first, second, compare, equal):
    for model in (Order, Order.model_json_schema()):
        if isinstance(model, dict) and "crew" in first:
            continue  # the schema's uniqueItems refuses the repeat that pydantic drops
        structured = Structured(model, compare=compare)
        one, other = (
            structured.read(json.dumps({"due": "2026-01-02"} | each)) for each in (first, second)
        )
        assert None not in (one, other)
        assert (structured.key(one) == structured.key(other)) is equal


@pytest.mark.parametrize("name", ["answer", "response"])
def test_paraphrases_agree_and_other_prices_do_not_whatever_the_field_is_called(name):
    answer = Structured({"type": "object", "properties": {name: {"type": "string"}}})
    assert vote([{name: text} for text in REASONS[:5]], answer).confidence == 6 / 7
    prices = [{name: f"The yearly plan costs you {price} dollars."} for price in range(5)]
    assert vote(prices, answer).confidence == 2 / 7


def test_a_list_at_the_root_is_one_field():
    result = vote([REASONS[:1], REASONS[1:2], LONG], Structured(RootModel[list[str]]))
    assert result.field_agreement == {"root": 3 / 5}


def test_fields_compares_only_those_and_names_the_rest():
    billing = TICKETS[1].replace("shipping", "billing")
    result = vote([TICKETS[0], billing], Structured(Ticket, fields=["urgent", "summary"]))
    assert (len(result.candidates), result.not_compared) == (1, ("category",))


def test_a_function_is_the_users_own_code_which_a_file_cannot_hold(tmp_path):
    answer = Structured(SCHEMA, compare={"summary": len})
    Voter(OpenAIBackend("any", base_url="http://127.0.0.1:9/v1"), answer=answer).save(
        tmp_path / "voter.json"
    )
    with pytest.raises(ConfigError, match="answer="):
        Voter.load(tmp_path / "voter.json")


def test_an_ignored_field_is_named_even_if_the_winner_left_it_empty():
    objects = [{"due": "2026-01-02"}, {"due": "2026-01-02", "error": "late"}]
    result = vote(objects[:1], Structured(Order, compare={"error": "ignore"}))
    assert result.not_compared == ("error",)


def test_the_free_text_of_an_object_leaves_out_its_keys_and_reasoning():
    result = vote([f"Let me think. {TICKETS[0]}"], Structured(Ticket))
    reader = Reader(Question("File it."), Structured(Ticket))
    with pytest.raises(StopIteration) as end:
        next(reader.read(result.samples))
    assert reader.free_text(result.samples[0], end.value.value[0]) == REASONS[0]


def test_a_plain_schema_reads_lists_references_and_the_marker():
    assert Structured({"type": "array", "items": {"type": "integer"}}).read("Answer: [1]") == [1]
    tree = {"$ref": "#/$defs/T", "$defs": {"T": {"properties": {"kid": {"$ref": "#/$defs/T"}}}}}
    assert Structured(tree).read('So: {"kid": {}}') == {"kid": {}}
    assert Structured(tree).read('So: {"other": 1}') is None
    assert Structured({"type": "object"}).read('So: {"any": 1}') == {"any": 1}
    declined = {"category": "billing", "urgent": False, "summary": "NOT_IN_CONTEXT"}
    assert (
        vote([declined], Structured(SCHEMA), context="A lake.").abstain_reason == "not_in_context"
    )


def test_a_plain_schema_and_its_settings_survive_a_recording_code_and_a_pickle():
    made = Structured(SCHEMA, fields=["urgent"], compare={"summary": "exact"}, instruction="Go.")
    assert made.read(TICKETS[0]) is not None
    for copy in (
        build_answer(json.loads(json.dumps(made.for_recording()))),
        eval(made.as_code(), {"Structured": Structured}),
        pickle.loads(pickle.dumps(made)),
    ):
        assert copy.for_recording() == made.for_recording()
        result = vote(TICKETS[:2], copy)
        assert (len(result.candidates), result.not_compared) == (2, ("category",))
    assert made.code_imports() == ""


@pytest.mark.parametrize(
    ("model", "compare", "message"),
    [
        (Ticket, {"sumary": "exact"}, "no field 'sumary'. Choose from category, urgent, summary"),
        (Order, {"items.nope": "exact"}, "Choose from sku, count, note"),
        (Ticket, {"summary": "fuzzy"}, "'exact', 'ignore'"),
        ({"type": "thing"}, None, r"invalid at \$\.type"),
        ({"vendor": "string"}, None, "accepts anything"),
        ({"type": str}, None, "plain JSON"),
        ({"$ref": "other.json"}, None, "not fetched"),
    ],
)
def test_refuses_a_bad_schema_or_override(model, compare, message):
    with pytest.raises(ConfigError, match=message):
        Structured(model, compare=compare)
