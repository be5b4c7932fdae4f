"""Append a Voter's questions and Results, and later feedback on them, to one file.

Each entry is a line of JSON, added by a single write to a file that is open for appending. So any
number of threads and processes can share the file without a lock. An entry starts with its line
break, so that one which a killed process left unfinished cannot spoil the next.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.semantic.answer import Semantic
from votive.engine.config import Config
from votive.errors import ConfigError, FileError, InputError
from votive.question import Question, prior_of
from votive.result import Result
from votive.sample import Message, Sample
from votive.support.files import FilePath, file_errors

FORMAT_VERSION = 1

_START = b'{"votive_log"'


class Log(os.PathLike[str]):
    """The constructor creates the file, so a path that cannot be written is refused at once."""

    def __init__(self, path: object) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"log must be the path of a file, not {path!r:.80}.")
        self._path = os.path.abspath(os.path.expanduser(path))
        self._calibration: object = None  # the last one written
        if os.path.isfile(self._path) and os.path.getsize(self._path) and not is_log(self._path):
            raise FileError(f"{self._path} is not a log of votive. Name another file.")
        self._write(b"")

    def __fspath__(self) -> str:
        return self._path

    def add(self, config: Config, question: Question, result: Result[Any]) -> None:
        """Log a vote. A failure is only reported, as the Result has been paid for."""
        try:
            entry: dict[str, Any] = {"id": result.id, "question": question.text}
            entry["messages"] = [_turn(turn) for turn in question.messages()]
            if (plain := prior_of(question).plain) is not None:
                agrees = _agrees(plain, question, question.answer or config.answer, result)
                said = plain.model_dump(mode="json", include={"text", "tool_calls"})
                entry["plain"] = said | {"agrees": agrees}
            if result.calibrated and (calibration := config.calibration):
                if calibration is not self._calibration or not is_log(self._path):  # or rotated
                    self.append("calibration", calibration=calibration.model_dump(mode="json"))
                self._calibration = calibration
            self.append("vote", **entry, result=result.model_dump(mode="json"))
        except Exception as error:
            logging.getLogger("votive").error("A vote was not logged. %s", error)

    def append(self, kind: str, **fields: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry = {"votive_log": FORMAT_VERSION, "type": kind, "time": time, **fields}
        self._write(b"\n" + json.dumps(entry).encode())

    def _write(self, data: bytes) -> None:
        # It is opened for each entry, so that the file can be rotated.
        path, private = self._path, partial(os.open, mode=0o600)
        with file_errors(f"write the log {path}"), open(path, "ab", 0, opener=private) as file:
            if os.fstat(file.fileno()).st_mode & 0o077 and os.path.isfile(path):
                os.chmod(path, 0o600)
            if file.write(data) < len(data):
                raise OSError(0, "the disk is full")


def _turn(turn: Message) -> dict[str, Any]:
    calls = {"tool_calls": _calls(turn)} if turn.tool_calls else {}
    return {"role": turn.role, "content": turn.content, **calls}


def _calls(reply: Message | Sample[Any] | None) -> list[dict[str, Any]]:
    calls = reply.tool_calls if reply else ()
    return [call.model_dump(mode="json", include={"name", "arguments"}) for call in calls]


def _agrees(
    plain: Sample[Any], question: Question, answer: AnswerType[Any], result: Result[Any]
) -> bool | None:
    """Tell if the plain reply gave the Result's answer, or return None if nothing shows that."""
    if result.abstained or any(claim.start == claim.end for claim in result.claims):
        return False
    if (result.text, _calls(result.winner)) == (plain.text, _calls(plain)):
        return True
    if question.samples and result.samples and not result.claims:  # it voted, as the first sample
        return result.samples[0].candidate == 0
    if result.claims or _calls(plain) or _calls(result.winner):
        return False
    if (read := answer.read_sample(plain)) is None:
        return None
    same = answer.key(read) == answer.key(result.answer)
    return same or (None if isinstance(answer, Semantic) else False)


def feedback(log: FilePath, id: str, *, correct: bool) -> None:
    """Add to `log` whether the reply with this `id` was right. Later feedback replaces earlier."""
    if not (isinstance(id, str) and id):
        raise InputError(f"id must be the id of a logged Result, not {id!r:.80}.")
    if correct not in (True, False):
        raise InputError(f"correct must be True or False, not {correct!r:.80}.")
    if isinstance(log, str | os.PathLike) and not os.path.exists(os.path.expanduser(log)):
        raise FileError(f"There is no log {os.fspath(log)}. Give the path of Voter(log=).")
    Log(log).append("feedback", id=id, correct=bool(correct))


def is_log(path: FilePath) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return _START in file.read(4096)
    return False


def entries(path: FilePath) -> Iterator[dict[str, Any]]:
    """Yield every finished entry, in the order written."""
    with open(path, "rb") as file:
        for line in file:
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            if not isinstance(entry, dict) or "votive_log" not in entry:
                continue
            if entry["votive_log"] > FORMAT_VERSION:
                raise FileError(f"The log {path} has a newer format. Upgrade votive to read it.")
            yield entry
