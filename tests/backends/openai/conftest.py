import asyncio
from contextlib import ExitStack

import pytest

from tests.support.openai_server import OpenAIServer
from votive.engine import dispatch


@pytest.fixture
def serve():
    """Starts an OpenAIServer that lasts until the test ends."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(OpenAIServer(*args, **options))


@pytest.fixture(params=["sync", "async"])
def ask(request):
    """`ask(voter, prompt)`, once by each path."""
    if request.param == "sync":
        return lambda voter, prompt="2 + 2?", **options: voter.ask(prompt, **options)
    return lambda voter, prompt="2 + 2?", **options: asyncio.run(voter.aask(prompt, **options))


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(dispatch, "_FIRST_BACKOFF", 0.002)
