"""Check and look up the user's `compare` argument, which says how single fields are compared."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, get_args

from votive.errors import ConfigError

Mode = Literal["exact", "ignore", "ordered", "unordered"]
Path = tuple[str, ...]

OTHERS = "*"
"""The key that stands for every top-level field that has no entry of its own."""


def checked_compare(compare: object) -> dict[str, Mode]:
    """Return `compare` as a dict, or raise ConfigError if it is not a map of names to modes."""
    if compare is None:
        return {}
    if not isinstance(compare, Mapping):
        raise ConfigError(
            f"compare must be a dict such as {{'reason': 'ignore'}}, not {compare!r:.80}."
        )
    for name, mode in compare.items():
        if not isinstance(name, str) or mode not in get_args(Mode):
            raise ConfigError(
                "compare maps a field's name to 'exact', 'ignore', 'ordered' or 'unordered', "
                f"but has {name!r:.80}: {mode!r:.80}."
            )
    return dict(compare)
