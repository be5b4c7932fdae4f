"""From `votive eval --save`, through `votive calibrate --voter`, to `votive ask --voter`."""

import csv
import json
import re

import openpyxl
import pytest

from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer
from votive import Lead, MajorityVote, RoutedVote, Voter

TEAMS = ["billing", "login", "returns"]
SETUP = [
    *(word for team in TEAMS for word in ("--choice", team)),
    *("--instruction", "Route the ticket.", "-n", 4, "--record", "run.jsonl"),
]
BOTH = ["-m", "openai:loud", "-m", "openai:good", "--price", "1,1", "--price", "2,2"]


def reply(body, index):
    """`good` is unsure of every fourth ticket, and then wrong. `loud` always says the same."""
    number = int(re.search(r"\d+", body["messages"][-1]["content"])[0])
    if body["model"] == "loud":
        return "Answer: billing"
    wrong = [team for team in TEAMS if team != TEAMS[number % 3]]
    return f"Answer: {TEAMS[number % 3] if number % 4 else wrong[index % 2]}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"=Ticket {n},{TEAMS[n % 3]},{'easy' if n % 4 else 'hard'}\n" for n in range(48))
    (tmp_path / "q.csv").write_text("question,gold,level\n" + "".join(rows))
    with OpenAIServer(reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def evaluate(*flags):
    return run_votive("eval", "q.csv", *SETUP, *flags)


def test_one_file_goes_from_evaluation_to_production(server, tmp_path):
    assert "That costs about $" in evaluate(*BOTH, "--dry-run").out
    outputs = ("--save", "v.json", "--export", "out.xlsx", "--csv", "tables", "--by", "level")
    run = evaluate(*BOTH, "--max-error", 0.15, *outputs)
    assert run.code == 0, run.err
    assert re.search(r"48 of 48 questions, \$0\.\d+\nThis run spent \$", run.err)
    assert re.search(r"level +hard +12 +0\.0%", run.out)
    assert "task='Route the ticket.'" in run.out
    assert "votive calibrate run.jsonl --voter v.json --max-error 0.15" in run.err
    sheet = openpyxl.load_workbook("out.xlsx").active
    header, first, *_ = sheet.iter_rows()
    cells = {name.value: cell for name, cell in zip(header, first, strict=True)}
    assert (cells["question"].value, cells["question"].data_type) == ("=Ticket 0", "s")
    assert (cells["correct"].value, cells["level"].value, sheet.max_row) == (False, "hard", 49)
    with open("tables/splits.csv", newline="") as file:
        assert len({row["id"] for row in csv.DictReader(file)}) > 25

    paid, before = len(server.requests), Voter.load("v.json")
    assert [model.name for model in before.models] == ["good"]
    assert run_votive(*run.err.split("votive ")[-1].splitlines()[0].split()).code == 0
    calibrate = ("calibrate", "run.jsonl", "--voter", "v.json", "--max-error", 0.04)
    promising = (tmp_path / "v.json").read_text()
    assert run_votive(*calibrate).code == 1  # 36 right answers cannot promise that
    assert (tmp_path / "v.json").read_text() == promising
    run = run_votive(*calibrate, "--aim")
    assert (run.code, "not a promise" in run.out, len(server.requests)) == (0, True, paid)
    after = Voter.load("v.json")
    assert (after.strategy, after.request("x")) == (before.strategy, before.request("x"))
    for ticket, answer in (("Ticket 101", "returns"), ("Ticket 100", None)):
        result = json.loads(run_votive("ask", ticket, "--voter", "v.json", "--json").out)
        assert (result["answer"], result["calibrated"]) == (answer, True)
        assert "calibration_mismatch" not in str(result["warnings"])


def test_no_step_is_named_that_would_fail(server):
    run = evaluate(*BOTH, "--save", "v.json")
    assert ("add --max-error" in run.err, "votive calibrate" in run.err) == (True, False)
    run = evaluate(*BOTH, "--save", "v.json", "--max-error", 0.01)
    assert "No setup is shown to keep its errors within 1%" in run.out
    assert "--max-error" not in run.err


def test_a_model_is_added_for_its_own_price_and_left_out_for_nothing(server):
    evaluate("-m", "openai:good", "--limit", 6)
    server.requests.clear()
    evaluate(*BOTH, "--limit", 6)
    assert {body["model"] for body in server.requests} == {"loud"}
    server.requests.clear()
    for run in (
        evaluate(*BOTH, "--limit", 6, "--without", "openai:loud", "--json"),
        run_votive("diagnose", "run.jsonl", "--without", "loud", "--json"),
        run_votive("diagnose", "run.jsonl", "-m", "good", "--price", "0,0", "--json"),
    ):
        assert {row["models"] for row in json.loads(run.out)["strategies"]} == {"good"}
    assert {row["cost"] for row in json.loads(run.out)["strategies"]} == {0}
    assert not server.requests


@pytest.mark.parametrize(
    ("changes", "flags", "words"),
    [
        ({"task": "Another."}, (), "task was 'Route the ticket.'"),
        ({"strategy": MajorityVote(1)}, (), "draws one sample"),
        ({"models": "openai:other"}, (), "no model 'other'"),
        ({}, ("-m", "good"), "does not go with --model"),
    ],
)
def test_a_voter_that_the_recording_does_not_speak_for_is_left_as_it_was(
    server, tmp_path, changes, flags, words
):
    evaluate("-m", "openai:good", "--limit", 2, "--save", "v.json")
    Voter.load("v.json", **{"strategy": MajorityVote(4)} | changes).save("v.json")
    before = (tmp_path / "v.json").read_bytes()
    run = run_votive("calibrate", "run.jsonl", "--voter", "v.json", *flags)
    assert (run.code, words in run.err) == (1, True), run.err
    assert (tmp_path / "v.json").read_bytes() == before


def test_routing_weights_are_fitted_and_a_routed_voter_is_evaluated_with_other_models(server):
    evaluate(*BOTH, "--limit", 12, "--save", "v.json")
    flags = ("--fit-weights", "w.json", "--strategy", "routed", "--stop", "lead:2")
    assert "--strategy routed" in run_votive("calibrate", "run.jsonl", *flags).out
    routed = RoutedVote.load("w.json")
    assert (routed.samples, routed.stop, routed.weights["good"]) == (4, Lead(2), 1)
    assert "RoutedVote(weights" in evaluate(*BOTH, "--limit", 12, "--weights", "w.json").out
    Voter.load("v.json", models=["openai:good", "openai:loud"], strategy=routed).save("v.json")
    assert evaluate("--voter", "v.json", "-m", "openai:third", "--dry-run").code == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--save", "q.csv"), "an input"),
        (("--save", "a.json", "--export", "a.json"), "another output"),
        (("--export", "out.docx"), "End its name with"),
        (("--export", "answers.csv", "--csv", "."), "would overwrite"),
        (("--by", "team"), "no column 'team'"),
        (("--max-error", 5), "a share such as"),
        (("--without", "good"), "leaves no model"),
        (("--without", "other"), "no model 'other'"),
    ],
)
def test_a_mistake_is_found_before_anything_is_spent(server, flags, words):
    run = evaluate("-m", "openai:good", *flags)
    assert (run.code, words in run.err, server.requests) == (1, True, []), run.err


def test_each_papers_experiment_is_one_command(server):
    flags = ("-m", "openai:good", "--experiment", "temperature", "--threshold-n", "budget")
    planned = run_votive("eval", "q.csv", *flags, "--limit", 1, "--dry-run", "--json")
    assert json.loads(planned.out)["most"] == 10 * 40
    run = evaluate(*flags, "--limit", 2, "-n", 10, "--by", "level")
    assert re.search(r"Fixed against adaptive.*'budget'.*By difficulty.*hard", run.out, re.DOTALL)

    flags = ("--experiment", "diversity", "--top-k", 20, "--record", "other.jsonl", "--limit", 2)
    run = evaluate(*BOTH, *flags)
    assert re.search(r"direct.*Dependency by sample.*Correlation between", run.out, re.DOTALL)
    assert server.requests[-1]["top_k"] == 20


def test_a_gold_with_two_labels_means_either_unless_all_are_asked_for(server, tmp_path):
    (tmp_path / "q.csv").write_text("question,gold\nTicket 1,login|returns\nTicket 2,returns\n")
    assert "any one of them counts as right" in evaluate("-m", "openai:good", "--dry-run").out
    for flags, accuracy in (((), 1), (("--multiple", "--record", "sets.jsonl"), 0.5)):
        found = json.loads(evaluate("-m", "openai:good", "--json", *flags).out)
        assert {row["accuracy"] for row in found["strategies"]} == {accuracy}
    recalls = {row["category"]: row["recall"] for row in found["categories"]}
    assert recalls == {"login": 1, "returns": 0.5}


def test_threshold_n_reaches_a_vote(server):
    flags = ("ask", "Ticket 1", "-m", "openai:good", "--threshold-n", "budget", "--json")
    assert "threshold_n='budget'" in json.loads(run_votive(*flags).out)["strategy"]
    assert "goes with --strategy adaptive" in run_votive(*flags, "--strategy", "majority").err
