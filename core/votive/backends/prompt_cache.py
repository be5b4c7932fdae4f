"""Help a provider's prompt cache: a key for each long prefix, and markers where it may end."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from votive.backends.base import Backend, Request
from votive.sample import CACHE_MARKERS, Message, Usage

CACHE_MIN_TOKENS = 1024
"""The shortest prefix that OpenAI and Azure cache, and most of Anthropic's models."""

# Few texts need fewer bytes for that many tokens, and a key on a shorter prompt does no harm.
_PREFIX_BYTES = 3 * CACHE_MIN_TOKENS

CLAUDE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_BREAKPOINTS: dict[str | None, Mapping[str, Any]] = {
    "openai": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "azure.ai.openai": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "openrouter": CLAUDE_BREAKPOINT,
}


def has_markers(request: Request) -> bool:
    return any(CACHE_MARKERS in message.extra for message in request.messages)


def is_worth_caching(backend: Backend[Any], request: Request) -> bool:
    """Return whether to have Claude cache the whole prompt, which it does only on request.

    Writing the cache costs extra, so it must be warmed, and the user's own markers come first.
    """
    is_vote = request.purpose == "vote" and not request.options
    return backend.warm_cache and is_vote and not has_markers(request)


def _bills_writes(backend: Backend[Any]) -> bool:
    """The models that charge for writing the cache are those that write only at breakpoints."""
    plain, written = (Usage(input_tokens=1000, cache_write_tokens=n) for n in (0, 1000))
    return (backend.cost_of(written) or 0) > (backend.cost_of(plain) or 0)


def with_breakpoint(backend: Backend[Any], request: Request, to_claude: bool) -> Request:
    """Mark the end of the shared start, or the provider would cache only each whole prompt."""
    turns = list(request.messages)
    marker = CLAUDE_BREAKPOINT if to_claude else _BREAKPOINTS.get(backend.provider)
    size = sum(len(turn.content.encode(errors="replace")) for turn in turns[: request.shared_turns])
    # Some of Claude's models cache half of the usual least length.
    wanted = backend.warm_cache and size >= _PREFIX_BYTES // 2 and not has_markers(request)
    if not (wanted and marker and (to_claude or _bills_writes(backend))):
        return request
    # The Responses API has no place for a marker in an assistant's turn.
    last = max(at for at in range(request.shared_turns) if turns[at].role != "assistant")
    marked = {**turns[last].extra, CACHE_MARKERS: [(turns[last].content, marker)]}
    turns[last] = replace(turns[last], extra=marked)
    return replace(request, messages=tuple(turns))


def cache_key(request: Request) -> str | None:
    """Hash the start of a prompt that is long enough to be cached, or return None.

    Providers send requests with one key to one cache, so questions on the same document share it.
    """
    fixed = json.dumps([request.tools, request.schema], default=str)
    text = "".join([fixed, *(message.content[:_PREFIX_BYTES] for message in request.messages)])
    prefix = text.encode(errors="replace")[:_PREFIX_BYTES]
    if len(prefix) < _PREFIX_BYTES:
        return None
    return f"votive-{hashlib.sha256(prefix).hexdigest()[:24]}"


def with_cache_markers(message: Message) -> dict[str, Any]:
    """Return a message in chat-completions form, with its markers where the user put them.

    The text is split at each marker, so an instruction that votive added comes after it.
    """
    turn = message.to_dict()
    if not (markers := message.extra.get(CACHE_MARKERS)):
        return turn
    text, start = message.content, 0
    parts: list[dict[str, Any]] = turn["content"][: len(message.images)] if message.images else []

    def add(piece: str) -> None:
        # The line break that joined two of the user's parts is not theirs.
        if piece.strip():
            parts.append({"type": "text", "text": piece.removeprefix("\n") if start else piece})

    for before, marker in markers:
        end = at + len(before) if (at := text.find(before)) >= 0 else len(text)
        add(text[start:end])
        start = max(start, end)
        (parts[-1] if parts else turn).update(marker)
    add(text[start:])
    return {**turn, "content": parts or text}
