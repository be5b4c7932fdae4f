"""No key in a repr, a log, an error, a Result, a recording or a pickle."""

import copy
import logging
import pickle
import traceback

import openai
import pytest

from tests.support.openai_server import Response, error
from votive import BackendError, MajorityVote, OpenAIBackend, Voter, VotiveError

# Not shaped like any provider's key, so only knowing it can hide it.
KEY = "tangerine-walrus-umbrella"

PLACES = {
    "api_key": lambda url: {"base_url": url, "api_key": KEY},
    "password": lambda url: {"base_url": url.replace("//", f"//me:{KEY}@")},
    "user": lambda url: {"base_url": url.replace("//", f"//{KEY}@")},
    "query": lambda url: {"base_url": f"{url}?key={KEY}"},
    "header": lambda url: {"base_url": url, "extra_headers": {"X-Gateway-Auth": f"Token {KEY}"}},
    "body": lambda url: {"base_url": url, "extra_body": {"source": {"api_key": KEY}}},
    "body's token": lambda url: {"base_url": url, "extra_body": {"hf_token": KEY}},
    "client": lambda url: {"client": openai.OpenAI(base_url=url, api_key=KEY)},
    "client's url": lambda url: {
        "client": openai.OpenAI(base_url=url.replace("//", f"//me:{KEY}@"), api_key="k")
    },
    "client's header": lambda url: {
        "client": openai.OpenAI(base_url=url, api_key="k", default_headers={"X-Api-Key": KEY})
    },
}


@pytest.fixture(params=PLACES)
def keyed(request):
    return lambda server: OpenAIBackend("m", retries=0, **PLACES[request.param](server.url))


def one(models):
    return Voter(models, strategy=MajorityVote(1))


@pytest.mark.parametrize(
    "response",
    [
        error(401, f"Incorrect key: {KEY}."),
        error(500, "x" * 290 + KEY),
        Response(200, f"<html>Hello {KEY}</html>"),
    ],
)
def test_an_error_that_echoes_the_key_does_not_pass_it_on(serve, keyed, caplog, response):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(BackendError, match="hidden") as caught:
        one(keyed(serve(fault=lambda *_: response))).ask("q")

    assert KEY[:9] not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert caught.value.__cause__ is None
    assert "HTTP Request" in caplog.text


def test_no_key_is_in_what_a_run_leaves_behind(serve, keyed, tmp_path):
    echoing, rejecting = keyed(serve(f"Answer: {KEY}")), keyed(serve(api_key="another"))
    voter, recording = one([echoing, rejecting]), tmp_path / "run.jsonl"
    (result,) = voter.ask_many(["q"], record=recording)

    assert "model_down" in [warning.code for warning in result.warnings]
    shown = [repr(voter), repr(echoing), repr(vars(echoing)), result.model_dump_json()]
    assert KEY not in "".join(shown) + recording.read_text()
    assert KEY.encode() not in pickle.dumps(voter)


def test_a_token_from_a_users_provider_is_hidden_too(serve, ask):
    client = openai.OpenAI(base_url=serve(api_key="another").url, api_key=lambda: KEY)
    with pytest.raises(BackendError, match=r"provided: \[hidden\]"):
        ask(one(OpenAIBackend("m", client=client)))


def test_a_key_that_the_server_half_masked_is_hidden_whole(serve):
    server = serve(fault=lambda *_: error(401, "Incorrect API key: sk-proj-****wxyz."))
    with pytest.raises(BackendError, match=r"key: \[hidden\]\."):
        one(OpenAIBackend("m", server.url)).ask("q")


@pytest.mark.parametrize(
    "arguments", [{"base_url": f"me:{KEY}@localhost?key={KEY}"}, {"api_key": f"{KEY}\u2026"}]
)
def test_a_malformed_argument_is_refused_without_its_secret(serve, arguments):
    with pytest.raises(VotiveError) as caught:
        OpenAIBackend(**{"model": "m", "base_url": serve().url, **arguments})
    assert KEY not in str(caught.value)


def test_a_key_given_as_its_variables_name_is_not_repeated(serve):
    with pytest.raises(VotiveError, match=r"Set \[hidden\]"):
        OpenAIBackend("m", serve().url, api_key_env="gsk_tangerinewalrus")


def test_fields_that_are_only_named_like_a_key_survive_a_pickle(serve):
    server, fields = serve(), {"prompt_cache_key": "crates", "stop_token": "</s>"}
    pickle.loads(pickle.dumps(one(OpenAIBackend("m", server.url, extra_body=fields)))).ask("q")
    assert fields.items() <= server.requests[0].items()


def test_a_placeholder_key_is_an_ordinary_word_in_a_reply(serve):
    backend = OpenAIBackend("m", serve("Answer: ollama").url, api_key="ollama")
    assert one(backend).ask("q").answer == "ollama"


def test_a_pickle_keeps_the_settings_and_takes_the_key_from_the_other_side(serve, monkeypatch):
    server = serve(n="refused")
    headers = {"X-Title": "kept", "X-Api-Key": KEY}
    backend = OpenAIBackend("m", server.url, KEY, extra_body={"top_k": 5}, extra_headers=headers)
    voter = Voter(backend, strategy=MajorityVote(2))
    voter.ask("q")
    data = pickle.dumps(voter)

    server.api_key = "theirs"
    monkeypatch.setenv("OPENAI_API_KEY", "theirs")
    assert pickle.loads(data).ask("q").usage.failed_requests == 0
    assert server.requests[-1]["top_k"] == 5
    assert (server.headers[-1]["x-title"], server.headers[-1].get("x-api-key")) == ("kept", None)


def test_a_pickle_whose_key_is_missing_on_the_other_side_says_so(serve):
    server = serve()
    data = pickle.dumps(one(OpenAIBackend("m", server.url, KEY, api_key_env="VOTIVE_UNSET_KEY")))
    with pytest.raises(VotiveError, match="Set VOTIVE_UNSET_KEY"):
        pickle.loads(data).ask("q")
    assert server.requests == []


def test_an_address_from_the_environment_yields_to_the_other_sides(serve, monkeypatch):
    here, there = serve("Answer: here"), serve("Answer: there")
    monkeypatch.setenv("OPENAI_BASE_URL", here.url)
    data = pickle.dumps(one("openai:m"))

    monkeypatch.setenv("OPENAI_BASE_URL", there.url)
    assert pickle.loads(data).ask("q").answer == "there"


def test_a_pickled_azure_client_is_rebuilt_from_azures_variable(serve, monkeypatch):
    server = serve(api_key="theirs")
    client = openai.AzureOpenAI(azure_endpoint=server.url[:-3], api_key=KEY, api_version="1")
    data = pickle.dumps(one(OpenAIBackend("mine", client=client)))

    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "theirs")
    pickle.loads(data).ask("q")
    assert server.paths == ["/openai/deployments/mine/chat/completions?api-version=1"]


def test_a_deep_copy_keeps_its_key(serve):
    backend = OpenAIBackend("m", serve(api_key=KEY).url, KEY)
    assert one(copy.deepcopy(backend)).ask("q").answer == "4"
