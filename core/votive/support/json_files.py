"""Reads and validates small versioned JSON files, and writes them atomically."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from votive.errors import ConfigError, FileError
from votive.support.safe_writes import replacing
from votive.support.text_files import read_text

Content = TypeVar("Content", bound=BaseModel)

_LIMIT = 10_000_000


def save_json(path: str | os.PathLike[str], kind: str, version: int, content: BaseModel) -> None:
    """Write `content` under a header. If that fails, an earlier file stays as it was."""
    _check_path(path, kind)
    fields = {"format": f"votive-{kind}", "format_version": version}
    text = json.dumps(fields | content.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"
    with replacing(path, f"{kind} file") as draft:
        draft.write_text(text, encoding="utf-8")


def load_json(
    path: str | os.PathLike[str], kind: str, version: int, content: type[Content]
) -> Content:
    """Read a file of this `kind` whose version is at most `version`."""
    _check_path(path, kind)
    name = f"The {kind} file {os.fspath(path)!r}"
    text = read_text(path, f"{kind} file", limit=_LIMIT).strip()
    try:
        # Only the first value, so that a JSON Lines file can be named by its header.
        fields, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{name} is damaged or is not JSON ({error if text else 'it is empty'}). Save it again."
        ) from None
    found = fields.get("format") if isinstance(fields, dict) else None
    if found != f"votive-{kind}":
        holds = f"has the format {found!r:.60}" if found else "holds something else"
        raise FileError(f"{name} {holds}. Give a file with the format 'votive-{kind}'.")
    stated = fields.get("format_version")
    if type(stated) in (int, float) and stated > version:
        raise FileError(
            f"{name} has format version {stated}, and this votive reads up to {version}. "
            "Upgrade votive."
        )
    if stated not in range(1, version + 1):
        fault = f"format_version is {stated!r:.40}"
    elif end < len(text):
        fault = "more text follows its end"
    else:
        try:
            return content.model_validate(fields)
        except ValidationError as error:
            fault = _describe(error.errors()[0])
    raise FileError(f"{name} is damaged ({fault}). Save it again.")


def _check_path(path: object, kind: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"The {kind} file must be a path, not {path!r:.80}.")


def _describe(error: Mapping[str, Any]) -> str:
    place = ".".join(map(str, error["loc"]))
    message: str = error["msg"].removeprefix("Value error, ")
    return f"{place!r:.80}: {message}" if place else message
