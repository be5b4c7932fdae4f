"""What the server refuses, and what it does when clients leave or crowd it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.scripted import voting
from tests.support.serving import serving
from votive import FunctionBackend, MajorityVote, Voter

CHAT = "/v1/chat/completions"
BODY = {"messages": [{"role": "user", "content": "Well?"}]}


@pytest.fixture(scope="module")
def model():
    return voting("a")


@pytest.fixture(scope="module")
def http(model):
    with serving(Voter(model), max_body_mb=0.5) as url, httpx2.Client(base_url=url) as client:
        yield client


def with_part(part):
    return {"json": {"messages": [{"role": "user", "content": ["Well?", part]}]}}


def image(url):
    return with_part({"type": "image_url", "image_url": {"url": url}})


def raw(content):
    return {"content": content, "headers": {"content-type": "application/json"}}


REFUSED = {
    "a web page": (403, {"json": BODY, "headers": {"origin": "https://example.com"}}),
    "a local page": (403, {"json": BODY, "headers": {"origin": "null"}}),
    "a rebound name": (403, {"json": BODY, "headers": {"host": "example.com"}}),
    "a form": (415, {"content": "{}", "headers": {"content-type": "text/plain"}}),
    "a large body": (413, {"json": BODY | {"user": "x" * 500_000}}),
    "a large body in chunks": (413, raw(iter([b" " * 300_000] * 2))),
    "broken JSON": (400, raw("{")),
    "deep JSON": (400, raw("[" * 100_000)),
    "a file as an image": (400, image("/etc/hostname")),
    "a server as an image": (400, image("http://127.0.0.1:9/a.png")),
    "a file part": (400, with_part({"type": "file", "file": {"file_id": "f"}})),
    "a provider's tool": (400, {"json": BODY | {"tools": [{"type": "mcp", "server_url": "x"}]}}),
    "several replies": (400, {"json": BODY | {"n": 3}}),
    "a larger budget": (400, {"json": BODY | {"votive": {"samples": 999}}}),
    "no messages": (400, {"json": {"messages": []}}),
    "a bad role": (400, {"json": {"messages": [{"role": "king", "content": "?"}]}}),
    "bad tool calls": (400, {"json": {"messages": [{"role": "user", "tool_calls": 1}]}}),
    "a bad schema": (400, {"json": BODY | {"response_format": {"type": "xml"}}}),
}


@pytest.mark.parametrize(("status", "request_"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_has_openais_shape_and_spends_nothing(http, model, status, request_):
    before = len(model.draws)
    response = http.post(CHAT, **request_)
    assert response.status_code == status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert len(model.draws) == before


def test_its_own_page_may_call_it(http):
    assert http.post(CHAT, json=BODY, headers={"origin": str(http.base_url)}).status_code == 200
    assert "swagger" in http.get("/docs").text
    assert {CHAT, "/v1/ask"} <= http.get("/openapi.json").json()["paths"].keys()


def test_a_key_is_needed_for_all_but_the_health_check():
    with serving(Voter(voting("a")), api_key="secret") as url:
        for key, status in (("", 401), ("secre", 401), ("secret", 200)):
            headers = {"authorization": f"Bearer {key}".strip(), "host": "votive.internal"}
            assert httpx2.post(url + CHAT, json=BODY, headers=headers).status_code == status
            assert httpx2.get(f"{url}/v1/models", headers=headers).status_code == status
        assert httpx2.get(f"{url}/health").json() == {"status": "ok"}


class Hanging(FunctionBackend):
    def __init__(self):
        super().__init__(lambda messages, temperature: "Answer: a", name="hanging")
        self.began, self.released, self.cancelled = (threading.Event() for _ in range(3))

    async def adraw(self, opened, draw):
        self.began.set()
        try:
            while not self.released.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return self.draw(opened, draw)


def test_a_request_past_the_queue_is_refused_and_may_be_retried():
    model = Hanging()
    voter = Voter(model, strategy=MajorityVote(1))
    with serving(voter, max_queue=1) as url, ThreadPoolExecutor() as pool:
        first = pool.submit(httpx2.post, url + CHAT, json=BODY, timeout=60)
        assert model.began.wait(30)
        second = httpx2.post(url + CHAT, json=BODY)
        model.released.set()
        assert (second.status_code, second.headers["retry-after"]) == (429, "1")
        assert first.result().status_code == 200


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_cancels_its_vote(stream):
    model = Hanging()
    with serving(Voter(model, strategy=MajorityVote(1)), keep_alive=0.05) as url:
        async with httpx2.AsyncClient(timeout=60) as client:
            request = asyncio.create_task(client.post(url + CHAT, json=BODY | {"stream": stream}))
            assert await asyncio.to_thread(model.began.wait, 30)
            request.cancel()
            await asyncio.wait([request])
        assert await asyncio.to_thread(model.cancelled.wait, 30)
