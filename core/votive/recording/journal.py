"""Reads a recording's file, and appends to it one line at a time.

Each line goes to the operating system at once, so a kill or a full disk can cut only the last
one short. Such a line is ignored when reading, and cut off before more is written.

A writer locks the recording itself, so no lock file is left beside it, and the lock holds under
every name of the file. Windows is the exception: see `Journal._lock_file`.
"""

from __future__ import annotations

import codecs
import json
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from votive.errors import FileError
from votive.recording import file_format
from votive.recording.contents import Contents, FilePath, as_path

MAX_LINE_BYTES = 256_000_000


class RecordingWriteError(FileError):
    """Writing to the recording failed, so no more samples may be requested."""


def read_recording(path: FilePath) -> Contents:
    """Read a recording. Raise FileError if the file is empty, damaged or unreadable."""
    recording, _ = read_sound_part(path)
    if recording is None:
        raise FileError(f"{path} is empty. Make a recording with `votive eval --record`.")
    return recording


def read_sound_part(path: FilePath) -> tuple[Contents | None, int]:
    """Return the recording (None if empty) and the byte count before any incomplete last line."""
    try:
        with as_path(path).open("rb") as file:
            return _parse(iter(lambda: file.readline(MAX_LINE_BYTES), b""), path)
    except OSError as error:
        raise FileError(f"Cannot read the recording {path}: {error.strerror}.") from None


def _parse(raw_lines: Iterable[bytes], path: FilePath) -> tuple[Contents | None, int]:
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
                raise FileError(
                    f"Line {number} of the recording {path} is damaged. Delete that line, and "
                    "record again to draw what it held."
                ) from None
            break
        sound += len(raw)
    return reader.recording if reader else None, sound


class Journal:
    """Appends to a recording under a lock. `found` is what the file held when it was opened."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._failure: str | None = None
        self._unlock = ExitStack()
        try:
            full = as_path(path)
            full.parent.mkdir(parents=True, exist_ok=True)
            if full.exists() and not full.is_file():
                raise FileError(f"Cannot record to {path}: it is not an ordinary file.")
            self._file = full.open("a+b", buffering=0)
        except OSError as error:
            raise FileError(f"Cannot record to {path}: {error.strerror}.") from None
        _journals.add(self)
        try:
            self._lock_file()
            self.found, sound = read_sound_part(path)
        except BaseException:
            self.close()
            raise
        self._truncate_at: int | None = sound

    def start_over(self) -> None:
        """Let the first write replace what the file holds."""
        self._truncate_at = 0

    def check(self) -> None:
        """Raise if a write has failed."""
        if self._failure is not None:
            raise RecordingWriteError(
                f"Cannot write to the recording {self._path}: {self._failure}. What it holds is "
                "safe: fix the cause, and run the same thing again to resume."
            )

    def append(self, entry: Mapping[str, Any]) -> None:
        """Write one line. A failure is raised later by `check`, so the caller keeps its samples."""
        text = json.dumps(entry, ensure_ascii=False, default=str)
        with self._lock:
            if self._failure is not None or self._file.closed:
                return
            try:
                data = memoryview(self._repair_end() + text.encode(errors="replace") + b"\n")
                while data:
                    data = data[self._file.write(data) :]
            except OSError as error:
                self._failure = error.strerror or str(error)

    def close(self) -> None:
        """Flush the file to disk and release its lock. A second call does nothing."""
        with self._lock:
            if not self._file.closed:
                with suppress(OSError), self._file, self._unlock:
                    os.fsync(self._file.fileno())

    def _repair_end(self) -> bytes:
        """Remove an incomplete last line before the first write. Return any missing newline."""
        sound, self._truncate_at = self._truncate_at, None
        if sound is None:
            return b""
        self._file.truncate(sound)
        self._file.seek(max(sound - 1, 0))
        return b"" if self._file.read(1) in (b"", b"\n") else b"\n"

    def _lock_file(self) -> None:
        import filelock

        try:
            if sys.platform == "win32":
                # There a lock on the recording would block its readers too.
                lock = filelock.FileLock(
                    f"{os.path.realpath(as_path(self._path))}.lock", thread_local=False
                )
                self._unlock.enter_context(lock.acquire(blocking=False))
            elif filelock.lock_descriptor(self._file.fileno(), blocking=False):
                # Closing is not enough while a child that was just forked still has the file open.
                self._unlock.callback(filelock.unlock_descriptor, self._file.fileno())
            else:
                raise filelock.Timeout(os.fspath(self._path))
        except filelock.Timeout:
            raise FileError(
                f"Another run is recording to {self._path}. Wait for it, or use another file."
            ) from None
        except OSError:
            pass  # some network file systems have no locks

    def _close_in_child(self) -> None:
        """Close the inherited descriptor without unlocking, so the parent alone holds the lock."""
        self._lock = threading.Lock()  # a thread that does not exist here may have held it
        if not self._file.closed:
            self._failure = "it was opened by the parent of this forked process"
            with suppress(OSError):
                self._file.close()


_journals: weakref.WeakSet[Journal] = weakref.WeakSet()


def _after_fork() -> None:
    # Otherwise a worker process that outlives a killed run would stop that run from resuming.
    for journal in list(_journals):
        journal._close_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
