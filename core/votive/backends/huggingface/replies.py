"""Detects the end of a reply, and builds a Sample from its tokens."""

from __future__ import annotations

from typing import Any

from votive.backends.base import Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.parsing import Parser
from votive.backends.huggingface.tools import offered
from votive.sample import Sample


class Replies:
    def __init__(
        self, checkpoint: Checkpoint, model: Any, prompt: list[int], request: Request, limit: int
    ) -> None:
        """`prompt` holds the tokens that the reply continues: none for an encoder-decoder model."""
        self.limit = limit
        self._decode = checkpoint.decode
        self.parser = Parser(checkpoint, prompt, offered(request))
        self._stop = [sequence for sequence in request.stop if sequence]
        # A token holds at least a byte. The spare ones keep a leading space and a split character.
        self._tail = max((len(s.encode(errors="replace")) for s in self._stop), default=0) + 4
        stated = getattr(model.generation_config, "eos_token_id", None)
        ends = [
            *(stated if isinstance(stated, list) else [stated]),
            checkpoint.tokenizer.eos_token_id,
        ]
        self.ends: set[int] = {token for token in ends if token is not None}
        # A reply's text has no special tokens, so as stop sequences they are known by their ids.
        special = checkpoint.special_tokens.items() if self._stop else ()
        self._stop_tokens = self.ends | {i for i, token in special if token in self._stop}

    def finished(
        self, tokens: list[int], temperature: float, logprob: float, *, complete: bool = False
    ) -> Sample[Any] | None:
        """Return the Sample if the last of `tokens` ends the reply, or else None.

        A reply is `complete` if its constraint allows nothing more, so it needs no end token.
        """
        ended = tokens[-1] in self._stop_tokens
        full = len(tokens) >= self.limit
        if not (ended or complete or full or self._may_have_stopped(tokens)):
            return None
        thinking, text, calls, broken_call = self.parser.parse(tokens[: -1 if ended else None])
        stops = [at for sequence in self._stop if (at := text.find(sequence)) >= 0]
        if not (ended or complete or full or stops):
            return None
        return Sample(
            text=text[: min(stops, default=None)].strip(),
            reasoning=thinking.strip() or None,
            tool_calls=calls,
            extra={} if broken_call is None else {"unreadable_tool_calls": [broken_call]},
            temperature=temperature,
            cut_off=not (ended or complete or stops),
            output_tokens=len(tokens),
            logprob=logprob / len(tokens),
        )

    def _may_have_stopped(self, tokens: list[int]) -> bool:
        if not self._stop:
            return False
        tail = self._decode(tokens[-self._tail :])
        return any(sequence in tail for sequence in self._stop)
