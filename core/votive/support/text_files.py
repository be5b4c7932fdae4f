"""Reading a user's text file, however it was saved."""

from __future__ import annotations

import os

from votive.errors import FileError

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
