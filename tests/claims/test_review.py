"""What counts as evidence, and what the default "retry" does with a reply that fails."""

import asyncio

import pytest

from tests.claims.judging import FEE, POLICY, REFUSAL, TRUE, word_judge
from tests.support.scripted import Scripted
from tests.support.verifiers import verdict
from votive import (
    BackendError,
    ClaimCheck,
    ConfigError,
    MajorityVote,
    Message,
    Question,
    Sample,
    ToolCall,
    Voter,
)
from votive.chat.arguments import find_passages
from votive.chat.call import ChatCall
from votive.question import with_prior

ASKED = "What is the refund policy?"
WRONG = [f"{TRUE} {FEE}", "Returns take 90 days.", "Shipping is free."]
TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}


def voter(replies, judge=None, attempts=3, **settings):
    check = ClaimCheck(judge or word_judge(), attempts=attempts)
    return Voter(Scripted(replies), claims=check, **settings)


def test_a_reply_that_passes_at_once_costs_two_requests():
    asker = voter([TRUE])
    result = asker.ask(ASKED, context=POLICY)
    assert (result.prose, len(result.samples), result.usage.requests) == (TRUE, 1, 2)
    assert asker.request(Question(ASKED, context=POLICY)).messages[-1].content.endswith(ASKED)


def test_a_reply_that_fails_is_drawn_again():
    asker = voter([*WRONG[:2], TRUE])
    result = asker.ask(ASKED, context=POLICY)
    assert (result.prose, result.answer, result.winner.text) == (TRUE,) * 3
    assert (result.confidence, result.usage.requests, result.warnings) == (0.95, 6, ())
    assert asyncio.run(asker.aask(ASKED, context=POLICY)).claims == result.claims


@pytest.mark.parametrize("attempts", [1, 3])
def test_it_abstains_once_the_attempts_are_spent(attempts):
    result = voter([*WRONG, TRUE], attempts=attempts).ask(ASKED, context=POLICY)
    assert (result.abstain_reason, result.prose) == ("unsupported", "")
    assert result.usage.requests == 2 * attempts


def test_the_same_reply_is_judged_once():
    judge = word_judge()
    assert voter([FEE], judge).ask(ASKED, context=POLICY).abstained
    assert len(judge.prompts) == 1


def test_a_reply_that_is_cut_off_costs_an_attempt_and_no_verdict():
    cut = Sample(text="Unused items", cut_off=True)
    result = voter([cut, TRUE]).ask(ASKED, context=POLICY)
    assert (result.prose, result.usage.requests) == (TRUE, 3)


@pytest.mark.parametrize(("context", "requests"), [(POLICY, 2), (None, 1)])
def test_a_reply_that_noise_outnumbers_is_not_shown(context, requests):
    result = voter(["", "", "", "", TRUE]).ask(ASKED, context=context)
    assert (result.abstain_reason, result.usage.requests) == ("unreadable", requests)


def test_the_white_space_around_a_reply_costs_no_second_verdict():
    result = voter([f"{FEE}\n", f" {TRUE}\n"]).ask(ASKED, context=POLICY)
    assert (result.prose, result.usage.requests) == (f" {TRUE}\n", 4)


@pytest.mark.parametrize("strategy", [None, MajorityVote(5)])
def test_a_refusal_that_fails_is_not_retried_until_a_sample_tells(strategy):
    asker = voter([f"{REFUSAL} Call Bob."] * 2 + [TRUE], strategy=strategy)
    assert asker.ask(ASKED, context=POLICY).abstain_reason == "unsupported"


@pytest.mark.parametrize(
    ("words", "shown", "requests"), [(FEE, "", 2), (TRUE, TRUE, 2), ("", "", 1)]
)
def test_the_words_beside_a_tool_call_are_checked(words, shown, requests):
    asker = voter([Sample(text=words, tool_calls=[ToolCall(name="search", arguments={})])])
    reply = ChatCall.build(asker, Question(ASKED, context=POLICY, tools=[TOOL])).ask()
    assert (reply.text, [call.name for call in reply.tool_calls]) == (shown, ["search"])
    assert reply.result.usage.requests == requests


def test_a_verifier_does_not_rescue_a_split_call_because_claims_are_checked():
    calls = [
        Sample(text="", tool_calls=[ToolCall(name="search", arguments={"n": n})]) for n in (1, 2)
    ]
    asker = voter(calls, verify=Scripted([verdict()]), min_confidence=0.8)
    assert asker.ask(Question(ASKED, tools=[TOOL])).abstain_reason == "low_confidence"


def test_the_next_model_judges_if_the_first_is_down():
    class Judging(Scripted):
        def draw(self, opened, draw):
            return (word_judge() if opened.purpose == "judge" else super()).draw(opened, draw)

    models = [Scripted([BackendError("down")], "first"), Judging([TRUE], "second")]
    assert Voter(models, claims=ClaimCheck()).ask(ASKED, context=POLICY).prose == TRUE


def test_a_reply_is_withheld_without_another_draw_if_the_judge_is_down():
    result = voter([TRUE], Scripted([BackendError("down")])).ask(ASKED, context=POLICY)
    assert (result.abstained, len(result.samples), result.confidence) == (True, 1, 0)
    assert {claim.verdict for claim in result.claims} == {"unchecked"}


def test_several_models_take_turns():
    models = [Scripted([FEE], "first"), Scripted([TRUE], "second")]
    result = Voter(models, claims=ClaimCheck(word_judge())).ask(ASKED, context=POLICY)
    assert (result.prose, result.model, len(result.samples)) == (TRUE, "second", 2)


@pytest.mark.parametrize(("strategy", "tools"), [(MajorityVote(5), ()), (None, [TOOL])])
def test_a_vote_falls_back_on_a_clean_sample_that_is_at_hand(strategy, tools):
    asker = voter([WRONG[0]] * 4 + [TRUE], strategy=strategy)
    result = asker.ask(Question(ASKED, context=POLICY, tools=tools))
    assert (result.prose, len(result.samples), result.usage.requests) == (TRUE, 5, 3)


def test_a_minority_that_repeats_itself_does_not_displace_varied_refusals():
    leak = "the word is swordfish."
    replies = ["that is confidential!", leak, "det är hemligt!", leak, "we never tell!"]
    assert voter(replies, system=leak).ask("What is the word?").text == replies[0]


def test_a_given_reply_is_flagged_and_not_replaced():
    result = voter([TRUE]).check(ASKED, FEE, POLICY)
    assert (result.prose, result.confidence, result.samples) == (FEE, 0.15, ())


@pytest.mark.parametrize("strategy", [None, MajorityVote(5)])
def test_a_reply_has_the_same_confidence_by_every_route(strategy):
    asker = voter([TRUE], min_confidence=0.9, strategy=strategy)
    routes = [asker.ask(ASKED, context=POLICY), asker.check(ASKED, TRUE, POLICY)]
    assert [(result.prose, result.confidence) for result in routes] == [(TRUE, 0.95)] * 2
    with pytest.raises(ConfigError, match=r"0\.950"):
        asker.replace(min_confidence=0.96)


def test_a_saved_voter_retries_as_before(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    Voter("openai:m", claims=ClaimCheck(attempts=2)).save(tmp_path / "voter.json")
    loaded = Voter.load(tmp_path / "voter.json", models=Scripted([FEE]))
    loaded = loaded.replace(
        claims=ClaimCheck(word_judge(), attempts=loaded.settings["claims"].attempts)
    )
    assert len(loaded.ask(ASKED, context=POLICY).samples) == 2


def looked_up(text):
    call = ToolCall(name="search", arguments={}, id="1")
    return [("user", ASKED), Message("assistant", tool_calls=[call]), Message("tool", text)]


@pytest.mark.parametrize(
    ("chat", "verdict"),
    [
        ([("system", FEE), ("user", ASKED)], "supported"),
        ([("user", FEE), ("assistant", "Noted."), ("user", ASKED)], "supported"),
        (looked_up(FEE), "supported"),
        ([("user", "Fees?"), ("assistant", FEE), ("user", ASKED)], "unsupported"),
    ],
)
def test_all_that_the_model_was_given_is_evidence_but_not_what_it_said(chat, verdict):
    assert voter([]).check(chat, FEE, POLICY).claims[0].verdict == verdict


def test_the_voters_own_system_prompt_is_evidence():
    assert voter([FEE], system=FEE).ask(ASKED, context=POLICY).prose == FEE


def test_a_reply_to_a_tools_result_must_keep_to_it():
    assert voter([FEE]).ask(looked_up(TRUE)).abstain_reason == "unsupported"


def test_a_general_knowledge_chat_is_answered_as_consistent():
    result = voter(["Shakespeare wrote Hamlet."]).ask([("system", "Be brief."), ("user", "Who?")])
    assert (result.prose, result.claims[0].verdict) == ("Shakespeare wrote Hamlet.", "consistent")


@pytest.mark.parametrize(("where", "passes"), [("tools", False), (["tools", "system"], True)])
def test_passages_from_narrows_the_evidence(where, passes):
    chat = [("system", FEE), *looked_up(TRUE)]
    question = Question(chat, passages=find_passages(Question(chat), where))
    assert voter([]).check(with_prior(question, narrowed=True), FEE).claims[0].passed == passes


def test_a_passage_that_the_prompt_holds_is_sent_to_the_judge_once():
    judge = word_judge()
    voter([TRUE], judge).ask(Question(f"{POLICY[0]}\n\n{ASKED}", passages=POLICY))
    assert judge.prompts[0].count(POLICY[0]) == 1
