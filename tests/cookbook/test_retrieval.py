"""Recipe 2."""

import pytest

from tests.support.models import SMOLLM

FOLDER = "2_llamaindex_folder.py"


def prompt_of(body):
    return body["messages"][-1]["content"]


def test_the_engine_gives_sources_and_a_confidence(run, server):
    def reply(body, index):
        return "Tuesdays" if "which day" in prompt_of(body) else ["32", "32", "32", "40"]

    server.reply = reply
    seats, day, dogs, _ = run(FOLDER, "--model", "openai:m").split("\n\n")
    assert "A: 32\n   Confidence: 0.70 (6 of 8 samples agree)\n   Source: cafe.txt" in seats
    assert "A: Tuesdays\n   Confidence: 0.90 (8 of 8 samples agree)\n   Source: schools.txt" in day
    assert "Abstained: no_sources, after 0 samples" in dogs
    assert not any("dogs" in prompt_of(body) for body in server.requests)


def test_the_engine_reads_another_folder_and_sends_no_path(run, server, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "pond.txt").write_text("The pond is two metres deep.")
    printed = run(FOLDER, "How deep is the pond?", "--folder", "notes", "--model", "openai:m")
    assert "Source: pond.txt" in printed
    assert "two metres deep" in prompt_of(server.requests[0])
    assert "notes" not in prompt_of(server.requests[0])


@pytest.mark.model
def test_the_engine_runs_on_a_local_model(run):
    printed = run(FOLDER, "How many seats has the cafe?", "--model", f"hf:{SMOLLM}", "--samples", 3)
    assert "3 samples" in printed
    assert "Source: cafe.txt" in printed
