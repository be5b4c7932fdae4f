"""Hide a vote's requests from callbacks and tracers, so that ChatVotive shows as one run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks, tracing_v2_callback_var
from langsmith import tracing_context

T = TypeVar("T")


@contextmanager
def untraced() -> Iterator[None]:
    """Run a block in which models report only to the callbacks set on them directly.

    An empty list of callbacks is not enough: usage counters and tracers attach themselves to every
    run through context variables, and would count each sample and then the sum again.
    """
    # LangChain has a public function to register such a variable, but none to list them.
    values: dict[ContextVar[Any], Any] = {hook[0]: None for hook in _configure_hooks}
    values[tracing_v2_callback_var] = None
    values[var_child_runnable_config] = {**ensure_config(), "callbacks": None}
    with ExitStack() as stack:
        for variable, value in values.items():
            stack.callback(variable.reset, variable.set(value))
        stack.enter_context(tracing_context(enabled=False, parent=False))
        yield


def each_untraced(items: Iterator[T]) -> Iterator[T]:
    """Advance `items` untraced, but leave the caller's context as it is between two items."""
    while True:
        with untraced():
            item = next(items, None)
        if item is None:
            return
        yield item


async def aeach_untraced(items: AsyncIterator[T]) -> AsyncIterator[T]:
    while True:
        with untraced():
            item = await anext(items, None)
        if item is None:
            return
        yield item
