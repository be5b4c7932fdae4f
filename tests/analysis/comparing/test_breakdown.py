import json

import pytest

from tests.support.quiz import Adder, recording_of, row_of, sums
from votive import Number, Voter, VotiveError
from votive.analysis import Example, compare, evaluate


def with_columns(recording, **columns):
    for number, example in enumerate(list(recording.examples.values())):
        own = {name: values[number] for name, values in columns.items()}
        recording.add_question(Example(example.question, example.gold, own))
    return recording


def test_figures_are_grouped_by_a_column_named_in_any_case():
    recording = recording_of(m=["AAAA", "AAAA", "BBBB", "AAAA", "BBBB"])
    with_columns(recording, Level=[10, 2, 2, float("nan"), " "])
    rows = compare(recording, by="level").groups.rows
    shown = [(row["column"], row["value"], row["questions"], row["accuracy"]) for row in rows]
    assert shown == [("Level", "2", 2, 0.5), ("Level", "10", 1, 1), ("Level", "(blank)", 2, 0.5)]


def test_many_numbers_are_grouped_in_quartiles():
    recording = with_columns(recording_of(m=["AA"] * 20), words=range(20, 0, -1))
    values = [row["value"] for row in compare(recording, by=["words"]).groups.rows]
    assert values == ["1 to 5", "6 to 10", "11 to 15", "16 to 20"]


def test_a_recording_keeps_only_the_columns_that_were_asked_for(tmp_path):
    examples = [Example(e.question, e.gold, {"team": "red", "email": "a@b.c"}) for e in sums(2)]
    model, path = Adder(), tmp_path / "run"
    with pytest.raises(VotiveError, match=r"no column 'tema'.*'team'"):
        evaluate(Voter(model, answer=Number()), examples, record=path, by="tema")
    assert not model.paid
    found = evaluate(Voter(model, answer=Number()), examples, record=path, samples=2, by="team")
    assert found.answers.rows[0]["email"] == "a@b.c"
    assert "a@b.c" not in path.read_text()
    assert compare(path, by="team").groups.rows == found.groups.rows


def test_the_answers_are_those_of_the_recommended_vote():
    recording = recording_of(m=["AAAABAAABA"] * 58 + ["BBBBBBBBBB", ".........."])
    found = compare(with_columns(recording, answer=["own"] * 60))
    first, wrong, unread = (row_of(found.answers, id=id) for id in ("0", "58", "59"))
    assert first == {
        "id": "0",
        "question": "Question 0",
        "gold": "A",
        "answer": "A",
        "confidence": 3 / 4,  # it stops at a lead of two
        "correct": True,
        "answer (file)": "own",
    }
    assert (wrong["answer"], wrong["correct"]) == ("B", False)
    assert (unread["answer"], unread["confidence"], unread["correct"]) == (None, 0, False)
    assert json.dumps(found.to_dict(), allow_nan=False)
