import json
import os
import pickle
import signal
import subprocess
import sys
import time

import pytest

from tests.support.scripted import voting
from votive import (
    ConfigError,
    FileError,
    InputError,
    MajorityVote,
    Question,
    Result,
    Text,
    Voter,
    feedback,
)
from votive.storage.log import entries


def logging_voter(path):
    return Voter(voting("aab"), answer=Text(), strategy=MajorityVote(3), log=path)


def test_each_vote_is_logged_whole_under_the_id_of_its_result(tmp_path):
    voter = logging_voter(path := tmp_path / "log.jsonl")
    results = [voter.ask("Which?"), *voter.ask_many(["Which?", Question("And?", id="mine")])]
    logged = {entry["id"]: entry for entry in entries(path)}
    assert len(logged) == 3
    for result in results:
        assert Result.model_validate(logged[result.id]["result"]) == result
    assert logged["mine"]["question"] == "And?"


def test_a_recorded_job_gives_the_ids_that_it_logs(tmp_path):
    (result,) = logging_voter(tmp_path / "log").ask_many(["Which?"], record=tmp_path / "run")
    assert [entry["id"] for entry in entries(tmp_path / "log")] == [result.id] != [None]


def test_only_its_owner_can_read_it(tmp_path):
    (old := tmp_path / "old").touch(0o644)
    for path in (old, tmp_path / "new"):
        logging_voter(path)
        assert path.stat().st_mode & 0o777 == 0o600


def test_another_file_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "budget.csv").write_text("a,b\n")
    with pytest.raises(FileError, match="not a log"):
        logging_voter(path)
    assert path.read_text() == "a,b\n"


def test_a_log_that_can_no_longer_be_written_loses_no_result(tmp_path, caplog):
    (folder := tmp_path / "gone").mkdir()
    voter = logging_voter(folder / "log")
    folder.rename(tmp_path / "moved")
    assert voter.ask("Which?").answer == "a"
    assert "A vote was not logged" in caplog.text


def test_a_pickle_keeps_the_log_and_a_saved_voter_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    voter = Voter("openai:m", log=tmp_path / "log")
    assert os.fspath(pickle.loads(pickle.dumps(voter)).settings["log"]) == str(tmp_path / "log")
    voter.save(tmp_path / "voter.json")
    assert "log" not in json.loads((tmp_path / "voter.json").read_text())


def test_bad_feedback_is_refused(tmp_path):
    with pytest.raises(FileError, match="There is no log"):
        feedback(tmp_path / "misspelt", "id", correct=True)
    logging_voter(tmp_path / "log")
    with pytest.raises(InputError, match="True or False"):
        feedback(tmp_path / "log", "id", correct="no")
    with pytest.raises(InputError, match="id of a logged Result"):
        feedback(tmp_path / "log", None, correct=True)


def test_an_unfinished_entry_does_not_spoil_the_next(tmp_path):
    voter = logging_voter(path := tmp_path / "log")
    voter.ask("First?")
    os.truncate(path, path.stat().st_size - 20)
    voter.ask("Second?")
    assert [entry["question"] for entry in entries(path)] == ["Second?"]


WRITER = """
import sys, votive
model = votive.FunctionBackend(lambda messages, temperature: "Answer: 4")
voter = votive.Voter(model, answer=votive.Number(), log=sys.argv[1])
for number in range(int(sys.argv[2])):
    print(voter.ask("x" * 20_000).id, flush=True)
"""


def test_four_processes_share_a_log_through_a_kill(tmp_path):
    path, outputs = tmp_path / "log", [tmp_path / f"ids{n}" for n in range(4)]
    writers = []
    for output, count in zip(outputs, (2000, 100, 100, 100), strict=True):
        with output.open("w") as ids:
            command = [sys.executable, "-c", WRITER, path, str(count)]
            writers.append(subprocess.Popen(command, stdout=ids))
    while writers[0].poll() is None and outputs[0].stat().st_size < 500:
        time.sleep(0.01)
    writers[0].kill()
    assert [writer.wait() for writer in writers] == [-signal.SIGKILL, 0, 0, 0]
    finished = {id for output in outputs for id in output.read_text().split() if len(id) == 32}
    assert len(finished) > 310
    assert finished <= {entry["id"] for entry in entries(path)}


def test_the_log_is_refused_as_the_recording(tmp_path):
    with pytest.raises(ConfigError, match="is the Voter's log"):
        logging_voter(tmp_path / "log").ask_many(["Which?"], record=tmp_path / "log")
