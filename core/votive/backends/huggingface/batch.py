"""Tracks questions, their draws and their replies, and decodes all replies a token a step."""

from __future__ import annotations

import math
import random
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from votive.backends.base import Batch, Draw, Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.constraints import Constraint, Unsupported, constraint_for
from votive.backends.huggingface.devices import Download, upload
from votive.backends.huggingface.parsing import Replies
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.runner import Runner
from votive.backends.huggingface.sampling import (
    Sampler,
    label_probabilities,
    limited,
    not_finite,
    penalised,
)
from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS, Settings
from votive.sample import Caveat, Sample, Usage


class Session:
    def __init__(
        self, checkpoint: Checkpoint, runner: Runner, request: Request, inputs: Inputs
    ) -> None:
        self._checkpoint, self.request, self.inputs = checkpoint, request, inputs
        self.prompt: Any = None
        """The model's state after the prompt. The scheduler sets it, and may drop it again."""
        self.may_borrow = True
        """Whether its prompt may begin with keys and values that another question computed."""
        self.has_borrowed = False
        tokens: list[int] = inputs["input_ids"][0].tolist()
        self.length = self._unbilled = len(tokens)
        self.before_reply = [] if checkpoint.config.is_encoder_decoder else tokens
        limit = request.max_tokens or DEFAULT_MAX_TOKENS
        if checkpoint.window is not None:
            limit = min(limit, checkpoint.window - (len(self.before_reply) or 1))
        self.steps = 1 if request.options else limit
        self.group = runner.group(self.length, self.steps)
        self.replies = Replies(checkpoint, runner.model, self.before_reply, request, limit)
        self.constraint: Constraint | None = None
        self.warnings: list[Caveat] = []
        try:
            self.constraint = constraint_for(checkpoint, request, self.replies)
        except Unsupported as reason:
            message = f"The replies of {checkpoint.label} are not constrained, as {reason}."
            self.warnings.append(Caveat(code="not_constrained", message=message))

    def bill(self) -> int:
        """Return the prompt's length the first time, and 0 after that."""
        tokens, self._unbilled = self._unbilled, 0
        return tokens

    def score(self) -> Sample[Any]:
        scores = label_probabilities(self._checkpoint, self.prompt.logits[0], self.request.options)
        text = max(scores, key=scores.__getitem__) if scores else ""
        return Sample(text=text, probabilities=scores, temperature=1.0, output_tokens=0)


class Job:
    def __init__(self, session: Session, draw: Draw, *, recompute: bool = False) -> None:
        self.session, self.draw = session, draw
        self.recompute = recompute
        """True until its question's prompt has been dropped, to be computed without a prefix."""
        self._wanted = 1 if session.request.options else draw.n
        self.waiting = deque(range(self._wanted))
        """The indexes of the samples that have not been started."""
        self.samples: dict[int, Sample[Any]] = {}
        self.spent = 0
        """The tokens drawn for it, including those of attempts that failed."""
        self.prefilled = False
        self.alone = False
        """True once a pass that it shared has failed, so that the cause can be told apart."""
        self.is_over = False
        self.wake = threading.Event()
        self._error: Exception | None = None

    def add(self, index: int, sample: Sample[Any]) -> None:
        self.samples[index] = sample
        if len(self.samples) == self._wanted:
            self.end()

    def restart(self) -> None:
        """Queue the unfinished samples again. Their seeds make them come out the same."""
        self.waiting = deque(i for i in range(self._wanted) if i not in self.samples)

    def end(self, error: Exception | None = None) -> None:
        if not self.is_over:
            self._error, self.is_over = error, True
            self.wake.set()

    def result(self) -> Batch:
        """Return the finished samples, or raise the error that ended the draw."""
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # its traceback refers to this job
        if not self.prefilled:
            return Batch((), Usage())
        samples = [sample for _, sample in sorted(self.samples.copy().items())]
        usage = Usage(requests=1, input_tokens=self.session.bill(), output_tokens=self.spent)
        return Batch(samples, usage, self.session.warnings)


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
