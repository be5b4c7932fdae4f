"""Detects the end of a reply, and builds a Sample from its tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from votive.backends.huggingface.checkpoint import Checkpoint
from votive.sample import Sample

_THINK, _END_THINK = "<think>", "</think>"


class Replies:
    def __init__(
        self, checkpoint: Checkpoint, model: Any, prompt: list[int], stop: Sequence[str], limit: int
    ) -> None:
        self.limit = limit
        self._decode = checkpoint.decode
        self._stop = [sequence for sequence in stop if sequence]
        # A token holds at least a byte. The spare ones keep a leading space and a split character.
        self._tail = max((len(s.encode(errors="replace")) for s in self._stop), default=0) + 4
        tokenizer = checkpoint.tokenizer
        ends = getattr(model.generation_config, "eos_token_id", None)
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
        if self._stop:
            # Decoding leaves special tokens out, so as stop sequences they are known by their ids.
            added = tokenizer.added_tokens_decoder.items()
            self._ends |= {i for i, token in added if token.special and token.content in self._stop}
        # Some templates open the model's thinking for it.
        opened = not checkpoint.config.is_encoder_decoder and self._decode(
            prompt[-2 * len(_THINK) :]
        )
        self._opening = _THINK if opened and opened.rstrip().endswith(_THINK) else ""

    def finished(self, tokens: list[int], temperature: float, logprob: float) -> Sample[Any] | None:
        """Return the Sample if the last of `tokens` ends the reply, or else None."""
        ended = tokens[-1] in self._ends
        full = len(tokens) >= self.limit
        if not (ended or full or self._may_have_stopped(tokens)):
            return None
        reasoning, text = _split_thinking(
            self._opening + self._decode(tokens[: -1 if ended else None])
        )
        stops = [at for sequence in self._stop if (at := text.find(sequence)) >= 0]
        if not (ended or full or stops):
            return None
        return Sample(
            text=text[: min(stops, default=None)].strip(),
            reasoning=reasoning,
            temperature=temperature,
            cut_off=not (ended or stops),
            output_tokens=len(tokens),
            logprob=logprob / len(tokens),
        )

    def _may_have_stopped(self, tokens: list[int]) -> bool:
        if not self._stop:
            return False
        tail = self._decode(tokens[-self._tail :])
        return any(sequence in tail for sequence in self._stop)


def _split_thinking(text: str) -> tuple[str | None, str]:
    if not text.lstrip().startswith(_THINK):
        return None, text
    thinking, _, reply = text.lstrip().removeprefix(_THINK).partition(_END_THINK)
    return thinking.strip() or None, reply.lstrip()
