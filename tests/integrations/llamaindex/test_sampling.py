"""The temperature, the seed and the limit must reach the model, or the Result must say so."""

import copy
from types import SimpleNamespace

import pytest
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata, MockLLM
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai import OpenAIResponses
from llama_index.query_engine.votive import LlamaIndexBackend
from llama_index.votive.sampling import tune
from pydantic import BaseModel

from tests.support.openai_server import OpenAIServer, Response, error
from tests.support.scripted import voting
from votive import (
    AdaptiveTemperature,
    BackendError,
    Choice,
    EntropySelection,
    MajorityVote,
    Question,
    Structured,
    Voter,
)


class OllamaServer(OpenAIServer):
    def respond(self, path, headers, body):
        if path == "/api/show":
            self.paths.append(path)
            return Response(200, {"model_info": {"llama.context_length": 2048}})
        completion = super().respond("/chat/completions", headers, body).body
        (choice,) = completion["choices"]
        reply = {"message": choice["message"], "done_reason": choice["finish_reason"]}
        return Response(200, reply | {"prompt_eval_count": 7, "eval_count": 2})


class Fixed(CustomLLM):
    """Has no way to take a temperature."""

    @property
    def metadata(self):
        return LLMMetadata()

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text="Answer: 4")

    def stream_complete(self, prompt, formatted=False, **kwargs):
        raise NotImplementedError


class WithField(Fixed):
    temperature: float = 0.1

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=f"Answer: {self.temperature}")


class WithArgument(Fixed):
    @llm_completion_callback()
    def complete(self, prompt, formatted=False, temperature=0.1, **kwargs):
        return CompletionResponse(text=f"Answer: {temperature}")


def codes(result):
    return [warning.code for warning in result.warnings]


def phases():
    """The temperature of each sample when 20 agree, from a backend that is not under test."""
    result = Voter(voting("4"), strategy=AdaptiveTemperature(20)).ask("2 + 2?")
    temperatures = [sample.temperature for sample in result.samples]
    assert len(set(temperatures)) > 1
    return temperatures


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"additional_kwargs": {"temperature": 0.0}},
        {"additional_kwargs": {"extra_body": {"temperature": 0.0}}},
    ],
)
def test_openai_like_sends_each_phases_temperature(server, openai_like, settings):
    llm = openai_like(**settings)
    before = copy.deepcopy(llm.model_dump())
    result = Voter(LlamaIndexBackend(llm), strategy=AdaptiveTemperature(20)).ask("2 + 2?")
    assert [b["temperature"] for b in server.requests for _ in range(b.get("n", 1))] == phases()
    assert [sample.temperature for sample in result.samples] == phases()
    assert (llm.model_dump(), llm._client) == (before, None)


async def test_ollama_sends_each_phases_temperature_and_keeps_its_other_options():
    with OllamaServer() as server:
        url = server.url.removesuffix("/v1")
        llm = Ollama("tiny", base_url=url, additional_kwargs={"seed": 1, "top_k": 9})
        backend = LlamaIndexBackend(llm)
        assert server.paths == []
        voter = Voter(backend, strategy=AdaptiveTemperature(20), max_tokens=30)
        result = await voter.aask("2 + 2?")
    others = {"num_ctx": 2048, "top_k": 9, "num_predict": 30}
    assert [body["options"] for body in server.requests] == [
        {"temperature": temperature, **others} for temperature in phases()
    ]
    assert (result.usage.input_tokens, result.usage.output_tokens, codes(result)) == (140, 40, [])
    assert (backend.context_window, server.paths.count("/api/show")) == (2048, 1)
    assert (llm.context_window, llm.temperature) == (-1, None)


def test_ollama_gets_the_schema_and_warns_that_it_gives_no_probabilities():
    class City(BaseModel):
        name: str

    with OllamaServer('{"name": "A"}') as server:
        backend = LlamaIndexBackend(Ollama("tiny", base_url=server.url.removesuffix("/v1")))
        Voter(backend, answer=Structured(City), strategy=MajorityVote(1)).ask("Where?")
        strategy = EntropySelection(2, probabilities=True)
        result = Voter(backend, answer=Choice(["red", "blue"]), strategy=strategy).ask("Which?")
    assert server.requests[0]["format"]["required"] == ["name"]
    assert ("no_probabilities" in codes(result), len(server.requests)) == (True, 3)


def test_the_responses_api_gets_a_text_format_and_no_refused_temperature(server):
    class City(BaseModel):
        name: str

    refusal = error(400, "Unsupported parameter.", param="temperature")
    server._objection = lambda _, __, body, ___: (
        refusal if "temperature" in body else error(401, "Enough.")
    )
    llm = OpenAIResponses("gpt-4.1-mini", api_base=server.url, api_key="placeholder")
    with pytest.raises(BackendError, match="Enough"):
        Voter(LlamaIndexBackend(llm), answer=Structured(City), strategy=MajorityVote(1)).ask("?")
    assert server.requests[-1]["text"]["format"]["schema"]["required"] == ["name"]


def test_a_fixed_seed_and_n_are_dropped(server, openai_like):
    llm = openai_like(additional_kwargs={"seed": 1, "n": 4, "top_p": 0.9})
    Voter(LlamaIndexBackend(llm), strategy=MajorityVote(1)).ask("2 + 2?")
    assert {"seed", "n", "top_p"} & set(server.requests[0]) == {"top_p"}


def test_the_voters_seed_gives_each_sample_its_own(server, openai_like):
    server.n = "ignored"
    voter = Voter(LlamaIndexBackend(openai_like()), strategy=MajorityVote(4), seed=3)
    voter.ask("2 + 2?")
    voter.ask("2 + 2?")
    seeds = [body["seed"] for body in server.requests]
    assert len(set(seeds)) == len(set(seeds[:4])) == 4


@pytest.mark.parametrize(("given", "sent"), [(None, 100), (16, 16)])
def test_the_voters_max_tokens_replaces_the_llms(server, openai_like, given, sent):
    backend = LlamaIndexBackend(openai_like(max_tokens=100))
    Voter(backend, strategy=MajorityVote(1), max_tokens=given).ask("2 + 2?")
    assert server.requests[0]["max_tokens"] == sent


def test_a_refused_temperature_is_remembered_and_warned_of(server, openai_like):
    refusal = error(400, "Unsupported value: 'temperature' must be 1.", param="temperature")
    server.fault = lambda body, number: None if body.get("temperature", 1) == 1 else refusal
    voter = Voter(LlamaIndexBackend(openai_like(), concurrency=1), strategy=MajorityVote(3))
    first, second = voter.ask("2 + 2?"), voter.ask("2 + 2?")
    assert [sample.temperature for sample in first.samples] == [None] * 3
    assert codes(first) == codes(second) == ["temperature_ignored"]
    assert (first.usage.failed_requests, second.usage.failed_requests) == (1, 0)


def test_a_refused_seed_and_stop_are_left_out(server, openai_like):
    server.refuse, server.reply = ("seed", "stop"), "Answer: 4 END 5"
    voter = Voter(LlamaIndexBackend(openai_like()), strategy=MajorityVote(1), seed=1)
    result = voter.ask(Question("2 + 2?", stop=["END"]))
    assert (result.answer, result.usage.failed_requests) == ("4", 2)


def test_an_error_that_only_echoes_the_request_does_not_cost_the_temperature(server, openai_like):
    server.fault = lambda body, number: error(400, f"Too long: {body}") if number < 2 else None
    voter = Voter(LlamaIndexBackend(openai_like()), strategy=MajorityVote(1, temperature=0.6))
    with pytest.raises(BackendError, match="Too long"):
        voter.ask("A long question?")
    assert voter.ask("2 + 2?").samples[0].temperature == 0.6


def test_a_chat_that_becomes_one_string_takes_no_images():
    assert "images" not in LlamaIndexBackend(MockLLM(is_chat_model=True)).supports


def test_the_server_and_not_the_client_decides_whether_a_model_takes_a_temperature(server):
    llm = OpenAIResponses("gpt-5.4-mini", api_base=server.url, api_key="placeholder")
    tuned = tune(llm, {"temperature": 0.7}, {})
    assert tuned.llm._get_model_kwargs()["temperature"] == 0.7
    assert "temperature" not in tuned.ignored


@pytest.mark.parametrize("kind", [WithField, WithArgument])
def test_a_custom_llm_gets_the_temperature_where_it_declares_one(kind):
    result = Voter(LlamaIndexBackend(kind()), strategy=MajorityVote(2, temperature=0.6)).ask("T?")
    assert (result.answer, result.model, codes(result)) == ("0.6", kind.__name__, [])


def test_an_llm_without_settings_warns_of_both():
    result = Voter(LlamaIndexBackend(Fixed()), strategy=MajorityVote(2), max_tokens=9).ask("2 + 2?")
    assert sorted(codes(result)) == ["max_tokens_ignored", "temperature_ignored"]


class HuggingFaceLLM(Fixed):
    """The shape of the real class, whose package is not a dependency."""

    __module__ = "llama_index.llms.huggingface.base"
    generate_kwargs: dict
    max_new_tokens: int = 256
    stopping_ids: tuple = (5,)
    last_token: int = 0
    _model = SimpleNamespace(generation_config=SimpleNamespace(eos_token_id=2))

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text="It is", raw={"model_output": [[9, self.last_token]]})


class GoogleGenAI(WithField):
    """The shape of the real class, whose package conflicts with LangChain's for Google."""

    __module__ = "llama_index.llms.google_genai.base"
    temperature: float | None = 0.1


@pytest.mark.parametrize(
    ("temperature", "options"),
    [
        (0.7, {"do_sample": True, "temperature": 0.7, "top_k": 0}),
        (0.0, {"do_sample": False, "temperature": None}),
    ],
)
def test_transformers_is_told_whether_to_sample(temperature, options):
    llm = HuggingFaceLLM(generate_kwargs={"top_p": 0.9})
    tuned = tune(llm, {"temperature": temperature, "max_tokens": 8}, {})
    assert tuned.llm.generate_kwargs == {"top_p": 0.9, **options}
    assert (tuned.llm.max_new_tokens, tuned.ignored) == (8, {"seed"})
    assert llm.generate_kwargs == {"top_p": 0.9}


@pytest.mark.parametrize(("last_token", "cut_off"), [(2, False), (5, False), (7, True)])
def test_a_transformers_reply_without_a_stop_token_is_cut_off(last_token, cut_off):
    backend = LlamaIndexBackend(HuggingFaceLLM(generate_kwargs={}, last_token=last_token))
    assert Voter(backend, strategy=MajorityVote(1)).ask("When?").samples[0].cut_off is cut_off


def test_google_gets_a_generation_config_unless_its_model_takes_no_temperature():
    request = {"temperature": 0.7, "max_tokens": 8}
    config = tune(GoogleGenAI(), request, {}).arguments["generation_config"]
    assert config == {"temperature": 0.7, "max_output_tokens": 8, "seed": None}
    assert tune(GoogleGenAI(temperature=None), request, {}).ignored == {"temperature"}


class Counting(Fixed):
    temperature: float = 0.1
    calls: int = 0

    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **kwargs):
        self.calls += 1
        return CompletionResponse(text=f"Answer: {self.calls}")


def test_an_llm_that_keeps_state_does_not_start_afresh_for_each_sample():
    llm = Counting()
    result = Voter(LlamaIndexBackend(llm), strategy=MajorityVote(4)).ask("Which?")
    assert (sorted(sample.answer for sample in result.samples), llm.calls) == (list("1234"), 0)
