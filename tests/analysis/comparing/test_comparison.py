import random
from statistics import fmean

import pytest
from sklearn.metrics import roc_auc_score

from tests.support.quiz import OPTIONS, Adder, add_letters, recording_of, row_of, sums
from votive import Cascade, Lead, MajorityVote, Number, Question, Voter, VotiveError
from votive.analysis import Example, Recording, compare, diagnose, evaluate, intervals


def test_a_row_holds_accuracy_gain_cost_and_calibration():
    found = compare(recording_of(m=["AAA", "BAA", "BBA", "..."]), [MajorityVote(3)])
    assert row_of(found.strategies, strategy="one sample")["accuracy"] == pytest.approx(6 / 12)
    vote = row_of(found.strategies, strategy="MajorityVote(samples=3)")
    assert (vote["accuracy"], vote["gain"], vote["samples"]) == (0.5, pytest.approx(0), 3)
    # Confidences 0.8, 0.6, 0.6 and 0 meet accuracies 1, 0.5, 0.5 and 0.
    assert vote["ece"] == pytest.approx((0.2 + 2 * 0.1) / 4)
    assert vote["auroc"] == pytest.approx(3.5 / 4)
    assert "25% of the replies" in found.notes[0]


@pytest.mark.parametrize(("max_n", "tokens"), [(None, 10 + 4 * 2), (1, 4 * (10 + 2))])
def test_tokens_count_the_prompt_once_per_request(max_n, tokens):
    found = evaluate(Voter(Adder(max_n=max_n), answer=Number()), sums(2), samples=4).strategies
    assert row_of(found, strategy="one sample")["tokens"] == 12
    assert row_of(found, strategy="MajorityVote(samples=4)")["tokens"] == tokens


def test_a_strategy_with_prices_gets_a_cost():
    voter = Voter([Adder("cheap", skill=1), Adder("dear")], answer=Number())
    found = evaluate(voter, sums(2), strategies=[Cascade(5, prices=[(1, 2), (10, 20)])])
    assert row_of(found.strategies, strategy="Cascade(samples=5)")["cost"] == pytest.approx(30e-6)


def test_a_strategy_without_its_samples_is_an_error():
    with pytest.raises(VotiveError, match="only 3 samples"):
        compare(recording_of(m=["AAB"]), [MajorityVote(4)])


def test_each_best_of_n_baseline_picks_by_its_feature():
    replies = {
        "pivot words": "Wait, wait, let me check. Alternatively not.\nAnswer: A",
        "length": "so so so so so so so so so so so so so so so\nAnswer: B",
        "lexical diversity": "Every word differs.\nAnswer: C",
    }
    for feature, gold in zip([*replies, "all three"], "ABCA", strict=True):
        recording = Recording()
        recording.add_question(Example(Question("Q", id="q", answer=OPTIONS), gold))
        recording.add("q", "m", 0.7, [*replies.values(), "however wait " * 50])
        found = compare(recording, [MajorityVote(4)]).strategies
        assert row_of(found, strategy=f"best of 4 by {feature}")["accuracy"] == 1


def test_wilsons_interval_matches_the_textbook():
    assert intervals.share([1] * 81 + [0] * 182) == pytest.approx((0.308, 0.2553, 0.3662), abs=1e-4)


@pytest.mark.parametrize("questions", [20, 200])
def test_the_paired_interval_covers_the_truth(questions):
    rng, covered = random.Random(0), []
    for _ in range(400):
        gaps = rng.choices([1, 0, -1], [0.08, 0.9, 0.02], k=questions)
        _, low, high = intervals.difference(gaps, [0] * questions)
        covered.append(low <= 0.06 <= high)
    assert fmean(covered) >= 0.93


def test_auroc_equals_scikit_learns():
    rng = random.Random(0)
    scores = [rng.randrange(5) for _ in range(60)]
    right = [rng.random() < score / 5 for score in scores]
    assert intervals.auroc(scores, right) == pytest.approx(roc_auc_score(right, scores))


def advice(rows, **settings):
    return diagnose(recording_of(m=rows, **settings)).recommendation


def test_a_clear_gain_recommends_the_cheapest_vote_that_keeps_it():
    found = advice(["AAAABAAABA"] * 60)
    assert (found.verdict, found.strategy) == ("vote", "MajorityVote(samples=10, stop=Lead(2))")
    assert "+20.0 points" in found.text
    names = {"model": Adder()}
    exec(found.code, names)
    assert names["voter"].strategy == MajorityVote(10, stop=Lead(2))
    assert names["voter"].answer.options == OPTIONS.options


@pytest.mark.parametrize("rows", [["AAAAA", "BBBBB"] * 50, ["BBBAA"] * 100])
def test_no_gain_says_not_to_vote(rows):
    found = advice(rows)
    assert found.verdict == "dont_vote"
    assert found.text.startswith("Don't vote.")
    assert "strategy=MajorityVote(samples=1)" in found.code


def test_a_gain_within_the_noise_is_not_called_one():
    found = advice(["AAABB"] * 6 + ["BBBAA"] * 4)
    assert (found.verdict, found.strategy) == ("unclear", "one sample")
    assert "only 10 questions" in found.text


def test_luck_seldom_earns_a_recommendation_to_vote():
    """With two equally likely answers, no vote is better than one sample."""
    rng = random.Random(0)
    runs = [advice([rng.choices("AB", k=10) for _ in range(30)]) for _ in range(40)]
    assert sum(found.verdict == "vote" for found in runs) <= 4


def test_a_vote_must_beat_the_best_model_and_the_greedy_reply():
    models = {"weak": ["AAABB"] * 60, "strong": ["AAAAA"] * 60}
    found = diagnose(recording_of(**models)).recommendation
    assert (found.verdict, found.models) == ("dont_vote", "strong")

    recording = recording_of(m=models["weak"])
    for number in range(60):
        add_letters(recording, number, "m", 0, "A")
    found = compare(recording).recommendation
    assert found.verdict == "dont_vote"
    assert "MajorityVote(samples=1, temperature=0.0)" in found.code


def test_without_labels_the_gain_is_bounded_by_how_often_the_answer_changes():
    assert advice(["AAAAA", "BBBBB"] * 20, gold=None).verdict == "dont_vote"
    found = advice(["AAAAB"] * 40, gold=None)
    assert found.verdict == "unclear"
    assert "at most 20.0 points" in found.text
    assert "stop=Lead(2)" in found.code


def test_nothing_readable_is_not_taken_for_agreement():
    assert "No reply gave a readable answer" in advice(["..."] * 5, gold=None).text


@pytest.mark.parametrize("analyse", [compare, lambda recording: diagnose(recording).comparison])
def test_a_vote_gets_no_credit_for_a_better_temperature(analyse):
    recording = recording_of(m=["AAABB"] * 60)
    for number in range(60):
        add_letters(recording, number, "m", 0.3, "AAAAA")
    found = analyse(recording)
    assert (
        row_of(found.strategies, strategy="MajorityVote(samples=5, temperature=0.3)")["gain"] == 0
    )
    assert found.recommendation.verdict == "dont_vote"
    assert "MajorityVote(samples=1, temperature=0.3)" in found.recommendation.code


def test_too_few_questions_do_not_show_that_voting_is_useless():
    found = advice(["AAABB", "BBBAA"] * 5)
    assert (found.verdict, found.strategy) == ("unclear", "one sample")
    assert "too few to rule out a gain" in found.text


def test_gold_that_nothing_matches_is_questioned():
    assert "Not one reply" in compare(recording_of("D", m=["AAB"] * 3)).notes[0]


def test_a_model_that_a_killed_run_left_behind_is_not_dropped_in_silence():
    found = compare(recording_of(first=["AAB"] * 4, last=["AAA"] * 2))
    assert found.notes == [
        "last has no samples of some questions, so it is not compared by itself."
    ]
