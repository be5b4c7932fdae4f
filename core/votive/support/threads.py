"""Running blocking work beside the caller, and recovering from a fork.

These are plain threads, not a pool: a pool caps concurrency at its size, and makes the interpreter
wait at exit for requests that nobody wants any more.
"""

from __future__ import annotations

import contextvars
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

R = TypeVar("R")
Owner = TypeVar("Owner")

awaited: contextvars.ContextVar[Future[Any] | None] = contextvars.ContextVar(
    "awaited", default=None
)
"""The current task's latest `in_thread`. Cancelling the task does not stop that thread."""

loop_is_shared = contextvars.ContextVar("loop_is_shared", default=False)
"""A server sets it, so that `compute` keeps one client's work from holding up the others."""

_resets: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def after_fork(owner: Owner, reset: Callable[[Owner], object]) -> None:
    """Call `reset(owner)` in each forked child, for as long as `owner` lives.

    A child has none of its parent's threads, so a lock that one of them held is never released.
    """
    _resets[owner] = reset


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)


def spawn(work: Callable[[], R], *, daemon: bool = True) -> Future[R]:
    """Start `work` in a new thread that sees the caller's context variables."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), daemon=daemon, name="votive").start()
    return future


async def compute(work: Callable[[], R]) -> R:
    """Do `work` at once, or in a thread if `loop_is_shared`. Cancelling waits for it to end."""
    if not loop_is_shared.get():
        return work()
    import asyncio

    task = asyncio.ensure_future(in_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])


async def in_thread(work: Callable[[], R], *, daemon: bool = True) -> R:
    """Await `work` without blocking the event loop."""
    import asyncio

    def guarded() -> R:
        try:
            return work()
        except StopIteration as error:  # asyncio's futures refuse it, and are then never done
            raise RuntimeError(f"the function raised {error!r}") from error

    future = spawn(guarded, daemon=daemon)
    awaited.set(future)
    return await asyncio.wrap_future(future)
