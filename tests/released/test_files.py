import json
import shutil

import pytest

from tests.released import recordings
from tests.released.outcomes import DATA, assert_holds, plain, stored
from tests.released.pickles import QUESTION
from tests.released.scripted import Counting
from tests.support.openai_server import OpenAIServer
from votive import Calibration, MajorityVote, Number, Result, Voter, WeightedVote

ASKED = stored("program.json")["ask"]


def test_a_result_opens_whole():
    result = Result.model_validate_json((DATA / "result.json").read_bytes())
    assert_holds(json.loads(result.model_dump_json()), stored("result.json"))


def test_a_calibration_gives_the_same_confidence():
    calibration = Calibration.load(DATA / "calibration.json")
    voter = Voter(Counting(), answer=Number(), strategy=MajorityVote(7), calibration=calibration)
    assert_holds(plain(voter.ask(QUESTION)), ASKED["calibrated"])


def test_weights_give_the_same_vote():
    models = [Counting("poor", 2), Counting("good", 9)]
    voter = Voter(models, answer=Number(), strategy=WeightedVote.load(DATA / "weights.json"))
    assert_holds(plain(voter.ask(QUESTION)), ASKED["weighted"])


@pytest.mark.parametrize("name", recordings.NAMES)
def test_a_recording_resumes_without_paying(name, tmp_path):
    path = shutil.copy(DATA / f"recording-{name}.jsonl", tmp_path)
    with OpenAIServer(recordings.reply(name)) as server:
        outcome = recordings.run(name, server.url, path)
    assert server.requests == []
    assert_holds(outcome, stored("recordings.json")[name])


def test_an_unfinished_recording_pays_only_for_what_it_lacks(tmp_path):
    *kept, last = (DATA / "recording-openai.jsonl").read_bytes().splitlines(keepends=True)
    path = tmp_path / "run.jsonl"
    path.write_bytes(b"".join(kept))
    with OpenAIServer(recordings.reply("openai")) as server:
        outcome = recordings.run("openai", server.url, path)
    assert sum(body.get("n", 1) for body in server.requests) == len(json.loads(last)["samples"])
    assert_holds(outcome[:-1], stored("recordings.json")["openai"][:-1])
