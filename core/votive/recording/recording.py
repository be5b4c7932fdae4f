"""A recording in memory: questions, and the samples of each by model and temperature."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from votive.answers.base import AnswerType
from votive.backends.base import Batch, Request
from votive.errors import VotiveError
from votive.question import Question, as_question
from votive.result import Candidate
from votive.sample import Caveat, Sample, Usage

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Example:
    """A question with its `gold` answers, any of which is correct. There may be none."""

    question: Question
    gold: tuple[str, ...] = ()

    def __init__(self, question: Question | str, gold: object = None) -> None:
        golds = gold if isinstance(gold, list | tuple | set) else [gold]
        texts = (_gold_text(each).strip() for each in golds if not is_missing(each))
        object.__setattr__(self, "question", as_question(question))
        object.__setattr__(self, "gold", tuple(dict.fromkeys(filter(None, texts))))


class Cell(NamedTuple):
    """The conditions under which samples are interchangeable."""

    model: str
    temperature: float
    reasoning: bool = True
    scored: bool = False


class Bill(NamedTuple):
    """What one request cost, shared by the `size` samples that it gave."""

    size: int
    usage: Usage
    warnings: tuple[Caveat, ...] = ()


class Take(NamedTuple):
    """A recorded sample."""

    sample: Sample[Any]
    bill: Bill

    @property
    def output_tokens(self) -> float:
        # A provider's total may include hidden reasoning, or be the only count that there is.
        billed = self.bill.usage.output_tokens / self.bill.size
        return billed if self.sample.output_tokens is None else self.sample.output_tokens


Run = dict[int, Take]
"""One question's samples in one cell, by their position in the vote that drew them."""


class Recording:
    """Questions and their samples. `Recording.load` reads a file; `add` builds one in memory."""

    def __init__(self, models: Iterable[str] = (), *, reasoning: bool = True) -> None:
        self.models: list[str] = list(models)
        self.reasoning = reasoning
        self.settings: dict[str, Any] = {}
        """What the file's samples were drawn with."""
        self.examples: dict[str, Example] = {}
        self.runs: dict[str, dict[Cell, Run]] = {}
        self.digests: dict[str, str] = {}
        """By question, a hash of what the models were sent."""
        self.rulings: dict[str, Take] = {}
        """The judge's replies, by a hash of what it was sent."""
        self.readings: dict[str, dict[str, Any]] = {}
        """By question and reply, the answer that was read when it was recorded. Reading is most
        of an analysis's work, and this spares it."""
        self.max_n: dict[str, int | None] = {}
        """By model, the most samples that one request could give."""

    @classmethod
    def load(cls, path: FilePath, *, answer: AnswerType[Any] | None = None) -> Recording:
        """Read a file. `answer` replaces the recorded answer type, which is needed for a type
        that is code of your own, such as `Structured(Model)`."""
        from votive.recording.journal import read_recording

        return as_recording(read_recording(path), answer)

    def add_question(self, example: Example) -> None:
        """Add a question, which needs an `id` and an `answer` type, or replace its gold."""
        if example.question.id is None:
            raise VotiveError("A question in a recording needs an id: Question(..., id=...).")
        self.examples[example.question.id] = example
        self.runs.setdefault(example.question.id, {})

    def add(
        self, id: str, model: str, temperature: float, samples: Sequence[Sample[Any] | str]
    ) -> None:
        """Append replies to those that a question has from `model` at `temperature`."""
        if id not in self.runs:
            raise VotiveError(f"There is no question {id!r}. Call add_question first.")
        cell = cell_of(model, temperature, self.reasoning)
        batch = Batch(
            [Sample(text=s, temperature=temperature) if isinstance(s, str) else s for s in samples]
        )
        self.put(id, cell, max(self.runs[id].get(cell, ()), default=-1) + 1, batch)

    def put(self, id: str, cell: Cell, position: int, batch: Batch) -> None:
        """Keep what one request gave."""
        if cell.model not in self.models:
            self.models.append(cell.model)
        self.runs[id].setdefault(cell, {}).update(enumerate(takes_of(batch), position))

    def prefill_tokens(self, id: str, cell: Cell, position: int) -> int | None:
        """The input of a round that starts at `position`, if the model reads a prompt only once.

        None for a model that is sent the prompt with every request.
        """
        if cell.model not in self.settings.get("prompt_once", ()):
            return None
        if position:
            return 0
        alike = (
            run
            for other, run in self.runs[id].items()
            if other._replace(temperature=cell.temperature) == cell
        )
        return max((t.bill.usage.input_tokens for run in alike for t in run.values()), default=0)

    def only(self, ids: Iterable[str]) -> Recording:
        """A view with just these questions."""
        view = Recording()
        vars(view).update(vars(self))
        view.examples = {id: self.examples[id] for id in ids}
        view.runs = {id: self.runs[id] for id in view.examples}
        return view

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        samples = sum(len(run) for runs in self.runs.values() for run in runs.values())
        return f"Recording({len(self)} questions, {samples} samples, models={self.models})"


def as_path(path: FilePath) -> Path:
    """Unlike `Path.expanduser`, this takes a name such as `~old.csv` as it is."""
    return Path(os.path.expanduser(path))


def as_recording(source: Recording | FilePath, answer: AnswerType[Any] | None = None) -> Recording:
    if isinstance(source, str | os.PathLike):
        return Recording.load(source, answer=answer)
    if not isinstance(source, Recording):
        raise VotiveError(f"Give a Recording or its file's path, not {source!r:.80}.")
    if answer is None:
        return source
    view = source.only(source.examples)
    view.readings = {}
    for id, example in source.examples.items():
        question = dataclasses.replace(example.question, answer=answer)
        view.examples[id] = Example(question, example.gold)
    return view


def cell_of(model: str, temperature: float, reasoning: bool, scored: bool = False) -> Cell:
    return Cell(model, round(float(temperature), 6), reasoning, scored)


def takes_of(batch: Batch) -> list[Take]:
    bill = Bill(len(batch.samples), batch.usage, tuple(batch.warnings))
    return [Take(sample, bill) for sample in batch.samples]


def as_batch(takes: Sequence[Take]) -> Batch:
    """Recorded samples as one request, at what that would have cost."""
    bill, samples = takes[0].bill, [take.sample for take in takes]
    whole = len(takes) == bill.size and all(take.bill is bill for take in takes)
    if whole and bill.usage.total_tokens:
        return Batch(samples, bill.usage, bill.warnings)
    usage = Usage(
        requests=1,
        input_tokens=bill.usage.input_tokens // max(bill.usage.requests, 1),
        output_tokens=round(sum(take.output_tokens for take in takes)),
    )
    return Batch(samples, usage, bill.warnings)


def digest_of(request: Request) -> str:
    """A hash of all in a request that shapes the reply."""
    content = [
        [message.to_dict() for message in request.messages],
        request.stop,
        request.tools,
        request.tool_choice,
    ]
    text = json.dumps(content, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def is_missing(value: object) -> bool:
    """A data frame spells a missing value NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _gold_text(gold: object) -> str:
    return gold if isinstance(gold, str) else as_text(gold)


def as_text(answer: object) -> str:
    """An answer as a Result prints it."""
    return str(Candidate(answer=answer, votes=0))
