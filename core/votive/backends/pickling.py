"""Copy a client's settings for a pickle, without its credentials."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from types import FunctionType
from typing import Any

from votive.errors import ConfigError
from votive.errors.redaction import is_secret_name, tokens_in_path, without_url_login

_HARMLESS = (int, float, Enum, type, FunctionType, type(None))


def public_settings(
    settings: Mapping[str, Any], owner: str, convert: Callable[[Any], Any] = lambda _: None
) -> dict[str, Any]:
    """Copy `settings` without secrets, however they are nested. `owner` names them in an error.

    An object of an unknown class may hold weights or keys. It is refused, unless `convert` returns
    something to pickle in its place.
    """

    def public(value: Any, where: str) -> Any:
        if isinstance(value, _HARMLESS):
            return value
        if isinstance(value, str):
            if where.endswith(("url", "api_base", "endpoint")) and tokens_in_path(value):
                raise ConfigError(
                    f"{where} has a token in its path, so this backend cannot be pickled. Build "
                    "the Voter in the process that uses it."
                )
            return without_url_login(value)
        if isinstance(value, Mapping):
            # A schema may well have a property called "key", and a tool may be a client's object.
            if where.endswith(".properties"):
                return value
            return {
                name: public(item, f"{where}.{name}")
                for name, item in value.items()
                if not _is_secret(name, item)
            }
        if type(value) in (list, tuple):
            return type(value)(public(item, where) for item in value)
        if where.endswith((".tools", ".response_format")):
            return value
        if (converted := convert(value)) is not None:
            return converted
        raise ConfigError(
            f"{where} is a {type(value).__name__}, which may hold weights or keys, so this "
            "backend cannot be pickled. Build the Voter in the process that uses it."
        )

    return dict(public(settings, owner))


def _is_secret(name: object, value: object) -> bool:
    return hasattr(value, "get_secret_value") or (is_secret_name(name) and type(value) is not bool)
