"""Recipe 8. Each run is a process of its own, with a local Ray of its own."""

import re
import subprocess
import sys

import pandas
import pytest

from tests.support.models import FLAN_T5
from tests.support.openai_server import error


@pytest.fixture
def label(cookbook, tmp_path):
    def run_recipe(*arguments):
        command = [sys.executable, cookbook / "8_ray_bulk_labelling.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout, pandas.read_parquet(tmp_path / "labels").sort_values("id")

    return run_recipe


def test_rows_are_labelled_by_actors_and_a_failed_one_is_marked(
    label, server, cookbook, monkeypatch
):
    tickets = pandas.read_csv(cookbook / "data" / "tickets.csv").head(12)
    gold = dict(zip(tickets.question, tickets.gold, strict=True))
    unclear, refused = tickets.question[:2]

    def ticket_of(body):
        return body["messages"][-1]["content"].split("\n")[0]

    server.reply = lambda body, i: (
        ["A", "B"] if ticket_of(body) == unclear else gold[ticket_of(body)]
    )
    server.fault = lambda body, _: (
        error(400, "Not allowed.") if ticket_of(body) == refused else None
    )
    server.api_key = "key-from-the-environment"
    monkeypatch.setenv("OPENAI_API_KEY", server.api_key)

    printed, rows = label("--model", "openai:m", "--rows", "12")
    assert list(rows.label) == ["", "", *tickets.gold[2:]]
    assert rows.problem.iloc[0] == "low_confidence"
    assert "Not allowed." in rows.problem.iloc[1]
    assert "Labelled 10, of which 10 match" in printed
    assert "Left 2 without a label" in printed


@pytest.mark.model
def test_an_actor_loads_its_own_weights(label):
    printed, rows = label("--model", f"hf:{FLAN_T5}", "--rows", "4")
    assert len(rows) == 4
    assert (rows.confidence > 0).all()
    assert int(re.search(r"Voter is ([\d,]+) bytes", printed)[1].replace(",", "")) < 10_000
