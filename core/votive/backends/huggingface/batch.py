"""Decodes replies together, a token a step, whatever their questions and temperatures."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from votive.backends.huggingface.devices import Download, upload
from votive.backends.huggingface.sampling import Sampler, limited, not_finite, penalised
from votive.backends.huggingface.session import Job
from votive.backends.huggingface.settings import Settings


class Generation:
    """Tracks a sample being decoded. Its own random stream keeps it the same in any batch."""

    def __init__(self, job: Job, index: int) -> None:
        self.job, self.index, self.session = job, index, job.session
        self.stream = random.Random(None if job.draw.seed is None else f"{job.draw.seed}:{index}")
        self.tokens: list[int] = []
        self.logprob = 0.0
        self.constraint = self.session.constraint and self.session.constraint.copy()
        self.parent: Any = None
        """The row, or at first the prompt, that its latest token follows."""
        self.row = 0
        """The row of logits from which its next token is drawn."""

    @property
    def is_over(self) -> bool:
        return self.job.is_over or self.index in self.job.samples


class DecodingBatch:
    """Holds the live replies. `rows` is the model's state for them, with a `step` method.

    With `run_ahead`, as on a GPU, chosen tokens go into the next step without leaving the device,
    and the host reads them while that step runs. Otherwise the host reads them first, and replies
    that are identical so far share a row, which saves compute.
    """

    def __init__(self, rows: Any, settings: Settings, device: torch.device) -> None:
        self._rows, self._device = rows, device
        self._run_ahead = runs_ahead(device)
        self._sampler = Sampler(settings.top_k, settings.top_p)
        self._penalty = settings.repetition_penalty
        self.live: list[Generation] = []
        self._unread: tuple[list[Generation], Tensor, Download] | None = None

    def step(self, joining: Sequence[Generation]) -> None:
        """Add a token to each live reply, and the first one to those `joining`."""
        logits = self._forward()
        self._read()
        first_rows: dict[Job, int] = {}
        count = sum(map(len, logits))
        for reply in joining:
            reply.parent = reply.session.prompt
            if reply.job not in first_rows:
                first_rows[reply.job] = count + len(first_rows)
                logits.append(reply.parent.logits)
            reply.row = first_rows[reply.job]
        self.live += joining
        if self.live:
            self._choose(logits[0] if len(logits) == 1 else torch.cat(logits))
        if not self._run_ahead:
            self._read()

    def drop_ended(self) -> None:
        self.live = [reply for reply in self.live if not reply.is_over]

    def _forward(self) -> list[Tensor]:
        if self._unread is None:
            branches: dict[tuple[Job, Any, int], int] = {}
            for reply in self.live:
                # Two draws may have one prompt, but not one temperature or constraint.
                key = reply.job, reply.parent, reply.tokens[-1]
                reply.parent = reply.row = branches.setdefault(key, len(branches))
            parents = [parent for _, parent, _ in branches]
            tokens = upload([token for _, _, token in branches], self._device)
        else:
            replies, chosen, _ = self._unread
            going = [
                (number, reply)
                for number, reply in enumerate(replies)
                if not reply.is_over and len(reply.tokens) + 1 < reply.session.replies.limit
            ]
            parents = [reply.parent for _, reply in going]
            tokens = chosen[upload([number for number, _ in going], self._device)]
            for row, (_, reply) in enumerate(going):
                reply.parent = reply.row = row
        return [self._rows.step(parents, tokens)] if parents else []

    def _choose(self, logits: Tensor) -> None:
        by_row = {reply.row: reply for reply in self.live}
        # A row whose reply has just ended takes another's settings, and nothing is drawn from it.
        owners = [by_row.get(row, self.live[0]) for row in range(len(logits))]
        scores = logits
        if self._penalty is not None:
            seen = [owner.session.before_reply + owner.tokens for owner in owners]
            scores = penalised(scores, seen, self._penalty)
        if any(reply.constraint for reply in self.live):
            scores = limited(
                scores, [o.constraint.allowed() if o.constraint else None for o in owners]
            )
        rows = upload([reply.row for reply in self.live], self._device)
        temperatures = [owner.job.draw.temperature for owner in owners]
        uniforms = [reply.stream.random() for reply in self.live]
        tokens = self._sampler.choose(scores, temperatures, rows, uniforms)
        logprobs = logits.log_softmax(-1)[rows, tokens]
        self._unread = list(self.live), tokens, Download(tokens, logprobs)

    def _read(self) -> None:
        if self._unread is None:
            return
        (replies, _, download), self._unread = self._unread, None
        for reply, token, logprob in zip(replies, *download.result(), strict=True):
            if not reply.is_over:
                try:
                    _extend(reply, token, logprob)
                except Exception as error:
                    reply.job.end(error)
        self.drop_ended()


def runs_ahead(device: torch.device) -> bool:
    return device.type == "cuda"


def _extend(reply: Generation, token: int, logprob: float) -> None:
    if math.isnan(logprob):
        raise not_finite()
    job = reply.job
    reply.tokens.append(token)
    reply.logprob += logprob
    job.spent += 1
    complete = reply.constraint is not None and reply.constraint.accept(token)
    if sample := reply.session.replies.finished(
        reply.tokens, job.draw.temperature, reply.logprob, complete=complete
    ):
        job.add(reply.index, sample)
