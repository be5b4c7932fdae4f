"""Spare an ensemble's questions the wait for a model that is down."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from votive.errors import BackendError

if TYPE_CHECKING:
    from votive.engine.model_state import ModelState

_FAILURES_TO_REST = 3
_FIRST_REST = 5.0
_LONGEST_REST = 60.0
LASTING_CAUSES = ("bad_key", "no_credit", "unknown_model", "not_found", "denied")


class Resting:
    """Tracks, by index, the models that dropped out of their latest questions.

    Such a model gets no retries. After three questions it is rested: only one question tries it,
    at growing intervals, until it answers.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: Counter[int] = Counter()
        self._rests: dict[int, tuple[float, float, BackendError]] = {}

    def prepare(self, model: int, state: ModelState) -> None:
        """Take the retries from a model that is failing, and leave out one that is resting."""
        with self._lock:
            if self._failures[model]:
                state.retries = 0
            if model in self._rests:
                (until, length, error), now = self._rests[model], time.monotonic()
                if now < until:
                    state.error, state.down = error, True
                else:
                    length = min(2 * length, _LONGEST_REST)
                    self._rests[model] = now + length, length, error

    def note(self, states: Mapping[int, ModelState]) -> None:
        """Learn from a question that has ended."""
        with self._lock:
            for model, state in states.items():
                error = state.error
                if state.usage.requests:
                    self._failures.pop(model, None)
                    self._rests.pop(model, None)
                elif error and _may_last(error, state):
                    self._failures[model] += 1
                    if self._failures[model] >= _FAILURES_TO_REST and model not in self._rests:
                        self._rests[model] = time.monotonic() + _FIRST_REST, _FIRST_REST, error
            if not any(state.usage.requests for state in states.values()):
                self._failures.clear()
                self._rests.clear()

    def __reduce__(self) -> tuple[type[Resting], tuple[()]]:
        return Resting, ()


def _may_last(error: BackendError, state: ModelState) -> bool:
    """Tell if the next question may meet this failure too. Most fatal errors concern only one."""
    return error.cause in LASTING_CAUSES if error.fatal else error.retryable or state.down
