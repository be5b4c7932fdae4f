"""The first argument of every component: a Voter, or the models to make one from."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.runnables import Runnable

from langchain_votive.backend import ChatModel, LangChainBackend
from votive import Backend, Semantic, Voter, VotiveError

Model = ChatModel | Backend[Any] | str
Voters = Voter | Model | Sequence[Model]

_VOTER_ARGUMENTS = tuple(name for name in inspect.signature(Voter).parameters if name != "models")


def with_voter(
    voters: Voters | None, options: dict[str, Any], fields: Collection[str], *, prose: bool = False
) -> dict[str, Any]:
    """A component's constructor arguments, with those that are the Voter's made into `voter`.

    `fields` are the component's own. With `prose`, bare models vote on meaning by default.
    """
    # LangChain drops unknown keywords without a word, and a misspelt min_confidence must not be.
    if unknown := sorted(options.keys() - {*fields, *_VOTER_ARGUMENTS}):
        raise VotiveError(
            f"Unknown argument {unknown[0]!r}. Pass the Voter or the models first, and then any "
            f"of: {', '.join(sorted({*fields, *_VOTER_ARGUMENTS} - {'voter'}))}."
        )
    settings = {name: options[name] for name in _VOTER_ARGUMENTS if name in options}
    if isinstance(voters, Voter):
        voter = voters.replace(**settings) if settings else voters
    else:
        listed = voters if isinstance(voters, list | tuple) else [] if voters is None else [voters]
        if prose and settings.get("answer") is None:
            settings["answer"] = Semantic()
        models: list[Any] = [LangChainBackend(m) if isinstance(m, Runnable) else m for m in listed]
        voter = Voter(models, **settings)
    return {name: value for name, value in options.items() if name in fields} | {"voter": voter}
