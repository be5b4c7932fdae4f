"""The guide's lines for LangSmith and Langfuse, with their real clients on loopback."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import langfuse
import langsmith
import pytest
from opentelemetry.sdk.trace import TracerProvider

from langchain_votive import ChatVotive
from tests.support import pages
from tests.support.scripted import voting
from votive import MajorityVote, Text


@pytest.fixture
def guide():
    (block,) = (b for b in pages.blocks("docs/production.md") if "send_to_langsmith" in b.text)
    exec(block.text, names := {})
    return names


@pytest.fixture
def dashboard():
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.send_header("content-length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted
        server.shutdown()


def replies():
    """One answer at 0.8, and one abstention."""
    for letters in ("aaa", "aab"):
        options = {"answer": Text(), "strategy": MajorityVote(3), "min_confidence": 0.7}
        yield ChatVotive(voting(letters), **options).invoke("Which?")


def test_langsmith_gets_the_scores(guide, dashboard):
    url, posted = dashboard
    client = langsmith.Client(api_url=url, api_key="k", auto_batch_tracing=False)
    for reply in replies():
        guide["send_to_langsmith"](client, uuid.uuid4(), reply)
    assert [(each["key"], each["score"]) for each in posted] == [
        ("confidence", 0.8),
        ("confidence", 0),
    ]


def test_langfuse_gets_the_scores(guide, dashboard):
    url, posted = dashboard
    keys = {"public_key": "pk", "secret_key": "sk"}
    client = langfuse.Langfuse(base_url=url, tracer_provider=TracerProvider(), **keys)
    for reply in replies():
        guide["send_to_langfuse"](client, uuid.uuid4().hex, reply)
    client.shutdown()
    scores = [score for batch in posted for score in batch]
    assert [(each["name"], each["value"]) for each in scores] == [
        ("confidence", 0.8),
        ("confidence", 0),
    ]
