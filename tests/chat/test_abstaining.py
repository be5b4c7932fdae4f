from typing import get_args

from votive.chat.replies import ABSTAIN_MESSAGE, abstain_sentence
from votive.result import AbstainReason


def test_every_reason_has_a_sentence_of_its_own():
    reasons = get_args(AbstainReason)
    assert len({abstain_sentence(reason) for reason in reasons}) == len(reasons) >= 4


def test_the_released_wording_is_kept():
    assert ABSTAIN_MESSAGE == "I cannot give a reliable answer to that."
    assert (
        abstain_sentence("unreadable")
        == "No reliable answer: too few replies gave a readable answer."
    )
    assert abstain_sentence("not_in_context") == "No reliable answer: the documents do not say."
