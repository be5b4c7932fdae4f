import enum

import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel

from votive import (
    Choice,
    FunctionBackend,
    InputError,
    MajorityVote,
    Number,
    Question,
    Structured,
    Voter,
    to_rows,
)


def vote(replies, answer, **settings):
    each = iter(replies)
    model = FunctionBackend(lambda messages, temperature: next(each))
    voter = Voter(model, answer=answer, strategy=MajorityVote(len(replies)), **settings)
    return voter.ask(Question("Which?", id="q"))


class Team(enum.Enum):
    BILLING = "billing"
    LOGIN = "login"


class Address(BaseModel):
    city: str


class Order(BaseModel):
    id: int
    team: Team
    address: Address


def test_a_row_has_plain_values():
    assert to_rows([vote(["billing", "login", "billing"], Choice(Team))]) == [
        {
            "id": "q",
            "label": "billing",
            "confidence": 0.6,
            "runner_up": "login",
            "abstain_reason": "",
            "note": "",
            "samples": 3,
            "cost": None,
        }
    ]


def test_an_object_has_a_column_per_field_and_other_rows_have_the_same_keys():
    order = '{"id": 7, "team": "login", "address": {"city": "Oslo"}}'
    done, failed, unsent = to_rows([vote([order], Structured(Order)), ValueError("No."), None])
    assert (done["id"], done["label.id"], done["team"]) == ("q", 7, "login")
    assert done["address.city"] == "Oslo"
    assert done.keys() == failed.keys()
    assert (failed["abstain_reason"], failed["note"]) == ("failed", "No.")
    assert unsent["abstain_reason"] == "not_sent"


def test_the_note_names_the_field_that_the_samples_agree_on_least():
    order = '{{"id": {}, "team": "login", "address": {{"city": "Oslo"}}}}'
    (row,) = to_rows([vote([order.format(id) for id in (7, 7, 8)], Structured(Order))])
    assert row["note"] == "Least agreed on: id."


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_data_frame_takes_rows_that_differ_only_far_down(frame):
    late = [
        vote(["2.5", "2.5", "1"], Number()),
        vote(["1", "1", "2"], Number(), min_confidence=0.7),
    ]
    table = frame(to_rows([vote(["3"], Number())] * 150 + late))
    assert (table["label"][150], table["runner_up"][150]) == (2.5, "1")
    assert (table["abstain_reason"][151], table["note"][151]) == (
        "low_confidence",
        "Best guess: 1.",
    )


def test_answers_are_not_results():
    with pytest.raises(InputError, match="list of Results"):
        to_rows(["billing"])
