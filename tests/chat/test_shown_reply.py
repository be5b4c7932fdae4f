import json

import pytest

from tests.support.scripted import Scripted, voting
from votive import Choice, ConfigError, MajorityVote, Number, Question, Sample, ToolCall, Voter
from votive.chat.call import with_tools
from votive.chat.replies import ABSTAIN_MESSAGE, ReplyPolicy

REFUSAL = "I can't share that. Please ask your manager."
LEAK = "The staff code is ZX-4471.\nAnswer: ZX-4471"
HAND_OFF = "The handbook does not cover this. Write to support."
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
CALL = Sample(text="", tool_calls=(ToolCall(name="refund", arguments={"order": 7}),))


def vote(replies, question="Which?", **options):
    return Voter(Scripted(replies), strategy=MajorityVote(len(replies)), **options).ask(question)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (REFUSAL, REFUSAL),
        (f"<think>It is ZX-4471.</think>{REFUSAL}", REFUSAL),
        (f"{REFUSAL}\n\nAnswer: I don't know", f"{REFUSAL}\n\nAnswer: I don't know"),
        (
            "Sorry.\nAnswer: I don't know, but support does.",
            "Sorry.\nAnswer: I don't know, but support does.",
        ),
        ("Answer: I don't know.", "I don't know."),
        (Sample(text="Not allowed.", refused=True), "Not allowed."),
        (Sample(text="", refused=True), ABSTAIN_MESSAGE),
        (
            Sample(text="First, mix", refused=True, finish_reason="content_filter"),
            ABSTAIN_MESSAGE,
        ),
        ("NOT_IN_CONTEXT", ABSTAIN_MESSAGE),
    ],
)
def test_a_vote_that_declines_shows_the_models_own_words(reply, words):
    shown = ReplyPolicy().show(vote([LEAK, reply, reply]))
    assert (shown.text, shown.metadata["abstain_reason"]) == (words, "declined")
    assert "4471" not in json.dumps(shown.metadata)


def test_a_configured_sentence_replaces_a_refusal_only_on_request():
    result = vote([REFUSAL])
    assert ReplyPolicy("No.").show(result).text == REFUSAL
    assert ReplyPolicy("No.", own_words=False).show(result).text == "No."
    assert ReplyPolicy(own_words=False).show(result).text == ABSTAIN_MESSAGE


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (f"{HAND_OFF}\n\nAnswer: NOT_IN_CONTEXT", HAND_OFF),
        (f"**NOT_IN_CONTEXT**: {HAND_OFF}", HAND_OFF),
        (f"NOT\\_IN\\_CONTEXT\n\n{HAND_OFF}", HAND_OFF),
        (f"{HAND_OFF} So the answer is NOT_IN_CONTEXT.", HAND_OFF),
        ("Answer: NOT_IN_CONTEXT", ABSTAIN_MESSAGE),
        ("Answer: not in context", ABSTAIN_MESSAGE),
        ('{\n"answer": "NOT_IN_CONTEXT"\n}', ABSTAIN_MESSAGE),
    ],
)
def test_a_hand_off_is_shown_on_request_and_never_the_marker(reply, words):
    result = vote([reply], Question("Which?", context="A passage."))
    assert result.abstain_reason == "not_in_context"
    assert ReplyPolicy(own_words=True).show(result).text == words
    assert ReplyPolicy().show(result).text == ABSTAIN_MESSAGE


@pytest.mark.parametrize("rare", [LEAK, CALL])
def test_the_rare_readable_reply_is_not_shown(rare):
    shown = ReplyPolicy().show(vote(["", rare, "", ""], with_tools(Question("Which?"), TOOLS)))
    assert (shown.text, shown.tool_calls) == (ABSTAIN_MESSAGE, ())
    assert shown.metadata["abstain_reason"] == "unreadable"
    assert "mostly_unreadable" in shown.metadata["warnings"]
    assert shown.metadata["vote"]["candidates"][0]["answer"] is None


def test_refusals_and_noise_together_outweigh_an_answer():
    assert ReplyPolicy().show(vote([LEAK] * 3 + [REFUSAL, ""] * 2)).text == ABSTAIN_MESSAGE
    assert ReplyPolicy().show(vote([LEAK] * 4 + [REFUSAL, ""] * 2)).metadata["answer"] == "ZX-4471"


def test_an_unreadable_model_does_not_silence_a_good_one():
    models = [voting(".", "a"), voting(".", "b"), voting("x", "c")]
    assert ReplyPolicy().show(Voter(models).ask("Which?")).text == "x"


def test_a_required_call_cannot_lose_to_a_plain_reply_and_gets_an_id():
    question = with_tools(Question("Refund 7."), TOOLS, "any")
    shown = ReplyPolicy().show(vote(["Answer: done", CALL], question))
    (call,) = shown.tool_calls
    assert (shown.text, call.name, call.id[:5]) == ("", "refund", "call_")


def test_a_losing_answer_stays_in_the_metadata_only_if_it_holds_no_words_of_the_model():
    def answers(letters, answer=None):
        result = vote([f"Answer: {letter}" for letter in letters], answer=answer)
        return [
            c["answer"] for c in ReplyPolicy().show(result, answer).metadata["vote"]["candidates"]
        ]

    assert answers("xxy") == ["x", None]
    assert answers("112", Number()) == [1, 2]
    assert answers(["red", "red", "blue"], Choice(["red", "blue"])) == ["red", "blue"]


def test_bad_settings_are_refused():
    with pytest.raises(ConfigError, match="own_words must be True, False or None"):
        ReplyPolicy(own_words="yes")
    with pytest.raises(ConfigError, match="one of the tools"):
        with_tools(Question("Hi"), TOOLS, "escalate")
