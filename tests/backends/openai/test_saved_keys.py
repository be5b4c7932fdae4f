"""A saved backend. Only servers on loopback are sent anything; the others are only built."""

import json
import logging
import pickle

import pytest

from tests.support.openai_server import error
from votive import BackendError, ConfigError, FileError, MajorityVote, OpenAIBackend, Price, Voter


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_CUSTOM_HEADERS", "VOTIVE_PROVIDER_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("OPENAI_API_KEY", "GROQ_API_KEY", "TEAM_API_KEY", "DB_PASSWORD"):
        monkeypatch.setenv(name, f"value-of-{name}")

    def load(**settings):
        models = [{"type": "openai", "model": "m", **settings}]
        path = tmp_path / "voter.json"
        path.write_text(
            json.dumps({"format": "votive-voter", "format_version": 1, "models": models})
        )
        return Voter.load(path, strategy=MajorityVote(1))

    return load


def key_of(voter):
    return voter.models[0]._connection.endpoint.key


def test_every_argument_but_the_secrets_is_saved(load, serve):
    public = {
        "base_url": f"{serve().url}?region=eu",
        "api": "responses",
        "reasoning_effort": "low",
        "extra_body": {"top_k": 5},
        "extra_headers": {"X-Title": "faq"},
        "omit": ["n"],
        "concurrency": 4,
        "retries": 1,
        "request_timeout": 9,
        "context_window": 8000,
        "name": "mine",
        "price": {"input": 1, "output": 2, "cached": None, "cache_write": None},
        "requests_per_minute": 60,
        "tokens_per_minute": 1000,
        "warm_cache": False,
        "logprobs": True,
    }
    secrets = {
        "base_url": public["base_url"].replace("//", "//ann:hunter2@") + "&api_key=hunter2",
        "api_key": "hunter2",
        "extra_body": {"top_k": 5, "client_secret": "hunter2"},
        "extra_headers": {"X-Title": "faq", "X-Api-Key": "hunter2"},
    }
    saved = OpenAIBackend("m", **public | secrets).for_saving()
    assert saved == {"type": "openai", "model": "m", **public}
    (backend,) = load(**public).models
    assert (backend.for_saving(), backend.price) == (saved, Price(1, 2))


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        (None, "OPENAI_API_KEY"),
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
        ("http://localhost:8000/v1", "OPENAI_API_KEY"),
    ],
)
def test_a_key_goes_to_its_own_provider(load, url, variable):
    assert key_of(load(base_url=url, api_key_env=variable)) == f"value-of-{variable}"


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key_env": "DB_PASSWORD"},
        {"api_key_env": "GROQ_API_KEY"},
        {"api_key_env": "TEAM_API_KEY"},
        {"api_key_env": "DB_PASSWORD", "base_url": "http://localhost:8000/v1"},
        {"api_key_env": "DB_PASSWORD", "base_url": "https://api.groq.com/openai/v1"},
        {"api_key_env": "GROQ_API_KEY", "base_url": "https://api.groq.com.example/v1"},
        {"api_key_env": "GROQ_API_KEY", "base_url": "https://api.groq.com@llm.example/v1"},
        {"api_key_env": "GROQ_API_KEY", "base_url": "http://api.groq.com/openai/v1"},
        {"extra_headers": {"HOST": "llm.example"}},
    ],
)
def test_a_file_cannot_choose_where_a_variable_goes(load, settings):
    with pytest.raises(FileError, match="build the model yourself") as caught:
        load(**settings)
    assert "value-of" not in str(caught.value)


def test_the_environment_can_pair_a_key_with_a_server(load, serve, monkeypatch):
    server = serve(api_key="value-of-TEAM_API_KEY")
    monkeypatch.setenv("TEAM_BASE_URL", serve().url)
    with pytest.raises(FileError, match="TEAM_BASE_URL"):
        load(base_url=server.url, api_key_env="TEAM_API_KEY")
    monkeypatch.setenv("TEAM_BASE_URL", server.url)
    assert load(base_url=server.url, api_key_env="TEAM_API_KEY").ask("q").answer == "4"


def test_an_unknown_server_gets_only_the_key_that_is_meant_for_such_servers(load, monkeypatch):
    url = "https://llm.example/v1"
    assert key_of(load(base_url=url)) is None
    monkeypatch.setenv("VOTIVE_PROVIDER_KEY", "meant")
    assert key_of(load(base_url=url)) == "meant"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert key_of(load(base_url=url)) == "value-of-OPENAI_API_KEY"


def test_the_default_server_gets_another_key_only_if_the_environment_pairs_them(
    load, serve, monkeypatch
):
    server = serve(api_key="value-of-TEAM_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(FileError, match="TEAM_BASE_URL"):
        load(api_key_env="TEAM_API_KEY")
    monkeypatch.setenv("TEAM_BASE_URL", server.url)
    assert load(api_key_env="TEAM_API_KEY").ask("q").answer == "4"


def test_openais_ids_and_headers_go_only_where_its_key_goes(load, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "own-organisation")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "own-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Api-Key: own-header")
    server = serve()
    load(base_url=server.url, api_key_env="VOTIVE_PROVIDER_KEY").ask("q")
    load(base_url=server.url).ask("q")
    assert [str(headers).count("own-") for headers in server.headers] == [0, 3]


def test_the_ids_are_not_stored_or_shown(serve):
    ids = {"OpenAI-Organization": "org-mine", "OpenAI-Project": "proj_mine"}
    said = "No quota for proj_mine in organization org-Ab3dEf6hIj9kLm2nOp5qRs8t."
    backend = OpenAIBackend("m", serve(fault=lambda *_: error(402, said)).url, extra_headers=ids)
    with pytest.raises(BackendError, match=r"No quota for \[hidden\] in organization \[hidden\]"):
        Voter(backend).ask("q")
    assert "mine" not in f"{backend.for_saving()} {pickle.dumps(backend)}"


@pytest.mark.parametrize(
    "token",
    [
        "9f86d081884c7d659a2feaa0c55ad015",
        "3fa85f64-5717-4562-b3fc-2c963f66afa6",
        "xK3_vQ9-mZ2pLw7_Rt5nYb-8cJh",
    ],
)
def test_a_token_in_the_path_is_sent_but_not_stored_or_shown(
    token, serve, tmp_path, caplog, monkeypatch
):
    server = serve(fault=lambda *_: error(404, f"No route /{token}/v1."))
    url = server.url.replace("/v1", f"/{token}/v1")
    voter = Voter(OpenAIBackend("m", url))
    with caplog.at_level(logging.INFO), pytest.raises(BackendError) as caught:
        voter.ask("q")
    voter.save(path := tmp_path / "voter.json")
    assert token in server.paths[0]
    assert token not in f"{caught.value} {caplog.text} {path.read_text()}"
    with pytest.raises(ConfigError, match="Give it again"):
        Voter.load(path)
    with pytest.raises(ConfigError, match="token in its path"):
        pickle.dumps(voter)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert token.encode() not in (pickled := pickle.dumps(OpenAIBackend("m")))
    assert pickle.loads(pickled)._connection.endpoint.url == url


def test_a_long_deployment_name_is_no_token():
    url = "https://llm.example/openai/deployments/gpt-5.4-mini-2026-03-17-production"
    assert OpenAIBackend("m", url).for_saving()["base_url"] == url
