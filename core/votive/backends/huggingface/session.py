"""Runs one question on one model. The first draw prefills, and every draw decodes from that."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from votive.backends.base import Batch, Draw, Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.memory import is_out_of_memory, rows_that_fit
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.replies import Replies
from votive.backends.huggingface.runner import Cancelled, Prefill, Runner
from votive.backends.huggingface.sampling import Sampler, penalised
from votive.backends.huggingface.scoring import label_probabilities
from votive.errors import BackendError
from votive.sample import Sample, Usage

DEFAULT_MAX_TOKENS = 512


@dataclass(eq=False)
class _Reply:
    """Tracks a sample being decoded. Its own random stream keeps it the same in any batch."""

    seed: str | None
    sample: Sample[Any] | None = None
    spent: int = 0
    """The tokens drawn for it, including those of attempts that ran out of memory."""
    row: int = 0
    tokens: list[int] = field(default_factory=list)

    def begin(self) -> None:
        self.row, self.tokens, self.stream = 0, [], random.Random(self.seed)
        self.logprob = 0.0


class Session:
    def __init__(
        self, checkpoint: Checkpoint, runner: Runner, request: Request, inputs: Inputs
    ) -> None:
        self._checkpoint, self._runner, self._request = checkpoint, runner, request
        self._inputs = inputs
        self._prefill: Prefill | None = None
        self._batch_size = checkpoint.settings.batch_size
        prompt: list[int] = inputs["input_ids"][0].tolist()
        self._unbilled = len(prompt)
        self._before_reply = [] if checkpoint.config.is_encoder_decoder else prompt
        limit = request.max_tokens or DEFAULT_MAX_TOKENS
        if checkpoint.window is not None:
            limit = min(limit, checkpoint.window - (len(self._before_reply) or 1))
        self._replies = Replies(checkpoint, runner.model, prompt, request.stop, limit)

    def draw(self, draw: Draw) -> Batch:
        with torch.inference_mode():
            try:
                prefill = self._prefilled(draw.cancelled)
            except Cancelled:
                return Batch((), Usage())
            samples, spent = (
                ([self._score(prefill)], 0)
                if self._request.options
                else self._sample(prefill, draw)
            )
        prompt, self._unbilled = self._unbilled, 0
        return Batch(samples, Usage(requests=1, input_tokens=prompt, output_tokens=spent))

    def _prefilled(self, cancelled: Callable[[], bool]) -> Prefill:
        if self._prefill is None:
            try:
                self._prefill = self._runner.prefill(self._inputs, cancelled)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if self._prefill is None:
                raise self._out_of_memory("the prompt")
            self._inputs = {}
        return self._prefill

    def _score(self, prefill: Prefill) -> Sample[Any]:
        scores = label_probabilities(self._checkpoint, prefill.logits[0], self._request.options)
        text = max(scores, key=scores.__getitem__) if scores else ""
        return Sample(text=text, probabilities=scores, temperature=1.0, output_tokens=0)

    def _sample(self, prefill: Prefill, draw: Draw) -> tuple[list[Sample[Any]], int]:
        replies = [_Reply(None if draw.seed is None else f"{draw.seed}:{i}") for i in range(draw.n)]
        steps = self._replies.limit
        shared = self._runner.shares(prefill, steps)
        size = self._batch_size or rows_that_fit(prefill, steps, shared=shared)
        while (waiting := [r for r in replies if r.sample is None]) and not draw.cancelled():
            batch = waiting[:size]
            if not self._fits(prefill, batch, draw):
                if len(batch) == 1:
                    if len(waiting) < len(replies):
                        break
                    raise self._out_of_memory("even one reply")
                size = self._batch_size = len(batch) // 2
        samples = [reply.sample for reply in replies if reply.sample is not None]
        return samples, sum(reply.spent for reply in replies)

    def _fits(self, prefill: Prefill, batch: list[_Reply], draw: Draw) -> bool:
        # The handler ends before the next attempt, as its traceback holds the failed one's tensors.
        try:
            self._decode(prefill, batch, draw)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _decode(self, prefill: Prefill, live: list[_Reply], draw: Draw) -> None:
        """Decode a batch. Replies that are identical so far share a row, which saves compute."""
        settings = self._checkpoint.settings
        sampler = Sampler(draw.temperature, settings.top_k, settings.top_p)
        for reply in live:
            reply.begin()
        logits, rows = prefill.logits, None
        while True:
            logprobs = logits.log_softmax(-1)
            if settings.repetition_penalty is not None:
                by_row = {reply.row: self._before_reply + reply.tokens for reply in live}
                seen = [by_row[row] for row in range(len(logits))]
                logits = penalised(logits, seen, settings.repetition_penalty)
            tokens = sampler.choose(
                logits, [r.row for r in live], [r.stream.random() for r in live]
            )
            branches: dict[tuple[int, int], int] = {}
            chosen = logprobs[[r.row for r in live], tokens].tolist()
            for reply, token, logprob in zip(live, tokens, chosen, strict=True):
                reply.tokens.append(token)
                reply.spent += 1
                reply.logprob += logprob
                reply.sample = self._replies.finished(reply.tokens, draw.temperature, reply.logprob)
                if reply.sample is None:
                    reply.row = branches.setdefault((reply.row, token), len(branches))
            live = [reply for reply in live if reply.sample is None]
            if not live or draw.cancelled():
                return
            rows = rows or self._runner.rows(prefill, self._replies.limit)
            logits = rows.step(*zip(*branches, strict=True))

    def _out_of_memory(self, what: str) -> BackendError:
        return BackendError(
            f"{self._checkpoint.label} ran out of memory on {self._runner.device} for {what}. "
            "Shorten the prompt, lower max_tokens, or choose a smaller model or dtype.",
            fatal=True,
        )
