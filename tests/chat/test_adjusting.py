"""A chat component's Voter meets a call that it was not set up for."""

import pytest

from langchain_votive import ChatVotive
from tests.server.test_adjusting import AS_JSON, COLOURS
from votive import Question
from votive.chat.call import ChatCall


@pytest.mark.parametrize(("settings", "answer"), [({}, "blue"), (AS_JSON, {"a": 1})])
def test_examples_and_the_calibration_hold_only_for_the_voters_answer_type(settings, answer):
    result = ChatCall.build(COLOURS, Question("Sky?"), settings).ask().result
    messages = [warning.message for warning in result.warnings]
    assert result.answer == answer
    assert sum("which answer type or tools" in message for message in messages) == len(settings)


def test_a_chat_model_warns_when_its_calibration_meets_a_schema():
    chat = ChatVotive(COLOURS)
    assert "calibration_mismatch" not in str(chat.invoke("Sky?").response_metadata)
    assert "calibration_mismatch" in str(chat.invoke("Sky?", **AS_JSON).response_metadata)
