"""Making a backend: its arguments, the environment, and a user's own client."""

import asyncio
import base64
import sys

import openai
import pytest

from tests.support.openai_server import error
from votive import BackendError, MajorityVote, OpenAIBackend, Voter, VotiveError


def one(backend, **settings):
    return Voter(backend, strategy=MajorityVote(1), **settings)


def test_a_missing_key_is_refused_at_once():
    with pytest.raises(VotiveError, match="OPENAI_API_KEY"):
        Voter("openai:gpt-4.1-mini")


def test_a_missing_extra_is_named(monkeypatch, serve):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(VotiveError, match=r"votive\[openai\]"):
        OpenAIBackend("m", serve().url)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"model": " "}, "model must be a name"),
        ({"base_url": "localhost:8000"}, "must be a URL.*localhost:8000"),
        ({"base_url": "http://localhost:port/v1"}, "must be a URL"),
        ({"base_url": ""}, "must be a URL"),
        ({"api_key": 5}, "api_key must be a string"),
        ({"api_key": "two\nlines"}, "line break"),
        ({"api_key_env": "VOTIVE_UNSET_KEY"}, "Set VOTIVE_UNSET_KEY"),
        ({"api_key_env": "sk-a-key-by-mistake"}, "a variable's name"),
        ({"concurrency": 0}, "concurrency"),
        ({"retries": -1}, "retries"),
        ({"request_timeout": 0}, "request_timeout"),
        ({"context_window": 0}, "context_window"),
        ({"name": 5}, "name must be"),
        ({"omit": ["top_p"]}, "omit can name"),
        ({"extra_body": {"seed": 1}}, "cannot set 'seed'"),
        ({"extra_body": {"x": {1}}}, "JSON values"),
        ({"extra_headers": {"X-A": 1}}, "header X-A"),
        ({"client": object(), "base_url": None}, "client must come from the openai package"),
        ({"client": object()}, "either client, or base_url"),
    ],
)
def test_a_bad_argument_is_refused_with_advice(serve, arguments, says):
    with pytest.raises(VotiveError, match=says):
        OpenAIBackend(**{"model": "m", "base_url": serve().url, **arguments})


def test_a_model_string_reads_the_server_and_key_from_the_environment(serve, ask, monkeypatch):
    server = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert ask(one("openai:llama3:8b")).model == "llama3:8b"

    server.api_key = "from-a-file"
    monkeypatch.setenv("OPENAI_API_KEY", "from-a-file\r\n")
    assert ask(one("openai:m")).answer == "4"


def test_each_provider_can_have_its_own_variable(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OTHER_KEY", "for-the-other")
    server = serve(api_key="for-the-other")
    assert one(OpenAIBackend("m", server.url, api_key_env="OTHER_KEY")).ask("q").answer == "4"


@pytest.mark.parametrize("ending", ["/", "/chat/completions", " \n"])
def test_base_url_may_be_pasted_as_it_was_found(serve, ending):
    server = serve()
    one(OpenAIBackend("m", server.url + ending)).ask("q")
    assert server.paths == ["/v1/chat/completions"]


def test_a_login_and_a_query_in_base_url_reach_the_server(serve, ask):
    server = serve()
    ask(one(OpenAIBackend("m", server.url.replace("//", "//me:p%40ss@") + "?version=2")))
    assert server.paths == ["/v1/chat/completions?version=2"]
    assert server.headers[0]["authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


def test_extra_fields_and_headers_pass_through(serve, ask):
    server = serve()
    fields = {"top_k": 5, "reasoning_effort": "low", "max_completion_tokens": 99}
    backend = OpenAIBackend("m", server.url, extra_body=fields, extra_headers={"X-Title": "t"})

    ask(one(backend))
    assert fields.items() <= server.requests[0].items()
    assert server.headers[0]["x-title"] == "t"

    ask(one(backend, max_tokens=7))
    assert {k: v for k, v in server.requests[1].items() if "tokens" in k} == {"max_tokens": 7}


def test_a_refused_extra_field_is_an_error_and_not_dropped(serve):
    server = serve(refuse=["top_k"])
    with pytest.raises(BackendError, match="top_k"):
        Voter(OpenAIBackend("m", server.url, extra_body={"top_k": 5})).ask("q")
    assert len(server.requests) == 1


def test_the_name_and_the_context_window_can_be_given(serve):
    server = serve()
    backend = OpenAIBackend("m", server.url, name="local", context_window=4096)
    assert (one(backend).ask("q").model, server.requests[0]["model"]) == ("local", "m")
    assert backend.context_window == 4096


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_users_client_is_used_without_its_retries_and_left_as_it_was(serve, ask, kind):
    server = serve(api_key="mine", fault=lambda _, number: None if number else error(500, "Oops"))
    client = kind(base_url=server.url, api_key="mine", default_headers={"X-Team": "a"})
    voter = one(OpenAIBackend("m", client=client))

    assert ask(voter).usage == server.billed
    assert ask(voter).usage.failed_requests == 0
    assert [headers["x-team"] for headers in server.headers] == ["a"] * 3
    assert (client.max_retries, client.is_closed()) == (2, False)


@pytest.mark.parametrize("kind", [openai.AzureOpenAI, openai.AsyncAzureOpenAI])
def test_an_azure_client_reaches_its_deployment(serve, ask, kind):
    server = serve(api_key="azure-key")
    client = kind(azure_endpoint=server.url[:-3], api_key="azure-key", api_version="2025-01-01")
    ask(one(OpenAIBackend("mine", client=client)))
    assert server.paths == ["/openai/deployments/mine/chat/completions?api-version=2025-01-01"]


async def test_a_users_own_http_client_carries_the_requests(serve):
    seen = []

    async def note(request):
        seen.append(request.url.path)

    async with openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]}) as http:
        client = openai.AsyncOpenAI(base_url=serve().url, api_key="k", http_client=http)
        await one(OpenAIBackend("m", client=client)).aask("q")
    assert seen == ["/v1/chat/completions"]


def test_a_users_own_http_client_still_answers_in_a_second_loop(serve):
    http = openai.DefaultAsyncHttpxClient()
    client = openai.AsyncOpenAI(base_url=serve().url, api_key="k", http_client=http)
    voter = one(OpenAIBackend("m", client=client))
    assert [asyncio.run(voter.aask("q")).answer for _ in range(3)] == ["4"] * 3
