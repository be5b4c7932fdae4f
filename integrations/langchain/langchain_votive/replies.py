"""Convert the reply that a vote shows to a LangChain message, which cites the prompt's passages."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, Citation, ToolMessage
from langchain_core.messages.tool import tool_call, tool_call_chunk

from langchain_votive.callbacks import BY_MODEL, by_name, usage_metadata
from langchain_votive.messages import PROVIDER_DATA, as_question, listed, written_fields
from votive import Claim
from votive.chat.arguments import check_passages_from, find_passages
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply, usage_by_model
from votive.voter import config_of

Passages = Sequence[str | Document]

CALL_REQUIRED = "call_required"


class Vote(NamedTuple):
    """Runs a call, and gives its reply as a message or as chunks."""

    call: ChatCall
    documents: Passages
    """The passages, in the order in which claims count them."""

    def invoke(self) -> AIMessage:
        return as_message(self.call, self.call.ask(), self.documents)

    async def ainvoke(self) -> AIMessage:
        return as_message(self.call, await self.call.aask(), self.documents)

    def stream(self) -> Iterator[AIMessageChunk]:
        return map(self._chunk, self.call.stream())

    def astream(self) -> AsyncIterator[AIMessageChunk]:
        return (self._chunk(piece) async for piece in self.call.astream())

    def _chunk(self, piece: str | ShownReply) -> AIMessageChunk:
        if not isinstance(piece, str):
            message = as_message(self.call, piece, self.documents)
            return last_chunk(message, text_was_sent=piece.streamed)
        # Only text in a block can be given citations by a later chunk.
        citable = self.documents and config_of(self.call.voter).claims is not None
        content: Any = [{"type": "text", "text": piece, "index": 0}] if citable else piece
        return AIMessageChunk(content=content)


def as_message(call: ChatCall, shown: ShownReply, documents: Passages = ()) -> AIMessage:
    """Build the message. Claims that `documents` support become citations on its text."""
    result, voter = shown.result, call.voter
    spent = by_name(usage_by_model(voter, result, call.question.answer))
    pairs = zip(voter.models, result.models, strict=False)
    credited = next((model for model, r in pairs if r.name == result.model), voter.models[0])
    sample = shown.sample
    whole = sample if sample and sample.text == shown.text else None
    cut_off = whole is not None and whole.cut_off
    written = (
        written_fields(whole) if whole and len(whole.tool_calls) == len(shown.tool_calls) else {}
    )
    metadata = {
        **written.get("response_metadata", {}),
        **shown.metadata,
        "model_name": credited.name,
        "finish_reason": "tool_calls" if shown.tool_calls else "length" if cut_off else "stop",
        BY_MODEL: spent,
    }
    if sample is not None and sample.extra:
        metadata[PROVIDER_DATA] = sample.extra
    if result.abstained and not shown.tool_calls and call.question.tool_choice == "required":
        metadata[CALL_REQUIRED] = True
    content: Any = written.get("content", shown.text)
    if not result.abstained and (cited := citations(result.claims, documents)):
        content = [{"type": "text", "text": shown.text, "annotations": cited}]
        metadata["output_version"] = "v1"
    return AIMessage(
        content,
        additional_kwargs=written.get("additional_kwargs", {}),
        tool_calls=[tool_call(name=c.name, args=c.arguments, id=c.id) for c in shown.tool_calls],
        response_metadata=metadata,
        usage_metadata=usage_metadata(result.usage),
    )


def last_chunk(message: AIMessage, *, text_was_sent: bool = False) -> AIMessageChunk:
    """Convert a whole message to the chunk that ends a stream."""
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=i)
        for i, call in enumerate(message.tool_calls)
    ]
    content = message.content
    if text_was_sent:
        blocks = [block for block in content if isinstance(block, dict)]
        cited = [block for block in blocks if block.get("annotations")]
        content = [{**block, "text": "", "index": 0} for block in cited[:1]] or ""
    return AIMessageChunk(
        content=content,
        additional_kwargs=message.additional_kwargs,
        tool_call_chunks=calls,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )


def cited_documents(claim: Claim, documents: Passages) -> list[Document]:
    """Return the documents that support `claim`, out of those that were given as the context."""
    # A Question leaves out blank passages, so `Claim.sources` does not count them.
    counted = [document for document in as_documents(documents) if document.page_content.strip()]
    return [counted[index] for index in claim.sources]


def as_documents(passages: object) -> list[Document]:
    documents = (Document(item) if isinstance(item, str) else item for item in listed(passages))
    return [document for document in documents if isinstance(document, Document)]


def passages_in(
    messages: list[BaseMessage],
    where: str | Sequence[str] | Callable[[list[BaseMessage]], Passages],
) -> Passages:
    """Find the passages in a prompt. A tool's Documents, in its artifact, stand for its text."""
    if callable(where):
        return where(messages)
    found: list[str | Document] = []
    for place in check_passages_from(where):
        if place != "tools":
            found += find_passages(as_question(messages, {}), place)
            continue
        for message in messages:
            if isinstance(message, ToolMessage) and message.status != "error":
                found += _artifact_documents(message.artifact) or [str(message.text)]
    return found


def citations(claims: Iterable[Claim], documents: Passages) -> list[Citation]:
    """Build one citation for each source of each claim that is shown and borne out."""
    found = []
    for claim in claims:
        if claim.end == claim.start or claim.verdict not in ("supported", "miscited"):
            continue
        quotes = dict(enumerate(claim.quotes))
        for place, document in enumerate(cited_documents(claim, documents)):
            citation = Citation(
                type="citation",
                start_index=claim.start,
                end_index=claim.end,
                cited_text=quotes.get(place, document.page_content),
                extras={"passage": claim.sources[place], "document_id": document.id},
            )
            metadata = document.metadata
            source = str(metadata.get("source") or "")
            if title := metadata.get("title") or source:
                citation["title"] = str(title)
            if (url := str(metadata.get("url") or source)).startswith(("http://", "https://")):
                citation["url"] = url
            found.append(citation)
    return found


def _artifact_documents(artifact: object) -> list[Document]:
    """A checkpointer may have turned the Documents into dicts."""
    return [
        item if isinstance(item, Document) else Document(**item)
        for item in listed(artifact)
        if isinstance(item, Document) or (isinstance(item, dict) and "page_content" in item)
    ]
