"""A recording's file: read whole, and appended to a line at a time.

Each line goes to the operating system at once, so a kill or a full disk can tear only the last
one. A torn line is ignored when reading, and cut off before more is written.
"""

from __future__ import annotations

import codecs
import json
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from votive.errors import VotiveError
from votive.recording import file_format
from votive.recording.recording import FilePath, Recording, as_path

MAX_LINE_BYTES = 256_000_000


class RecordingWriteError(VotiveError):
    """The file takes no more, so nothing more may be spent."""


def read_recording(path: FilePath) -> Recording:
    recording, _ = read_sound_part(path)
    if recording is None:
        raise VotiveError(f"{path} is empty. Make a recording with `votive eval --record`.")
    return recording


def read_sound_part(path: FilePath) -> tuple[Recording | None, int]:
    """The recording, if the file has begun one, and how many bytes come before any torn line."""
    try:
        with as_path(path).open("rb") as file:
            return _parse(iter(lambda: file.readline(MAX_LINE_BYTES), b""), path)
    except OSError as error:
        raise VotiveError(f"Cannot read the recording {path}: {error.strerror}.") from None


def _parse(raw_lines: Iterable[bytes], path: FilePath) -> tuple[Recording | None, int]:
    reader, sound = None, 0
    for number, raw in enumerate(raw_lines, 1):
        content = raw.removeprefix(codecs.BOM_UTF8).strip()
        try:
            if reader is not None and content:
                reader.read(json.loads(content))
            elif content:
                reader = file_format.Reader(json.loads(content), path)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            begun = file_format.MAGIC.startswith(raw) or content.startswith(file_format.MAGIC)
            if reader is None and not begun:
                raise file_format.not_a_recording(path) from None
            if raw.endswith(b"\n") or len(raw) == MAX_LINE_BYTES:
                raise VotiveError(
                    f"Line {number} of the recording {path} is damaged. Delete that line, and "
                    "record again to draw what it held."
                ) from None
            break
        sound += len(raw)
    return reader.recording if reader else None, sound


class Journal:
    """The file, held against other writers. `found` is what it had when it was opened."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._failure: str | None = None
        try:
            full = as_path(path)
            full.parent.mkdir(parents=True, exist_ok=True)
            if full.exists() and not full.is_file():
                raise VotiveError(f"Cannot record to {path}: it is not an ordinary file.")
            self._file = full.open("a+b", buffering=0)
        except OSError as error:
            raise VotiveError(f"Cannot record to {path}: {error.strerror}.") from None
        try:
            self._claim()
            self.found, sound = read_sound_part(path)
        except BaseException:
            self._file.close()
            raise
        self._unmended: int | None = sound

    def start_over(self) -> None:
        """Let the first write replace what the file holds."""
        self._unmended = 0

    def check(self) -> None:
        """Raise if a write has failed."""
        if self._failure is not None:
            raise RecordingWriteError(
                f"Cannot write to the recording {self._path}: {self._failure}. What it holds is "
                "safe: make room, and run the same thing again to resume."
            )

    def append(self, entry: Mapping[str, Any]) -> None:
        """Write a line. A failure is left for `check`, so that the caller keeps what it has."""
        text = json.dumps(entry, ensure_ascii=False, default=str)
        with self._lock:
            if self._failure is not None or self._file.closed:
                return
            try:
                data = memoryview(self._mend() + text.encode(errors="replace") + b"\n")
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                self._failure = error.strerror or str(error)

    def close(self) -> None:
        with self._lock, suppress(OSError), self._file:
            os.fsync(self._file.fileno())

    def _mend(self) -> bytes:
        """Before the first write, cut off a torn line. Gives the line break that may be missing."""
        sound, self._unmended = self._unmended, None
        if sound is None:
            return b""
        self._file.truncate(sound)
        self._file.seek(max(sound - 1, 0))
        return b"" if self._file.read(1) in (b"", b"\n") else b"\n"

    def _claim(self) -> None:
        try:
            if sys.platform == "win32":
                import msvcrt

                # A locked byte cannot be read, so lock one far past the end.
                self._file.seek(1 << 40)
                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise VotiveError(
                f"Another run is recording to {self._path}. Wait for it, or use another file."
            ) from None
        except OSError:
            pass  # some network file systems have no locks
