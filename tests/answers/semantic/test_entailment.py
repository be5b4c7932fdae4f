import json
import pickle

import pytest

from tests.support.grouping import group
from tests.support.scripted import Scripted
from votive import ConfigError, EntailmentJudge, MajorityVote, Semantic, Voter


@pytest.fixture(scope="module")
def semantic():
    return Semantic(EntailmentJudge())


def folder(tmp_path, *labels):
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
    return tmp_path


@pytest.mark.model
@pytest.mark.parametrize(
    ("question", "first", "second", "same"),
    [
        ("What is her job?", "She is a doctor", "physician", True),
        ("When did the war end?", "1648", "It ended in 1648 with the Peace of Westphalia", True),
        (
            "Who invented the device?",
            "It was invented by Otto Brandt, a Swiss clockmaker. He patented it in 1891",
            "Otto Brandt invented it. It was shown at a fair in Geneva",
            True,
        ),
        ("Is it open?", "Yes. It opens at dawn", "It is open from dawn", True),
        ("Any rules?", "Wear a hat. Dogs are welcome", "Wear a hat. No pets may enter", False),
        ("Who signed it?", "Anna Berg", "Anna Borg", False),
        ("Who won?", "Spain beat Italy", "Italy beat Spain", False),
        ("Where does he live?", "A city", "Chicago", False),
        ("Who built the mill?", "The mill was built by", "The mill", False),
        ("Who built the mill?", "The mill", "Who built the mill", False),
        ("Who won the final, Spain or Italy?", "Spain", "Spain won the final", True),
        ("Ann built the mill. Who built it?", "Ann", "Ann built the mill", True),
        ("Who attended?", "Tom", "Tom, Maria and Lee", False),
        (
            "Who invented the device?",
            "The device was invented in 1891. Its inventor was Otto Brandt",
            "The device was invented in 1891. Its inventor was Karl Weiss",
            False,
        ),
        (
            "Why did sales fall?",
            "It was a hard year. Prices were high. The advertising was poor",
            "It was a hard year. A warehouse flooded. Drivers went on strike",
            False,
        ),
    ],
)
def test_it_merges_what_means_the_same(semantic, question, first, second, same):
    classes, warnings = group(semantic, [first, second], question)
    assert (classes[0] == classes[1], warnings) == (same, [])


@pytest.mark.model
async def test_a_pickled_voter_votes_on_meaning_among_passages_and_spends_nothing_on_it(semantic):
    replies = ["Answer: Cusco", "The capital of Peru is Lima.", "Answer: Lima", "It is Lima."]
    pickled = pickle.dumps(Voter(Scripted(replies), answer=semantic, strategy=MajorityVote(4)))
    prompt = "Lima and Cusco are cities. " * 200 + "What is the capital of Peru? Be brief."
    result = await pickle.loads(pickled).aask(prompt)
    assert [candidate.votes for candidate in result.candidates] == [3, 1]
    assert result.usage.requests == 1
    assert len(pickled) < 2000


@pytest.mark.model
def test_a_difference_past_the_models_window_is_not_missed(semantic):
    opening = "word " * 600
    assert group(semantic, [opening + "Anna", opening + "Maria"]) == ([0, 1], [])


def test_weights_that_do_not_load_merge_nothing_and_say_why(tmp_path):
    judge = EntailmentJudge(folder(tmp_path, "CONTRADICTION", "NEUTRAL", "ENTAILMENT"))
    assert group(Semantic(judge), ["fire", "blaze"]) == ([0, 1], ["judge_failed"])


def test_a_model_of_another_kind_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="not an NLI model"):
        EntailmentJudge(folder(tmp_path, "NEGATIVE", "POSITIVE"))


def test_a_missing_model_is_refused(tmp_path):
    for model in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ConfigError, match="Cannot open"):
            EntailmentJudge(model)
