import json

import pytest

from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer, error


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.csv").write_text("Question;Answer\nWhat is 2 + 2?;4\nWhat is 2 + 3?;5\n")
    with OpenAIServer("Answer: 4") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def evaluate(*flags, model="openai:small"):
    return run_votive("eval", "q.csv", "-m", model, "--answer", "number", "-n", 4, *flags)


def test_a_dry_run_counts_and_spends_nothing(server, tmp_path):
    assert "To draw: 8 samples" in evaluate("--dry-run").out
    flags = ("--dry-run", "--json", "--record", "run", "--temperatures", "0,1", "--limit", 1)
    assert json.loads(evaluate(*flags).out)["by_temperature"] == {"0.0": 1, "0.7": 4, "1.0": 4}
    assert not server.requests
    assert not (tmp_path / "run").exists()


def test_it_announces_draws_compares_and_resumes(server, tmp_path):
    run = evaluate("--record", "run", "--csv", "tables", "--report", "out/report.html")
    assert run.code == 0
    assert run.err.index("To draw: 8 samples") < run.err.index("2 of 2 questions")
    assert "50.0% (9.5 to 90.5)" in run.out
    assert "Don't vote." in run.out
    assert "'openai:small'" in run.out
    assert (tmp_path / "tables" / "strategies.csv").exists()
    assert "Does voting pay?" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")

    again = evaluate("--record", "run", "--json")
    assert json.loads(again.out)["recommendation"]["verdict"] == "dont_vote"
    assert "Nothing is left to draw" in again.err
    assert len(server.requests) == 2


def test_named_strategies_replace_the_usual_ones(server):
    flags = ("-m", "openai:large", "--strategy", "cascade", "--strategy", "entropy", "--json")
    rows = json.loads(evaluate("--record", "run", *flags).out)["strategies"]
    votes = [row["strategy"] for row in rows if row["models"] == "all"]
    assert votes == ["Cascade(samples=4)", "EntropySelection(samples=4)"]


def test_failed_questions_show_in_the_exit_code(server):
    server.fault = lambda body, number: error(400, "No.") if "2 + 3" in str(body) else None
    run = evaluate("--record", "run")
    assert run.code == 1
    assert "1 of 2 questions are left out" in run.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Add --record"),
        (("--record", "q.csv"), "not a votive recording"),
        (("--record", "run", "--report", "run"), "an input"),
        (("--record", "run", "--csv", "q.csv"), "cannot write"),
        (("--record", "run", "--csv", "run"), "cannot write"),
        (("--record", "run", "--temperatures", "warm"), "such as 0.3,1.0"),
        (("--record", "run", "--limit", 0), "--limit must be"),
    ],
)
def test_a_mistake_is_one_line_before_anything_is_spent(server, flags, message):
    run = evaluate(*flags)
    assert (run.code, run.err.count("\n"), server.requests) == (1, 1, [])
    assert message in run.err


def test_diagnose_prints_the_analyses_and_ends_in_code(server, tmp_path):
    evaluate("--record", "run", "-m", "openai:[red]\x1b[2J")
    run = run_votive("diagnose", "run", "--csv", "tables")
    assert run.code == 0
    assert "undefined" in run.out
    assert "[red]\\x1b[2J" in run.out
    assert "\x1b" not in run.out
    assert run.out.rstrip().endswith("strategy=MajorityVote(samples=1),\n)")
    assert (tmp_path / "tables" / "by_samples.csv").exists()
    assert json.loads(run_votive("diagnose", "run", "--json").out)["dependency"][0]["rho"] == 1


def test_diagnose_names_a_missing_file(server):
    run = run_votive("diagnose", "gone.jsonl")
    assert run.code == 1
    assert "Cannot read the recording gone.jsonl" in run.err


def test_the_code_names_the_judge_and_warns_of_another_server(server):
    flags = ("--answer", "semantic", "--judge", "openai:wise", "--base-url", server.url)
    for run in (evaluate("--record", "run", *flags), run_votive("diagnose", "run")):
        code, names = run.out[run.out.index("from votive") :], {}
        exec(code, names)
        assert names["voter"].answer.judge == "openai:wise"
        assert "# Set OPENAI_BASE_URL" in code


def test_the_code_imports_the_schemas_class(server, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sums.py").write_text("import pydantic\nclass Sum(pydantic.BaseModel):\n x: int")
    (tmp_path / "q.csv").write_text("question\nWhat is 2 + 2?\n")
    server.reply, names = '{"x": 4}', {}
    run = run_votive("eval", "q.csv", "-m", "openai:m", "--schema", "sums:Sum", "--record", "run")
    exec(run.out[run.out.index("from votive") :], names)
    assert names["voter"].ask("What is 2 + 2?").answer.x == 4
    assert "--schema" in run_votive("diagnose", "run").err


def test_a_name_may_begin_with_a_tilde(server, tmp_path):
    (tmp_path / "q.csv").rename("~q.csv")
    flags = ("-m", "openai:m", "-n", 2, "--record", "~run.jsonl", "--csv", "~tables")
    assert run_votive("eval", "~q.csv", *flags).code == 0
    assert run_votive("eval", "~q.csv", *flags, "--dry-run").code == 0
    assert (tmp_path / "~tables" / "strategies.csv").exists()


@pytest.mark.parametrize(
    "golds", [("True", "False"), ("It takes two crates and then " * 5 + "some more",) * 2]
)
def test_a_recording_that_was_made_as_free_text_resumes_as_such(golds, tmp_path):
    questions = tmp_path / "questions.csv"
    questions.write_text("question,gold\n" + "".join(f"Q{n}?,{g}\n" for n, g in enumerate(golds)))
    with OpenAIServer("Answer: True") as server:
        model = ("--model", "openai:m", "--base-url", server.url, "--samples", 4)
        command = ("eval", questions, *model, "--record", tmp_path / "run.jsonl")
        assert run_votive(*command, "--answer", "semantic").code == 0
        paid = len(server.requests)
        assert (run_votive(*command).code, len(server.requests)) == (0, paid)


def test_the_code_builds_models_with_their_settings(server):
    others = ("--answer", "semantic", "--judge", "openai:wise", "--reader", "openai:tidy")
    run = evaluate("--record", "run", "--top-p", 0.9, "--reasoning-effort", "low", *others)
    exec(run.out[run.out.index("from votive") :], names := {})
    names["voter"].ask("What is 2 + 2?")
    assert (server.requests[-1]["top_p"], server.requests[-1]["reasoning_effort"]) == (0.9, "low")
    assert names["voter"].answer.judge.for_saving()["reasoning_effort"] == "low"
    assert names["voter"].settings["reader"].name == "tidy"


def test_the_code_names_each_of_two_servers(server, tmp_path):
    with OpenAIServer("Answer: 5") as other:
        urls = ("--base-url", server.url, "--base-url", other.url)
        run = evaluate("--record", "run", "-m", "openai:large", *urls)
    assert server.url in run.out or other.url in run.out
    assert "OPENAI_BASE_URL" not in run.out
    assert other.url not in (tmp_path / "run").read_text()


def test_no_file_is_more_readable_than_its_source(server, tmp_path):
    (tmp_path / "q.csv").chmod(0o600)
    assert evaluate("--record", "run", "--csv", "tables").code == 0
    assert run_votive("diagnose", "run", "--export", "answers.csv").code == 0
    assert {file.stat().st_mode & 0o077 for file in tmp_path.rglob("*") if file.is_file()} == {0}
