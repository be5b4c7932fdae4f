import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.openai_server import OpenAIServer
from tests.support.responses_server import ResponsesServer
from tests.support.scripted import Scripted, voting
from votive import BackendError, MajorityVote, Number, OpenAIBackend, Price, Voter


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


@pytest.mark.parametrize("blocking", [True, False])
def test_a_vote_is_a_span_of_its_caller_with_a_child_for_each_request(spans, blocking):
    model = voting("aab", max_n=2, concurrency=4, price=Price(1, 10), provider="acme")
    voter = Voter(model, strategy=MajorityVote(3), max_tokens=99)
    with trace.get_tracer("app").start_as_current_span("handler"):
        result = voter.ask("Which?") if blocking else asyncio.run(voter.aask("Which?"))
    *requests, vote, handler = spans()
    assert (vote.name, vote.parent.span_id) == ("invoke_workflow vote", handler.context.span_id)
    assert vote.attributes["votive.confidence"] == result.confidence
    assert vote.attributes["votive.cost"] == pytest.approx(110e-6)
    assert not any(name.startswith("gen_ai.usage") for name in vote.attributes)
    assert [span.parent.span_id for span in requests] == [vote.context.span_id] * 2
    pair = max(requests, key=lambda span: span.attributes["gen_ai.request.choice.count"])
    assert (pair.name, pair.kind) == ("chat scripted", trace.SpanKind.CLIENT)
    assert dict(pair.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.temperature": 0.7,
        "gen_ai.request.max_tokens": 99,
        "gen_ai.request.choice.count": 2,
        "gen_ai.response.finish_reasons": ("stop", "stop"),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 6,
        "votive.purpose": "vote",
        "votive.attempt": 0,
        "votive.cost": pytest.approx(70e-6),
    }


def test_spans_hold_no_prompt_reply_or_key(spans):
    with OpenAIServer("Answer: private reply", api_key="sk-private-right") as server:
        Voter(OpenAIBackend("m", server.url, "sk-private-right")).ask("A private prompt?")
        with pytest.raises(BackendError):
            Voter(OpenAIBackend("m", server.url, "sk-private-wrong")).ask("A private prompt?")
    assert [span.attributes.get("error.type") for span in spans()][-2:] == ["401", "BackendError"]
    assert spans()[-1].status.status_code is trace.StatusCode.ERROR
    assert "private" not in "".join(span.to_json() for span in spans())


def test_a_span_that_the_client_starts_is_a_child_of_its_request(spans):
    class Instrumented(Scripted):
        def draw(self, opened, draw):
            with trace.get_tracer("http").start_as_current_span("POST"):
                return super().draw(opened, draw)

    Voter(Instrumented(["Answer: 4"]), strategy=MajorityVote(2)).ask("Which?")
    post, request, _ = spans()
    assert post.parent.span_id == request.context.span_id


def test_a_stream_that_is_dropped_ends_its_span(spans):
    stream = Voter(voting("ab")).stream("Which?")
    next(stream)
    stream.close()
    assert spans()[-1].name == "invoke_workflow vote"


def test_recorded_samples_are_no_requests(spans, tmp_path):
    voter = Voter(voting("a"), strategy=MajorityVote(2))
    for _ in range(2):
        voter.ask_many(["Which?"], record=tmp_path / "job.jsonl")
    assert [span.name.split()[0] for span in spans()] == ["chat", *["invoke_workflow"] * 2]


def test_tracing_can_be_switched_off(spans, monkeypatch):
    monkeypatch.setenv("VOTIVE_TRACING", "0")
    Voter(voting("a")).ask("Which?")
    assert not spans()


def test_cache_writes_have_the_name_that_other_instrumentation_uses(spans):
    with ResponsesServer() as server:
        server.written = 2
        Voter(OpenAIBackend("m", server.url), strategy=MajorityVote(1)).ask("Which is it?")
    assert spans()[0].attributes["gen_ai.usage.cache_write.input_tokens"] == 2


@pytest.mark.parametrize(
    ("reply", "score", "label"), [("Answer: 4", 0.8, "answered"), ("I don't know.", 0, "declined")]
)
def test_the_confidence_is_a_score_that_an_abstention_cannot_raise(spans, reply, score, label):
    result = Voter(Scripted([reply]), answer=Number(), strategy=MajorityVote(3)).ask("How many?")
    (event,) = (vote := spans()[-1]).events
    assert (result.confidence, vote.attributes["votive.confidence"]) == (0.8, score)
    assert (event.name, dict(event.attributes)) == (
        "gen_ai.evaluation.result",
        {
            "gen_ai.evaluation.name": "confidence",
            "gen_ai.evaluation.score.value": score,
            "gen_ai.evaluation.score.label": label,
            "votive.kind": result.kind,
            "votive.calibrated": False,
        },
    )
