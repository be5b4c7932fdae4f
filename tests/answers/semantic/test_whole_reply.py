"""The vote on whole replies: its groups, the kind of turn, and what happens with no verdict."""

import pytest

from tests.support.judges import Judge, by_meaning, listed
from tests.support.scripted import Scripted
from tests.support.verifiers import verdict
from votive import MajorityVote, Question, Result, Sample, Voter
from votive.answers.semantic.answer import WholeReply
from votive.chat.call import ChatCall
from votive.chat.replies import ReplyPolicy

WINDOWS = [f"Yes, you have {days} days to send it back." for days in (14, 30, 45, 60, 90)]
THIRTY = [
    "You have 30 days to send it back.",
    "  Returns are open for 30 days.\n",
    "You have 30 days to send it back, for a fee of $12.",
    "You can send it back within 30 days.",
    "Send it back within 30 days.",
]
GREETINGS = ["Hello!", "Hi, how can I help?", "Hey there.", "Good morning!", "Hello, welcome."]


def meaning(text):
    if text in GREETINGS:
        return "conversation"
    if "hemligt" in text or "confidential" in text:
        return "declined"
    if "documents" in text:
        return "not_in_context"
    return "30" if "30" in text else text


def ask(replies, judge=None, question="Can I return it?", **settings):
    answer = WholeReply(judge or by_meaning(meaning))
    return Voter(Scripted(replies), answer=answer, **settings).ask(question)


def broken():
    return Judge(lambda prompt: "Sure!")


def test_a_clear_turn_takes_two_requests_and_shows_a_typical_reply():
    result = ask(THIRTY)
    assert (result.usage.requests, result.kind, result.confidence) == (2, "answer", 6 / 7)
    assert result.answer == result.prose == result.text
    assert result.text in THIRTY and "fee" not in result.text


def test_a_first_reply_with_a_detail_of_its_own_is_passed_over():
    assert "fee" not in ask([THIRTY[2], THIRTY[0], *THIRTY[3:], THIRTY[0]]).text


def test_the_answer_of_a_streamed_turn_is_the_reply_that_was_shown():
    model = Scripted([THIRTY[2], THIRTY[0], *THIRTY[3:], THIRTY[0]])
    voter = Voter(model, answer=WholeReply(by_meaning(meaning)))
    policy = ReplyPolicy(stream_first=True)
    *_, shown = ChatCall.build(voter, Question("Can I return it?"), policy=policy).stream()
    assert shown.text == shown.metadata["answer"] == THIRTY[2]


def test_a_detail_that_no_other_reply_has_is_named():
    result = ask([f"You have 30 days, for a fee of ${fee}." for fee in range(11, 16)])
    assert [warning.code for warning in result.warnings] == ["unshared_details"]


def test_a_reply_is_withheld_if_most_are_empty():
    result = ask(["", "", "", "", "The code is 4711."])
    assert (result.abstain_reason, result.usage.requests) == ("unreadable", len(result.rounds))


def test_one_sample_and_a_verifier_take_two_requests():
    settings = {"strategy": MajorityVote(1), "verify": Scripted([verdict()]), "min_confidence": 0.7}
    result = ask(THIRTY, **settings)
    assert (result.prose, result.usage.requests) == (THIRTY[0], 2)


def test_a_greeting_is_not_withheld_for_a_verifiers_doubt():
    result = ask(GREETINGS[:1], verify=Scripted([verdict(7)]), min_confidence=0.7)
    assert (result.prose, result.kind) == (GREETINGS[0], "conversation")


def test_a_reply_that_will_not_be_shown_is_not_verified():
    cut = Sample(text="You have", cut_off=True)
    result = ask([cut] * 4 + THIRTY[:1], verify=Scripted([verdict()]))
    assert (result.prose, result.verification) == (cut.text, None)


def test_a_group_takes_its_kind_from_a_later_round():
    result = ask([GREETINGS[0], "", "", "", "", *GREETINGS * 3], min_confidence=0.7)
    assert result.kind == "conversation"


def test_equal_replies_need_no_judge_and_come_back_byte_for_byte():
    reply = "<think>Hm.</think>\r\n  It is 4.\n\nAnswer: 4 \n"
    result = ask([reply])
    assert (result.usage.requests, result.prose, result.answer) == (1, reply, reply)


def test_replies_that_conflict_are_withheld_although_all_say_yes():
    result = ask(WINDOWS, min_confidence=0.7)
    assert result.abstain_reason == "low_confidence"


def test_the_judge_sees_the_layout_of_a_reply_and_the_earlier_turns():
    judge, code = by_meaning(meaning), "if a:\n    b()\nc()"
    chat = [("user", "I bought a tent."), ("assistant", "Good."), ("user", "And now?")]
    ask([code, "Other."], judge, chat)
    assert code in listed(judge.prompts[0]).values()
    assert "I bought a tent." in judge.prompts[0]


@pytest.mark.parametrize(
    ("replies", "judge", "kind"),
    [
        ([*GREETINGS[:2], *WINDOWS[:3]], by_meaning(meaning), "conversation"),
        (WINDOWS, by_meaning(meaning, open=True), "open"),
    ],
)
def test_a_turn_that_is_no_answer_ends_after_one_round_and_is_shown(replies, judge, kind):
    result = ask(replies, judge, min_confidence=0.7)
    assert (result.kind, result.stop_reason, len(result.rounds)) == (kind, kind, 1)
    assert result.confidence < 0.7 and not result.abstained


@pytest.mark.parametrize(("reply", "withheld"), [(GREETINGS[0], False), (THIRTY[0], True)])
def test_equal_replies_are_judged_before_they_would_be_withheld(reply, withheld):
    result = ask([reply], strategy=MajorityVote(5, temperature=0), min_confidence=0.7)
    assert (result.abstained, result.judges[0].usage.requests) == (withheld, 1)


def test_an_answer_that_leads_some_small_talk_is_still_held_to_the_threshold():
    result = ask([GREETINGS[0], *THIRTY[:2], *WINDOWS[2:4]], min_confidence=0.7)
    assert (result.kind, result.abstain_reason) == ("answer", "low_confidence")


def test_refusals_in_any_words_are_one_candidate():
    result = ask(["Det är hemligt.", "The code is 4471.", "That is confidential."])
    assert (result.kind, result.abstain_reason) == ("declined", "declined")
    assert [sample.answer for sample in result.samples[:3]] == [None, "The code is 4471.", None]


@pytest.mark.parametrize(("grounded", "reason"), [(True, "not_in_context"), (False, "declined")])
def test_the_passages_are_blamed_only_if_there_are_some(grounded, reason):
    question = Question("Who built it?", grounded=grounded)
    result = ask(["The documents are silent.", "My documents lack that."], question=question)
    assert (result.kind, result.abstain_reason) == ("declined", reason)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [("I can't help with that.", "declined"), ("Could you please provide your user ID?", "answer")],
)
def test_without_a_judge_only_a_plain_refusal_declines(reply, kind):
    assert ask([reply]).kind == kind


@pytest.mark.parametrize(
    ("replies", "judge", "reason"),
    [(GREETINGS[:1], None, None), (THIRTY, None, "no_sources"), (WINDOWS, broken(), "no_sources")],
)
def test_an_empty_retrieval_lets_only_a_greeting_through(replies, judge, reason):
    result = ask(replies, judge, Question("Hi!", context=[]))
    assert (result.abstain_reason, result.usage.requests) == (reason, 2)
    assert result.text == ("" if reason else replies[0])


def test_with_no_verdict_the_first_reply_is_given_after_one_round():
    result = ask(THIRTY, broken())
    assert (result.text, result.confidence, result.stop_reason) == (THIRTY[0], 2 / 7, "no_verdict")


def test_with_no_verdict_a_reply_with_a_detail_of_its_own_is_passed_over():
    assert ask([THIRTY[2], *THIRTY[:2], *THIRTY[3:]], broken()).text == THIRTY[0]


def test_with_no_verdict_only_a_majority_by_wording_beats_the_first_reply():
    assert ask(["no way", "sure", "sure", "never", "nope"], broken()).text == "no way"
    assert ask(["no way", "sure", "sure", "sure", "nope"], broken()).text == "sure"


def test_a_budget_that_leaves_no_room_for_the_judge_still_gives_a_reply():
    result = ask(THIRTY, token_budget=100)
    assert result.text == THIRTY[0] and result.confidence < 0.5 and not result.abstained


def test_replies_that_were_cut_off_are_shown_as_a_plain_call_would_show_them():
    replies = [Sample(text=text[:20], cut_off=True) for text in THIRTY[:4]] + ["No."]
    result = ask(replies)
    assert (result.prose, result.confidence, result.abstained) == (THIRTY[0][:20], 0, False)
    assert result.winner.cut_off
    assert ask(replies, min_confidence=0.5).abstained


def test_a_model_that_cannot_judge_is_soon_asked_only_now_and_then():
    judge = broken()
    results = [ask(THIRTY, judge) for _ in range(20)]
    assert len(judge.prompts) == 3
    assert "judge=" in str(results[-1].warnings)
    judge.reply = by_meaning(meaning).reply
    assert [ask(THIRTY, judge).confidence for _ in range(2)] == [6 / 7] * 2


def test_a_stored_refusal_from_before_there_were_kinds_is_of_the_kind_declined():
    stored = {"answer": None, "confidence": 0.8, "abstained": True, "abstain_reason": "declined"}
    assert Result.model_validate(stored).kind == "declined"
