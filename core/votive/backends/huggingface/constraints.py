"""Holds a reply to what its Request allows, while leaving the model's thinking free."""

from __future__ import annotations

import copy
from typing import Any

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.grammars import Grammar, Json, OneOf
from votive.backends.huggingface.parsing import MARKER_TOKENS
from votive.backends.huggingface.replies import Replies
from votive.backends.huggingface.thinking import CHANNEL, FINAL_CHANNEL, MARKERS
from votive.backends.huggingface.tools import required

_CLOSING = {**MARKERS, CHANNEL: FINAL_CHANNEL}


class Constraint:
    """Tracks one reply. A question has one that is never advanced, and each reply a copy."""

    def __init__(
        self, checkpoint: Checkpoint, grammar: Grammar, opening: str, openers: dict[int, str]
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

    def allowed(self) -> Any:
        """Return the ids of the tokens that may come next, or None for all."""
        if self._closing or (tokens := self.grammar.allowed()) is None:
            return None
        return [*tokens, *self._openers] if self._openers else tokens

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
    grammar: Grammar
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
