"""Read a recording's file line by line, index it, and append to it.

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
from array import array
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, TypeVar

from votive.errors import FileError
from votive.support.files import FilePath, as_path, file_errors
from votive.support.threads import after_fork

FORMAT = "votive-recording"
FORMAT_VERSION = 1
MAX_LINE_BYTES = 256_000_000

_MAGIC = json.dumps({"format": FORMAT})[:-1].encode()
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

T = TypeVar("T")
Line = dict[str, Any]
Span = tuple[int, int]
"""A line's offset and length, in bytes."""


class RecordingWriteError(FileError):
    """Writing to the recording failed, so no more samples may be requested."""


def read_lines(path: FilePath, take: Callable[[Line, Span], object]) -> int:
    """Give each line to `take`, and return the byte count before any incomplete last line.

    The header is given as a line of settings. A line that `take` cannot read counts as damaged.
    """
    with file_errors(f"read the recording {path}"), as_path(path).open("rb") as file:
        return _parse(file, path, take)


def _parse(file: BinaryIO, path: FilePath, take: Callable[[Line, Span], object]) -> int:
    sound, has_header = 0, False
    for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        content = raw.removeprefix(codecs.BOM_UTF8).strip()
        try:
            if content:
                line = json.loads(content)
                take(line if has_header else _as_settings(line, path), (sound, len(raw)))
                has_header = True
        except _DAMAGE:
            if not (has_header or _MAGIC.startswith(raw) or content.startswith(_MAGIC)):
                raise FileError(
                    f"{path} is not a votive recording. Name a file that `votive eval --record` or "
                    "`ask_many(record=...)` wrote, or to start a recording, a new one."
                ) from None
            if b"}\r{" in raw:  # or else it would pass for one cut line, and be replaced
                raise FileError(
                    f"The recording {path} has CR line ends. Save it with LF or CRLF ones."
                ) from None
            if raw.endswith(b"\n") or len(raw) == MAX_LINE_BYTES:
                raise _damaged(f"Line {number}", path) from None
            break
        sound += len(raw)
    return sound


def _as_settings(header: Line, path: FilePath) -> Line:
    if header["format"] != FORMAT:
        raise ValueError("another format")
    if header["format_version"] > FORMAT_VERSION:
        raise FileError(
            f"The recording {path} has format {header['format_version']}. Upgrade votive to "
            "read it."
        )
    return {"type": "settings", "settings": header["settings"]}


def _damaged(line: str, path: FilePath) -> FileError:
    return FileError(
        f"{line} of the recording {path} is damaged. Delete that line, and record again to draw "
        "what it held."
    )


class Index:
    """Knows a recording's settings, and where its other lines are. It neither locks nor writes.

    Without a `path`, or if there is no such file yet, it is empty.
    """

    def __init__(self, path: FilePath | None) -> None:
        self.path = path or ""
        self.settings: dict[str, Any] = {}
        self.has_samples = False
        self.batches: dict[str, Line] = {}
        """The batches that are not read to their end, by the id of their uploaded file."""
        self._questions: dict[str, array[int]] = {}
        self._judge_replies: dict[str, Span] = {}
        exists = path is not None and os.path.exists(as_path(path))
        if exists and not as_path(self.path).is_file():
            raise FileError(f"Cannot record to {path}: it is not an ordinary file.")
        self._sound_bytes = read_lines(self.path, self._note) if exists else 0

    def has_begun(self, id: str) -> bool:
        """Tell if a question has more lines than the one that states it."""
        return len(self._questions.get(id, ())) > 2

    def _note(self, line: Line, span: Span) -> None:
        # A batch's samples are paid for, even if they are not here yet.
        self.has_samples |= line["type"] in ("samples", "batch")
        match line["type"]:
            case "question" | "samples" | "restated":
                self._questions.setdefault(line["id"], array("q")).extend(span)
            case "judge":
                self._judge_replies.setdefault(line["digest"], span)
            case "batch":
                self.batches.setdefault(line["file"], {}).update(line)
                if line.get("read"):
                    del self.batches[line["file"]]
            case "settings":
                models = list(map(str, line["settings"]["models"]))
                self.settings = line["settings"] | {"models": models}


class Journal(Index):
    """Appends to a recording under a lock, and reads single lines back."""

    def __init__(self, path: FilePath) -> None:
        self._lock = threading.Lock()
        self._failure: str | None = None
        self._unlock = ExitStack()
        with file_errors(f"record to {path}"):
            as_path(path).parent.mkdir(parents=True, exist_ok=True)
            self._file = as_path(path).open("a+b", buffering=0)
        after_fork(self, Journal._close_in_child)
        try:
            self._lock_file(path)
            super().__init__(path)
        except BaseException:
            self.close()
            raise
        self._truncate_at: int | None = self._sound_bytes
        # If a run drew nothing, say for a misspelt model, the next may use other settings.
        if not self.has_samples:
            self._truncate_at, self._questions, self._judge_replies = 0, {}, {}

    def fetch(self, id: str, take: Callable[[Line], object]) -> None:
        """Give `take` the lines that a question had when the file was opened, and forget them."""
        numbers = self._questions.pop(id, array("q"))
        for span in zip(numbers[::2], numbers[1::2], strict=True):
            self._read_at(span, take)

    def judge_reply(self, digest: str, read: Callable[[Line], T]) -> T | None:
        """Read the line with the judge's first reply to a request, if there is one."""
        span = self._judge_replies.get(digest)
        return None if span is None else self._read_at(span, read)

    def check(self) -> None:
        """Raise if a write has failed."""
        if self._failure is not None:
            raise RecordingWriteError(
                f"Cannot write to the recording {self.path}: {self._failure}. What it holds is "
                "safe: fix the cause, and run the same thing again to resume."
            )

    def append(self, entry: Line) -> None:
        """Write one line. A failure is raised later by `check`, so the caller keeps its samples."""
        line = json.dumps(entry, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"
        with self._lock:
            if self._failure is not None or self._file.closed:
                return
            try:
                data = memoryview(self._repair_end() + line)
                while data:
                    data = data[self._file.write(data) :]
                if entry.get("type") in ("judge", "batch"):
                    self._note(entry, (self._file.tell() - len(line), len(line)))
            except OSError as error:
                self._failure = error.strerror or str(error)

    def note_batch(self, file: str, **fields: Any) -> None:
        """Write a fact about a batch, or raise, since a batch that is not noted would be lost."""
        self.append({"type": "batch", "file": file, **fields})
        self.check()

    def close(self) -> None:
        """Flush the file to disk and release its lock. A second call does nothing."""
        with self._lock:
            if not self._file.closed:
                with suppress(OSError), self._file, self._unlock:
                    os.fsync(self._file.fileno())

    def _read_at(self, span: Span, read: Callable[[Line], T]) -> T:
        offset, length = span
        with self._lock:
            self._file.seek(offset)
            raw = self._file.read(length)
        try:
            return read(json.loads(raw))
        except _DAMAGE:
            raise _damaged(f"The line at byte {offset}", self.path) from None

    def _repair_end(self) -> bytes:
        """Remove an incomplete last line before the first write. Return any missing newline."""
        sound, self._truncate_at = self._truncate_at, None
        if sound is None:
            return b""
        self._file.truncate(sound)
        self._file.seek(max(sound - 1, 0))
        return b"" if self._file.read(1) in (b"", b"\n") else b"\n"

    def _lock_file(self, path: FilePath) -> None:
        import filelock

        try:
            if sys.platform == "win32":
                # There a lock on the recording would block its readers too.
                lock = filelock.FileLock(
                    f"{os.path.realpath(as_path(path))}.lock", thread_local=False
                )
                self._unlock.enter_context(lock.acquire(blocking=False))
            elif filelock.lock_descriptor(self._file.fileno(), blocking=False):
                # Closing is not enough while a child that was just forked still has the file open.
                self._unlock.callback(filelock.unlock_descriptor, self._file.fileno())
            else:
                raise filelock.Timeout(os.fspath(path))
        except filelock.Timeout:
            raise FileError(
                f"Another run is recording to {path}. Wait for it, or use another file."
            ) from None
        except OSError:
            pass  # some network file systems have no locks

    def _close_in_child(self) -> None:
        """Close the inherited descriptor without unlocking, so the parent alone holds the lock.

        Otherwise a worker process that outlives a killed run would stop that run from resuming.
        """
        self._lock = threading.Lock()  # a thread that does not exist here may have held it
        if not self._file.closed:
            self._failure = "it was opened by the parent of this forked process"
            with suppress(OSError):
                self._file.close()
