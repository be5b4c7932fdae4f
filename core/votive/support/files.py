"""Reads a user's text file however it was saved, and writes files so that none is lost."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from votive.errors import ConfigError, FileError

_NOT_TEXT = (b"%PDF-", b"PK\x03\x04", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff", b"\xd0\xcf\x11\xe0")


def read_text(path: str | os.PathLike[str], what: str, *, limit: int) -> str:
    """Return the file's text with "\\n" line ends. `what` names it in errors; `limit` is in bytes.

    It reads UTF-8, Windows-1252, and UTF-16 or UTF-32 with a byte-order mark.
    """
    name = f"the {what} {os.fspath(path)!r}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            too_big = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_big else file.read(limit + 1)
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error.strerror}.") from None
    if too_big or len(data) > limit:
        raise FileError(f"Cannot read {name}: it is over the limit of {limit / 1e6:g} MB.")
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    """Decode a file's content as `read_text` does. `name` stands for the file in errors."""
    text = None if data.startswith(_NOT_TEXT) else _decode(data)
    if text is None or "\0" in text:
        raise FileError(f"Cannot read {name}: it is not plain text. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decode(data: bytes) -> str | None:
    from bs4 import UnicodeDammit

    if not data:
        return ""  # the library would log a warning
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    # Any other encoding is a statistical guess, which misreads short files without notice.
    guessed = not (decoded.original_encoding or "").startswith(("utf-", "cp1252"))
    damaged = decoded.contains_replacement_characters and decoded.unicode_markup
    return None if guessed or damaged else decoded.unicode_markup


@contextmanager
def replacing(path: str | os.PathLike[str], what: str) -> Iterator[Path]:
    """Yield a new file to write, which then replaces `path`. `what` names it in errors."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    draft = target.parent / f".votive-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError(0, "it is not a regular file")
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise FileError(f"Cannot write the {what} {os.fspath(path)!r}: {reason}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Tell if two paths are one file, through links too. Neither needs to exist."""
    one, other = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    with suppress(OSError):
        return os.path.samefile(one, other)
    return one == other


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
