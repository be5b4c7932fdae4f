"""Run one vote for a LlamaIndex component: trace it, and put its outcome in metadata.

A vote must not be surer than the earlier votes that its prompt quotes. A sub-question engine and a
refine step pass on only the text of an earlier answer, and a model that repeats that text is
unanimous. So the answers of each query are remembered here, under the id of its outermost callback
event, and are found again by their text.
"""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.callbacks.base import global_stack_trace
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events import llm, synthesis
from llama_index.core.llms import ChatMessage, ChatResponse
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, QueryType
from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.messages import to_chat

from votive import AnswerType, Backend, Caveat, Claim, InputError, Question, Result, Usage, Voter
from votive.backends.replies import token_counts
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply, usage_by_model
from votive.confidence.settle import agreement
from votive.engine.traffic import unwrapped
from votive.question import prior_of, with_prior
from votive.result import Evidence


class Vote:
    """A vote that is ready to run, once. `metadata` is filled in when it ends.

    `sources` has the node of each of the question's passages, if those are known. Create it in the
    caller's context, since a stream may be read later, in another thread.
    """

    def __init__(
        self, call: ChatCall, manager: CallbackManager, sources: Sequence[NodeWithScore] = ()
    ) -> None:
        self.call, self._manager, self._sources = call, manager, sources
        self.metadata = VoteMetadata()
        self.on_end: Callable[[], object] = lambda: None
        self._query, self._collectors = current_query(), collectors.get()

    def ask(self) -> ShownReply:
        with self._running() as end:
            return end(self.call.ask())

    async def aask(self) -> ShownReply:
        with self._running() as end:
            return end(await self.call.aask())

    def stream(self) -> Iterator[str | ShownReply]:
        with self._running() as end:
            for piece in self.call.stream():
                yield piece if isinstance(piece, str) else end(piece)

    async def astream(self) -> AsyncIterator[str | ShownReply]:
        with self._running() as end:
            async for piece in self.call.astream():
                yield piece if isinstance(piece, str) else end(piece)

    @contextmanager
    def _running(self) -> Iterator[Callable[[ShownReply], ShownReply]]:
        def end(reply: ShownReply) -> ShownReply:
            end_events(reply.result)
            self.metadata.fill(reply, self._sources)
            if not prior_of(self.call.question).is_plain:
                remember(self._query, reply)
            for votes in self._collectors:
                votes.append(self.metadata)
            self.on_end()
            return reply

        with llm_events(self._manager, self.call.voter, self.call.question) as end_events:
            yield end


class VoteMetadata(dict[str, Any]):
    """A dict whose items are plain JSON, as servers and tracers expect of metadata.

    The Result itself can be looked up as "result", but is not among the items.
    """

    _result: Result[Any] | None = None

    def fill(self, reply: ShownReply, sources: Sequence[NodeWithScore]) -> None:
        """Add the vote. `sources` has the node of each passage, if those are known."""
        self._result = reply.result
        self.update(reply.metadata)
        if claims := reply.result.claims:
            self["claims"] = [
                _described(claim, [sources[index] for index in claim.sources] if sources else [])
                for claim in claims
            ]

    def claims_in(self, nodes: Sequence[NodeWithScore]) -> list[dict[str, Any]]:
        """Return "claims", with the `node_ids` of those `nodes` that hold each claim's quotes."""
        texts = [one_line(source.node.get_content(MetadataMode.LLM)) for source in nodes]
        described = []
        for claim in self["result"].claims:
            places = {place for quote in claim.quotes for place in _holding(quote, texts)}
            described.append(_described(claim, [nodes[place] for place in sorted(places)]))
        return described

    def __missing__(self, key: str) -> Result[Any]:
        if key != "result" or self._result is None:
            raise KeyError(key)
        return self._result

    def get(self, key: str, default: Any = None, /) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


collectors: ContextVar[tuple[list[VoteMetadata], ...]] = ContextVar("collectors", default=())


@contextmanager
def collect_votes() -> Iterator[list[VoteMetadata]]:
    """Collect the metadata of each vote that a LlamaIndex component starts in this block.

    Use it around a chat engine or any other caller that keeps only the text. Votes are listed in
    the order in which they end, so the reply's is last. Read a stream inside the block. Other
    threads and tasks have their own lists.
    """
    votes: list[VoteMetadata] = []
    token = collectors.set((*collectors.get(), votes))
    try:
        yield votes
    finally:
        collectors.reset(token)


asked_for: ContextVar[AnswerType[Any] | None] = ContextVar("answer", default=None)


@contextmanager
def answering(answer: AnswerType[Any] | None) -> Iterator[None]:
    """Set the answer type for the queries in this block, since a query has no field for it."""
    token = asked_for.set(answer)
    try:
        yield
    finally:
        asked_for.reset(token)


def checked_query(query: object) -> str:
    """Return the text of a string or a QueryBundle, and refuse an empty one."""
    if isinstance(query, QueryBundle):
        query = query.query_str
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"The query must be a question in words, not {query!r:.80}.")
    return query


def _described(claim: Claim, nodes: Sequence[NodeWithScore]) -> dict[str, Any]:
    return {**claim.model_dump(mode="json"), "node_ids": [source.node_id for source in nodes]}


def _holding(quote: str, texts: Sequence[str]) -> list[int]:
    """Find the texts that hold a quote. One that spans nodes is looked up line by line."""
    for parts in ([quote], quote.splitlines()):
        holders = [
            [place for place, text in enumerate(texts) if part in text]
            for part in filter(None, map(one_line, parts))
        ]
        # A line that many nodes share, such as a file's name, does not tell which one is meant.
        if fewest := min(filter(None, map(len, holders)), default=0):
            return [place for places in holders if len(places) == fewest for place in places]
    return []


dispatcher = get_dispatcher(__name__)


@contextmanager
def synthesis_events(
    manager: CallbackManager, query: QueryType
) -> Iterator[Callable[[RESPONSE_TYPE], RESPONSE_TYPE]]:
    """Emit a synthesizer's start events, and yield a function that ends them with the response."""

    def end(response: RESPONSE_TYPE) -> RESPONSE_TYPE:
        event.on_end({EventPayload.RESPONSE: response})
        dispatcher.event(synthesis.SynthesizeEndEvent(query=query, response=response))
        return response

    dispatcher.event(synthesis.SynthesizeStartEvent(query=query))
    with manager.event(CBEventType.SYNTHESIZE, {EventPayload.QUERY_STR: str(query)}) as event:
        yield end


@contextmanager
def llm_events(
    manager: CallbackManager, voter: Voter, question: Question
) -> Iterator[Callable[[Result[Any]], None]]:
    """Emit an LLM event for each model of a vote, to the handlers that it does not report to.

    A LlamaIndex LLM reports each request to its own handlers, so every handler sees every token
    once. The first model's event spans the vote. The yielded function ends it, and adds the others.
    """
    if question.context == ():
        yield lambda result: None
        return
    messages = cache(lambda: to_chat(voter.request(question).messages))

    def end(result: Result[Any]) -> None:
        spent = usage_by_model(voter, result, question.answer)
        responses = [(model, _response(model, usage, result)) for model, usage in spent]
        end_first(responses.pop(0)[1] if spent and spent[0][0] is voter.models[0] else None)
        for model, response in responses:
            with _llm_event(manager, model, messages) as end_other:
                end_other(response)

    with _llm_event(manager, voter.models[0], messages) as end_first:
        yield end


@contextmanager
def _llm_event(
    manager: CallbackManager, model: Backend[Any], messages: Callable[[], list[ChatMessage]]
) -> Iterator[Callable[[ChatResponse | None], None]]:
    model = unwrapped(model)
    own = model.llm.callback_manager.handlers if isinstance(model, LlamaIndexBackend) else None
    # A new CallbackManager would add the global handler again, and would start its own trace.
    others = copy.copy(manager)
    others.handlers = [handler for handler in manager.handlers if handler not in (own or ())]
    if own is not None and not others.handlers:
        yield lambda response: None
        return

    def end(response: ChatResponse | None) -> None:
        # Given a response without tokens, a TokenCountingHandler would estimate some.
        payload = {EventPayload.MESSAGES: messages(), EventPayload.RESPONSE: response}
        event.on_end({} if response is None else payload)  # type: ignore[arg-type]
        if own is None:
            dispatcher.event(llm.LLMChatEndEvent(messages=messages(), response=response))

    named = {"model_name": model.name, "model": model.name}
    if own is None:
        dispatcher.event(
            llm.LLMChatStartEvent(messages=messages(), additional_kwargs={}, model_dict=named)
        )
    start = {EventPayload.MESSAGES: messages(), EventPayload.SERIALIZED: named}
    with others.event(CBEventType.LLM, start) as event:  # type: ignore[arg-type]
        yield end


def _response(model: Backend[Any], usage: Usage, result: Result[Any]) -> ChatResponse:
    text = result.text if model.name == result.model else ""
    counts = token_counts(usage)
    return ChatResponse(
        message=ChatMessage(role="assistant", content=text),
        raw={"model": model.name, "usage": counts},
        additional_kwargs=counts,
    )


_ONE_SAMPLE = agreement(Evidence(votes=1, samples=1))
_MAX_QUERIES = 2048
_MAX_ANSWERS_PER_QUERY = 256


@dataclass(frozen=True)
class SubAnswer:
    text: str
    confidence: float
    abstained: bool
    supported_claims: tuple[str, ...]


_lock = threading.Lock()


@lru_cache(_MAX_QUERIES)
def _answers_of(query: str | None) -> deque[SubAnswer]:
    return deque(maxlen=_MAX_ANSWERS_PER_QUERY)


def current_query() -> str | None:
    """Return the id of the outermost open event. The stack's first entry is a fixed root."""
    stack = global_stack_trace.get()
    return stack[1] if len(stack) > 1 else None


def remember(query: str | None, reply: ShownReply) -> None:
    if query is None:
        return
    result = reply.result
    supported = tuple(claim.text for claim in result.claims if claim.verdict == "supported")
    answer = SubAnswer(one_line(reply.text), result.confidence, result.abstained, supported)
    with _lock:
        _answers_of(query).append(answer)


def find_answer(text: str) -> SubAnswer | None:
    """Return the least sure of this query's votes that gave `text`."""
    wanted = one_line(text)
    with _lock:
        found = [answer for answer in _answers_of(current_query()) if answer.text == wanted]
    return min(found, key=lambda answer: answer.confidence, default=None)


def quoted_in(passages: Sequence[str]) -> list[SubAnswer | None]:
    """Find the vote behind each sub-answer in `passages`, or None for one that had no vote."""
    return [
        find_answer(entry.partition("\nResponse:")[2])
        for passage in passages
        if passage.startswith("Sub question: ")
        for entry in passage.split("\n\nSub question: ")
    ]


def building_on(question: Question, answers: Sequence[SubAnswer | None]) -> Question:
    """Keep the confidence of `question` at or under that of the least sure of `answers`."""
    if not answers:
        return question
    warnings = prior_of(question).warnings
    if missing := sum(answer is None or answer.abstained for answer in answers):
        message = (
            f"{missing} of the {len(answers)} earlier answers that this one builds on abstained or "
            "came from no vote, and one without a vote counts as a single sample."
        )
        warnings += (Caveat(code="sub_answer_unchecked", message=message),)
    confidences = (answer.confidence if answer else _ONE_SAMPLE for answer in answers)
    lowest = min([prior_of(question).ceiling, *confidences])
    return with_prior(question, warnings=warnings, ceiling=lowest)


def one_line(text: str) -> str:
    return " ".join(text.split())
