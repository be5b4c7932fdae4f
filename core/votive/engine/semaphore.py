"""Limit a backend's concurrent requests across all threads and event loops."""

from __future__ import annotations

import os
import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from votive.backends.base import Backend

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# An event loop that has run no callback for so many seconds counts as blocked.
_STALLED_AFTER = 2.0

_SEMAPHORES: WeakSet[Semaphore] = WeakSet()


class Semaphore:
    """A first-come semaphore. Its tickets are futures, which a thread or a task can wait for."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._reset()
        _SEMAPHORES.add(self)

    def enter(self, loop: AbstractEventLoop | None = None) -> Future[None]:
        """Return a future that is done once a slot is free. `leave` must follow."""
        ticket: Future[None] = Future()
        with self._lock:
            self._waiting[ticket] = loop
            self._admit()
        return ticket

    def leave(self, ticket: Future[None]) -> None:
        """Release a slot, or leave the queue."""
        with self._lock:
            if ticket in self._holders:
                del self._holders[ticket]
                self._moved = time.monotonic()
            self._waiting.pop(ticket, None)
            self._admit()

    def is_idle(self) -> bool:
        return not self._holders

    def last_moved(self) -> float:
        """Return the time at which a slot was last released."""
        return self._moved

    def leave_after(self, ticket: Future[None], thread: Future[Any]) -> None:
        """Leave once `thread` has ended, which for a cancelled task may be later."""
        with self._lock:
            if ticket in self._holders:
                self._holders[ticket] = None
        thread.add_done_callback(lambda _: self.leave(ticket))

    def overtake_if_stuck(self, ticket: Future[None]) -> None:
        """Let one thread in past the limit, if only tasks that cannot run hold the slots.

        A blocking `ask` inside a loop stops that loop's own questions, and would wait for ever.
        """
        with self._lock:
            holders = set(self._holders.values())
            if ticket in self._waiting and all(map(self._is_stalled, holders)):
                self._let_in(ticket)

    def _admit(self) -> None:
        while self._waiting and (self.limit is None or len(self._holders) < self.limit):
            self._let_in(next(iter(self._waiting)))

    def _let_in(self, ticket: Future[None]) -> None:
        loop = self._waiting.pop(ticket)
        if ticket.set_running_or_notify_cancel():
            self._holders[ticket] = loop
            ticket.set_result(None)

    def _is_stalled(self, loop: AbstractEventLoop | None) -> bool:
        if loop is None:
            return False
        now = time.monotonic()
        if (called := self._unanswered.get(loop)) is not None:
            return now - called > _STALLED_AFTER
        self._unanswered[loop] = now
        with suppress(RuntimeError):  # a closed loop
            loop.call_soon_threadsafe(self._unanswered.pop, loop, None)
        return False

    def _reset(self) -> None:
        # Re-entrant, as the garbage collector may end a dead loop's task at any moment.
        self._lock = threading.RLock()
        self._moved = 0.0
        self._holders: dict[Future[None], AbstractEventLoop | None] = {}
        self._waiting: OrderedDict[Future[None], AbstractEventLoop | None] = OrderedDict()
        self._unanswered: WeakKeyDictionary[AbstractEventLoop, float] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type[Semaphore], tuple[int | None]]:
        return Semaphore, (self.limit,)


def semaphore_of(backend: Backend[Any]) -> Semaphore:
    # It lives on the backend so that Voters which share one also share its limit.
    semaphore: Semaphore = vars(backend).get("_gate") or vars(backend).setdefault(
        "_gate", Semaphore(None)
    )
    semaphore.limit = backend.concurrency
    return semaphore


def _reset_all() -> None:
    """A forked process has none of the threads that held slots, so none would be released."""
    for semaphore in _SEMAPHORES:
        semaphore._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
