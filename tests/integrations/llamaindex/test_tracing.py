import pytest
from llama_index.core import Settings
from llama_index.core.callbacks import (
    CallbackManager,
    CBEventType,
    EventPayload,
    LlamaDebugHandler,
    TokenCountingHandler,
)
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.llms.votive import VotiveLLM, collect_votes
from llama_index.query_engine.votive import VotiveQueryEngine
from llama_index.tools.votive import VotiveToolSpec

from tests.support.scripted import Scripted, voting
from votive import BackendError, MajorityVote, Price, Semantic, Voter


class Events(BaseEventHandler):
    seen: list

    def handle(self, event, **kwargs):
        self.seen.append(event)


def engine_on(retriever, models, *handlers):
    manager = CallbackManager(list(handlers)) if handlers else None
    return VotiveQueryEngine(retriever, models, strategy=MajorityVote(3), callback_manager=manager)


async def test_callback_events_nest_and_carry_the_response(mill, query):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    response = await query(engine_on(mill, voting("a"), handler))
    opened = [CBEventType.QUERY, CBEventType.SYNTHESIZE, CBEventType.LLM]
    assert [event.event_type for event in handler.sequential_events] == opened + opened[::-1]
    assert handler.sequential_events[-1].payload[EventPayload.RESPONSE] is response


async def test_no_llm_event_is_reported_when_no_model_is_called(retriever_of, query):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    await query(engine_on(retriever_of(), voting("a"), handler))
    kinds = {event.event_type for event in handler.sequential_events}
    assert kinds == {CBEventType.QUERY, CBEventType.SYNTHESIZE}


async def test_a_failed_vote_ends_every_event(mill, query):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    with pytest.raises(BackendError, match="Down"):
        await query(engine_on(mill, Scripted([BackendError("Down.", fatal=True)]), handler))
    assert [len(pair) for pair in handler.get_event_pairs()] == [2, 2, 2]


@pytest.mark.parametrize("where", ["engine", "settings", "both"])
async def test_a_token_counter_counts_every_token_once(
    mill, openai_like, query, monkeypatch, where
):
    counter = TokenCountingHandler()
    if where != "engine":
        monkeypatch.setattr(Settings, "_callback_manager", CallbackManager([counter]))
    llm = openai_like()
    manager = llm.callback_manager
    handlers = [] if where == "settings" else [counter]
    response = await query(engine_on(mill, [llm, voting("4")], *handlers))
    usage = response.metadata["result"].usage
    assert counter.prompt_llm_token_count == usage.input_tokens
    assert counter.completion_llm_token_count == usage.output_tokens
    assert llm.callback_manager is manager


@pytest.mark.parametrize("component", ["engine", "llm", "tool"])
def test_each_model_and_the_judge_are_reported_under_their_own_names(mill, monkeypatch, component):
    handler, counter = LlamaDebugHandler(print_trace_on_end=False), TokenCountingHandler()
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager([handler, counter]))
    price = Price(input=1, output=2)
    models = [voting(["red wine"], "one", price=price), voting(["claret"], "two", price=price)]
    judge = Scripted(["no verdict"], "judge", price=price)
    voter = Voter(models, answer=Semantic(judge), strategy=MajorityVote(3))
    with collect_votes() as votes:
        {
            "engine": VotiveQueryEngine(mill, voter).query,
            "llm": VotiveLLM(voter).complete,
            "tool": VotiveToolSpec(voter).ask,
        }[component]("Which drink?")
    reported = {
        start.payload[EventPayload.SERIALIZED]["model"]: end.payload[EventPayload.RESPONSE].raw
        for start, end in handler.get_llm_inputs_outputs()
    }
    assert {name: raw["usage"]["total_tokens"] for name, raw in reported.items()} == {
        "one": 10 + 9,
        "two": 10 + 9,
        "judge": 13 * len(judge.draws),
    }
    assert counter.total_llm_token_count == 38 + 13 * len(judge.draws)
    assert votes[0]["cost"] == pytest.approx((2 * 28 + 16 * len(judge.draws)) / 1e6)


def test_an_inner_llm_and_votive_llm_share_a_counter_without_counting_twice(
    server, openai_like, monkeypatch
):
    counter = TokenCountingHandler()
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager([counter]))
    VotiveLLM(openai_like()).complete("What is 2 + 2?")
    assert counter.total_llm_token_count == server.billed.total_tokens > 0


@pytest.mark.parametrize(("n", "requests"), [("honoured", 1), ("ignored", 3)])
async def test_instrumentation_sees_one_tree_with_each_request_in_it(
    mill, server, openai_like, query, monkeypatch, n, requests
):
    server.n = n
    events, spans = Events(seen=[]), SimpleSpanHandler()
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [events])
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [spans])
    await query(engine_on(mill, openai_like()))

    names = [event.class_name().removesuffix("Event") for event in events.seen]
    assert [name for name in names if not name.startswith("LLM")] == [
        "QueryStart",
        "RetrievalStart",
        "RetrievalEnd",
        "SynthesizeStart",
        "GetResponseStart",
        "GetResponseEnd",
        "SynthesizeEnd",
        "QueryEnd",
    ]
    assert names.count("LLMChatEnd") == len(server.requests) == requests
    assert events.seen[-1].response.metadata["confidence"] == pytest.approx(4 / 5)
    assert sum(span.parent_id is None for span in spans.completed_spans) == 1
    assert sum("synthesize" in span.id_ for span in spans.completed_spans) == 1
