"""LangChain's messages as votive's and back: a chain's input, and a vote's reply with citations.

A Message holds text, images and tool calls. What else a LangChain model should see again (the order
of blocks, cache marks, files, the signature of a thinking block) travels in `extra["langchain"]`.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    Citation,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages import ToolCall as LangChainToolCall
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.prompt_values import PromptValue
from pydantic_core import to_jsonable_python

from langchain_votive.callbacks import BY_MODEL, by_name, usage_metadata
from votive import (
    AnswerType,
    Choice,
    Claim,
    ConfigError,
    InputError,
    Message,
    Question,
    Sample,
    ToolCall,
)
from votive.adapters import chat_turn, make_sample, mean_logprob, nested, read_finish_reason
from votive.chat.arguments import check_passages_from, find_passages
from votive.chat.call import ChatCall
from votive.chat.replies import ShownReply, usage_by_model
from votive.sample import ATTACHMENTS, CACHE_MARKERS
from votive.voter import config_of

PROVIDER_DATA = "provider_data"
"""The key of `response_metadata` under which ChatVotive keeps the winner's `Sample.extra`."""

_OURS = "langchain"
_REASONING = "reasoning_content"
_ORIGIN = ("model_provider", "output_version")
_Blocks = list[Mapping[str, Any]]


def from_langchain(message: BaseMessage) -> Message:
    if isinstance(message, AIMessage):
        provider = message.response_metadata.get("model_provider")
        return Message(
            "assistant",
            str(message.text),
            # A broken call has its ToolMessage too, which providers reject without the call.
            tool_calls=_tool_calls(message)
            + tuple(
                ToolCall(name=call["name"] or "unknown", id=call["id"])
                for call in message.invalid_tool_calls
            ),
            name=message.name,
            extra={
                **_native(message, provider),
                **(message.response_metadata.get(PROVIDER_DATA) or {}),
                **_cache_markers(message),
            },
        )
    parts, attachments = _parts(message)
    ids = {"name": message.name, "tool_call_id": getattr(message, "tool_call_id", None)}
    turn = Message.parse({"role": _role(message), "content": parts, **ids})
    kept: dict[str, Any] = {}
    if isinstance(message.content, list):
        kept = {"blocks": message.content, "text": turn.content, "images": len(turn.images)}
    if isinstance(message, ToolMessage) and message.status == "error":
        kept["status"] = "error"
    extra = {_OURS: kept, **_cache_markers(message)}
    if attachments:
        kept["attachments"], extra[ATTACHMENTS] = attachments, "langchain_blocks"
    return dataclasses.replace(turn, extra=extra) if kept else turn


def to_langchain(turn: Message, provider: str, *, marked: bool = False) -> BaseMessage:
    """Convert a message, with its prompt-cache markers if `marked`."""
    kept = turn.extra.get(_OURS, {})
    if turn.role == "assistant":
        calls = [
            LangChainToolCall(name=call.name, args=call.arguments, id=call.id or f"call_{index}")
            for index, call in enumerate(turn.tool_calls)
        ]
        # Another provider cannot read these blocks, and they would undo an edit of the message.
        usable = (
            kept.get("provider", False) in (provider, None)
            and kept["ids"] == [call["id"] for call in calls]
            and turn.content in kept["text"]
        )
        said = chat_turn(turn, marked=True)["content"] if marked else turn.content
        fields = kept["fields"] if usable else {"content": said}
        return AIMessage(**fields, tool_calls=calls, name=turn.name)
    content = _content(turn, kept, marked=marked)
    if turn.role == "tool":
        status = kept.get("status", "success")
        return ToolMessage(
            content, tool_call_id=turn.tool_call_id or "", name=turn.name, status=status
        )
    return (SystemMessage if turn.role == "system" else HumanMessage)(content, name=turn.name)


def written_fields(sample: Sample[Any]) -> dict[str, Any]:
    """Return the fields of the AIMessage that a LangChain model gave, if it was more than text."""
    kept = sample.extra.get(_OURS)
    # A stop sequence that the server ignored has cut the text, but not the blocks.
    return deepcopy(kept["fields"]) if kept and kept["text"] == sample.text else {}


def as_sample(reply: AIMessage, provider: str, stop: Sequence[str]) -> Sample[Any]:
    blocks: Sequence[Mapping[str, Any]] = reply.content_blocks
    refusal = reply.additional_kwargs.get("refusal") or "".join(
        block.get("refusal") or "" for block in blocks if block["type"] == "refusal"
    )
    thinking = [block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning"]
    thinking = thinking or [reply.response_metadata.get(_REASONING) or ""]
    # The words around a broken tool call are no answer, and the sound calls beside it no plan.
    broken = bool(reply.invalid_tool_calls)
    return make_sample(
        "" if broken else str(reply.text),
        read_finish_reason(reply.response_metadata),
        stop=stop,
        refusal=refusal,
        reasoning="\n".join(filter(None, thinking)) or None,
        tool_calls=() if broken else _tool_calls(reply),
        logprob=mean_logprob(logprobs_of(reply)),
        extra={"unreadable_tool_calls": []} if broken else _native(reply, provider),
    )


def logprobs_of(reply: AIMessage) -> object:
    """Return a reply's logprobs in chat-completions form."""
    given = reply.response_metadata.get("logprobs")
    return {"content": given} if isinstance(given, list) else given


def keep_reasoning(model: Any) -> None:
    """Make a private copy of ChatOpenAI keep `reasoning_content`, which the class discards."""
    # A copy of its own, so that the model and this function do not refer to each other.
    create = model.model_copy()._create_chat_result

    def with_reasoning(response: Any, *arguments: Any, **options: Any) -> Any:
        result = create(response, *arguments, **options)
        for index, generation in enumerate(result.generations):
            message = nested(response, "choices", index, "message")
            thinking = nested(message, _REASONING) or nested(message, "reasoning")
            if isinstance(thinking, str):
                generation.message.response_metadata[_REASONING] = thinking
        return result

    vars(model)["_create_chat_result"] = with_reasoning


def _cache_markers(message: BaseMessage) -> Mapping[str, Any]:
    """Return the `Message.extra` that holds the markers among a message's content blocks."""
    if isinstance(message.content, str):
        return {}
    parts = [
        block if isinstance(block, str) else {**block.get("extras", {}), **block}
        for block in message.content
    ]
    texts = [
        part if isinstance(part, str) else {**part, "type": "text", "text": part.get("text") or ""}
        for part in parts
        if isinstance(part, str) or part.get("text") or any("cache" in name for name in part)
    ]
    return Message.parse({"role": "user", "content": texts}).extra


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    kinds = {HumanMessage: "user", SystemMessage: "system", ToolMessage: "tool"}
    return next((role for kind, role in kinds.items() if isinstance(message, kind)), message.type)


def _tool_calls(message: AIMessage) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(name=call["name"], arguments=call["args"], id=call.get("id"))
        for call in message.tool_calls
    )


def _native(message: AIMessage, provider: str | None) -> dict[str, Any]:
    """A turn as its provider wrote it: some reject the next request without that."""
    details = {
        name: value
        for name, value in message.additional_kwargs.items()
        if value and name not in ("tool_calls", "function_call", "parsed")
    }
    if not (details or isinstance(message.content, list)):
        return {}
    origin = {k: v for k, v in message.response_metadata.items() if k in _ORIGIN}
    fields = {"content": message.content, "additional_kwargs": details, "response_metadata": origin}
    return {
        _OURS: {
            "provider": provider,
            "text": str(message.text),
            "ids": [call.get("id") for call in message.tool_calls],
            "fields": to_jsonable_python(fields, bytes_mode="base64", fallback=str),
        }
    }


def _parts(message: BaseMessage) -> tuple[str | _Blocks, _Blocks]:
    """Return the text and images in chat-completions form, and the other blocks as they are."""
    if isinstance(message.content, str):
        return message.content, []
    parts: _Blocks = []
    attachments: _Blocks = []
    blocks: Sequence[Mapping[str, Any]] = message.content_blocks
    for block in blocks:
        match block:
            case {"type": "text" | "text-plain", "text": str(text)}:
                parts.append({"type": "text", "text": text})
            case {"type": "image", "url": str(url)}:
                parts.append({"type": "image_url", "image_url": url})
            case {"type": "image", "base64": str(data)}:
                # The type of the image is read from its bytes.
                parts.append({"type": "image_url", "image_url": f"data:image;base64,{data}"})
            case {"type": "non_standard", "value": {"type": "image_url"} as part}:
                parts.append(part)
            case _:
                attachments.append(block)
    return parts, attachments


def _content(
    turn: Message, kept: Mapping[str, Any], *, marked: bool
) -> str | list[str | dict[str, Any]]:
    same = kept.get("images") == len(turn.images) and turn.content.startswith(kept["text"])
    # The user's blocks hold their markers, so they are left out once a server has refused those.
    if same and (marked or CACHE_MARKERS not in turn.extra):
        added = turn.content[len(kept["text"]) :]
        return [*kept["blocks"], *([{"type": "text", "text": added}] if added else [])]
    content: str | list[str | dict[str, Any]] = chat_turn(turn, marked=marked)["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*kept["attachments"], *blocks] if "attachments" in kept else content


_QUESTION_KEYS = ("question", "input", "query")
_IN_A_DICT = ("answer", "choices", "context", "images", "grounded", "stop", "id")
# A chain's dict may use the last two names for data of its own.
OPTIONS = (*_IN_A_DICT, "passages", "compare")


def as_question(given: object, options: Mapping[str, Any]) -> Question:
    """Build a Question. The keys of a dict input override `options` from the call or `bind`."""
    if unknown := sorted(options.keys() - OPTIONS):
        raise ConfigError(f"Unknown option {unknown[0]!r}. Use any of: {', '.join(OPTIONS)}.")
    found = _question_fields(options)
    if isinstance(given, Mapping):
        found |= _question_fields(_options_in(given))
        asked = next((given[key] for key in _QUESTION_KEYS if given.get(key) is not None), None)
        if isinstance(asked, str):
            found["asked"] = asked
        given = _prompt_in(given, asked)
    if isinstance(given, Question):
        return dataclasses.replace(given, **found)
    question = Question(_prompt(given), **found)
    if question.context and _holds_all(question.prompt, question.context):  # so none is sent twice
        return dataclasses.replace(question, context=None, passages=question.sources)
    return question


def _question_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in options.items() if value is not None}
    if "choices" in found:
        found["answer"] = Choice(found.pop("choices"))
    for name in found.keys() & {"context", "passages"}:
        found[name] = [
            p.page_content if isinstance(p, Document) else p for p in listed(found[name])
        ]
    if "passages" in found:
        found["grounded"] = True
    return found


def _options_in(given: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: given[name] for name in _IN_A_DICT if name in given}
    # A chain's dict often holds a reference answer, or an earlier step's, under this name.
    if not isinstance(found.get("answer"), AnswerType | type):
        found.pop("answer", None)
    return found


def _prompt_in(given: Mapping[str, Any], asked: object) -> object:
    if given.get("prompt") is not None:
        return given["prompt"]
    history = _prompt(given.get("messages") or given.get("chat_history"))
    if history is None and asked is None:
        raise InputError(
            f"A dict input needs one of the keys prompt, messages, {', '.join(_QUESTION_KEYS)}, "
            f"but has {list(given)!r:.200}. Put a prompt template in front, or rename the key."
        )
    if not (history and isinstance(history, list) and isinstance(asked, str)):
        return history or asked
    is_asked = history[-1].role != "assistant" and asked in Question(history).text
    return history if is_asked else [*history, Message("user", asked)]


def _prompt(given: Any) -> Any:
    if isinstance(given, PromptValue):
        given = given.to_messages()
    elif isinstance(given, BaseMessage):
        given = [given]
    return [_message(item) for item in given] if isinstance(given, list | tuple) else given


def _message(item: Any) -> Message:
    if isinstance(item, Message):
        return item
    try:
        (message,) = convert_to_messages([item])
    except (ValueError, NotImplementedError):
        raise InputError(
            f"A message must be a LangChain message, a (role, content) pair or a dict with 'role' "
            f"and 'content', not {item!r:.80}."
        ) from None
    return from_langchain(message)


def listed(given: object) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _holds_all(prompt: Any, passages: Sequence[str]) -> bool:
    text = "\n".join(turn.content for turn in Question(prompt).messages())
    return all(passage in text for passage in passages)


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
