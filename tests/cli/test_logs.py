"""`votive calibrate` and `votive diagnose` on a Voter's log."""

import csv
import itertools
import json

import pytest

from tests.support.command import run_votive
from votive import Calibration, FunctionBackend, InputError, MajorityVote, Text, Voter, feedback


def logging_voter(**settings):
    """An easy question is unanimous, and a hard one splits three to two."""
    turns = itertools.cycle("aaabb")

    def reply(messages, temperature):
        return "Answer: a" if "easy" in messages[-1]["content"] else f"Answer: {next(turns)}"

    model = FunctionBackend(reply, name="m")
    return Voter(model, answer=Text(), strategy=MajorityVote(5), log="log.jsonl", **settings)


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voter = logging_voter()
    return [voter.ask(f"={'easy' if n % 4 else 'hard'} <b>{n}") for n in range(120)]


def give_feedback(results):
    for result in results:
        feedback("log.jsonl", result.id, correct=result.evidence.votes == 5)


def test_feedback_gives_a_curve_and_no_promise(results):
    feedback("log.jsonl", results[1].id, correct=False)  # which the later feedback replaces
    give_feedback(results[:60])
    run = run_votive("calibrate", "log.jsonl")
    assert (run.code, "Fitted on 60 labelled" in run.out) == (0, True), run.err
    fitted = Calibration.load("log.calibration.json")
    assert [(level.right, level.wrong) for level in fitted.levels] == [(45, 0), (0, 15)]
    with pytest.raises(InputError, match="feedback"):
        fitted.threshold_for(0.2)


def test_a_promise_comes_from_a_review_of_random_answers(results, tmp_path):
    command = ("calibrate", "log.jsonl", "--max-error", 0.1, "--json")
    run, sheet = run_votive(*command), tmp_path / "log.review.csv"
    assert (run.code, "120 answers picked at random" in run.err) == (1, True)
    assert sheet.stat().st_mode & 0o077 == 0
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"].split()[0] for row in rows] != [result.id for result in results]
    assert "not checked" in run_votive(*command).err
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(
            r | {"correct_label": "OK" if "easy" in r["text"] else "wrong"} for r in rows
        )
    threshold = json.loads(run_votive(*command).out)["min_confidence"]
    careful = logging_voter(calibration="log.calibration.json", min_confidence=threshold)
    assert [careful.ask(question).answer for question in ("easy", "hard")] == ["a", None]
    give_feedback(results)
    promising = Calibration.load("log.calibration.json")
    assert "Give -o FILE" in run_votive("calibrate", "log.jsonl").err
    assert Calibration.load("log.calibration.json") == promising


def test_a_diagnosis_counts_an_abstention_as_no_confidence(results):
    give_feedback(results[:8])
    logging_voter(min_confidence=0.6).ask("hard")
    found = json.loads(run_votive("diagnose", "log.jsonl", "--json").out)
    periods = found["over_time"]
    assert sum(row["votes"] * row["abstained"] for row in periods) == pytest.approx(1)
    total = sum(row["votes"] * row["confidence"] for row in periods)
    assert total == pytest.approx(90 * 6 / 7 + 30 * 4 / 7)
    assert (periods[0]["rated"], periods[0]["right"]) == (8, 0.75)
    assert all("hard" in row["question"] for row in found["least_sure"])


@pytest.mark.parametrize(("hard", "drifted"), [(15, False), (45, True)])
def test_harder_traffic_shows_as_drift(results, hard, drifted):
    give_feedback(results)
    run_votive("calibrate", "log.jsonl")
    voter = logging_voter(calibration="log.calibration.json")
    for number in range(60):
        voter.ask("hard" if number < hard else "easy")
    assert ("has drifted" in run_votive("diagnose", "log.jsonl").out) == drifted


def test_the_report_is_private_and_text_stays_text(results, tmp_path):
    assert run_votive("diagnose", "log.jsonl", "--report", "log.html").code == 0
    page = (report := tmp_path / "log.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;0" in page
    assert "<b>" not in page
    assert report.stat().st_mode & 0o077 == 0


def review(tmp_path, **typed):
    """Write the log's sheet, and fill in each named column from a function of the row."""
    run_votive("calibrate", "log.jsonl", "--max-error", 0.1)
    with (sheet := tmp_path / "log.review.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if typed:
        with sheet.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(row | {name: f(row) for name, f in typed.items()} for row in rows)
    return rows


def test_passages_in_the_system_message_do_not_make_each_question_a_setup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    voter = logging_voter()
    chats = (
        [{"role": "system", "content": f"Passage {n}"}, {"role": "user", "content": asked}]
        for n, asked in enumerate(["easy", "easy", "hard"] * 20)
    )
    give_feedback([voter.ask(chat) for chat in chats])
    assert "Fitted on 60 labelled" in run_votive("calibrate", "log.jsonl").out


@pytest.mark.parametrize(
    "typed",
    [
        {"correct_label": lambda row: "Ok." if "easy" in row["text"] else "wrong"},
        {"label": lambda row: row["label"] if "easy" in row["text"] else "b"},
    ],
)
def test_a_review_is_read_as_that_of_a_labelling_job(results, tmp_path, typed):
    review(tmp_path, **typed)
    run_votive("calibrate", "log.jsonl", "--max-error", 0.1, "--blank-is-right")
    levels = Calibration.load("log.calibration.json").levels
    assert [(level.right, level.wrong) for level in levels] == [(90, 0), (0, 30)]


def test_the_sheet_opens_in_excel_and_shows_what_an_agent_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "long " * 8000},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Łódź", "tool_call_id": "1"},
        {"role": "user", "content": "easy"},
    ]
    logging_voter().ask(chat)
    (row,) = review(tmp_path)
    assert (tmp_path / "log.review.csv").read_text(encoding="utf-8").startswith("\ufeff")
    assert len(row["text"]) < 32_767
    assert "look_up" in row["text"]


def test_nobody_reviews_votes_that_cannot_give_a_promise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logging_voter(min_confidence=0.8).replace(strategy=None).ask_many(["easy", "hard"])
    assert "waited" in run_votive("calibrate", "log.jsonl", "--max-error", 0.1).err
    assert not (tmp_path / "log.review.csv").exists()


def test_a_resumed_job_counts_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for asked in (["easy"], ["easy", "hard"]):
        logging_voter().ask_many(asked, record="run.jsonl")
    found = json.loads(run_votive("diagnose", "log.jsonl", "--json").out)
    assert sum(row["votes"] for row in found["over_time"]) == 2


def test_a_rotated_log_knows_its_calibration(results, tmp_path):
    give_feedback(results)
    run_votive("calibrate", "log.jsonl")
    voter = logging_voter(calibration="log.calibration.json")
    voter.ask("easy")
    (tmp_path / "log.jsonl").rename(tmp_path / "log.1.jsonl")
    voter.ask_many(["easy"] * 30)
    assert "the latest 30 answers" in run_votive("diagnose", "log.jsonl").out


def test_a_rate_that_cannot_be_promised_leaves_a_saved_threshold(results, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    logging_voter().replace(models="openai:m").save(saved := tmp_path / "voter.json")
    review(tmp_path, correct_label=lambda row: "ok" if "easy" in row["text"] else "wrong")
    command = ("calibrate", "log.jsonl", "--voter", saved, "--max-error")
    assert run_votive(*command, 0.1).code == 0
    promising = saved.read_text()
    assert "cannot promise" in run_votive(*command, 0.001).err
    assert saved.read_text() == promising
    assert Voter.load(saved).settings["min_confidence"] > 0.5


def test_a_file_that_is_no_calibration_is_not_replaced(results, tmp_path):
    give_feedback(results)
    (budget := tmp_path / "budget.json").write_text('{"rent": 900}')
    run = run_votive("calibrate", "log.jsonl", "-o", budget)
    assert (run.code, budget.read_text()) == (1, '{"rent": 900}')
    assert [run_votive("calibrate", "log.jsonl").code for _ in range(2)] == [0, 0]
