import asyncio
import base64
import pickle
import traceback
import uuid
from types import SimpleNamespace

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from langchain_votive import LangChainBackend, VotiveRunnable
from tests.integrations.langchain.providers import (
    CLIENTS,
    KEY,
    PNG,
    AnthropicServer,
    OllamaServer,
    anthropic,
    ollama,
    openai,
    sent,
)
from tests.support.conformance import BackendConformance, ProviderConformance
from tests.support.openai_server import Response, error, tool_call
from votive import (
    AdaptiveTemperature,
    BackendError,
    Choice,
    Draw,
    EntropySelection,
    MajorityVote,
    Message,
    Question,
    Request,
    Structured,
    Voter,
    VotiveError,
)

every_client = pytest.mark.parametrize(("kind", "client"), CLIENTS.values(), ids=CLIENTS)


def voter(model, samples=3, temperature=0.7, **options):
    strategy = MajorityVote(samples, temperature=temperature)
    return Voter(LangChainBackend(model), strategy=strategy, **options)


def codes(result):
    return {warning.code for warning in result.warnings}


def numbered(body, index):
    return f"Answer: {index}"


class Plain(BaseChatModel):
    """Has no temperature field, and replies with the arguments of the call."""

    llm: object = None

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(repr(kwargs)))])

    @property
    def _llm_type(self):
        return "plain"


class TestConformance(BackendConformance):
    @pytest.fixture(params=CLIENTS)
    def backend(self, request, serve, monkeypatch):
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, KEY)
        kind, client = CLIENTS[request.param]
        return LangChainBackend(client(serve(kind=kind)))


class TestProviderFaults(ProviderConformance):
    def make(self, url, key, *, extra_body=None, concurrency=4):
        model = ChatOpenAI(
            model="gpt-4.1-mini", base_url=url, api_key=key, max_retries=0, extra_body=extra_body
        )
        return LangChainBackend(model, concurrency=concurrency)


class City(BaseModel):
    name: str


@every_client
def test_a_schema_reaches_each_api_in_its_own_form(serve, kind, client):
    server = serve('{"name": "Oslo"}', kind=kind)
    assert voter(client(server), 1, answer=Structured(City)).ask("Where?").answer.name == "Oslo"
    (body,) = server.requests
    name = {OllamaServer: "format", AnthropicServer: "output_config"}.get(kind, "response_format")
    assert "'required': ['name']" in str(body[name])


def test_a_schema_reaches_the_responses_api_as_its_text_format(serve):
    server = serve()
    server._objection = lambda *_: Response(200, {"id": "r", "status": "completed", "output": []})
    voter(openai(server, use_responses_api=True), 1, answer=Structured(City)).ask("Where?")
    assert server.requests[0]["text"]["format"]["schema"]["required"] == ["name"]


def test_a_stop_sequence_of_the_model_ends_a_reply_that_runs_past_it(serve):
    assert voter(openai(serve("Answer: 4\nQ: Answer: 5"), stop=["\nQ:"])).ask("?").answer == "4"


def test_a_response_format_of_the_users_own_is_kept(serve):
    server, own = serve('{"name": "Oslo"}'), {"type": "json_object"}
    voter(openai(server).bind(response_format=own), 1, answer=Structured(City)).ask("Where?")
    assert server.requests[0]["response_format"] == own


def test_a_client_without_logprobs_or_a_seed_warns_of_both(serve):
    server = serve("Answer: A", kind=AnthropicServer)
    strategy = EntropySelection(2, probabilities=True)
    asker = voter(anthropic(server), seed=1, answer=Choice(["red", "blue"]))
    assert codes(asker.replace(strategy=strategy).ask("?")) == {"no_probabilities", "seed_ignored"}
    assert len(server.requests) == 2


@every_client
@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_phase_is_sent_at_its_temperature(serve, kind, client, asynchronous):
    server = serve(numbered, kind=kind)
    strategy = AdaptiveTemperature(12, start=0.7)
    asker = Voter(LangChainBackend(client(server, temperature=0)), strategy=strategy)
    result = asyncio.run(asker.aask("Pick.")) if asynchronous else asker.ask("Pick.")
    # All answers differ, so the margin is 0 and each phase is a step cooler.
    assert [entry.temperature for entry in result.rounds] == [0.7, 0.6, 0.5]
    phases = [entry.temperature for entry in result.rounds for _ in range(entry.samples)]
    assert sent(server, "temperature") == [s.temperature for s in result.samples] == phases
    assert "temperature_ignored" not in codes(result)


@every_client
def test_a_global_cache_neither_answers_nor_fills(serve, kind, client):
    model, cache = client(serve(numbered, kind=kind)), InMemoryCache()
    set_llm_cache(cache)
    try:
        first = model.invoke("Pick.").text
        results = [voter(model, 4).ask("Pick.") for _ in range(2)]
        assert model.invoke("Pick.").text == first
    finally:
        set_llm_cache(None)
    assert len({sample.text for result in results for sample in result.samples}) == 8
    assert len(cache._cache) == 1


@every_client
def test_the_users_model_is_left_as_it_was(serve, kind, client):
    server = serve(kind=kind)
    model = client(server, temperature=0.1)
    model.invoke("Hello")
    voter(model, max_tokens=9, seed=1).ask(Question("Pick.", stop=["END"]))
    model.invoke("Hello")
    assert server.requests[-1] == server.requests[0]
    assert model.cache is None


@every_client
def test_limits_are_sent_and_a_cut_off_reply_does_not_vote(serve, kind, client):
    server = serve({"content": "First we take 12 and", "finish_reason": "length"}, kind=kind)
    result = voter(client(server), max_tokens=9).ask(Question("Pick.", stop=["END"]))
    body = server.requests[0].get("options", server.requests[0])
    assert 9 in (body.get(name) for name in ("max_tokens", "max_completion_tokens", "num_predict"))
    assert ["END"] in (body.get("stop"), body.get("stop_sequences"))
    assert result.abstained
    assert "cut_off" in codes(result)


@every_client
def test_images_arrive(serve, kind, client):
    server = serve(kind=kind)
    voter(client(server), 1).ask("What is this?", images=[PNG])
    assert base64.b64encode(PNG).decode() in str(server.requests[0]["messages"])


@every_client
def test_one_backend_serves_one_event_loop_after_another(serve, kind, client):
    server = serve(kind=kind)
    asker = voter(client(server))
    results = [asyncio.run(asker.aask("Pick.")) for _ in range(3)]
    assert [(len(r.samples), r.usage.failed_requests) for r in results] == [(3, 0)] * 3
    assert len(sent(server, "temperature")) == 9


@every_client
def test_a_model_that_was_used_on_an_earlier_loop_still_votes(serve, kind, client):
    model = client(serve(kind=kind))
    asyncio.run(model.ainvoke("Hello"))
    assert len(asyncio.run(voter(model).aask("Pick.")).samples) == 3


@pytest.mark.parametrize(
    "build",
    [
        lambda server: openai(server).bind(temperature=0, seed=7),
        lambda server: openai(server, seed=7, extra_body={"temperature": 0}),
        lambda server: openai(server, seed=7, temperature=0).with_retry().with_config(tags=["a"]),
        lambda server: openai(server, temperature=0, streaming=True),
    ],
)
def test_no_setting_of_the_model_turns_samples_into_copies(serve, build):
    server = serve()
    assert voter(build(server)).ask("Pick.").answer == "4"
    assert sent(server, "temperature") == [0.7] * 3
    assert sent(server, "seed") == [None] * 3


def test_ollama_keeps_its_other_options_and_gets_a_seed_per_sample(serve):
    server = serve(kind=OllamaServer)
    model = ollama(server, num_ctx=4096, seed=7, stop=["OWN"])
    voter(model, seed=1).ask(Question("Pick.", stop=["END"]))
    assert sent(server, "num_ctx") == [4096] * 3
    assert sent(server, "stop") == [["END", "OWN"]] * 3
    assert len(set(sent(server, "seed"))) == 3
    assert LangChainBackend(model).context_window == 4096


def test_bound_ollama_options_get_the_temperature(serve):
    server = serve(kind=OllamaServer)
    voter(ollama(server).bind(options={"top_k": 5}), 1).ask("Pick.")
    assert server.requests[0]["options"] == {"top_k": 5, "temperature": 0.7}


def test_a_configurable_model_follows_the_config_of_the_run(serve):
    server = serve()
    for model in (
        openai(server).configurable_fields(model_name=ConfigurableField(id="model")),
        init_chat_model(
            "openai:a", configurable_fields=["model"], base_url=server.url, api_key=KEY
        ),
    ):
        VotiveRunnable(voter(model)).invoke("Pick.", {"configurable": {"model": "gpt-4o"}})
    assert sent(server, "model") == ["gpt-4o"] * 6


def test_tools_bound_to_the_model_are_voted_on_but_not_offered_to_a_judge(serve):
    server = serve(tool_call("Add", {"a": 1}))
    model = openai(server).bind_tools([{"name": "Add", "parameters": {"type": "object"}}])
    assert voter(model).ask("Add.").answer == [{"name": "Add", "arguments": {"a": 1}}]
    backend = LangChainBackend(model)
    backend.draw(backend.open(Request((Message("user", "Same?"),), purpose="judge")), Draw(1, 0))
    assert ["tools" in body for body in server.requests] == [True, False]


def test_a_temperature_that_the_client_drops_is_not_claimed(serve):
    response = {"id": "r", "model": "gpt-5", "status": "completed", "output": []}
    text = {"type": "output_text", "text": "Answer: 4", "annotations": []}
    response["output"] = [{"type": "message", "id": "m", "role": "assistant", "content": [text]}]
    server = serve()
    server._objection = lambda *_: Response(200, response | {"id": uuid.uuid4().hex})
    result = voter(openai(server, "gpt-5", use_responses_api=True), seed=1).ask("Pick.")
    assert sent(server, "temperature") == [s.temperature for s in result.samples] == [None] * 3
    assert result.answer == "4"
    assert codes(result) == {"temperature_ignored", "seed_ignored", "usage_missing"}


def test_a_temperature_that_the_client_refuses_is_left_out(serve):
    server = serve(kind=AnthropicServer)
    result = voter(anthropic(server, "claude-sonnet-5-5", max_tokens=100)).ask("Pick.")
    assert sent(server, "temperature") == [None] * 3
    assert codes(result) == {"temperature_ignored"}


def test_a_temperature_past_the_providers_range_is_lowered_to_one(serve):
    def limit(body, number):
        return error(400, "temperature: range: 0..1") if body["temperature"] > 1 else None

    result = voter(anthropic(serve(kind=AnthropicServer, fault=limit)), 2, 1.3).ask("Pick.")
    assert [sample.temperature for sample in result.samples] == [1.0, 1.0]


def test_a_model_without_a_temperature_warns_unless_one_was_bound():
    unbound, bound = (voter(model).ask("Pick.") for model in (Plain(), Plain().bind(temperature=1)))
    assert (unbound.text, "temperature_ignored" in codes(unbound)) == ("{}", True)
    assert (bound.text, "temperature_ignored" in codes(bound)) == ("{'temperature': 0.7}", False)


def test_a_local_pipeline_is_told_to_sample():
    model = Plain(llm=SimpleNamespace(pipeline=None))
    result = voter(model, max_tokens=9).ask("Pick.")
    options = {"do_sample": True, "temperature": 0.7, "max_new_tokens": 9}
    assert result.text == repr({"pipeline_kwargs": options, "skip_prompt": True})
    assert LangChainBackend(model).concurrency == 1


def test_langchains_fake_model_plays_its_responses():
    result = voter(FakeListChatModel(responses=["Answer: a", "Answer: b", "Answer: b"])).ask("Pick")
    assert [(c.answer, c.votes) for c in result.candidates] == [("b", 2), ("a", 1)]


@pytest.mark.parametrize(("n", "requests"), [("honoured", 1), ("ignored", 5)])
def test_a_round_pays_for_the_prompt_once_where_the_server_allows(serve, n, requests):
    server = serve(n=n)
    result = voter(openai(server), 5).ask("Pick.")
    assert (len(result.samples), len(server.requests)) == (5, requests)
    assert result.usage == server.billed


@pytest.mark.parametrize(
    "busy",
    [
        error(429, "Slow down.", headers={"Retry-After": "0"}),
        Response(200, {"error": {"code": 502, "message": "The upstream is busy."}}),
        Response(0),
    ],
)
def test_a_passing_failure_is_tried_again(serve, busy):
    result = voter(openai(serve(fault=lambda body, n: None if n else busy))).ask("Pick.")
    assert (len(result.samples), result.usage.failed_requests) == (3, 1)


def test_a_bad_key_is_tried_once_and_never_shown(serve):
    server = serve(api_key="another")
    asker = voter(openai(server))
    with pytest.raises(BackendError, match="Incorrect API key") as caught:
        asker.ask("Pick.")
    assert len(server.requests) == 1
    assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(asker.models)


@every_client
def test_a_pickle_holds_no_key_and_reads_it_from_the_environment(serve, kind, client, monkeypatch):
    server = serve(kind=kind)
    headers = {"X-Gateway": KEY}
    if kind is OllamaServer:
        model = client(server, client_kwargs={"headers": headers}, top_p=0.9)
    else:
        model = client(server, default_headers=headers, top_p=0.9)
    data = pickle.dumps(voter(model))
    assert KEY.encode() not in data
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "from-the-environment")
    assert pickle.loads(data).ask("Pick.").answer == "4"
    assert sent(server, "top_p") == [0.9] * 3
    assert ("from-the-environment" in str(server.headers[0])) == (kind is not OllamaServer)


def test_a_model_that_holds_weights_is_not_pickled():
    with pytest.raises(VotiveError, match=r"Plain\.llm"):
        pickle.dumps(LangChainBackend(Plain(llm=SimpleNamespace(pipeline=None))))


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"refusal": "I cannot help."}, "declined"),
        (tool_call("add", '{"a": oops') | {"content": "Adding them."}, "unreadable"),
    ],
)
def test_a_refusal_or_a_broken_tool_call_gives_no_answer(serve, reply, reason):
    assert voter(openai(serve(reply))).ask("Pick.").abstain_reason == reason


def test_blocks_reach_a_langchain_model_as_they_were_written(serve):
    server = serve(kind=AnthropicServer)
    cached = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}
    image = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
    question = HumanMessage([{"type": "text", "text": "What is this?"}, image])
    VotiveRunnable(voter(anthropic(server), 1)).invoke([SystemMessage([cached]), question])
    (body,) = server.requests
    assert body["system"] == [cached]
    assert [block["type"] for block in body["messages"][0]["content"]] == ["text", "image", "text"]
    assert "Answer:" in body["messages"][0]["content"][2]["text"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gpt-4.1-mini", "not a str"),
        (Plain() | StrOutputParser(), "not a RunnableSequence"),
        (Plain().with_fallbacks([Plain()]), "fallbacks"),
    ],
)
def test_what_is_not_one_chat_model_is_refused(model, message):
    with pytest.raises(VotiveError, match=message):
        LangChainBackend(model)


def test_a_model_that_keeps_state_does_not_start_afresh_for_each_sample():
    class Tunable(FakeListChatModel):
        temperature: float = 0.1

    model = Tunable(responses=list("abcde"))
    voter = Voter(LangChainBackend(model, concurrency=1), strategy=MajorityVote(4), max_tokens=9)
    assert (sorted(sample.text for sample in voter.ask("Which?").samples), model.i) == (
        list("abcd"),
        0,
    )


@every_client
def test_a_recording_resumes_only_with_the_same_sampling(kind, client, tmp_path):
    def ask(model):
        voter = Voter(LangChainBackend(model), strategy=MajorityVote(2))
        return voter.ask_many(["2 + 2?"], record=tmp_path / "run.jsonl")

    with kind() as first, kind() as second:
        recorded = ask(client(first, top_p=0.9))
        assert ask(client(second, top_p=0.9, temperature=0.1))[0].answer == recorded[0].answer
        with pytest.raises(VotiveError, match=r"top_p of \S+ was 0\.9, and is now 0\.5"):
            ask(client(second, top_p=0.5))
        with pytest.raises(VotiveError, match=r"stop of \S+ was None"):
            ask(client(second, top_p=0.9).bind(stop=["END"]))
    assert not second.requests
    assert KEY not in (tmp_path / "run.jsonl").read_text()
