"""Recipe 2."""

import pytest

from tests.claims.judging import verdicts
from tests.support.models import SMOLLM

FOLDER = "2_llamaindex_folder.py"


def prompt_of(body):
    return body["messages"][-1]["content"]


def judged(reply):
    """Play both the model, which says `reply`, and the judge of its claims."""

    def play(body, index):
        prompt = prompt_of(body)
        return verdicts(prompt) or reply

    return play


def test_the_engine_names_each_claims_file_and_withholds_an_invention(run, server):
    server.reply = judged("The cafe has 32 seats. It serves lobster.")
    seats, _, dogs, _ = run(FOLDER, "--model", "openai:m").split("\n\n")
    assert "   supported: 'The cafe has 32 seats.' (cafe.txt)" in seats
    assert "Abstained: unsupported, after 3 samples" in seats
    assert "   unsupported: 'It serves lobster.'" in seats
    assert "Abstained: no_sources, after 0 samples" in dogs


def test_the_engine_reads_another_folder_and_sends_no_path(run, server, tmp_path):
    server.reply = judged("The pond is two metres deep.")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "pond.txt").write_text("The pond is two metres deep.")
    printed = run(FOLDER, "How deep is the pond?", "--folder", "notes", "--model", "openai:m")
    assert "supported: 'The pond is two metres deep.' (pond.txt)" in printed
    assert "two metres deep" in prompt_of(server.requests[0])
    assert "notes" not in prompt_of(server.requests[0])


@pytest.mark.model
def test_the_engine_runs_on_a_local_model(run):
    printed = run(FOLDER, "How many seats has the cafe?", "--model", f"hf:{SMOLLM}")
    assert "Confidence: 0." in printed
    assert "(cafe.txt)" in printed
