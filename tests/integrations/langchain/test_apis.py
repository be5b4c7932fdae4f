import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from langchain_votive import LangChainBackend, VotiveRunnable
from tests.integrations.langchain.providers import AnthropicServer, OllamaServer, anthropic, ollama
from tests.integrations.langchain.providers import openai as chat_openai
from tests.support.api_conformance import DOCUMENT, ApiConformance, codes
from tests.support.openai_server import error
from tests.support.responses_server import ResponsesServer
from votive import MajorityVote, Usage, Voter


class TestBothApis(ApiConformance):
    def make(self, url, *, reasoning_effort=None, **options):
        model = ChatOpenAI(
            model="m", base_url=url, api_key="k", max_retries=0, reasoning_effort=reasoning_effort
        )
        return LangChainBackend(model, **options)

    def logprobs_reach(self, api):
        return api == "chat"


def voter(model, **options):
    return Voter(LangChainBackend(model, **options), strategy=MajorityVote(2, temperature=0.7))


@pytest.mark.parametrize(("options", "stored"), [({}, False), ({"store": True}, True)])
def test_a_model_on_the_responses_api_stores_only_if_asked(serve, options, stored):
    server = serve(kind=ResponsesServer)
    assert voter(chat_openai(server, use_responses_api=True, **options)).ask("q").answer == "4"
    assert [body["store"] for body in server.requests] == [stored] * 2


def test_the_advice_on_a_temperature_restores_it(serve):
    server = serve(kind=ResponsesServer)
    refusal = error(400, "Unsupported value: temperature", param="temperature")
    server.fault = lambda body, _: (
        refusal if "temperature" in body and body.get("reasoning_effort") != "none" else None
    )
    (warning,) = voter(chat_openai(server, "gpt-5.4-mini")).ask("q").warnings
    assert 'reasoning_effort="none"' in warning.message
    result = voter(chat_openai(server, "gpt-5.4-mini", reasoning_effort="none")).ask("q")
    assert (codes(result), server.requests[-1]["temperature"]) == ([], 0.7)


def test_anthropic_is_asked_to_cache_a_long_prompt_that_is_warmed(serve):
    server = serve(kind=AnthropicServer)

    def marked(prompt, **options):
        voter(anthropic(server), **options).ask(prompt)
        return str(server.requests[-1]).count("cache_control")

    assert [marked(DOCUMENT), marked("Short?"), marked(DOCUMENT, warm_cache=False)] == [1, 0, 0]


def test_anthropic_gets_the_users_own_marker_and_no_other(serve):
    server = serve(kind=AnthropicServer)
    block = {"type": "text", "text": DOCUMENT, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    VotiveRunnable(voter(anthropic(server))).invoke([SystemMessage([block]), HumanMessage("When?")])
    assert server.requests[-1]["system"][0] == block
    assert str(server.requests[-1]).count("cache_control") == 1


def test_anthropics_cached_tokens_are_part_of_the_input(serve):
    class Caching(AnthropicServer):
        def _completion(self, body):
            response = super()._completion(body)
            cache = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
            response.body["usage"] |= cache
            return response

    usage = voter(anthropic(serve(kind=Caching))).ask("q").usage
    assert (usage.input_tokens, usage.cached_tokens, usage.cache_write_tokens) == (260, 200, 40)


def test_ollama_is_asked_for_logprobs_and_its_cut_prompt_is_warned_of(serve):
    server = serve(kind=OllamaServer)
    result = voter(ollama(server), logprobs=True).ask(DOCUMENT)
    assert server.requests[0]["logprobs"] is True
    assert codes(result) == ["logprobs_missing", "prompt_truncated"]


def test_the_listed_price_is_found_from_the_models_address(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"):
        monkeypatch.delenv(name, raising=False)
    usage = Usage(requests=1, input_tokens=100_000)
    models = ChatOpenAI(model="gpt-5.4-mini", api_key="k"), ChatAnthropic(model="claude-haiku-4-5")
    assert [LangChainBackend(m).cost_of(usage) for m in models] == pytest.approx([0.075, 0.1])
