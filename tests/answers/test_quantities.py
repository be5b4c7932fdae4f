"""A vote on numbers keeps units apart, and can join near values."""

import pickle

import pytest

from tests.support.grouping import group
from tests.support.scripted import Scripted
from votive import ConfigError, MajorityVote, Number, Question, Voter
from votive.analysis import Example, evaluate, replay


def voter_of(answer, *words):
    model = Scripted([f"Answer: {each}" for each in words])
    return Voter(model, answer=answer, strategy=MajorityVote(len(words)))


def test_different_units_split_the_vote_and_the_answer_is_a_plain_number():
    result = voter_of(Number(), "5 km", "5 m", "5 kilometres", "5").ask("How far?")
    assert [(c.answer, c.votes) for c in result.candidates] == [(5, 3), (5, 1)]
    assert {type(each.answer) for each in (result, *result.candidates, *result.samples)} == {int}
    assert b"parsing.units" not in pickle.dumps(result)


def test_near_numbers_beat_equal_ones_only_with_a_tolerance():
    words = "7", "3.14", "3.142", "7", "3.1416"
    assert voter_of(Number(), *words).ask("Pi?").answer == 7
    result = voter_of(Number(tolerance=0.01), *words).ask("Pi?")
    assert (result.answer in (3.14, 3.142, 3.1416), result.confidence) == (True, 4 / 7)


def test_a_chain_of_near_numbers_does_not_join_distant_ones():
    assert group(Number(tolerance=0.1), [1.0, 1.1, 1.2, 1.3, 0.9])[0] == [0, 0, 1, 1, 2]


def test_a_subclass_that_reads_in_its_own_way_is_used_in_the_vote():
    class Doubled(Number):
        def read(self, text):
            return 2 * super().read(text)

    assert voter_of(Doubled(), "4 km").ask("How far?").answer == 8


def test_settings_and_units_survive_a_recording_and_a_saved_voter(tmp_path):
    answer = Number(locale="de-DE", tolerance=1)
    voter = voter_of(answer, "1.500 m", "1.500 km", "7", "1.501 km", "7", "1500,5 km")
    path, example = tmp_path / "r.jsonl", Example(Question("?", id="q", answer=answer), "1500 km")
    evaluate(voter, [example], strategies=[MajorityVote(6)], record=path)
    assert replay(path, MajorityVote(6)).correct == [True]
    voter.save(tmp_path / "v.json")
    loaded = Voter.load(tmp_path / "v.json", models=Scripted([""])).answer
    assert repr(loaded) == "Number(locale='de_DE', tolerance=1)"


def test_a_gold_number_is_not_read_in_the_locale(tmp_path):
    answer = Number(locale="de")
    example = Example(Question("?", id="q", answer=answer), 3.142)
    evaluate(
        voter_of(answer, "3,142"), [example], strategies=[MajorityVote(1)], record=tmp_path / "r"
    )
    assert replay(tmp_path / "r", MajorityVote(1)).correct == [True]


@pytest.mark.parametrize("settings", [{"tolerance": -1}, {"tolerance": "1"}, {"locale": "xx-YY"}])
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Number(**settings)
