"""Open a recording from a file or from memory."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import InputError
from votive.storage.contents import (
    Contents,
    Example,
    FilePath,
)


class Recording(Contents):
    """Holds questions and their samples. `load` reads a file; `add` builds one in memory."""

    code: Mapping[str, str] = {}
    """From `model_code`. It may hold a server's address, so it is never written to the file."""

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        answer: AnswerType[Any] | None = None,
        models: Sequence[str] | None = None,
    ) -> Recording:
        """Read a recording file.

        `answer` replaces the recorded answer type. Pass it if the type uses your own code, as
        `Structured(Model)` does. `models` keeps only the models with these names.
        """
        from votive.storage.journal import read_recording

        recording = cls.view_of(read_recording(path))
        return as_recording(recording if models is None else recording.only_models(models), answer)


def as_recording(source: Recording | FilePath, answer: AnswerType[Any] | None = None) -> Recording:
    """Load `source` if it is a path, and give all its questions the type `answer`, if any."""
    if isinstance(source, str | os.PathLike):
        return Recording.load(source, answer=answer)
    if not isinstance(source, Recording):
        raise InputError(f"Give a Recording or its file's path, not {source!r:.80}.")
    if answer is None:
        return source
    view = source.only(source.examples)
    view.readings = {}
    for id, example in source.examples.items():
        question = dataclasses.replace(example.question, answer=answer)
        view.examples[id] = Example(question, example.gold, example.columns)
    return view
