"""Convert a recording's lines to and from JSON. docs/file-formats.md describes them."""

from __future__ import annotations

import json
from array import array
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from votive.answers.base import AnswerType
from votive.backends.base import Batch
from votive.engine.setup import hashed
from votive.errors import FileError
from votive.question import Question
from votive.sample import Caveat, Sample, Usage
from votive.storage.contents import (
    Contents,
    Example,
    FilePath,
    RecordedSample,
    SampleKey,
    records_of,
    sample_key,
)
from votive.storage.descriptions import (
    describe_answer,
    recorded_answer,
)
from votive.storage.grading import stored_reading
from votive.support.version import VERSION

FORMAT = "votive-recording"
FORMAT_VERSION = 1
MAGIC = json.dumps({"format": FORMAT})[:-1].encode()

Span = tuple[int, int]
"""A line's offset and length, in bytes."""

_NO_TEXT = "(no text)"
_TOOL_FIELDS = ("tools", "tool_choice", "compare")


def header_line(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings}


def settings_line(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "settings", "settings": settings}


def question_line(example: Example, digest: str) -> dict[str, Any]:
    question = example.question
    if question.compare:
        # A file cannot hold a function, and exact comparison at least merges nothing wrongly.
        modes = {name: "exact" if callable(m) else m for name, m in question.compare.items()}
        question = replace(question, compare=modes)
    return {
        "type": "question",
        "id": question.id,
        "digest": digest,
        "text": question.text,
        **({"history": history} if (history := question.history) else {}),
        **({"system": hashed(question.system)} if question.system else {}),
        "grounded": question.has_context,
        **{name: value for name in _TOOL_FIELDS if (value := getattr(question, name))},
        "answer": question.answer and describe_answer(question.answer),
        "gold": list(example.gold),
        **({"columns": dict(example.columns)} if example.columns else {}),
    }


def samples_line(
    question: Question, key: SampleKey, position: int, batch: Batch, max_n: int | None
) -> dict[str, Any]:
    place = {"id": question.id, **key._asdict(), "position": position, "max_n": max_n}
    answers = [stored_reading(sample, question) for sample in batch.samples]
    read = {"by": _reader_tag(question.answer), "answers": answers}
    return {"type": "samples", **place, **_batch_fields(batch), "read": read}


def readings_of(batch: Batch, read: Mapping[str, Any]) -> dict[str, Any]:
    """Return the answers that a samples line stores, by reply text."""
    pairs = zip(batch.samples, read["answers"], strict=True)
    return {sample.text: answer for sample, answer in pairs if answer is not False}


def judge_line(digest: str, batch: Batch) -> dict[str, Any]:
    return {"type": "judge", "digest": digest, **_batch_fields(batch)}


def restated_line(id: str, restated: Mapping[str, str]) -> dict[str, Any]:
    return {"type": "restated", "id": id, "replies": dict(restated)}


def update_batches(batches: dict[str, dict[str, Any]], line: Mapping[str, Any]) -> None:
    """Add a batch line to what is known of the batches that are not read to their end."""
    batches.setdefault(line["file"], {}).update(line)
    if line.get("read"):
        del batches[line["file"]]


def judge_reply(line: Mapping[str, Any]) -> RecordedSample:
    return records_of(_batch(line))[0]


def not_a_recording(path: FilePath) -> FileError:
    return FileError(
        f"{path} is not a votive recording. Name a file that `votive eval --record` or "
        "`ask_many(record=...)` wrote, or to start a recording, a new one."
    )


class LineReader:
    """Builds a Recording from its header, and then from each later line."""

    def __init__(self, header: Any, path: FilePath) -> None:
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise not_a_recording(path)
        if header["format_version"] > FORMAT_VERSION:
            raise FileError(
                f"The recording {path} has format {header['format_version']}. Upgrade votive to "
                "read it."
            )
        settings = header["settings"]
        self.recording = Contents(map(str, settings["models"]), reasoning=settings["reasoning"])
        self.recording.settings = settings
        self._answers: dict[str, AnswerType[Any] | None] = {}

    def read(self, line: Mapping[str, Any]) -> None:
        """Add one line. An unknown type is skipped, so that later releases can add types."""
        recording = self.recording
        match line["type"]:
            case "samples":
                key = sample_key(
                    str(line["model"]),
                    line["temperature"],
                    bool(line["reasoning"]),
                    bool(line["scored"]),
                )
                # Keep a sample whose question line is missing; the next run writes that line again.
                recording.runs.setdefault(line["id"], {})
                recording.put(line["id"], key, int(line["position"]), batch := _batch(line))
                self._keep_readings(line["id"], batch, line.get("read"))
                recording.max_n[key.model] = line["max_n"] and int(line["max_n"])
            case "question":
                text = line["text"] if line["text"].strip() else _NO_TEXT
                turns = [("system", line["system"])] if line.get("system") else []
                turns += line.get("history") or ()
                question = Question(
                    [*turns, ("user", text)] if turns else text,
                    id=line["id"],
                    grounded=bool(line["grounded"]),
                    answer=self._answer(line["answer"]),
                    **{name: line[name] for name in _TOOL_FIELDS if name in line},
                )
                earlier = recording.examples.get(line["id"])
                if earlier and earlier.question.answer is not question.answer:
                    recording.readings.pop(line["id"], None)
                recording.add_question(Example(question, line["gold"], line.get("columns")))
                recording.digests[line["id"]] = line["digest"]
            case "judge":
                recording.judge_replies.setdefault(line["digest"], judge_reply(line))
            case "restated":
                recording.restate(line["id"], line["replies"])
            case "settings":
                recording.settings = line["settings"]
                known, named = recording.models, map(str, line["settings"]["models"])
                known += [name for name in named if name not in known]

    def _keep_readings(self, id: str, batch: Batch, read: Mapping[str, Any] | None) -> None:
        example = self.recording.examples.get(id)
        if example and read and read["by"] == _reader_tag(example.question.answer):
            self.recording.readings.setdefault(id, {}).update(readings_of(batch, read))

    def _answer(self, spec: Any) -> AnswerType[Any] | None:
        key = repr(spec)
        if key not in self._answers:
            self._answers[key] = recorded_answer(spec)
        return self._answers[key]


def _reader_tag(answer: AnswerType[Any] | None) -> str:
    """Name the answer type and release, because another release may read a reply differently."""
    return f"{type(answer).__name__} {VERSION}"


def _batch_fields(batch: Batch) -> dict[str, Any]:
    return {
        "samples": [sample.model_dump(exclude_defaults=True) for sample in batch.samples],
        "usage": batch.usage.model_dump(exclude_defaults=True),
        "warnings": [caveat.model_dump() for caveat in batch.warnings],
        **({"response_id": batch.response_id} if batch.response_id else {}),
    }


def _batch(line: Mapping[str, Any]) -> Batch:
    return Batch(
        [Sample(**fields) for fields in line["samples"]],
        Usage(**line["usage"]),
        [Caveat(**fields) for fields in line["warnings"]],
        response_id=line.get("response_id"),
    )


class LineIndex:
    """Takes lines as a `LineReader` does, but keeps only where each one is."""

    def __init__(self, header: Any, path: FilePath) -> None:
        self.reader = LineReader(header, path)
        self.has_samples = False
        self.judge_replies: dict[str, Span] = {}
        self.batches: dict[str, dict[str, Any]] = {}
        self._questions: dict[str, array[int]] = {}

    def read(self, line: Mapping[str, Any], span: Span) -> None:
        match line["type"]:
            case "question" | "samples" | "restated":
                self.has_samples |= line["type"] == "samples"
                self._questions.setdefault(line["id"], array("q")).extend(span)
            case "judge":
                self.judge_replies.setdefault(line["digest"], span)
            case "batch":
                self.has_samples = True  # they are paid for, if not here yet
                update_batches(self.batches, line)
            case _:
                self.reader.read(line)

    def has_begun(self, id: str) -> bool:
        """Tell if a question has more lines than the one that states it."""
        return len(self._questions.get(id, ())) > 2

    def pop(self, id: str) -> list[Span]:
        """Return where a question's lines are, and forget them."""
        numbers = self._questions.pop(id, array("q"))
        return list(zip(numbers[::2], numbers[1::2], strict=True))
