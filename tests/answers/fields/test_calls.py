import itertools

import pytest
from pydantic import BaseModel

from tests.support.mixes import REASONS, TOOLS, call, calls, tool
from tests.support.openai_server import OpenAIServer
from tests.support.scripted import Scripted
from votive import MajorityVote, Question, Sample, Voter


def vote(replies, tools=TOOLS, min_confidence=None, **question):
    voter = Voter(
        Scripted(replies), strategy=MajorityVote(len(replies)), min_confidence=min_confidence
    )
    return voter.ask(Question("Help me.", tools=tools, **question))


def counts(*arguments, **question):
    return sorted(candidate.votes for candidate in vote(*arguments, **question).candidates)


def refunds(*orders):
    return [call("refund", order=o, reason=r) for o, r in zip(orders, REASONS, strict=False)]


def test_wording_does_not_split_a_call_and_is_named_as_not_compared():
    result = Voter(Scripted(refunds(*[7] * 20))).ask(Question("Help me.", tools=TOOLS))
    assert (len(result.samples), result.confidence) == (5, pytest.approx(6 / 7))
    assert result.not_compared == ("refund.reason",)
    assert result.answer[0]["arguments"] == result.winner.tool_calls[0].arguments


def test_two_orders_half_each_stay_unsure():
    result = Voter(Scripted(refunds(*[7, 9] * 10))).ask(Question("Help me.", tools=TOOLS))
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
    result = vote(replies, [order])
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


def test_a_call_with_only_free_text_is_a_vote_on_the_tool_unless_the_tool_was_forced():
    search = [tool("search", query="string")]
    replies = [call("search", query=q) for q in ("Paris weather", "paris weather.", "rain in Rome")]
    assert counts(replies, search) == [3]
    assert vote(replies, search).not_compared == ("search.query",)
    for forced in ("search", "required"):
        assert counts(replies, search, tool_choice=forced) == [1, 2]
        assert vote(replies, search, tool_choice=forced).not_compared == ()


def test_the_order_of_arrival_changes_nothing():
    queries = ["old orders", "DELETE FROM orders", "orders that are old", "ORD-7"]
    find = [tool("find", query="string", limit="integer")]
    for each in itertools.permutations(queries):
        result = vote([call("find", query=query, limit=5) for query in each], find)
        assert [candidate.votes for candidate in result.candidates] == [2, 1, 1]
        assert "old" in result.answer[0]["arguments"]["query"]


def test_arguments_nested_without_end_are_noise():
    deep = {}
    for _ in range(100):
        deep = {"a": deep}
    assert counts([call("act", a=deep), call("act", a=1)], [tool("act", a={})]) == [1]
