from datetime import date
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel

from tests.support.scripted import Scripted
from votive import ConfigError, MajorityVote, Sample, Structured, Voter


class Invoice(BaseModel):
    vendor: str
    total: float
    note: str = ""


class Lenient(BaseModel):
    tags: list[str] = []
    meta: dict[str, Any] = {}


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    due: date = Field(alias="dueDate")


class Node(BaseModel):
    label: str = Field(alias="Label")
    children: list["Node"] = []


ACME = '{"vendor": "Acme", "total": 12}'


def vote(replies, answer, **more):
    voter = Voter(Scripted(replies), answer=answer, strategy=MajorityVote(len(replies)))
    return voter.ask("Read the invoice.", **more)


@pytest.mark.parametrize(
    "reply",
    [
        ACME,
        '{"total": 12.0, "vendor": "Acme"}',
        '{"total": "12", "vendor": "Acme", "unasked": 1}',
        f"\ufeff```json\r\n{ACME}\r\n```",
        f"Here's the set {{a, b}} and a stray {{ brace.\nAnswer: {ACME} Enjoy!",
        f'Draft: {{"vendor": "Ajax", "total": 1}}\nFinal: {ACME}',
        f'{ACME}\nI used {{"currency": "USD"}} and no {{}} placeholders.',
        f'<think>{{"vendor": "Ajax", "total": 1}}</think>{ACME}',
        f'{{"answer": {ACME}, "why": "it says so"}}',
        f'{{"Invoice": {ACME}}}',
        "{'vendor': 'Acme', 'total': 12, 'paid': True}",
        '{\n  vendor: "Acme", // the seller\'s name }\n  total: 12,\n}',
    ],
)
def test_reads_the_last_object_however_it_is_dressed(reply):
    assert Structured(Invoice).read(reply) == Invoice(vendor="Acme", total=12)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot read the invoice.",
        '{"vendor": "Acme"}',
        '{"vendor": "Acme", "total": "lots"}',
        '{"vendor": "Acme", "total": 1',
        f'{ACME} No: {{"vendor": "Ajax", "total": ',
        f'{ACME} No: {{"vendor": "Ajax"}}',
        f'{ACME} or {{"vendor": "Ajax", "total": 1}}',
        f'[{ACME}, {{"vendor": "Ajax", "total": 1}}]',
        f"<think>{ACME}",
        '{"a":' * 5000 + "1" + "}" * 5000,
    ],
    ids=lambda reply: reply[-40:],
)
def test_a_broken_or_doubled_object_is_unreadable(reply):
    assert Structured(Invoice).read(reply) is None


def test_strings_keep_their_braces_and_tags():
    reply = '{"vendor": "} </think> //x,]", "total": 1}'
    assert Structured(Invoice).read(reply).vendor == "} </think> //x,]"


def test_defaults_do_not_turn_any_object_into_an_answer():
    structured = Structured(Lenient)
    assert structured.read('{"error": "no"}') is None
    assert structured.read(structured.instruct(reasoning=False, grounded=False)) is None
    assert structured.read("{}") == Lenient()


def test_reads_strict_aliased_recursive_and_root_models():
    assert Structured(Strict).read('So: {"dueDate": "2024-03-01"}').due == date(2024, 3, 1)
    tree = Structured(Node).read('So: {"Label": "a", "children": [{"Label": "b"}]}')
    assert tree.children[0].label == "b"
    assert Structured(Node).read('{"Label": "leaf"}').label == "leaf"
    numbers = Structured(RootModel[list[int]])
    for reply in ("[1, 2]", "Sure:\n```json\n[1, 2]\n```", "See [3].\nAnswer: [1, 2]"):
        assert numbers.read(reply).root == [1, 2]


def test_key_ignores_the_order_of_keys_but_not_of_lists():
    structured = Structured(Lenient)

    def key(text):
        return structured.key(structured.read(text))

    assert key('{"meta": {"a": 1, "b": [2]}}') == key('{"meta": {"b": [2.0], "a": 1}, "tags": []}')
    assert key('{"meta": {"x": ["a", "b"]}}') != key('{"meta": {"x": ["b", "a"]}}')
    assert key('{"meta": {"a": 1}}') != key('{"meta": {"a": true}}')


def test_votes_on_chosen_fields_and_reports_agreement_for_each():
    replies = [
        '{"vendor": "Ajax", "total": 12, "note": "a"}',
        '{"vendor": "Acme", "total": 12, "note": "b"}',
        '{"vendor": "Acme", "total": 12, "note": "c"}',
        "no idea",
    ]
    result = vote(replies, Structured(Invoice, fields=["total"], compare={"vendor": "exact"}))
    assert result.answer == Invoice(vendor="Acme", total=12, note="b")
    assert result.confidence == pytest.approx(3 / 6)
    assert result.field_agreement == pytest.approx({"vendor": 3 / 6, "total": 4 / 6, "note": 2 / 6})


def test_the_winner_is_never_stitched_from_fields():
    pairs = [("A", 1), ("A", 2), ("B", 3), ("C", 3)]
    result = vote([f'{{"vendor": "{v}", "total": {t}}}' for v, t in pairs], Structured(Invoice))
    assert (result.answer.vendor, result.answer.total) in pairs


def test_the_schema_reaches_a_backend_that_can_enforce_it():
    model = Scripted([ACME], supports=frozenset({"schema"}))
    Voter(model, answer=Structured(Invoice), strategy=MajorityVote(2)).ask("Read it.")
    assert model.requests[0].schema["required"] == ["vendor", "total"]


@pytest.mark.parametrize("reply", ["NOT_IN_CONTEXT", '{"vendor": "NOT_IN_CONTEXT", "total": 0}'])
def test_the_marker_abstains_also_inside_an_enforced_schema(reply):
    result = vote([reply] * 2, Structured(Invoice), context="A lake.")
    assert result.abstain_reason == "not_in_context"


def test_with_passages_the_enforced_schema_has_a_way_out():
    class Count(BaseModel):
        model_config = ConfigDict(extra="forbid")
        n: int

    structured = Structured(Count)
    assert list(structured.reply_schema(reasoning=True, grounded=True)["properties"]) == [
        "NOT_IN_CONTEXT",
        "n",
    ]
    assert list(structured.reply_schema(reasoning=True, grounded=False)["properties"]) == ["n"]
    declined, answered = (
        vote([f'{{"NOT_IN_CONTEXT": {flag}, "n": 0}}'] * 2, structured, context="A lake.")
        for flag in ("true", "false")
    )
    assert (declined.abstain_reason, answered.answer) == ("not_in_context", Count(n=0))


def test_one_missing_field_does_not_discard_the_others():
    reply = '{"vendor": "Acme", "total": 12, "note": "NOT_IN_CONTEXT"}'
    assert not Structured(Invoice).declines(Sample(text=reply))


def test_a_cut_off_reply_must_end_with_its_object():
    def read(text):
        return Structured(Invoice).read_sample(Sample(text=text, cut_off=True))

    assert read(f"```json\n{ACME}\n``").total == 12
    assert read(f"A first try: {ACME}. But the tax") is None


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (dict, None, "subclass of pydantic.BaseModel"),
        (Invoice(vendor="a", total=1), None, "not an instance"),
        (Invoice, ["totl"], "no field 'totl'. Choose from vendor, total, note"),
        (Invoice, [], "fields is empty"),
    ],
)
def test_refuses_bad_arguments(model, fields, message):
    with pytest.raises(ConfigError, match=message):
        Structured(model, fields=fields)


class Bill(BaseModel):
    total: int
    is_paid: bool = False


@pytest.mark.parametrize(
    ("reply", "bill"),
    [
        ('{"total": 5, "Is Paid": true}', Bill(total=5, is_paid=True)),
        ('{"Total": 5}', Bill(total=5)),
        ('{"total": 5, "Total": 6}', Bill(total=5)),
        ('{"total": 5 /* in all */}', Bill(total=5)),
        ('{"total": 5}\nWait, that\'s wrong.', None),
        ('Either {"total": 5} or maybe {"total": 6}', None),
    ],
)
def test_a_respelled_key_counts_and_a_doubted_object_does_not(reply, bill):
    assert Structured(Bill).read(reply) == bill
