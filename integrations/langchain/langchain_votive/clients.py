"""Turn off the retries of a chat model's SDK, which would hide rate limits from the Voter."""

from __future__ import annotations

from typing import Any

from votive.backends.replies import nested

# Where ChatOpenAI and ChatAnthropic keep the SDK's clients, and ChatOpenAI a part of each.
_CLIENTS = {
    "root_client": "client",
    "root_async_client": "async_client",
    "_client": "",
    "_async_client": "",
}


def turn_off_retries(model: Any) -> None:
    """Give a private copy of a chat model its own copies of the SDK's clients, without retries."""
    for name, client in _sdk_clients(model).items():
        vars(model)[name] = once = client.with_options(max_retries=0)
        part = vars(model).get(_CLIENTS[name])
        if part is not None and part is nested(client, "chat", "completions"):
            vars(model)[_CLIENTS[name]] = once.chat.completions


def retries_by_itself(model: Any) -> bool:
    """Tell if the model may retry in a way that `turn_off_retries` does not reach."""
    return getattr(model, "max_retries", 0) != 0 and not _sdk_clients(model)


def _sdk_clients(model: Any) -> dict[str, Any]:
    clients = {name: getattr(model, name, None) for name in _CLIENTS}
    return {
        name: client
        for name, client in clients.items()
        if hasattr(client, "with_options") and isinstance(nested(client, "max_retries"), int)
    }
