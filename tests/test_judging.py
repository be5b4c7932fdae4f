import json
from typing import Annotated, Literal

import pytest

from votive.backends.parameters import response_formats
from votive.judging import Items, Labels, Verdict, judge_each, judge_groups, synonyms

ITEMS = Items(["tea", "milk", "chai"], seed="drinks", controls=["a brick"])
TEA, MILK, CHAI = ITEMS.labels
BRICK = ITEMS.control
RIGHT = {TEA: "hot", BRICK: "no_drink", MILK: "cold", CHAI: "hot"}
ENTRIES = [{"label": label, "kind": kind} for label, kind in RIGHT.items()]
LIST = json.dumps(ENTRIES)


class Drink(Verdict):
    kind: Annotated[Literal["hot", "cold", "no_drink"], synonyms(hot=["piping hot"])]
    risk: int | None = None


class Menu(Verdict):
    season: str
    sold_out: Labels = ()


def answered(steps, reply):
    next(steps)
    with pytest.raises(StopIteration) as end:
        steps.send(reply)
    return end.value.value


def each(items=ITEMS):
    return judge_each(
        "", items, Drink, right_on_control=lambda found: found.kind == "no_drink", overall=Menu
    )


def kinds(reply):
    judged = answered(each(), reply)
    return [found and found.kind for found in judged.verdicts], judged.failure


def groups(reply):
    judged = answered(judge_groups("", ITEMS, overall=Menu), reply)
    numbers = judged.verdicts
    return [None if n is None else numbers.index(n) for n in numbers], judged.failure


@pytest.mark.parametrize(
    "reply",
    [
        LIST,
        json.dumps({"verdicts": ENTRIES}, indent=2),
        json.dumps(RIGHT),
        json.dumps({"result": {label: {"Kind": kind} for label, kind in RIGHT.items()}}),
        "\n".join(map(json.dumps, ENTRIES)),
        "\n".join(f'**{label}**: {{"kind": "{kind}"}}' for label, kind in RIGHT.items()),
        f"Here's my view [see below] {{:\n```json\n{LIST}\n```\nI hope that helps!",
        f'{LIST}<think>{{"{TEA}": "cold"}}</think>',
        f'At first {{"{TEA}": "cold"}}, but then: {LIST}',
        repr(ENTRIES),
        LIST[:-1] + ",]",
        LIST[:-1],
        LIST.replace(f'"{TEA}"', TEA),
        LIST.replace('"label": "', '"item": "Item '),
        LIST.replace('"hot"', '"Piping-hot."').replace("no_drink", "No drink"),
        LIST.replace('"kind"', f'"why": "unlike {{{MILK}] it is", "risk": "low", "kind"'),
    ],
)
def test_verdicts_are_read_however_they_are_wrapped(reply):
    assert kinds(reply) == (["hot", "cold", "hot"], None)


@pytest.mark.parametrize("malformed", ['"tepid"', "null", '"co"ld"', "cold milk", '["cold"'])
def test_a_malformed_verdict_costs_no_other(malformed):
    reply = json.dumps({"verdicts": ENTRIES}).replace('"cold"', malformed)
    assert kinds(reply) == (["hot", None, "hot"], "partial")


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (None, "no_reply"),
        ("They all look fine.", "unreadable"),
        ('[{\\"a' * 20_000, "unreadable"),
        (LIST.replace(BRICK, "Z99"), "unreadable"),
        (LIST.replace("no_drink", "hot"), "control"),
    ],
    ids=["fails", "prose", "loops", "skips the control", "passes the control"],
)
def test_no_verdict_stands_without_the_right_one_on_the_control(reply, failure):
    assert kinds(reply) == ([None] * 3, failure)


@pytest.mark.parametrize(
    "form",
    [
        '[["{tea}", "{chai}"], ["{brick}"], ["{milk}"]]',
        '{{"groups": [[{tea}, {chai}], [{brick}], "{milk}"]}}',
        '{{"hot": ["{tea}", "{chai}"], "cold": ["{milk}"], "other": ["{brick}"]}}',
        '[{{"labels": ["{tea}", "{chai}"]}}, {{"labels": ["{milk}"]}}, {{"labels": ["{brick}"]}}]',
        "1. [{tea}, {chai}]\n2. [{milk}]\n3. [{brick}]",
        "Not [[{tea}, {milk}], [{chai}], [{brick}]] but [[{tea}, {chai}], [{milk}], [{brick}]].",
        "[[{tea}, {chai}], [{milk}], [{brick}]], as [{tea}, {milk}] differ.",
    ],
)
def test_groups_are_read_however_they_are_wrapped(form):
    assert groups(form.format(tea=TEA, milk=MILK, chai=CHAI, brick=BRICK)) == ([0, 1, 0], None)


def test_an_item_in_two_groups_joins_neither():
    assert groups(json.dumps([[TEA, CHAI, MILK], [MILK], [BRICK]])) == ([0, None, 0], "partial")


def test_a_control_with_company_discards_the_groups():
    assert groups(json.dumps([[TEA, CHAI], [MILK, BRICK]])) == ([None] * 3, "control")


def test_the_fields_of_the_whole_request_are_not_taken_for_a_group():
    reply = {"season": "May", "sold_out": [MILK, CHAI], "groups": [[TEA, CHAI], [MILK], [BRICK]]}
    judged = answered(judge_groups("", ITEMS, overall=Menu), json.dumps(reply))
    assert (judged.verdicts, judged.overall.season) == ([0, 1, 0], "May")
    assert judged.overall.sold_out == (MILK, CHAI)


def test_the_schema_suits_a_strict_mode_and_is_the_same_for_any_items():
    many = Items(["tea"] * 2000, seed=0, controls=["a brick"])
    small, large = next(each()), next(each(many))
    assert response_formats(json.dumps(small.schema))[0]["json_schema"]["strict"]
    assert small.schema == large.schema
    assert small.reply_tokens < 1000 < 2000 * 20 < large.reply_tokens
    assert len(set(many.labels)) == 2000
