"""Keeping a chat model's keys out of pickles."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from langchain_votive.tuning import Bound
from votive import VotiveError

_SECRET_NAME = re.compile(r"(key|token|secret|password|credentials?|auth|headers)$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")


def portable(bound: Bound) -> tuple[type[BaseChatModel], dict[str, Any], dict[str, Any]]:
    """The model's class, constructor arguments and bound arguments, without keys or clients."""
    model = bound.model
    settings = {}
    for name, declared in type(model).model_fields.items():
        value = getattr(model, name)
        is_client = "client" in name and not isinstance(value, Mapping)
        if name not in model.model_fields_set or declared.exclude or is_client:
            continue
        if name not in model.lc_secrets and not _is_secret(name, value):
            settings[declared.alias or name] = _public(value, f"{type(model).__name__}.{name}")
    return type(model), settings, _public(bound.arguments, "A bound argument")


def _is_secret(name: object, value: object) -> bool:
    return isinstance(value, SecretStr) or bool(_SECRET_NAME.search(str(name)))


def _public(value: Any, where: str) -> Any:
    match value:
        case str():
            return _URL_LOGIN.sub("", value)
        case None | int() | float() | type():
            return value
        case list() | tuple():
            return type(value)(_public(item, where) for item in value)
        case Mapping():
            # A tool's schema may well have a parameter called "key".
            return {
                name: item if name in ("tools", "response_format") else _public(item, where)
                for name, item in value.items()
                if not _is_secret(name, item)
            }
    raise VotiveError(
        f"{where} is a {type(value).__name__}, which may hold weights or keys, so this "
        "LangChainBackend cannot be pickled. Build the Voter in the process that uses it."
    )
