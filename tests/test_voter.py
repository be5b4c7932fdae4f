import asyncio
import pickle

import numpy
import pytest

from tests.support.scripted import Scripted, voting
from votive import (
    AdaptiveTemperature,
    AnswerType,
    BackendError,
    BetaPosterior,
    Cascade,
    Choice,
    Custom,
    EntropySelection,
    FunctionBackend,
    Lead,
    MajorityVote,
    Number,
    Order,
    Question,
    Result,
    Sample,
    Strategy,
    Tally,
    ToolCall,
    Voter,
    VotiveError,
)


def vote(replies, prompt="Which?", **settings):
    model = voting(replies) if isinstance(replies, str) else Scripted(replies)
    return Voter(model, strategy=MajorityVote(len(replies)), **settings).ask(prompt)


def codes(result):
    return [warning.code for warning in result.warnings]


def seven(messages, temperature):
    return "Answer: 7"


@pytest.mark.parametrize(
    ("letters", "confidence"), [("xxxx", 5 / 6), ("x" * 20, 21 / 22), ("xxy.", 3 / 6)]
)
def test_confidence_is_laplaces_rule_over_all_samples(letters, confidence):
    result = vote(letters)
    assert result.confidence == pytest.approx(confidence)
    assert not result.calibrated


def test_unreadable_samples_never_win():
    result = vote("..xx")
    assert (result.answer, codes(result)) == ("x", ["unreadable_samples"])


def test_where_unreadable_samples_outnumber_the_leader_nobody_wins():
    result = vote("....x")
    assert (result.answer, result.abstain_reason, result.text) == (None, "unreadable", "")
    assert vote("....x", min_confidence=0).answer == "x"


def test_with_nothing_readable_it_abstains_with_no_confidence():
    result = vote("...")
    assert (result.answer, result.abstain_reason, result.confidence) == (None, "unreadable", 0)
    assert len(result.samples) == 3


def test_a_tie_goes_to_the_answer_drawn_first_and_warns():
    result = vote("yxxy")
    assert (result.answer, codes(result)) == ("y", ["tie"])


def test_under_min_confidence_it_abstains_and_keeps_the_candidates():
    result = vote("xxxyy", min_confidence=0.8)
    assert (result.answer, result.abstain_reason) == (None, "low_confidence")
    assert [(c.answer, c.votes) for c in result.candidates] == [("x", 3), ("y", 2)]


def test_the_text_is_a_reply_that_gave_the_answer():
    replies = ["Nine.\nAnswer: 9", "It is 1,000.\nAnswer: 1,000", "It is 1,000.\nAnswer: 1000"]
    result = vote(replies, answer=Number())
    assert (result.answer, str(result), result.prose) == (1000, "1000", "It is 1,000.")
    assert [sample.candidate for sample in result.samples] == [1, 0, 0]


def test_the_default_strategy_depends_on_the_number_of_models():
    assert Voter(voting("x")).ask("Q").strategy == "AdaptiveTemperature(samples=20, stop=Lead(4))"
    result = Voter([voting("x"), voting("x")]).ask("Q")
    assert result.strategy == "EntropySelection(samples=16, stop=Lead(8), majority_wins=True)"
    assert [model.name for model in result.models] == ["scripted", "scripted#2"]


def test_a_question_is_opened_once_for_all_rounds_and_closed():
    model = voting("xy")
    Voter(model).ask("Which?")
    assert len(model.requests) == 3
    assert len(set(map(id, model.requests))) == model.closed == 1


def test_streaming_gives_a_tally_per_round_and_then_the_result():
    voter = Voter(voting("xxy"))

    async def collect():
        return [event async for event in voter.astream("Which?")]

    events = list(voter.stream("Which?"))
    assert [type(event) for event in events] == [Tally, Tally, Result]
    assert [[c.votes for c in event.candidates] for event in events] == [[4, 1], [7, 3], [7, 3]]
    assert events == asyncio.run(collect())


def test_leaving_a_stream_spends_nothing_more():
    model = voting("xy")
    events = Voter(model).stream("Which?")
    next(events)
    events.close()
    assert (len(model.draws), model.closed) == (1, 1)


def test_not_in_context_is_a_class_that_can_win_or_lose():
    unknown, known = "Answer: NOT_IN_CONTEXT", "Answer: 1775"
    question = Question("When?", context="The mill is old.")
    result = vote([unknown, known, unknown], question)
    assert (result.abstain_reason, result.candidates[0].not_in_context) == ("not_in_context", True)
    assert vote([unknown, known, known], question).answer == "1775"


def test_an_empty_context_abstains_and_calls_no_model():
    model = voting("x")
    result = Voter(model).ask("When?", context=[])
    assert (result.abstain_reason, model.draws) == ("no_sources", [])


def test_tool_calls_vote_on_name_and_arguments_beside_plain_replies():
    def call(arguments, call_id):
        calls = [ToolCall(name="add", arguments=arguments, id=call_id)]
        return Sample(text="", tool_calls=calls, temperature=0.7)

    replies = ["Answer: 3", call({"a": 1, "b": 2}, "p"), call({"b": 2.0, "a": 1}, "q")]
    replies.append(call({"a": 2, "b": 1}, "p"))
    result = vote(replies, Question("1 + 2?", tools=[{"type": "function"}]))
    assert result.answer == [{"name": "add", "arguments": {"a": 1, "b": 2}}]
    assert [candidate.votes for candidate in result.candidates] == [2, 1, 1]
    assert result.winner.tool_calls[0].id == "p"


def test_a_temperature_that_was_not_applied_warns():
    assert codes(vote([Sample(text="Answer: x")] * 2)) == ["temperature_ignored"]


def test_a_reader_that_raises_loses_no_sample():
    class Fussy(Number):
        def read_sample(self, sample):
            return int(sample.text)

    result = vote(["4", "four", "4"], answer=Fussy())
    assert (result.answer, len(result.samples)) == (4, 3)
    assert "reader_failed" in codes(result)


def test_a_key_that_raises_makes_only_its_own_answers_unreadable():
    result = vote("xzXy", answer=Custom(str, key={"x": 1, "X": 1, "y": 2}.__getitem__))
    assert [sample.answer for sample in result.samples] == ["x", None, "X", "y"]
    assert [candidate.votes for candidate in result.candidates] == [2, 1]
    assert "reader_failed" in codes(result)


def test_an_answer_type_may_give_values_that_cannot_be_hashed():
    class Words(AnswerType):
        def read(self, text):
            return text.split()

    assert vote(["b a", "a b", "a  b"], answer=Words()).answer == ["a", "b"]


def test_replacing_the_models_also_replaces_a_default_strategy():
    pair = Voter(voting("x")).replace(models=[voting("x"), voting("y")])
    assert (
        pair.strategy == Voter([voting("x"), voting("y")]).strategy != Voter(voting("x")).strategy
    )


def test_a_strategy_cannot_order_past_its_budget():
    class Greedy(Strategy):
        samples = 4

        def next_round(self, votes):
            return [Order(0, 3, 0.7)]

    model = voting("x")
    with pytest.raises(VotiveError, match="past its budget"):
        Voter(model, strategy=Greedy()).ask("Which?")
    assert len(model.draws) == 1


def test_a_pickled_voter_keeps_its_settings():
    voter = Voter(FunctionBackend(seven), answer=Number(), strategy=MajorityVote(3), seed=5)
    before = voter.ask("How many?")
    assert pickle.loads(pickle.dumps(voter)).ask("How many?") == before


def test_replace_changes_one_setting_and_shares_the_backends():
    voter = Voter(voting("x"), strategy=MajorityVote(3), seed=1)
    changed = voter.replace(strategy=MajorityVote(5))
    assert changed.settings == voter.settings | {"strategy": MajorityVote(5)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": []}, "No model"),
        ({"models": None}, "No model"),
        ({"models": "gpt-4"}, "Unknown model 'gpt-4'"),
        ({"models": "openai:"}, "Unknown model"),
        ({"models": seven}, "FunctionBackend"),
        ({"answer": Number}, "parentheses"),
        ({"strategy": "majority"}, "strategy must be"),
        ({"strategy": type("Bare", (Strategy,), {"next_round": seven})()}, "Bare.samples"),
        ({"reasoning": "low"}, "True or False"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"timeout": -1}, "timeout"),
        ({"seed": "a"}, "seed"),
        ({"min_confidence": 90}, "from 0 to 1"),
        ({"min_confidence": 0.96}, "never be reached.* 20 samples gives 0.955"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(VotiveError, match=message):
        Voter(**({"models": voting("x")} | settings))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": " \n"}, "empty"),
        ({"prompt": []}, "empty"),
        ({"prompt": None}, "must be a string"),
        ({"prompt": ["one", "two"]}, "A message must be"),
        ({"prompt": [("robot", "Hi")]}, "role"),
        ({"prompt": "Q", "images": ["missing.png"]}, "missing.png"),
        ({"prompt": "Q", "images": ["~chart.png"]}, "~chart.png"),
        ({"prompt": "Q", "images": [b"plain text"]}, "not a PNG"),
        ({"prompt": "Q", "context": [3]}, "context must be"),
        ({"prompt": "Q", "answer": int}, "answer type"),
    ],
)
def test_a_bad_question_is_refused_before_anything_is_spent(arguments, message):
    model = voting("x")
    with pytest.raises(VotiveError, match=message):
        Voter(model).ask(**arguments)
    assert model.draws == []


@pytest.mark.parametrize("arguments", [{"stop": [5]}, {"tool_choice": {}}, {"asked": 5}])
def test_a_question_refuses_what_is_not_text(arguments):
    with pytest.raises(VotiveError, match=f"{next(iter(arguments))} must be"):
        Question("Which?", **arguments)


def test_an_image_for_a_text_model_is_refused_before_the_others_are_asked():
    sighted, blind = voting("x"), voting("x", "blind", supports=frozenset())
    with pytest.raises(VotiveError, match="blind does not take images"):
        Voter([sighted, blind]).ask("Q", images=["https://example.com/a.png"])
    assert sighted.draws == []


def test_the_answer_type_can_change_per_question():
    voter = Voter(voting("B"), answer=Number())
    assert voter.ask("Which?", answer=Choice(["red", "green"])).answer == "green"


def test_a_function_that_always_raises_gives_its_error():
    def broken(messages, temperature):
        raise KeyError("choices")

    with pytest.raises(BackendError, match="broken: KeyError: 'choices'") as caught:
        Voter(FunctionBackend(broken)).ask("Which?")
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize(
    "strategy",
    [
        lambda whole, real: MajorityVote(whole(6), real(0.5), Lead(whole(2))),
        lambda whole, real: EntropySelection(whole(6), real(0.5), BetaPosterior(real(0.75))),
        lambda whole, real: AdaptiveTemperature(whole(6), real(0.5), clamp=(real(0.5), whole(1))),
        lambda whole, real: Cascade(whole(6), prices=[(real(0.5), whole(2))] * 2),
    ],
)
def test_numpy_numbers_are_as_good_as_pythons(strategy):
    def vote(whole, real):
        models = [FunctionBackend(lambda *_: "Answer: 4", name) for name in "ab"]
        limits = {"seed": whole(1), "max_tokens": whole(9), "min_confidence": real(0.5)}
        voter = Voter(models, strategy=strategy(whole, real), **limits)
        assert type(voter.request("2 + 2?").max_tokens) is int
        return voter.ask_many(["2 + 2?"], concurrency=whole(2))[0].model_dump_json()

    assert vote(numpy.int64, numpy.float32) == vote(int, float)
