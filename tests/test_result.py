import enum
import json
import pickle
from pathlib import Path

import pydantic
import pytest

from tests.support.scripted import Scripted, voting
from votive import (
    Choice,
    Custom,
    MajorityVote,
    Question,
    Result,
    Sample,
    Structured,
    ToolCall,
    Voter,
)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Invoice(pydantic.BaseModel):
    total: int


def vote(replies, answer=None):
    return Voter(Scripted(replies), answer=answer, strategy=MajorityVote(len(replies))).ask("Q")


@pytest.mark.parametrize(
    ("reply", "answer", "kind", "text"),
    [
        ("Answer: B", Choice(Colour), Colour, "green"),
        ('{"total": 3}', Structured(Invoice), Invoice, '{"total":3}'),
    ],
)
def test_a_typed_answer_comes_back_from_json_as_its_type(reply, answer, kind, text):
    result = vote([reply, ""], answer)
    assert Result[kind].model_validate_json(result.model_dump_json()) == result
    assert str(result) == text


def test_an_answer_that_json_lacks_is_saved_as_text():
    result = vote(["Answer: 3"], Custom(lambda text: slice(3)))
    assert Result.model_validate_json(result.model_dump_json()).answer == "slice(None, 3, None)"


@pytest.mark.parametrize(
    "reply",
    [
        "A broken \ud83d emoji.\nAnswer: x",
        Sample(text="", reasoning="\ud83d", extra={"signature": ["\ud83d"]}),
        Sample(text="", tool_calls=[ToolCall(name="say", arguments={"\ud83d": "\ud83d"})]),
        OSError("No file \udc80"),
    ],
    ids=["text", "thinking", "tool call", "error"],
)
def test_half_a_surrogate_pair_does_not_stop_saving(reply):
    voter = Voter(Scripted(["Answer: x", reply]), strategy=MajorityVote(2))
    result = voter.ask(Question("Q", id="\udc80"))
    assert Result.model_validate_json(result.model_dump_json()) == result


def test_nor_does_one_that_a_reader_made_from_an_escape():
    result = vote(['"\\ud83d"'], Custom(json.loads, whole_reply=True))
    assert Result.model_validate_json(result.model_dump_json()).answer == "?"


def test_a_result_survives_a_pickle_with_or_without_its_type():
    result = vote(["Answer: B", ""], Choice(Colour))
    for original in (result, Result[Colour].model_validate_json(result.model_dump_json())):
        copy = pickle.loads(pickle.dumps(original))
        assert (copy, type(copy)) == (original, type(original))


def test_a_result_is_frozen():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        Voter(voting("x")).ask("Q").answer = "y"


def test_format_1_opens_whole():
    stored = (Path(__file__).parent / "stored" / "result-1.json").read_text()
    result = Result.model_validate_json(stored)
    assert (result.answer, result.confidence, len(result.samples)) == ("x", 0.5, 4)
    assert result.model_dump_json(indent=1, exclude_unset=True) == stored.strip()


def test_a_later_format_is_refused():
    with pytest.raises(pydantic.ValidationError, match="upgrade votive"):
        Result.model_validate({"format_version": 99, "answer": 1, "confidence": 0.5})
