import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Scripted, voting
from votive import (
    BackendError,
    FunctionBackend,
    InputError,
    Lead,
    MajorityVote,
    Price,
    RoutedVote,
    Voter,
    WeightedVote,
)


def ask(strategy, **letters):
    return Voter([voting(each, name) for name, each in letters.items()], strategy=strategy).ask("?")


def asked(result):
    return [model.samples for model in result.models]


def test_samples_are_shared_in_proportion_to_the_weights():
    result = ask(RoutedVote({"x": 6, "y": 3, "z": 1}, 10, stop=None), x="a", y="a", z="a")
    assert (asked(result), len(result.rounds)) == ([6, 3, 1], 1)


def test_a_clear_vote_takes_three_samples_of_the_best_model():
    result = ask(RoutedVote({"x": 0.1, "y": 1}), x="a", y="b")
    assert (result.answer, asked(result), result.confidence) == ("b", [0, 3], 4 / 5)


def test_every_answer_counts_once_whatever_its_weight():
    strategy = RoutedVote({"x": 1, "y": 0.9, "z": 0.8}, 3, stop=None)
    assert ask(strategy, x="a", y="b", z="b").answer == "b"


def test_a_round_asks_for_the_lead_that_is_missing():
    result = ask(RoutedVote({"x": 1}), x="abaaa")
    assert [entry.samples for entry in result.rounds] == [3, 2]


def test_a_tie_goes_to_the_heavier_model():
    result = ask(RoutedVote({"x": 0.9, "y": 1}, 2, stop=None), x="a", y="b")
    assert (result.answer, result.model) == ("b", "y")


@given(
    st.lists(st.tuples(st.floats(0.01, 1), st.text("abc", min_size=1)), min_size=1, max_size=4),
    st.integers(1, 30),
)
def test_the_cap_is_on_all_models_together(models, cap):
    weights = {f"m{index}": weight for index, (weight, _) in enumerate(models)}
    letters = {name: each for name, (_, each) in zip(weights, models, strict=True)}
    assert 0 < len(ask(RoutedVote(weights, cap), **letters).samples) <= cap


def test_the_others_take_the_share_of_a_model_that_is_down():
    down = Scripted([BackendError("No such model.", fatal=True)], name="x")
    result = Voter([down, voting("b", "y")], strategy=RoutedVote({"x": 1, "y": 0.01}, 3)).ask("?")
    assert result.answer == "b"
    assert asked(result)[1] >= 2


def model(name, wrong_on=(), price=None, replies=None):
    def reply(messages, temperature):
        number = int(str(messages).split("#")[1])
        return next(replies) if replies else f"Answer: {name if number in wrong_on else 'yes'}"

    return FunctionBackend(reply, name=name, price=price)


def trial(*models, questions=25, samples=2):
    voter = Voter(list(models), strategy=MajorityVote(samples))
    return [voter.ask(f"Question #{number}#") for number in range(questions)]


def test_a_weight_is_the_square_of_the_odds_of_being_right():
    results = trial(model("good", range(2)), model("weak", range(8)))
    weights = RoutedVote.fit(results, ["yes"] * 25).weights
    assert weights == {"good": 1, "weak": pytest.approx((18 / 9) ** 2 / (24 / 3) ** 2, rel=1e-3)}


def cycle(*texts):
    return iter(texts * 100)


def test_without_labels_a_model_is_rated_by_its_self_agreement():
    wavering = model("wavering", replies=cycle("Answer: a", "Answer: b"))
    refusing = model("refusing", replies=cycle("I don't know."))
    weights = RoutedVote.fit(trial(model("steady"), wavering, refusing)).weights
    low = pytest.approx(26**-4, rel=1e-3)
    assert weights == {"steady": 1, "wavering": low, "refusing": low}


def test_one_sample_a_model_cannot_show_self_agreement():
    with pytest.raises(InputError, match="two or more samples"):
        RoutedVote.fit(trial(model("a"), model("b"), samples=1))


def costing(results, **dollars):
    return [
        result.model_copy(
            update={
                "models": [m.model_copy(update={"cost": dollars[m.name]}) for m in result.models]
            }
        )
        for result in results
    ]


def test_fit_favours_the_cheaper_of_two_equally_good_models():
    results = trial(model("dear", range(5)), model("cheap", range(5, 10)))
    weights = RoutedVote.fit(costing(results, dear=10, cheap=1), ["yes"] * 25).weights
    assert weights == {"cheap": 1, "dear": 0.1}


def test_fit_keeps_an_expensive_model_that_is_clearly_better():
    results = trial(model("dear", range(2)), model("cheap", range(12)))
    weights = RoutedVote.fit(costing(results, dear=100, cheap=1), ["yes"] * 25).weights
    assert weights["dear"] == 1
    assert weights["cheap"] < 0.05


def test_of_two_models_with_one_weight_the_cheaper_is_asked():
    models = [model("dear", price=Price(10, 40)), model("cheap", price=Price(1, 4))]
    result = Voter(models, strategy=RoutedVote({"dear": 1, "cheap": 1})).ask("Question #1#")
    assert asked(result) == [0, 3]


def test_it_survives_a_file_and_a_pickle(tmp_path):
    strategy = RoutedVote({"x": 1, "y": 0.25}, 12, 0.5, Lead(2))
    strategy.save(tmp_path / "weights.json")
    assert RoutedVote.load(tmp_path / "weights.json") == strategy
    assert pickle.loads(pickle.dumps(strategy)) == strategy


def test_a_weighted_votes_file_gives_only_its_weights(tmp_path):
    WeightedVote({"x": 1, "y": 0.25}).save(tmp_path / "weights.json")
    assert RoutedVote.load(tmp_path / "weights.json") == RoutedVote({"x": 1, "y": 0.25})


def test_a_model_that_was_down_during_the_fit_gets_no_weight():
    def fail(messages, temperature):
        raise BackendError("Down.")

    results = trial(model("weak", range(15)), FunctionBackend(fail, name="down"))
    assert RoutedVote.fit(results, ["yes"] * 25).weights == {"down": 0, "weak": 1}
