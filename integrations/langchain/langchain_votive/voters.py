"""Build the Voter of a LangChain component from its constructor's arguments."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.runnables import Runnable

from langchain_votive.backend import ChatModel, LangChainBackend
from votive import Backend, Voter
from votive.chat.arguments import build_voter

Model = ChatModel | Backend[Any] | str
Voters = Voter | Model | Sequence[Model]


def component_fields(
    voters: Voters | None,
    options: dict[str, Any],
    fields: Collection[str],
    *,
    drop_in: bool = False,
) -> dict[str, Any]:
    """Return the `options` that are the component's own `fields`, and a `voter` made of the rest.

    An unknown option raises ConfigError. LangChain would ignore it, even a misspelt min_confidence.
    """
    own = set(fields) - {"voter"}
    voter = build_voter(voters, options, wrap=_wrap, drop_in=drop_in, own_arguments=own)
    return {name: value for name, value in options.items() if name in own} | {"voter": voter}


def _wrap(model: Any) -> Any:
    return LangChainBackend(model) if isinstance(model, Runnable) else model
