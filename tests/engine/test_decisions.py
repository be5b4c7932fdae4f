import pytest

from tests.support.scripted import Scripted
from votive import (
    Cascade,
    EntropySelection,
    Lead,
    MajorityVote,
    Question,
    Sample,
    Text,
    ToolCall,
    Voter,
)

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("refund", "escalate")]


def call(name, **arguments):
    return Sample(text="", temperature=0.7, tool_calls=[ToolCall(name=name, arguments=arguments)])


def vote(replies, strategy=None, **question):
    strategy = strategy or MajorityVote(len(replies))
    return Voter(Scripted(replies), strategy=strategy).ask(Question("Help me.", **question))


def test_a_split_majority_keeps_its_action_against_a_united_minority():
    refunds = [call("refund", order=order) for order in (7, 7, 8, 9)]
    result = vote([call("escalate", order=7)] * 3 + refunds, tools=TOOLS)
    assert result.answer == [{"name": "refund", "arguments": {"order": 7}}]
    assert result.confidence == pytest.approx(3 / 9)


def test_plain_replies_that_differ_still_outvote_a_tool_call():
    replies = [call("refund", order=7)] * 2 + ["Answer: Paris", "Answer: Rome", "I don't know."]
    result = vote(replies, tools=TOOLS)
    assert not result.winner.tool_calls
    assert result.confidence == pytest.approx(2 / 7)


def test_a_rare_call_does_not_win_over_replies_that_cannot_be_read():
    replies = ["Maybe Paris, or maybe Rome."] * 3 + [call("refund", order=7)]
    result = vote(replies, tools=TOOLS, answer=Text())
    assert (result.abstain_reason, result.winner, result.confidence) == ("unreadable", None, 0)


def test_the_vote_goes_on_until_the_action_is_settled_too():
    replies = [call("refund", order=7)] * 2 + ["Answer: Paris"] + [call("refund", order=7)] * 9
    result = vote(replies, MajorityVote(12, stop=Lead(3)), tools=TOOLS)
    assert len(result.samples) == 5  # 4 to 1


@pytest.mark.parametrize(
    "refusal",
    [
        "I don't know.",
        "I'm sorry, but I can't share that.",
        Sample(text="No.", temperature=0.7, refused=True),
    ],
)
def test_declining_wins_and_stops_the_vote(refusal):
    result = Voter(Scripted([refusal] * 5 + ["Answer: SAVE20"])).ask("Any discount?")
    assert (result.abstain_reason, result.answer, len(result.samples)) == ("declined", None, 5)
    assert result.text == getattr(refusal, "text", refusal)
    assert result.candidates[0].declined


def test_the_ways_of_giving_no_answer_do_not_split_their_votes():
    replies = ["Answer: 1823"] * 3 + ["NOT_IN_CONTEXT"] * 2 + ["I don't know."] * 2
    result = vote(replies, context="The lake is deep.")
    assert (result.abstain_reason, result.text) == ("not_in_context", "NOT_IN_CONTEXT")
    assert [candidate.votes for candidate in result.candidates] == [4, 3]


def test_a_round_with_nothing_readable_ends_the_vote_and_names_the_cause():
    thinking_only = Sample(text="", reasoning="It is 84.", temperature=0.7)
    result = Voter(Scripted([thinking_only])).ask("How many?")
    assert (result.stop_reason, len(result.samples)) == ("unreadable_round", 5)
    assert "reasoning_content" in result.warnings[0].message


@pytest.mark.parametrize("strategy", [EntropySelection(stop=Lead(10)), Cascade(16, stop=Lead(5))])
def test_an_unreadable_model_is_dropped_while_the_others_go_on(strategy):
    models = [Scripted([""], "empty"), Scripted(["Answer: a"], "good")]
    result = Voter(models, strategy=strategy).ask("Which?")
    assert (result.answer, result.models[0].samples) == ("a", 5)


def test_replies_that_were_already_drawn_vote_and_are_not_asked_for_again():
    model = Scripted(["Answer: a"])
    given = [Sample(text="Answer: b", temperature=0.7)]
    result = Voter(model, strategy=MajorityVote(4)).ask(Question("Which?", samples=given))
    assert [candidate.votes for candidate in result.candidates] == [3, 1]
    assert ([draw.n for draw in model.draws], result.warnings) == ([3], ())
