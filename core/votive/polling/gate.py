"""A backend's limit on concurrent requests, shared by all threads and event loops."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future
from typing import Any

from votive.backends.base import Backend


class Gate:
    """A first-come semaphore. Its tickets are futures, which a thread or a task can wait for."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._inside = 0
        self._waiting: deque[Future[None]] = deque()

    def enter(self) -> Future[None] | None:
        """None if the way is free, or else a ticket to wait for. `leave` must follow either."""
        with self._lock:
            if self.limit is None or self._inside < self.limit:
                self._inside += 1
                return None
            self._waiting.append(Future())
            return self._waiting[-1]

    def leave(self, ticket: Future[None] | None) -> None:
        """Give up a place inside, or in the queue."""
        with self._lock:
            if ticket is not None and ticket.cancel():
                return
            while self._waiting:
                heir = self._waiting.popleft()
                if heir.set_running_or_notify_cancel():
                    break
            else:
                self._inside -= 1
                return
        heir.set_result(None)

    def __reduce__(self) -> tuple[type[Gate], tuple[int | None]]:
        return Gate, (self.limit,)


def gate_of(backend: Backend[Any]) -> Gate:
    # It lives on the backend so that Voters which share one also share its limit.
    gate: Gate = vars(backend).get("_gate") or vars(backend).setdefault("_gate", Gate(None))
    gate.limit = backend.concurrency
    return gate
