"""`--verify` from the first question to a calibrated Voter, on a loopback server."""

import json
import re

import pytest

from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer
from tests.support.verifiers import is_verifying, verdict


def reply(body, index):
    """The small model repeats a mistake on every third number, and the large one notices."""
    prompt = body["messages"][-1]["content"]
    number = int(re.search(r"Double (\d+)", prompt)[1])
    if not is_verifying(prompt):
        return f"Answer: {2 * number + (number % 3 == 0)}"
    assert (body["model"], "Numbers are whole." in prompt) == ("large", True)
    return verdict(0) if f'answer: "{2 * number}"' in prompt else verdict(8, "That is odd.")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (json.dumps({"question": f"Double {n}.", "gold": str(2 * n)}) for n in range(60))
    (tmp_path / "q.jsonl").write_text("\n".join(lines))
    with OpenAIServer(reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_eval_finds_that_one_verified_sample_is_enough_and_it_can_be_calibrated(server):
    setup = ("-m", "openai:small", "--verifier", "openai:large", "--system", "Numbers are whole.")
    job = ("--answer", "number", "-n", 3, "--record", "run", "--max-error", 0.1, "--save", "v.json")
    found = json.loads(run_votive("eval", "q.jsonl", *setup, *job, "--json").out)
    rows = {row["strategy"]: row for row in found["strategies"]}
    assert (rows["one sample, verified"]["auroc"], rows["one sample, verified"]["requests"]) == (
        1,
        2,
    )
    assert rows["MajorityVote(samples=3)"]["auroc"] == 0.5
    assert found["recommendation"]["strategy"] == "one sample, verified"
    assert "verify='openai:large'" in found["recommendation"]["code"]
    # One request for the samples, and one verdict that both verified setups share.
    assert len(server.requests) == 2 * 60

    assert "one sample, verified" in run_votive("diagnose", "run", "--json").out
    assert run_votive("calibrate", "run", "--voter", "v.json", "--max-error", 0.1).code == 0
    assert len(server.requests) == 2 * 60
    right, wrong = (run_votive("ask", f"Double {n}.", "--voter", "v.json").out for n in (100, 99))
    assert re.search(r"Answer +200", right) and "calibrated" in right
    assert "confidence is too low" in wrong and re.search(r"Verifier +0.15 That is odd", wrong)


def test_flags_that_contradict_each_other_are_refused(server):
    run = run_votive("ask", "Why?", "-m", "openai:small", "--verifier", "openai:x", "--no-verify")
    assert (run.code != 0, "not both" in run.err) == (True, True)
