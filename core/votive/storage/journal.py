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
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from votive.errors import FileError
from votive.storage import file_format
from votive.storage.contents import Contents, FilePath, RecordedSample, as_path
from votive.storage.file_format import LineIndex, LineReader, Span

MAX_LINE_BYTES = 256_000_000

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

R = TypeVar("R", LineReader, LineIndex)
T = TypeVar("T")


class RecordingWriteError(FileError):
    """Writing to the recording failed, so no more samples may be requested."""


def read_recording(path: FilePath, only: Container[str] | None = None) -> Contents:
    """Read a recording, or `only` the questions with these ids.

    Raise FileError if the file is empty, damaged or unreadable.
    """
    reader, _ = _read(path, LineReader, only)
    if reader is None:
        raise FileError(f"{path} is empty. No sample was recorded in it yet, and no vote logged.")
    return reader.recording


def read_index(path: FilePath) -> LineIndex | None:
    """Index a recording without locking or changing it. Return None if it is empty."""
    return _read(path, LineIndex)[0]


def read_if_any(path: FilePath | None) -> Contents | None:
    """Read the recording that a run would resume, or return None if it would start a new one."""
    reader = None if path is None or not as_path(path).exists() else _read(path, LineReader)[0]
    return reader.recording if reader else None


def _read(
    path: FilePath, kind: type[R], only: Container[str] | None = None
) -> tuple[R | None, int]:
    """Return what was read (None if empty) and the byte count before any incomplete last line."""
    try:
        with as_path(path).open("rb") as file:
            return _parse(iter(lambda: file.readline(MAX_LINE_BYTES), b""), path, kind, only)
    except OSError as error:
        raise FileError(f"Cannot read the recording {path}: {error.strerror}.") from None


def _parse(
    raw_lines: Iterable[bytes], path: FilePath, kind: type[R], only: Container[str] | None
) -> tuple[R | None, int]:
    reader: R | None = None
    sound = 0
    for number, raw in enumerate(raw_lines, 1):
        content = raw.removeprefix(codecs.BOM_UTF8).strip()
        try:
            if isinstance(reader, LineIndex) and content:
                reader.read(json.loads(content), (sound, len(raw)))
            elif isinstance(reader, LineReader) and content:
                line = json.loads(content)
                if only is None or "id" not in line or line["id"] in only:
                    reader.read(line)
            elif content:
                reader = kind(json.loads(content), path)
        except _DAMAGE:
            begun = file_format.MAGIC.startswith(raw) or content.startswith(file_format.MAGIC)
            if reader is None and not begun:
                raise file_format.not_a_recording(path) from None
            if b"}\r{" in raw:  # or else it would pass for one cut line, and be replaced
                raise FileError(
                    f"The recording {path} has CR line ends. Save it with LF or CRLF ones."
                ) from None
            if raw.endswith(b"\n") or len(raw) == MAX_LINE_BYTES:
                raise _damaged(f"Line {number}", path) from None
            break
        sound += len(raw)
    return reader, sound


def _damaged(line: str, path: FilePath) -> FileError:
    return FileError(
        f"{line} of the recording {path} is damaged. Delete that line, and record again to draw "
        "what it held."
    )


class Journal:
    """Appends to a recording under a lock. `found` is what the file held when it was opened.

    If `indexed`, `found` starts with the settings alone, and `fetch` loads one question into it.
    """

    def __init__(self, path: FilePath, *, indexed: bool = False) -> None:
        self._index: LineIndex | None = None
        self._judge_replies: dict[str, Span] = {}
        self.batches: dict[str, dict[str, Any]] = {}
        """The batches that are not read to their end, if the file is indexed."""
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
            if indexed:
                self._index, sound = _read(path, LineIndex)
                self.found = self._index.reader.recording if self._index else None
                self._judge_replies = self._index.judge_replies if self._index else {}
                self.batches = self._index.batches if self._index else {}
            else:
                reader, sound = _read(path, LineReader)
                self.found = reader.recording if reader else None
        except BaseException:
            self.close()
            raise
        self._truncate_at: int | None = sound

    def start_over(self) -> None:
        """Let the first write replace what the file holds."""
        self._truncate_at, self._index, self._judge_replies = 0, None, {}

    @property
    def has_samples(self) -> bool:
        """Tell if the file holds samples that `fetch` can load."""
        return self._index is not None and self._index.has_samples

    def fetch(self, id: str) -> None:
        """Load a question and its samples into `found`, if the file is indexed and has them."""
        if (index := self._index) is not None:
            for span in index.pop(id):
                self._read_at(span, index.reader.read)

    def judge_reply(self, digest: str) -> RecordedSample | None:
        """Read the judge's first reply to a request from the file."""
        span = self._judge_replies.get(digest)
        return None if span is None else self._read_at(span, file_format.judge_reply)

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
                line = text.encode(errors="replace") + b"\n"
                data = memoryview(self._repair_end() + line)
                while data:
                    data = data[self._file.write(data) :]
                if entry.get("type") == "judge":
                    span = self._file.tell() - len(line), len(line)
                    self._judge_replies.setdefault(entry["digest"], span)
            except OSError as error:
                self._failure = error.strerror or str(error)

    def note_batch(self, file: str, **fields: Any) -> None:
        """Write a fact about a batch, or raise, since a batch that is not noted would be lost."""
        self.append(line := {"type": "batch", "file": file, **fields})
        self.check()
        file_format.update_batches(self.batches, line)

    def close(self) -> None:
        """Flush the file to disk and release its lock. A second call does nothing."""
        with self._lock:
            if not self._file.closed:
                with suppress(OSError), self._file, self._unlock:
                    os.fsync(self._file.fileno())

    def _read_at(self, span: Span, read: Callable[[Any], T]) -> T:
        offset, length = span
        with self._lock:
            self._file.seek(offset)
            raw = self._file.read(length)
        try:
            return read(json.loads(raw))
        except _DAMAGE:
            raise _damaged(f"The line at byte {offset}", self._path) from None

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
