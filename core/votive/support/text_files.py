"""Reading a user's text file, however it was saved."""

from __future__ import annotations

import codecs
import os

from votive.errors import VotiveError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
_NOT_TEXT = (b"%PDF-", b"PK\x03\x04", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff", b"\xd0\xcf\x11\xe0")


def read_text(path: str | os.PathLike[str], what: str, *, limit: int) -> str:
    """The file's text with "\\n" line ends. `what` names it in errors; `limit` is in bytes.

    It reads UTF-8, UTF-16 and UTF-32 with or without a byte-order mark (UTF-32 only with), and
    takes anything else for Windows-1252.
    """
    name = f"the {what} {os.fspath(path)!r}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            too_big = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_big else file.read(limit + 1)
    except OSError as error:
        raise VotiveError(f"Cannot read {name}: {error.strerror}.") from None
    if too_big or len(data) > limit:
        raise VotiveError(f"Cannot read {name}: it is over the limit of {limit / 1e6:g} MB.")
    text = None if data.startswith(_NOT_TEXT) else _decode(data)
    if text is None or "\0" in text:
        raise VotiveError(f"Cannot read {name}: it is not plain text. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _decode(data: bytes) -> str | None:
    encodings = [encoding for marks, encoding in _MARKS if data.startswith(marks)][:1]
    if not encodings:
        head = data[:2000]
        if head[1::2].count(0) > len(head) / 4:
            encodings = ["utf-16-le"]
        elif head[::2].count(0) > len(head) / 4:
            encodings = ["utf-16-be"]
        else:
            encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
