"""A real llama.cpp server with SmolLM2-135M, and fewer slots than samples."""

import asyncio
import http.client
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from votive import (
    BackendError,
    Choice,
    EntropySelection,
    MajorityVote,
    OpenAIBackend,
    Question,
    Structured,
    Text,
    Voter,
)

pytestmark = pytest.mark.model

SLOTS = 4
TOOLS = Path(__file__).parents[3] / ".tools" / "llama.cpp" / "bin"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = shutil.which("llama-server", path=TOOLS) or shutil.which("llama-server")
    if program is None:
        reason = "llama-server is neither in .tools/ nor on PATH; .ci/install-llama-cpp installs it"
        (pytest.fail if os.environ.get("VOTIVE_REQUIRE_LLAMA_CPP") == "1" else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("llama")
    weights, log = _weights(folder, Path(program).parent), folder / "server.log"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t 1 -np {SLOTS} -c 1024 --cache-ram 0 -kvu"
    with log.open("w") as output:
        server = subprocess.Popen(
            [program, "-m", weights, *options.split()], stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 60
        while not _is_ready(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()
        weights.unlink()


def _weights(folder, programs):
    from tests.support.smollm_to_gguf import convert

    full, small = folder / "f16.gguf", folder / "q8.gguf"
    convert("HuggingFaceTB/SmolLM2-135M-Instruct", str(full))
    # A generic CPU build is several times faster on 8-bit weights.
    if (quantize := shutil.which("llama-quantize", path=programs)) is None:
        return full
    subprocess.run([quantize, full, small, "q8_0"], check=True, capture_output=True)
    full.unlink()
    return small


def _is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture
def backend(url):
    return OpenAIBackend("smollm", base_url=url)


def plain(backend, samples, **settings):
    strategy = MajorityVote(samples, temperature=1.0)
    return Voter(backend, answer=Text(instruction=None), strategy=strategy, **settings)


def test_more_samples_than_slots_arrive_and_the_limit_is_learned_once(backend):
    voter = plain(backend, 10, max_tokens=4)
    first = voter.ask("Name an animal.")
    second = asyncio.run(voter.aask("Name a colour."))

    assert len(first.samples) == len(second.samples) == 10
    assert backend.max_n == SLOTS
    assert (first.usage.requests, second.usage.requests) == (3, 3)
    assert first.usage.failed_requests > 0
    assert second.usage.failed_requests == 0
    assert first.usage.input_tokens > 0


def test_a_seed_repeats_a_run_and_its_requests_share_no_stream(url):
    # One request at a time and no cache, as either changes the arithmetic.
    backend = OpenAIBackend("smollm", url, concurrency=1, extra_body={"cache_prompt": False})
    voter = plain(backend, 8, max_tokens=6, seed=1)
    first, again = ([s.text for s in voter.ask("Invent a word.").samples] for _ in range(2))
    assert first == again
    assert len(set(first)) > SLOTS + 1


def test_a_reply_at_the_token_limit_is_marked_as_cut_off(backend):
    (sample,) = plain(backend, 1, max_tokens=3, seed=1).ask("Tell a long story.").samples
    assert sample.cut_off
    assert sample.output_tokens == 3


def test_a_stop_sequence_ends_the_reply(backend):
    result = plain(backend, 2, max_tokens=8).ask(Question("Tell a long story.", stop=[" "]))
    assert [(" " in s.text, s.cut_off) for s in result.samples] == [(False, False)] * 2


def test_the_schema_binds_a_model_too_small_to_follow_it(backend):
    class Sky(BaseModel):
        colour: Literal["blue", "green"]

    voter = plain(backend, 2, max_tokens=30, seed=1)
    result = voter.ask("What colour is the sky?", answer=Structured(Sky, instruction=None))
    assert [type(sample.answer) for sample in result.samples] == [Sky, Sky]


def test_option_probabilities_come_from_one_request(backend):
    voter = Voter(backend, strategy=EntropySelection(2, probabilities=True), seed=1)
    prompt = [
        ("user", "Sun: A) hot B) cold"),
        ("assistant", "A"),
        ("user", "Ice: A) hot B) cold"),
        ("assistant", "B"),
        ("user", "Fire: A) hot B) cold"),
    ]
    result = voter.ask(prompt, answer=Choice(["hot", "cold"], instruction=None))

    (sample,) = result.samples
    assert result.usage.requests == 1
    assert min(sample.probabilities["A"], sample.probabilities["B"]) > 0
    assert 0.5 <= sum(sample.probabilities.values()) <= 1


def test_a_prompt_past_the_context_gets_its_own_message(backend):
    with pytest.raises(BackendError, match="prompt is too long") as caught:
        # One sample, as llama.cpp aborts when it turns down such a prompt with n above 1.
        plain(backend, 1).ask("word " * 2000)
    assert caught.value.usage.failed_requests == 1
