"""Holds the state of one question on one model, and of each of its draws."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from votive.backends.base import Batch, Draw, Request
from votive.backends.huggingface.checkpoint import Checkpoint
from votive.backends.huggingface.constraints import Constraint, Unsupported, constraint_for
from votive.backends.huggingface.parsing import Replies
from votive.backends.huggingface.prompting import Inputs
from votive.backends.huggingface.runner import Runner
from votive.backends.huggingface.sampling import label_probabilities
from votive.backends.huggingface.settings import DEFAULT_MAX_TOKENS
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
