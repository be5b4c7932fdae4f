import itertools
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.support.mixes import REASONS, TOOLS, call, calls, tool
from tests.support.openai_server import OpenAIServer
from tests.support.scripted import Scripted
from tests.support.verifiers import Capable, without_reasons
from votive import Lead, MajorityVote, Question, Sample, Voter


def vote(replies, tools=TOOLS, min_confidence=None, effect=without_reasons, **question):
    voter = Voter(
        Capable(replies, effect=effect),
        strategy=MajorityVote(len(replies)),
        min_confidence=min_confidence,
    )
    return voter.ask(Question("Help me.", tools=tools, **question))


def counts(*arguments, **question):
    return sorted(candidate.votes for candidate in vote(*arguments, **question).candidates)


def refunds(*orders):
    return [call("refund", order=o, reason=r) for o, r in zip(orders, REASONS, strict=False)]


def test_one_request_a_round_tells_that_wording_makes_no_difference():
    result = Voter(model := Capable(refunds(*[7] * 20))).ask(Question("Help me.", tools=TOOLS))
    assert (len(result.samples), result.confidence) == (5, pytest.approx(6 / 7))
    assert (len(model.prompts), result.not_compared) == (1, ())
    assert result.field_agreement["refund.reason"] == pytest.approx(6 / 7)
    assert "Refund an order." in model.prompts[0] and "Help me." in model.prompts[0]
    assert result.answer[0]["arguments"] == result.winner.tool_calls[0].arguments


def test_two_orders_half_each_stay_unsure():
    result = Voter(Capable(refunds(*[7, 9] * 10))).ask(Question("Help me.", tools=TOOLS))
    assert result.confidence == pytest.approx(0.5)


def test_agreement_is_reported_for_each_argument():
    pay = tool("pay", to="string", amount="number", note="string")
    made = [("Ann", 5, "rent"), ("Ann", 5.0, "for rent"), ("Ann", 6, "May rent")]
    replies = [call("pay", to=to, amount=amount, note=note) for to, amount, note in made]
    result = vote([*replies, "Answer: no"], [pay])
    assert result.field_agreement == pytest.approx(
        {"pay.to": 4 / 6, "pay.amount": 3 / 6, "pay.note": 2 / 6}
    )


@pytest.mark.parametrize(
    "noise",
    [
        call("refund", order="seven", reason="broken"),
        call("refund", order=True, reason="broken"),
        call("refund", reason="broken"),
        call("delete_account", user=1),
        calls(("refund", {"order": 7, "reason": "broken"}), ("wipe", {})),
        Sample(text="Answer: done", temperature=0.7, extra={"unreadable_tool_calls": ["{"]}),
    ],
)
def test_an_invalid_call_never_wins(noise):
    assert vote([noise] * 3 + refunds(8)).abstain_reason == "unreadable"
    result = vote([noise] * 3 + refunds(8), min_confidence=0)
    assert result.answer[0]["arguments"]["order"] == 8
    assert result.confidence == pytest.approx(2 / 6)


def test_a_rare_other_tool_does_not_win_because_the_usual_call_is_malformed():
    result = vote([call("refund", order="seven")] * 3 + [call("escalate", order=7)])
    assert (result.abstain_reason, result.winner) == ("unreadable", None)


def test_a_validator_takes_the_place_of_the_schema_and_cannot_change_the_call():
    class Refund(BaseModel):
        order: int

    def validate(arguments):
        if Refund(order=arguments.pop("order")).order < 0:
            raise ValueError("no such order")

    result = vote(refunds(-1, -1, -1, "7", 7), min_confidence=0, validators={"refund": validate})
    assert [candidate.votes for candidate in result.candidates] == [2]
    assert int(result.answer[0]["arguments"]["order"]) == 7


def test_a_faulty_schema_does_not_block_calls_and_no_reference_is_fetched():
    with OpenAIServer(lambda body, index: "") as server:
        odd = tool("act", a={"type": "whole"}, b={"$ref": f"{server.url}/b.json"}, required=[])
        assert counts([call("act", a=1), call("act", b=1), call("act", b=1)], [odd]) == [1, 2]
        assert not server.requests


def test_parallel_calls_are_equal_in_any_order_but_not_in_any_number():
    seven, nine = ("escalate", {"order": 7}), ("escalate", {"order": 9})
    assert counts([calls(seven, nine), calls(nine, seven), calls(seven, nine, nine)]) == [1, 2]


def test_calling_a_tool_once_or_twice_is_one_action():
    seven, nine = (("refund", {"order": n, "reason": "broken"}) for n in (7, 9))
    replies = [call("escalate", order=7)] * 3 + [calls(seven), calls(seven, nine)] * 2
    assert vote(replies).answer[0]["name"] == "refund"


def test_a_default_left_out_equals_the_default_given_at_any_depth():
    line = {"properties": {"sku": {}, "count": {"default": 1}, "note": {"type": "string"}}}
    order = tool("buy", items={"items": {"$ref": "#/$defs/Line"}}, gift={"default": False})
    order["function"]["parameters"]["$defs"] = {"Line": line}
    replies = [
        call("buy", items=[{"sku": "a", "note": "the red one"}, {"sku": "b"}]),
        call("buy", items=[{"sku": "b", "count": 1}, {"sku": "a", "note": "red"}], gift=False),
        call("buy", items=[{"sku": "b", "count": 2}, {"sku": "a"}]),
    ]
    result = vote(replies, [order], compare={"items": "unordered", "items.note": "ignore"})
    assert [candidate.votes for candidate in result.candidates] == [2, 1]
    assert result.not_compared == ("buy.items.note",)
    assert result.field_agreement == pytest.approx({"buy.items": 3 / 5, "buy.gift": 4 / 5})


@pytest.mark.parametrize(
    ("compare", "expected"),
    [
        (None, [1, 2]),
        ({"reason": "exact"}, [1, 1, 1]),
        ({"order": "ignore"}, [3]),
        ({"escalate.order": "ignore"}, [1, 2]),
        ({"order": "ignore", "refund.order": "exact"}, [1, 2]),
        ({"*": "exact"}, [1, 1, 1]),
        ({"*": "ignore", "order": "exact"}, [1, 2]),
    ],
)
def test_compare_overrides_the_default(compare, expected):
    assert counts(refunds(7, 7, 9), compare=compare) == expected


def lumps(item):
    """A careless judge, to whom all calls are the same. It still sets the control item apart."""
    return "name" in item


def test_equal_calls_and_calls_that_differ_in_a_typed_value_need_no_judge():
    model = Capable([call("refund", order=order, reason="Broken.") for order in (7, 7, 9)])
    Voter(model, strategy=MajorityVote(3)).ask(Question("Help me.", tools=TOOLS))
    assert model.prompts == []


@pytest.mark.parametrize(
    ("schema", "first", "second", "merged"),
    [
        ({"type": "integer"}, 7, 9, False),
        ({"type": "boolean"}, True, False, False),
        ({"enum": ["a", "b"]}, "a", "b", False),
        ({"type": "string", "format": "date"}, "2026-01-02", "2026-01-03", False),
        ({}, 7, None, False),
        ({}, [1, 2], [1, 2, 2], False),
        ({"prefixItems": [{}, {}]}, [1, 2], [2, 1], False),
        ({}, {"to": "Ann", "sum": 1}, {"to": "Ann", "sum": 2}, False),
        ({}, "SELECT 1", "SELECT 1;", True),
        ({}, "a note", None, True),
        ({}, [1, 2], [2, 1], True),
        ({}, ["late", "wet"], ["late and wet"], True),
    ],
)
def test_a_judge_weighs_strings_and_order_but_cannot_merge_typed_values(
    schema, first, second, merged
):
    replies, tools = [call("act", a=first), call("act", a=second)], [tool("act", a=schema)]
    assert counts(replies, tools, effect=lumps) == ([2] if merged else [1, 1])
    assert counts(replies, tools, effect=lumps, compare={"a": "meaning"}) == [2]
    assert counts(replies, tools, effect=lumps, compare={"a": "exact"}) == [1, 1]


@pytest.mark.parametrize("name", ["body", "reason", "answer", "inhalt"])
def test_the_name_of_an_argument_decides_nothing(name):
    said = ["We will refund $10.", "You get $10 back.", "We will refund $90."]
    replies, tools = [call("send", **{name: text}) for text in said], [tool("send", **{name: {}})]
    assert counts(replies, tools, effect=lambda item: str(re.findall(r"\$\d+", item))) == [1, 2]


def test_later_rounds_join_earlier_candidates_in_any_order_of_arrival():
    for orders in set(itertools.permutations([7, 7, 7, 9])):
        voter = Voter(Capable(refunds(*orders * 3)), strategy=MajorityVote(12, stop=Lead(6)))
        result = voter.ask(Question("Help me.", tools=TOOLS))
        assert len(result.rounds) > 1
        assert [c.answer[0]["arguments"]["order"] for c in result.candidates] == [7, 9]


@pytest.mark.parametrize("judge", [Scripted, lambda r: Capable(r, effect=lambda item: 0)])
def test_with_no_verdict_strings_differ_and_the_first_call_of_the_usual_tool_is_returned(judge):
    replies = [call("escalate", order=7)] * 2 + refunds(7, 7, 7) + [refunds(7, 9)[1]] * 2
    result = Voter(judge(replies), strategy=MajorityVote(7)).ask(Question("Help.", tools=TOOLS))
    assert result.answer == [{"name": "refund", "arguments": replies[2].tool_calls[0].arguments}]
    assert result.confidence == pytest.approx(2 / 9)
    assert {"judge_failed", "judge_unreliable"} & {warning.code for warning in result.warnings}


def test_a_judge_that_cannot_do_it_is_asked_once():
    model = Capable(refunds(*[7] * 20), effect=lambda item: 0)
    assert len(Voter(model).ask(Question("Help me.", tools=TOOLS)).rounds) > len(model.prompts) == 1


def test_arguments_are_compared_as_the_tool_receives_them():
    class Remove(BaseModel):
        path: Path
        force: bool = False

    replies = [call("rm", path="tmp/a.log", force="true"), call("rm", path="./tmp/a.log", force=1)]
    remove = [tool("rm", path="string", force="boolean")]
    assert counts(replies, remove, validators={"rm": Remove.model_validate}) == [2]


def test_a_function_gives_the_key_once_for_each_value_and_its_error_is_noise():
    seen = []

    def value_of(text):
        seen.append(text)
        return sum(map(int, text.split("+")))

    replies = [call("add", sum=text) for text in ("1+2", "2+1", "1+2", "4", "four")]
    result = vote(replies, [tool("add", sum="string")], effect=lumps, compare={"sum": value_of})
    assert [candidate.votes for candidate in result.candidates] == [3, 1]
    assert seen == ["1+2", "2+1", "4", "four"]
    assert "reader_failed" in {warning.code for warning in result.warnings}


def test_a_recording_holds_the_verdicts_and_takes_a_function(tmp_path):
    questions = [Question("Help me.", tools=TOOLS, compare={"order": abs})]
    first, second = Capable(refunds(*[7, -7] * 10)), Capable([])
    made, resumed = (Voter(m).ask_many(questions, record=tmp_path / "r") for m in (first, second))
    assert made[0].confidence == resumed[0].confidence == pytest.approx(6 / 7)
    assert second.prompts == second.draws == []


def test_arguments_nested_without_end_are_noise():
    deep = {}
    for _ in range(100):
        deep = {"a": deep}
    assert counts([call("act", a=deep), call("act", a=1)], [tool("act", a={})]) == [1]
