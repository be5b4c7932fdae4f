"""`votive serve` and `votive mcp` as real processes."""

import json
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import mcp
import openai
import pytest

from tests.claims.judging import FEE, POLICY, TRUE, verdicts
from tests.support.command import run_votive
from tests.support.models import SMOLLM
from tests.support.openai_server import OpenAIServer
from tests.support.serving import serve_command
from votive import MajorityVote, Number, OpenAIBackend, Voter

MODEL = ("--model", "openai:inner", "--base-url", "http://127.0.0.1:9/v1")


def test_another_address_than_loopback_needs_a_key(monkeypatch):
    monkeypatch.delenv("VOTIVE_API_KEY", raising=False)
    run = run_votive("serve", *MODEL, "--host", "0.0.0.0")
    assert (run.code, "VOTIVE_API_KEY" in run.err) == (1, True)


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = run_votive("serve", *MODEL, "--port", port := taken.getsockname()[1])
    assert (run.code, f"port {port}" in run.err) == (1, True)


def test_shutdown_lets_a_vote_finish_and_the_log_holds_no_key_or_prompt(tmp_path):
    began = threading.Event()
    with OpenAIServer("Answer: 4", delay=lambda body, number: began.set() or 1) as provider:
        model = OpenAIBackend("inner", base_url=provider.url)
        Voter(model, answer=Number(), strategy=MajorityVote(3)).save(tmp_path / "sums.json")
        flags, env = ("--voter", tmp_path / "sums.json"), {"VOTIVE_API_KEY": "k-secret"}
        with serve_command(*flags, env=env) as (process, url), ThreadPoolExecutor() as pool:
            request = pool.submit(
                httpx2.post,
                f"{url}/ask?key=k-secret",
                json={"model": "sums", "question": "A private question"},
                headers={"authorization": "Bearer k-secret"},
                timeout=60,
            )
            assert began.wait(60)
            process.send_signal(signal.SIGTERM)
            assert request.result().json()["answer"] == 4
            log = process.stderr.read()
    assert "sums: confidence 0.8000, calibrated false, abstained false, samples 3" in log
    assert "secret" not in log
    assert "private" not in log


@pytest.mark.model
def test_a_real_local_model_answers_the_openai_sdk():
    flags = ("--model", f"hf:{SMOLLM}", "--no-reasoning", "--max-tokens", 16, "--samples", 4)
    with (
        serve_command(*flags, "--answer", "text", "--seed", 1) as (_, url),
        openai.OpenAI(base_url=url, api_key="unused") as client,
    ):
        asked = [{"role": "user", "content": "What is the capital of France?"}]
        reply = client.chat.completions.create(model="votive", messages=asked, user="u-1")
    assert "Paris" in reply.choices[0].message.content
    assert 0 < reply.votive["confidence"] <= 5 / 6


def shop(body, index):
    prompt = body["messages"][-1]["content"]
    return verdicts(prompt) or (f"{TRUE} {FEE}" if "Context:" in prompt else "Answer: 42")


async def test_an_mcp_client_gets_checked_answers_over_stdio():
    with OpenAIServer(shop) as provider:
        flags = ["--model", "openai:inner", "--base-url", provider.url]
        command = mcp.StdioServerParameters(
            command=sys.executable, args=["-m", "votive", "mcp", *flags], env=dict(os.environ)
        )
        async with mcp.Client(command) as client:
            tools = (await client.list_tools()).tools
            number, prose, checked, refused = [
                await client.call_tool(name, arguments)
                for name, arguments in (
                    ("checked_answer", {"question": "6 * 7?", "answer_type": "number"}),
                    ("checked_answer", {"question": "Returns?", "passages": POLICY}),
                    ("check_reply", {"reply": TRUE, "passages": POLICY}),
                    ("checked_answer", {"question": "?", "choices": ["only"]}),
                )
            ]
    assert [tool.name for tool in tools] == ["checked_answer", "check_reply"]
    assert all("confidence" in json.dumps(tool.output_schema) for tool in tools)
    assert (number.structured_content["answer"], number.is_error) == (42, False)
    assert "Confidence: 0.86" in number.content[0].text
    *passed, fee = prose.structured_content["claims"]
    assert (fee["text"], fee["verdict"], passed[0]["sources"]) == (FEE, "unsupported", [1])
    assert prose.content[0].text.startswith("No reliable answer")
    assert checked.structured_content["confidence"] > prose.structured_content["confidence"]
    assert (refused.is_error, "option" in refused.content[0].text) == (True, True)


def test_mcp_starts_with_a_threshold_that_five_samples_cannot_reach(monkeypatch):
    started = []
    monkeypatch.setattr("mcp.server.MCPServer.run", lambda self, how: started.append(how))
    run = run_votive("mcp", *MODEL, "--min-confidence", "0.9")
    assert (run.code, started) == (0, ["stdio"])
