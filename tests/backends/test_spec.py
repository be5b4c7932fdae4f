"""Models by name. Only servers on loopback are sent anything; the others are only built."""

import pytest

from tests.support.openai_server import OpenAIServer
from votive import ConfigError, FunctionBackend, MajorityVote, Voter

PROVIDERS = {
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER"),
    "ollama": ("http://localhost:11434/v1", "OLLAMA"),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_name_finds_its_providers_address_and_survives_saving(provider, monkeypatch, tmp_path):
    url, stem = PROVIDERS[provider]
    monkeypatch.setenv(f"{stem}_API_KEY", "own-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://llm.example/v1")
    Voter(f"{provider}:maker/model:8b").save(tmp_path / "voter.json")
    (backend,) = Voter.load(tmp_path / "voter.json").models
    endpoint = backend._connection.endpoint
    assert (backend.model, endpoint.url, endpoint.key) == ("maker/model:8b", url, "own-key")
    assert backend.for_recording().spec == f"{provider}:maker/model:8b"


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_provider_gets_its_own_key_and_nothing_of_openais(provider, monkeypatch):
    url, stem = PROVIDERS[provider]
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "for-openai")
    monkeypatch.setenv(f"{stem}_API_KEY", "own-key")
    with OpenAIServer(api_key="own-key") as server:
        monkeypatch.setenv(f"{stem}_BASE_URL", server.url.removesuffix("/v1"))
        assert Voter(f"{provider}:m", strategy=MajorityVote(1)).ask("q").answer == "4"
    assert server.paths == [f"/{url.split('/', 3)[3]}/chat/completions"]
    assert "for-openai" not in str(server.headers)


def test_a_missing_key_is_named_and_ollama_needs_none(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    with pytest.raises(ConfigError, match="Set GEMINI_API_KEY"):
        Voter("gemini:m")
    monkeypatch.setenv("GOOGLE_API_KEY", "other-name")
    keys = [model._connection.endpoint.key for model in Voter(["gemini:m", "ollama:m"]).models]
    assert keys == ["other-name", None]


def test_an_unknown_prefix_lists_the_known_ones():
    with pytest.raises(ConfigError, match="anthropic, gemini, groq, openrouter, ollama"):
        Voter("claude:m")


@pytest.mark.parametrize("model", ["ollama:caf\udce9", FunctionBackend(str, name="caf\udce9")])
def test_a_name_that_no_result_could_be_saved_with_is_refused_before_any_request(model):
    with pytest.raises(ConfigError, match=r"'caf\\udce9' is not valid Unicode"):
        Voter(model)
