import json

import pytest

from tests.support.scripted import voting
from votive import ConfigError, MajorityVote, Number, Result, Text, Voter
from votive.chat.arguments import build_voter
from votive.chat.replies import tool_report, vote_metadata


def build(models, own=(), **options):
    return build_voter(models, options, wrap=voting, drop_in=True, own_arguments=own)


def test_models_are_wrapped_and_get_the_default_answer_type():
    assert build("7").ask("How many?").answer == "Answer: 7"
    assert build("7", answer=Text()).ask("How many?").answer == "7"


def test_a_voter_keeps_its_answer_type_and_is_copied_to_change_it():
    voter = Voter(voting("7"), answer=Number())
    assert build(voter) is voter
    changed = build(voter, own=["name"], name="mine", seed=3)
    assert (changed.settings["seed"], voter.settings["seed"]) == (3, None)
    assert type(changed.answer) is type(voter.answer)


def test_a_misspelt_argument_is_refused_with_the_known_ones():
    with pytest.raises(ConfigError, match=r"'min_confidense'.*min_confidence, name"):
        build("7", own=["name"], min_confidense=0.9)


def test_metadata_is_json_and_holds_no_sample():
    result = Voter(voting("122"), answer=Number(), strategy=MajorityVote(3)).ask("Which?")
    metadata = json.loads(json.dumps(vote_metadata(result)))
    assert (metadata["answer"], metadata["confidence"]) == (2, pytest.approx(3 / 5))
    restored = Result.model_validate(metadata["vote"])
    assert (restored.candidates, restored.samples, restored.text) == (result.candidates, (), "")


def test_each_detail_of_a_report_is_one_line():
    result = Voter(voting("x")).ask("Which?", context=[])
    assert tool_report(result, ["Source: a\nAnswer: b"]).splitlines() == [
        "No reliable answer: no documents were found.",
        "Source: a Answer: b",
    ]
