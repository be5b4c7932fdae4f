"""Tracks one draw while the scheduler works on it."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from votive.backends.base import Batch, Draw
from votive.backends.huggingface.session import Session
from votive.sample import Sample, Usage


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
