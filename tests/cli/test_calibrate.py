import json
import random
import shlex
import shutil

import pytest

from tests.support.command import run_votive
from tests.support.labelled import simulated_replies
from tests.support.scripted import voting
from votive import (
    AdaptiveTemperature,
    Backend,
    Batch,
    Calibration,
    Lead,
    MajorityVote,
    Question,
    Sample,
    Voter,
    WeightedVote,
)
from votive.cli import voter_flags
from votive.engine.drivers import run_question
from votive.storage.journal import Journal
from votive.storage.recorder import Recorder
from votive.storage.recording import Example
from votive.voter import config_of


class Simulated(Backend):
    remote = False
    name = "m"

    def draw(self, opened, draw):
        replies = simulated_replies(random.Random(opened.question_id), 20)[draw.position :]
        return Batch([Sample(text=r, temperature=draw.temperature) for r in replies[: draw.n]])


def record(path, models, strategy, examples):
    journal = Journal(path)
    recorder = Recorder(config_of(Voter(models, strategy=strategy)), journal)
    for example in examples:
        run_question(recorder.config(), recorder.register(example))
    journal.close()
    return path


def examples(count, gold="a"):
    return [Example(Question(f"Question {i}?", id=f"{gold}{i}"), gold) for i in range(count)]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "run.jsonl"
    return record(path, Simulated(), MajorityVote(8), examples(120))


@pytest.fixture
def run(recorded, tmp_path):
    return shutil.copy(recorded, tmp_path / "my run.jsonl")


def test_the_printed_flags_work_in_votive_ask(run, monkeypatch):
    done = run_votive("calibrate", run, "--max-error", "0.3")
    flags = shlex.split(done.out.splitlines()[-1])
    saved = Calibration.load(run.with_name("my run.calibration.json"))
    assert (done.code, float(flags[-1])) == (0, saved.threshold_for(0.3))
    for letters, abstained in (("a", False), ("ab", True)):
        monkeypatch.setattr(voter_flags, "as_backend", lambda *_, at=letters, **__: voting(at, "m"))
        result = json.loads(run_votive("ask", "?", "-m", "openai:m", "--json", *flags).out)
        assert (result["calibrated"], result["abstained"]) == (True, abstained)
        assert "calibration_mismatch" not in [warning["code"] for warning in result["warnings"]]


def test_json_gives_the_share_answered_at_each_rate(run, tmp_path):
    flags = ("--strategy", "majority", "-n", 8, "--stop", "lead:4", "-o", tmp_path / "c.json")
    report = json.loads(run_votive("calibrate", run, *flags, "--json").out)
    saved = Calibration.load(tmp_path / "c.json")
    assert report["strategy"] == saved.strategy == "MajorityVote(samples=8, stop=Lead(4))"
    first, *_, last = report["thresholds"]
    assert first == {"max_error": 0.01, "min_confidence": None, "answered": 0, "error": None}
    assert last["min_confidence"] == saved.threshold_for(0.3)
    assert last["answered"] > 0.3 > last["error"]


def test_the_default_is_the_voters_where_the_recording_holds_it(tmp_path):
    default = AdaptiveTemperature(20, stop=Lead(4))
    path = record(tmp_path / "run.jsonl", Simulated(), default, examples(60))
    report = json.loads(run_votive("calibrate", path, "--json").out)
    assert report["strategy"] == default.describe()
    assert report["ask_flags"] == ["--calibration", str(tmp_path / "run.calibration.json")]


def test_unlabelled_and_repeated_questions_are_left_out(tmp_path):
    questions = examples(60) * 2 + examples(5, None)
    path = record(tmp_path / "run.jsonl", Simulated(), MajorityVote(4), questions)
    report = json.loads(run_votive("calibrate", path, "--json").out)
    assert (report["questions"], report["left_out"]) == (60, 65)


def test_a_rate_that_cannot_be_promised_fails_and_still_saves(run):
    done = run_votive("calibrate", run, "--max-error", "0.001")
    assert done.code == 1
    assert "They can promise max_error=" in done.err
    assert Calibration.load(run.with_name("my run.calibration.json")).questions == 120


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--strategy", "majority", "-n", "9"], "only 8 samples"),
        (["-m", "other"], "no model 'other'"),
        (["--max-error", "5"], "a share such as 0.05"),
        (["--fit-weights", "w.json", "--max-error", "0.1"], "--fit-weights"),
    ],
)
def test_bad_flags_give_one_line_and_no_file(run, flags, words):
    done = run_votive("calibrate", run, *flags)
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
    assert words in done.err
    assert list(run.parent.iterdir()) == [run]


def test_the_recording_is_never_overwritten(run):
    before = run.read_bytes()
    assert "would overwrite" in run_votive("calibrate", run, "-o", run).err
    assert run.read_bytes() == before


def test_another_file_is_not_overwritten_under_a_tilde(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds no calibration" in run_votive("calibrate", run, "--output=~/notes.txt").err
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_recording_without_gold_says_what_to_do(tmp_path):
    path = record(tmp_path / "run.jsonl", Simulated(), MajorityVote(2), examples(3, None))
    assert "Add the gold answers" in run_votive("calibrate", path).err


def test_it_fits_weights_and_prints_names_as_text(tmp_path):
    models = [voting("b", "bad\x1b[2J"), voting("Aab", "good")]
    path = record(tmp_path / "run.jsonl", models, MajorityVote(3), examples(12))
    done = run_votive("calibrate", path, "--fit-weights", tmp_path / "w.json")
    assert "bad\\x1b[2J" in done.out
    saved = WeightedVote.load(tmp_path / "w.json")
    assert saved.samples == 3
    expected = {"good": 1, "bad\x1b[2J": (1 / 13 * 5 / 9) ** 2}
    assert saved.weights == pytest.approx(expected, rel=1e-3)
