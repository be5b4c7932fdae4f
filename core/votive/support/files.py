"""Reads a user's text file however it was saved, and writes files so that none is lost."""

from __future__ import annotations

import codecs
import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from votive.errors import ConfigError, FileError

FilePath = str | os.PathLike[str]

_NOT_TEXT = (b"%PDF-", b"PK\x03\x04", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff", b"\xd0\xcf\x11\xe0")


def as_path(path: FilePath) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this accepts a name such as `~old.csv`."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A file's name must be a path, not {path!r:.80}.")
    return Path(os.path.expanduser(path))


@contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Turn an OSError into a FileError that names the `action` which failed, and the cause."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot {action}: {error.strerror or error}.") from None


def read_text(path: FilePath, what: str, *, limit: int) -> str:
    """Return the file's text with "\\n" line ends. `what` names it, and `limit` is in bytes."""
    name = f"the {what} {os.fspath(path)!r}"
    text, _ = decode_text(read_bytes(path, name, limit), name)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: FilePath, name: str, limit: int) -> bytes:
    """Return at most `limit` bytes. `name` stands for the file in errors."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            too_big = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_big else file.read(limit + 1)
    except (OSError, ValueError) as error:  # the latter for a NUL in the path
        raise FileError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
    if too_big or len(data) > limit:
        raise FileError(f"Cannot read {name}: it is over the limit of {limit / 1e6:g} MB.")
    return data


def decode_text(data: bytes, name: str, encoding: str | None = None) -> tuple[str, str]:
    """Return a file's text with its own line ends, and its encoding: the given one, or a guess."""
    import chardet

    if data.startswith(_NOT_TEXT):
        raise FileError(f"Cannot read {name}: it is not plain text. Save it as UTF-8 text.")
    era = chardet.EncodingEra.MODERN_WEB
    taken = encoding or chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1)["encoding"]
    taken = "utf-8" if taken in (None, "ascii") else str(taken)
    guessed = not encoding and not taken.lower().startswith("utf-8")
    try:
        text = data.decode("utf-8" if guessed and _is_mostly_utf8(data) else taken)
    except LookupError:
        raise ConfigError(f"There is no encoding {taken!r:.40}. Name one such as cp1251.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(
            f"Cannot read {name}: line {line} is not {error.encoding} text. Correct that line, or "
            "save the file as UTF-8."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise FileError(f"Cannot read {name}: it is not plain text, as line {line} holds a NUL.")
    if guessed:
        example = re.search(r"\S{0,20}[^\0-\x7f].{0,30}", text)
        logging.getLogger("votive").warning(
            "Reading %s as %s%s. If that is wrong, save it as UTF-8, or give a table's --encoding.",
            *(name, taken, f", which gives {example[0].strip()!r}" if example else ""),
        )
    return text.removesuffix("\x1a"), codecs.lookup(taken).name


def _is_mostly_utf8(data: bytes) -> bool:
    """Tell UTF-8 with stray bytes, which any other encoding would garble throughout."""
    text = data.decode(errors="ignore")
    letters = len(text) - len(text.encode("ascii", "ignore"))
    strays = len(data) - len(text.encode())
    return letters >= strays > 0


@contextmanager
def replacing(path: FilePath, what: str, like: Path | None = None) -> Iterator[Path]:
    """Yield a new file to write, which then replaces `path`. `what` names it in errors.

    It keeps the permissions of the file that it replaces, but is no more readable than `like`.
    """
    target = Path(os.path.realpath(as_path(path)))
    draft = target.parent / f".votive-{os.urandom(8).hex()}.tmp"
    try:
        with file_errors(f"write the {what} {os.fspath(path)!r}"):
            if target.exists() and not target.is_file():
                raise OSError(0, "it is not a regular file")
            _create_like(draft, like or target)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(target, draft)
            if like is not None:
                _create_like(draft, like)
            draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def as_private_as(path: Path, like: Path) -> None:
    """Create `path` if it is missing, and let nobody read it who may not read `like`."""
    with file_errors(f"write {path}"):
        _create_like(as_path(path), as_path(like))


def _create_like(path: Path, like: Path) -> None:
    model = like.stat() if like.exists() else None
    allowed = (model.st_mode | 0o600) & 0o666 if model else 0o666
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, allowed))
    made = path.stat()
    if model and made.st_gid != model.st_gid and allowed & 0o040 and not allowed & 0o004:
        try:
            os.chown(path, -1, model.st_gid)
        except OSError:  # the group's permissions would go to other people
            allowed &= 0o600
    if made.st_mode & 0o066 & ~allowed:
        with suppress(PermissionError):  # a file system without permissions, or another's file
            path.chmod(made.st_mode & allowed)


def keep_copy(path: Path, like: Path) -> Path:
    """Copy NAME.EXT to the first free one of NAME.old1.EXT, NAME.old2.EXT and so on."""
    names = (path.with_stem(f"{path.stem}.old{n}") for n in itertools.count(1))
    copy = next(name for name in names if not os.path.lexists(name))
    as_private_as(copy, path)
    with replacing(copy, "copy", like) as draft:
        shutil.copyfile(path, draft)
    return copy


def same_file(first: FilePath, second: FilePath) -> bool:
    """Tell if two paths are one file, through links too. Neither needs to exist."""
    one, other = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    with suppress(OSError):
        return os.path.samefile(one, other)
    return one == other


Content = TypeVar("Content", bound=BaseModel)

_LIMIT = 10_000_000


def save_json(
    path: FilePath, kind: str, version: int, content: BaseModel, like: Path | None = None
) -> None:
    """Write `content` under a header. If that fails, an earlier file stays as it was."""
    fields = {"format": f"votive-{kind}", "format_version": version}
    text = json.dumps(fields | content.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"
    with replacing(path, f"{kind} file", like) as draft:
        draft.write_text(text, encoding="utf-8")


def is_saved_json(path: FilePath) -> bool:
    """Tell if `save_json` wrote this file. A recording has such a header too, but more lines."""
    with suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        return json.load(file)["format"] in ("votive-calibration", "votive-weights", "votive-voter")
    return False


def load_json(
    path: FilePath, kind: str, version: int, content: type[Content], limit: int = _LIMIT
) -> Content:
    """Read a file of this `kind` whose version is at most `version`."""
    name = f"The {kind} file {str(as_path(path))!r}"
    text = read_text(path, f"{kind} file", limit=limit).strip()
    try:
        # Only the first value, so that a JSON Lines file can be named by its header.
        fields, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{name} is damaged or is not JSON ({error}). Save it again.") from None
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
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            fault = (place and f"{place!r:.80}: ") + first["msg"].removeprefix("Value error, ")
    raise FileError(f"{name} is damaged ({fault}). Save it again.")
