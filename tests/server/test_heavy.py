"""One client's heavy request ends, or is refused, and never holds up the others."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.heavy_requests import CHAT, LIGHT, REQUESTS, chat, reply
from tests.support.openai_server import OpenAIServer, error
from tests.support.serving import serving
from votive import Custom, FunctionBackend, MajorityVote, OpenAIBackend, Text, Voter

# These are within every limit, and only take long. The benchmark runs them.
SLOW = ("5,000 fields", "1,000 tools", "8,000 pixels", "19 MB", "time limit")


@pytest.fixture(scope="module")
def served():
    with OpenAIServer(reply) as provider:
        model = OpenAIBackend("m", provider.url)
        voter = Voter(model, answer=Text(), strategy=MajorityVote(1), max_tokens=500)
        with serving(voter) as url, httpx2.Client(base_url=url, timeout=60) as http:
            yield provider, http


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("name", [n for n in REQUESTS if not any(word in n for word in SLOW)])
def test_a_heavy_request_is_answered_or_is_refused_with_its_limit(served, name):
    (provider, http), heavy = served, REQUESTS[name]
    provider.requests.clear()
    headers = {"content-type": "application/json"}
    response = http.post(heavy.route, content=heavy.encoded(), headers=headers)
    if heavy.refusal is None:
        assert (response.status_code, len(provider.requests)) == (200, 1)
    else:
        assert (response.status_code, provider.requests) == (400, [])
        assert heavy.refusal in response.json()["error"]["message"]


def test_a_long_chat_reaches_the_model_whole(served):
    provider, http = served
    http.post(CHAT, json=chat("hello", 1500)).raise_for_status()
    assert len(provider.requests[-1]["messages"]) == 1500


def test_one_clients_refused_values_change_no_other_clients_request(served, monkeypatch):
    def fault(body, number):
        if body.get("stop") == [" "]:
            return error(400, "stop_sequences: each stop sequence must contain non-whitespace")
        return error(400, "Try a higher max_tokens.") if body.get("max_tokens") == 1 else None

    provider, http = served
    monkeypatch.setattr(provider, "fault", fault)
    assert http.post(CHAT, json=LIGHT | {"stop": " "}).status_code == 200
    assert (
        http.post(CHAT, json=LIGHT | {"max_tokens": 1}).json()["error"]["code"]
        == "refused_by_model"
    )
    http.post(CHAT, json=LIGHT | {"stop": "END"}).raise_for_status()
    assert (provider.requests[-1]["stop"], provider.requests[-1]["max_tokens"]) == (["END"], 500)


@pytest.mark.parametrize(
    ("route", "body"),
    [(CHAT, chat("hold")), ("/v1/responses", {"input": "hold"}), ("/v1/ask", {"question": "hold"})],
)
def test_others_are_served_while_a_reply_is_being_read(route, body):
    reading, released = threading.Event(), threading.Event()

    def read(text):
        if "hold" in text:
            reading.set()
            released.wait(60)
        return "read"

    echo = FunctionBackend(lambda messages, temperature: str(messages))
    voter = Voter(echo, answer=Custom(read, instruction=None), strategy=MajorityVote(1))
    with serving(voter) as url, ThreadPoolExecutor() as pool:
        held = pool.submit(httpx2.post, url + route, json=body, timeout=60)
        try:
            assert reading.wait(30)
            assert httpx2.get(f"{url}/health", timeout=20).status_code == 200
            assert httpx2.post(url + CHAT, json=LIGHT, timeout=20).status_code == 200
        finally:
            released.set()
        assert held.result().status_code == 200


def test_idle_connections_are_closed_and_a_busy_one_is_not():
    request = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with (
        OpenAIServer(delay=1.5) as provider,
        serving(Voter(OpenAIBackend("m", provider.url)), idle_seconds=1) as url,
    ):
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        silent, unfinished, used = (socket.create_connection(address, 30) for _ in range(3))
        with silent, unfinished, used:
            unfinished.sendall(request[:10])
            used.sendall(request)
            assert used.recv(12) == b"HTTP/1.1 200"
            used.sendall(request[:10])
            assert httpx2.post(url + CHAT, json=LIGHT, timeout=30).status_code == 200
            for connection in (silent, unfinished, used):
                assert b"HTTP" not in connection.makefile("rb").read()  # it reads to the end
