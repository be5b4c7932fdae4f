import pytest

from tests.support.scripted import Scripted
from votive import MajorityVote, Sample, Voter


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ({"cut_off": True}, "cut_off", "Raise max_tokens"),
        ({"cut_off": True, "finish_reason": "MAX_TOKENS"}, "cut_off", "Raise max_tokens"),
        ({"cut_off": True, "finish_reason": "repetition"}, "stopped_by_provider", "'repetition'"),
        ({"refused": True, "finish_reason": "SAFETY"}, "stopped_by_provider", "'SAFETY'"),
    ],
)
def test_a_warning_names_what_ended_a_reply(ending, code, words):
    model = Scripted(["Answer: a", "Answer: a", Sample(text="It is", temperature=0.7, **ending)])
    (warning,) = Voter(model, strategy=MajorityVote(3)).ask("Which?").warnings
    assert warning.code == code
    assert words in warning.message
