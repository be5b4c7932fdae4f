"""Holds a reply to the texts or schemas that its Request allows, and leaves thinking free."""

from __future__ import annotations

import copy
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.parsing import (
    CHANNEL,
    FINAL_CHANNEL,
    MARKER_TOKENS,
    MARKERS,
    Replies,
    Tool,
    required,
)

# Free whitespace lets a small model write nothing else. The reader checks what `lenient` skips.
_JSON_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_OPEN_ENDED = {"additionalProperties", "patternProperties", "anyOf", "oneOf", "if", "$ref"}
_converted: WeakKeyDictionary[Checkpoint, Any] = WeakKeyDictionary()


class Unsupported(Exception):
    """This tokenizer or schema cannot be constrained. The message says why."""


class OneOf:
    """Allows a few spellings of each text. It needs only `encode`, so any tokenizer will do."""

    def __init__(
        self, checkpoint: Checkpoint, texts: Sequence[str], ends: Collection[int], lead: str
    ) -> None:
        self._next: dict[tuple[int, ...], set[int]] = defaultdict(set)
        self._tokens: tuple[int, ...] = ()
        whole: list[tuple[int, ...]] = []
        for text in texts:
            forms = {text}
            if (capital := text[:1].upper() + text[1:]) not in texts:
                forms.add(capital)
            # To prefer "1" to "12", a model is as likely to write a full stop as to end.
            if any(other != text and other.startswith(text) for other in texts):
                forms |= {form + end for form in forms for end in ".\n"}
            spelled = (space + form for form in forms for space in {"", " ", lead})
            encoded = (tuple(checkpoint.token_ids(form)) for form in spelled)
            readable = {form.strip() for form in forms}
            own = [t for t in encoded if t and checkpoint.decode(list(t)).strip() in readable]
            if not own:
                raise Unsupported(f"its tokenizer cannot write {text!r:.80}")
            whole += own
        for tokens in whole:
            for length, token in enumerate(tokens):
                self._next[tokens[:length]].add(token)
        for tokens in self._next.keys() & whole:
            self._next[tokens].update(ends)

    def allowed(self) -> bytes:
        """Return a bit for each token, lowest first, set if it may come next."""
        return _with_tokens(b"", self._next[self._tokens])

    def accept(self, token: int) -> bool:
        self._tokens += (token,)
        return self._tokens not in self._next

    def copy(self) -> OneOf:
        return copy.copy(self)


class Json:
    """Allows JSON that fits a schema, a tool call, or one of some texts, through llguidance."""

    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        replies: Sequence[str | Mapping[str, Any]],
        tools: Sequence[Tool],
        ends: Collection[int],
    ) -> Json:
        forms = [json.dumps(r) if isinstance(r, str) else _rule(r) for r in replies]
        for function in (tool["function"] for tool in tools):
            opening = f'{{"name": {json.dumps(function["name"])}, "arguments": '
            schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
            forms.append(f'{json.dumps(opening)} {_rule(schema)} "}}"')
        grammar = "start: /[ \\n]{1,2}/? reply\nreply: " + "\n    | ".join(forms)
        try:
            import llguidance

            tokenizer = _tokenizer(checkpoint, sorted(ends))
        except ImportError:
            raise Unsupported('that needs llguidance: pip install "votive[hf]"') from None
        except ValueError as error:
            raise Unsupported("llguidance does not support its tokenizer") from error
        matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise Unsupported(
                f"llguidance refuses the schema ({matcher.get_error().splitlines()[0]:.200})"
            )
        return cls(matcher)

    def allowed(self) -> bytes | None:
        bits: bytes = self._matcher.compute_bitmask()
        return None if self._matcher.is_error() else bits  # an error is a limit on its work

    def accept(self, token: int) -> bool:
        return bool(self._matcher.consume_token(token) and self._matcher.is_stopped())

    def copy(self) -> Json:
        return Json(self._matcher.deep_copy())


def _with_tokens(bits: bytes, tokens: Collection[int]) -> bytes:
    mask = bytearray(bits.ljust(max(tokens, default=0) // 8 + 1, b"\0"))
    for token in tokens:
        mask[token // 8] |= 1 << token % 8
    return bytes(mask)


def _tokenizer(checkpoint: Checkpoint, ends: list[int]) -> Any:
    """Convert a tokenizer only once, as that takes a second."""
    import llguidance.hf

    if checkpoint not in _converted:
        convert = llguidance.hf.from_tokenizer
        _converted[checkpoint] = convert(checkpoint.tokenizer, eos_token=ends or None)
    return _converted[checkpoint]


def _rule(schema: Mapping[str, Any]) -> str:
    text = json.dumps(schema, default=dict)
    plain = json.loads(text)
    if '"allOf"' not in text:
        _close(plain)
    return "%json " + json.dumps({**plain, "x-guidance": _JSON_OPTIONS})


def _close(schema: Any) -> None:
    """Forbid fields that an object does not list, as a small model would add them without end."""
    if not isinstance(schema, dict):
        return
    listed = schema.get("properties")
    if isinstance(listed, dict) and not _OPEN_ENDED & schema.keys():
        schema["additionalProperties"] = not set(schema.get("required", ())) <= listed.keys()
    for inner in (*(listed or {}).values(), *schema.get("$defs", {}).values(), schema.get("items")):
        _close(inner)


_CLOSING = {**MARKERS, CHANNEL: FINAL_CHANNEL}


class Constraint:
    """Tracks one reply. A question has one that is never advanced, and each reply a copy."""

    def __init__(
        self, checkpoint: Checkpoint, grammar: OneOf | Json, opening: str, openers: dict[int, str]
    ) -> None:
        self._decode, self.grammar = checkpoint.decode, grammar
        self._closing = _CLOSING.get(opening)
        """The marker that will end the thinking, while the model thinks."""
        self._openers = {} if opening else openers
        self._tail: list[int] = []

    def copy(self) -> Constraint:
        own = copy.copy(self)
        own.grammar = self.grammar.copy()
        return own

    def allowed(self) -> bytes | None:
        """Return the grammar's mask, with the tokens that begin thinking. None allows all."""
        if self._closing or (bits := self.grammar.allowed()) is None:
            return None
        return _with_tokens(bits, self._openers) if self._openers else bits

    def accept(self, token: int) -> bool:
        """Add a token, and return whether the reply is now complete."""
        self._closing, self._openers = self._closing or self._openers.get(token), {}
        if not self._closing:
            return self.grammar.accept(token)
        self._tail = [*self._tail[-MARKER_TOKENS:], token]
        if self._closing in self._decode(self._tail, special=True):
            self._closing = None
        return False


def constraint_for(checkpoint: Checkpoint, request: Request, replies: Replies) -> Constraint | None:
    """Return None if any reply is allowed. Raise Unsupported if the limit cannot be enforced."""
    tools = required(request)
    allowed = request.allowed_replies if checkpoint.settings.constrain and not tools else ()
    if request.options or not (tools or allowed):
        return None
    opening, openers = replies.parser.opening, _openers(checkpoint)
    texts = tuple(reply for reply in allowed if isinstance(reply, str))
    grammar: OneOf | Json
    if tools or len(texts) < len(allowed):
        grammar = Json.of(checkpoint, allowed, tools, replies.ends)
    else:
        grammar = OneOf(checkpoint, texts, replies.ends, "\n\n" if opening or openers else "")
    return Constraint(checkpoint, grammar, opening, openers)


def _openers(checkpoint: Checkpoint) -> dict[int, str]:
    """Map each token that begins this model's thinking to the marker that ends it."""
    return {
        token: closing
        for text, token in checkpoint.added_tokens.items()
        for opening, closing in _CLOSING.items()
        if len(text) > 1 and opening.startswith(text)
    }
