import pickle
import subprocess
import sys

import pytest

from tests.released import pickles
from tests.released.outcomes import assert_holds, stored
from tests.support.openai_server import OpenAIServer

VOTERS = stored("voters.json")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", pickles.KEY)
    with OpenAIServer("Answer: 6", api_key=pickles.KEY) as server:
        yield server


@pytest.mark.parametrize("name", VOTERS)
def test_a_pickled_voter_votes_as_it_did_and_pickles_again(name, server, tmp_path):
    kind = name.partition("/")[2]
    places = {"url": server.url}
    if kind == "huggingface":
        places["folder"] = pickles.save_tiny_model(tmp_path)
    voter = pickles.loads(pickles.read(name), places)
    copy = pickle.loads(pickle.dumps(voter))
    assert_holds(pickles.outcome(kind, voter), VOTERS[name])
    assert_holds(pickles.outcome(kind, copy), VOTERS[name])
    assert bool(server.requests) == (kind in pickles.served_models(server.url))
    if kind in ("openai", "langchain"):
        assert {body["top_p"] for body in server.requests} == {0.9}


def test_pickled_values_hold_what_they_held_and_can_be_used():
    assert_holds(pickles.described(pickles.load_folder("value")), stored("values.json"))


def test_pickled_framework_components_still_answer():
    from llama_index.core.utils import get_tokenizer

    # A synthesizer's pickle names tiktoken's vocabulary. This loads the copy that LlamaIndex ships,
    # which tiktoken would otherwise download.
    get_tokenizer()
    assert_holds(pickles.used(pickles.load_folder("component")), stored("components.json"))


def test_a_pickle_loads_in_a_process_that_has_not_imported_votive():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).ask('Twice 3?'))"
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=pickles.read("used/choice"),
        capture_output=True,
        cwd=pickles.DATA.parents[2],
    )
    assert done.stdout.strip() == b"green", done.stderr
