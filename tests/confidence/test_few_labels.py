"""The default curve, fits that start from it, signals besides the counts, and aims."""

import math
import random

import pytest

from tests.support.labelled import counted, labelled
from votive import (
    Calibration,
    Choice,
    ConfigError,
    EntropySelection,
    FunctionBackend,
    InputError,
    Lead,
    MajorityVote,
    Number,
    Sample,
    Text,
    Usage,
    Voter,
)
from votive.confidence.evidence import reply_stats
from votive.confidence.signals import Signal
from votive.result import Evidence, ReplyStats

EARLY = MajorityVote(12, stop=Lead(3))


def with_default(answer, name="big-70b", reply="Answer: 7", **settings):
    model = FunctionBackend(lambda messages, temperature: reply, name=name)
    settings = {"strategy": EARLY, "calibration": Calibration.default()} | settings
    return Voter(model, answer=answer, **settings)


def codes(result):
    return [warning.code for warning in result.warnings]


def test_the_default_trusts_three_equal_numbers_more_than_three_equal_options():
    number = with_default(Number()).ask("?")
    option = with_default(Choice(["7", "8"])).ask("?")
    assert 0.93 < number.confidence <= 0.99
    assert 0.7 < option.confidence < 0.85
    assert (number.calibrated, codes(number), codes(option)) == (True, [], [])


def test_the_default_never_gives_certainty():
    assert Calibration.default().probability(500, 0, 500) == 0.99


@pytest.mark.parametrize(
    ("voter", "words"),
    [
        (with_default(Text()), "Text answers"),
        (with_default(Number(), reasoning=False), "without reasoning"),
        (with_default(Number(), "HuggingFaceTB/SmolLM2-360M-Instruct"), "large model"),
        (with_default(Number(), strategy=MajorityVote(3, temperature=0.1)), "temperature under"),
        (
            with_default(Choice(["7", "8"]), strategy=EntropySelection(probabilities=True)),
            "option probabilities",
        ),
        (with_default(Number(), "llama3.2:1b"), "large model"),
        *(
            (with_default(Number(), name), "large model")
            for name in ("llama3.2", "tinyllama", "gpt2", "gemini-nano", "my-model")
        ),
    ],
)
def test_the_default_is_not_applied_where_it_was_not_measured(voter, words):
    result = voter.ask("?")
    assert not result.calibrated
    assert result.confidence == (result.evidence.votes + 1) / (result.evidence.samples + 2)
    warning = result.warnings[-1]
    assert warning.code == "calibration_unmeasured"
    assert words in warning.message


@pytest.mark.parametrize("name", ["Qwen3-30B-A3B", "mixtral:8x7b", "anthropic/claude-sonnet-4"])
def test_the_default_applies_to_a_model_whose_name_shows_that_it_is_large(name):
    assert with_default(Number(), name).ask("?").calibrated


def test_a_threshold_on_the_default_is_refused_where_no_answer_could_pass_it():
    small = with_default(Number(), "tinyllama")
    with pytest.raises(ConfigError, match=r"tinyllama.*for_any_setup"):
        small.replace(min_confidence=0.6)
    anyway = small.replace(calibration=Calibration.default().for_any_setup(), min_confidence=0.6)
    assert (anyway.ask("?").calibrated, anyway.ask("?").abstained) == (True, False)


def test_under_the_default_a_choice_draws_until_its_own_curve_is_confident():
    result = with_default(Choice(["7", "8"]), min_confidence=0.9).ask("?")
    assert (result.answer, len(result.samples) > 3) == ("7", True)


@pytest.mark.parametrize("guarantee", [True, False])
def test_the_default_gives_no_threshold(guarantee):
    with pytest.raises(InputError, match="none of your labels"):
        Calibration.default().threshold_for(0.1, guarantee=guarantee)


def test_the_default_survives_a_file(tmp_path):
    Calibration.default().save(tmp_path / "c.json")
    assert Calibration.load(tmp_path / "c.json") == Calibration.default()


def three_nil(right, wrong):
    results = [counted(3, 0, 3)] * (right + wrong)
    return Calibration.fit(results, [True] * right + [False] * wrong)


def test_thirty_right_answers_give_high_confidence_but_no_certainty():
    assert 0.93 < three_nil(30, 0).probability(3, 0, 3) <= 31 / 32 + 1e-6


def test_thirty_labels_expose_a_model_that_is_unanimous_and_wrong():
    assert three_nil(9, 21).probability(3, 0, 3) == pytest.approx(0.3, abs=0.06)


def test_votes_unlike_any_labelled_one_follow_the_default_shape():
    fitted = three_nil(28, 2)
    assert fitted.probability(5, 4, 12) < 0.4 < 0.85 < fitted.probability(3, 0, 3)


def signal_votes(count, name, effect, seed=0):
    """Votes of 3-0 whose log-odds of being right are 1 + effect * a standard normal signal."""
    rng, results, correct = random.Random(seed), [], []
    for _ in range(count):
        z = rng.gauss(0, 1)
        results.append(counted(3, 0, 3).model_copy(update={"evidence": evidence_at(name, z)}))
        correct.append(rng.random() < 1 / (1 + math.exp(-1 - effect * z)))
    return results, correct


def evidence_at(name, z):
    stats = ReplyStats(model="m", samples=3, **{name: 5 + z / 2})
    return Evidence(votes=3, samples=3, replies=[stats])


@pytest.mark.parametrize(("name", "effect"), [("length", -1.2), ("length", 1.2), ("logprob", 1.2)])
def test_a_signal_tells_equal_votes_apart(name, effect, tmp_path):
    Calibration.fit(*signal_votes(600, name, effect)).save(tmp_path / "c.json")
    fitted = Calibration.load(tmp_path / "c.json")
    for z in (-1, 0, 1):
        expected = 1 / (1 + math.exp(-1 - effect * z))
        assert fitted.probability(evidence_at(name, z)) == pytest.approx(expected, abs=0.07)


def test_a_signal_that_says_nothing_is_left_out():
    assert Calibration.fit(*signal_votes(300, "length", 0)).signals == ()


def test_a_promise_holds_with_a_signal_that_was_fitted_on_the_same_labels():
    fresh = list(zip(*signal_votes(1500, "length", -1.2, seed=-1), strict=True))
    errors = []
    for seed in range(20):
        fitted = Calibration.fit(*signal_votes(200, "length", -1.2, seed))
        if promise := fitted.promise(0.2):
            given = [
                r for v, r in fresh if fitted.probability(v.evidence) >= promise.min_confidence
            ]
            errors.append(1 - sum(given) / len(given))
    assert len(errors) >= 10
    assert sum(error > 0.2 for error in errors) <= 2


def test_a_voter_learns_that_its_long_replies_are_wrong():
    def reply(messages, temperature):
        return "Let me think. " * int(str(messages).split("#")[1]) + "\nAnswer: 7"

    voter = Voter(FunctionBackend(reply), answer=Number(), strategy=EARLY)
    sizes = range(1, 61)
    fitted = Calibration.fit([voter.ask(f"#{n}#") for n in sizes], [n < 35 for n in sizes])
    careful = voter.replace(calibration=fitted, min_confidence=0.7)
    short, long = careful.ask("#5#"), careful.ask("#58#")
    assert (short.answer, long.abstain_reason, len(long.samples)) == (7, "low_confidence", 3)


def test_the_length_of_samples_from_one_request_comes_from_its_usage():
    replies = [(Sample(text="a", logprob=-1), True), (Sample(text="b", logprob=-3), False)]
    stats = reply_stats("m", replies, Usage(output_tokens=200))
    assert (stats.length, stats.logprob) == (pytest.approx(math.log(100), abs=1e-3), -1)


def test_an_aim_answers_more_than_a_promise():
    fitted = Calibration.fit(*labelled({16: (95, 5), 14: (80, 20), 12: (65, 35)}))
    # (25 + 1) / (200 + 1) is within 0.14, but 25 errors in 200 cannot promise it.
    assert fitted.promise(0.14, guarantee=False).answered == pytest.approx(2 / 3)
    assert fitted.promise(0.14).answered == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="No threshold reaches"):
        fitted.threshold_for(0.05, guarantee=False)


def test_replies_far_shorter_than_the_labelled_ones_do_not_raise_the_confidence():
    length = Signal(name="length", weight=-0.3, scales={"m": (6, 0.5)})
    fitted = Calibration.fit(*labelled({16: (95, 5), 12: (65, 35)}))
    fitted = fitted.model_copy(update={"signals": (length,)})

    def tie(log_length):
        replies = (ReplyStats(model="m", samples=8, length=log_length),)
        return fitted.probability(Evidence(votes=4, runner_up=4, samples=8, replies=replies))

    assert tie(10) < tie(6) == tie(2) < tie(5)
