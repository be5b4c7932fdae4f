"""The reader model, from the Voter to a recording."""

import json
import re

from tests.support.scripted import Scripted
from votive import FunctionBackend, MajorityVote, Number, Voter
from votive.analysis import Example, evaluate, replay

WORDY = "Between 3 crates and 4 shelves we land on a dozen in all, give or take none."


class Restater:
    def __init__(self):
        self.calls = 0

    def __call__(self, messages, temperature):
        self.calls += 1
        listed = re.findall(r"^(R\d+): (.*)$", messages[-1]["content"], re.MULTILINE)
        return json.dumps(
            {
                label: {"quote": "a dozen", "answer": "12" if "dozen" in text else None}
                for label, text in listed
            }
        )


def voter(restater, replies=(WORDY, WORDY + " Done.", "Answer: 7")):
    reader = FunctionBackend(restater, name="reader")
    return Voter(Scripted(replies), answer=Number(), strategy=MajorityVote(6), reader=reader)


def test_one_request_restates_a_round_and_is_billed():
    restater = Restater()
    assert voter(restater).replace(reader=None, min_confidence=0).ask("How many?").answer == 7
    result = voter(restater).ask("How many?")
    assert (result.answer, [c.votes for c in result.candidates]) == (12, [4, 2])
    assert result.text.startswith(WORDY)
    assert restater.calls == 1
    assert result.usage.requests == result.models[0].usage.requests + 1
    assert [judge.name for judge in result.judges] == ["reader"]


def test_a_round_that_can_be_read_costs_no_request():
    restater = Restater()
    assert voter(restater, ["Answer: 7"]).ask("How many?").answer == 7
    assert restater.calls == 0


def test_a_recording_keeps_the_restatements(tmp_path):
    path, restater = tmp_path / "run.jsonl", Restater()
    for _ in range(2):
        (result,) = voter(restater).ask_many(["How many?"], record=path)
        assert (result.answer, restater.calls) == (12, 1)
    assert replay(path, MajorityVote(6)).results[0].answer == 12


def test_an_evaluation_counts_the_restatements():
    found = evaluate(voter(Restater()), [Example("How many?", 12)], strategies=[MajorityVote(6)])
    assert max(row["accuracy"] for row in found.strategies.rows) == 1
