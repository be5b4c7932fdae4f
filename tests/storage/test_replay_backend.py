from collections import Counter

import pytest

from tests.support import conformance
from tests.support.quiz import OPTIONS, Adder, add_letters, recording_of
from votive import (
    AdaptiveTemperature,
    Lead,
    MajorityVote,
    Number,
    Question,
    ReplayBackend,
    Text,
    Voter,
    VotiveError,
)
from votive.analysis import replay
from votive.storage.recording import Example, Recording


class TestReplayBackend(conformance.BackendConformance):
    takes_seed = True

    @pytest.fixture
    def backend(self):
        recording = Recording()
        recording.add_question(Example(Question(conformance.QUESTION.text, id="conformance")))
        recording.add("conformance", "m", conformance.TEMPERATURE, ["Paris", "Paris", "Lyon"])
        return ReplayBackend(recording)


def letters(recording, strategy, **settings):
    (result,) = replay(recording, strategy, **settings).results
    return "".join(sample.text for sample in result.samples)


def test_samples_come_as_recorded_across_rounds():
    assert letters(recording_of(m=["ABAACD"]), MajorityVote(6, stop=Lead(2))) == "ABAA"


def test_a_shuffle_repeats_with_its_seed_and_gives_no_sample_twice():
    recording = recording_of(m=["ABCD"])
    orders = [letters(recording, MajorityVote(4, stop=Lead(2)), seed=seed) for seed in range(8)]
    assert all(sorted(order) == list("ABCD") for order in orders)
    assert len(set(orders)) > 3
    assert letters(recording, MajorityVote(4, stop=Lead(2)), seed=3) == orders[3]


def test_too_few_samples_is_an_error_unless_told_to_replace():
    recording = recording_of(m=["AAAB"])
    with pytest.raises(VotiveError, match=r"only 4 samples.*replace=True"):
        letters(recording, MajorityVote(5))
    counts = Counter(letters(recording, MajorityVote(400), replace=True))
    assert set(counts) == {"A", "B"}
    assert 70 < counts["B"] < 130


@pytest.mark.parametrize("replace", [False, True])
def test_another_temperature_is_never_served_in_place_of_a_missing_one(replace):
    with pytest.raises(VotiveError, match=r"no samples of m at temperature 0\.3.*\[0\.7\]"):
        letters(recording_of(m=["AAAB"]), MajorityVote(2, 0.3), replace=replace)


def test_each_temperature_is_dealt_from_its_own_samples():
    recording = recording_of(m=["AAAAA"])
    add_letters(recording, 0, "m", 0.8, "BBBBB")
    add_letters(recording, 0, "m", 0.7, "C" * 10)
    assert letters(recording, AdaptiveTemperature(20))[:10] == "AAAAABBBBB"


def test_a_file_repeats_the_recorded_vote_found_by_its_prompt(tmp_path):
    prompts = [f"What is {n} + 1?" for n in range(6)]
    live = Voter(Adder(max_n=2), answer=Number()).ask_many(prompts, record=tmp_path / "run")
    offline = Voter(ReplayBackend(tmp_path / "run"), answer=Number())
    assert [offline.ask(prompt) for prompt in prompts] == live


@pytest.mark.parametrize("question", ["Another", Question("Another", id="0")])
def test_a_question_that_was_not_recorded_is_an_error(question):
    voter = Voter(ReplayBackend(recording_of(m=["A"])), answer=OPTIONS, strategy=MajorityVote(1))
    with pytest.raises(VotiveError, match="does not hold the question"):
        voter.ask(question)


def test_one_of_several_models_must_be_named():
    with pytest.raises(VotiveError, match=r"\['a', 'b'\]"):
        ReplayBackend(recording_of(a=["A"], b=["B"]))


def test_replay_grades_the_leading_candidate_even_when_abstaining():
    recording = recording_of(m=["AAB", "BBA", "..."])
    results, correct = replay(recording, MajorityVote(3), min_confidence=0.7)
    assert [result.abstained for result in results] == [True] * 3
    assert correct == [True, False, False]


def test_replay_can_read_the_replies_as_another_type():
    recording = Recording()
    recording.add_question(Example(Question("Half?", id="q", answer=Text()), "0.5"))
    recording.add("q", "m", 0.7, ["1/2"])
    assert replay(recording, MajorityVote(1)).correct == [False]
    assert replay(recording, MajorityVote(1), answer=Number()).correct == [True]
