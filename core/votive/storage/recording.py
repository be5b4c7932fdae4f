"""Hold a recording's questions and samples, and convert them to and from the lines of its file.

docs/file-formats.md describes those lines.
"""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from votive.answers.base import AnswerType
from votive.backends.base import Batch, Price, Request, check_price
from votive.engine.config import hashed
from votive.errors import ConfigError, FileError, InputError
from votive.question import Question, as_question
from votive.result import as_text
from votive.sample import FORMERLY, PROPOSAL, Caveat, Message, Sample, Usage
from votive.storage.descriptions import describe_answer, recorded_answer
from votive.storage.journal import Line, Span, read_lines
from votive.support.files import FilePath
from votive.support.version import VERSION

_NO_TEXT = "(no text)"
_TOOL_FIELDS = ("tools", "tool_choice", "compare")


@dataclass(frozen=True)
class Example:
    """Pairs a question with its `gold` answers, if it has any. Each of them counts as correct."""

    question: Question
    gold: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The values in the question's row of its file, by column, to group figures by."""

    def __init__(
        self,
        question: Question | str,
        gold: object = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        object.__setattr__(self, "columns", dict(columns or {}))
        golds = gold if isinstance(gold, list | tuple | set) else [gold]
        texts = (as_text(each).strip() for each in golds if not is_missing(each))
        object.__setattr__(self, "question", as_question(question))
        object.__setattr__(self, "gold", tuple(dict.fromkeys(filter(None, texts))))


class SampleKey(NamedTuple):
    """Identifies how samples were drawn. Samples with equal keys are interchangeable."""

    model: str
    temperature: float
    reasoning: bool = True
    scored: bool = False


def sample_key(model: str, temperature: float, reasoning: bool, scored: bool = False) -> SampleKey:
    return SampleKey(model, round(float(temperature), 6), reasoning, scored)


class PromptTokens(NamedTuple):
    """Holds the input side of a Usage."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class RecordedSample(NamedTuple):
    """Pairs a sample with all that its request returned, such as the usage and the warnings."""

    sample: Sample[Any]
    request: Batch
    arrival: int = 0
    """How many samples its question had when it was recorded."""

    @property
    def prompt(self) -> PromptTokens:
        """Return the input tokens of one request with the same prompt."""
        usage, requests = self.request.usage, max(self.request.usage.requests, 1)
        return PromptTokens(*[getattr(usage, name) // requests for name in PromptTokens._fields])

    @property
    def output_tokens(self) -> float:
        # A provider's total may include hidden reasoning, or be the only count that there is.
        billed = self.request.usage.output_tokens / len(self.request.samples)
        return billed if self.sample.output_tokens is None else self.sample.output_tokens


Run = dict[int, RecordedSample]
"""One question's samples under one key, by their position in the vote that drew them."""


class Recording:
    """Holds questions and their samples. `load` reads a file; `add` builds one in memory."""

    def __init__(self, models: Iterable[str] = (), *, reasoning: bool = True) -> None:
        self.models: list[str] = list(models)
        self.reasoning = reasoning
        self.settings: dict[str, Any] = {}
        """The settings that the samples were drawn with."""
        self.examples: dict[str, Example] = {}
        self.runs: dict[str, dict[SampleKey, Run]] = {}
        self.digests: dict[str, str] = {}
        """A hash of each question's request, by question id."""
        self.judge_replies: dict[str, RecordedSample] = {}
        """The judge's replies, by a hash of the request."""
        self.readings: dict[str, dict[str, Any]] = {}
        """The answers read at recording time, by question id and reply text. Reusing them saves
        most of the time of an analysis.
        """
        self.max_n: dict[str, int | None] = {}
        """The most samples that one request could return, by model."""
        self.code: Mapping[str, str] = {}
        """From `model_code`. It may hold a server's address, so it is never written to the file."""
        self._answer_types: dict[str, AnswerType[Any] | None] = {}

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
        recording = read_recording(path)
        return as_recording(recording if models is None else recording.only_models(models), answer)

    def add_question(self, example: Example) -> None:
        """Add a question, which needs an `id` and an `answer` type, or replace its gold."""
        if example.question.id is None:
            raise InputError("A question in a recording needs an id: Question(..., id=...).")
        self.examples[example.question.id] = example
        self.runs.setdefault(example.question.id, {})

    def add(
        self, id: str, model: str, temperature: float, samples: Sequence[Sample[Any] | str]
    ) -> None:
        """Append replies to those that a question has from `model` at `temperature`."""
        if id not in self.runs:
            raise InputError(f"There is no question {id!r}. Call add_question first.")
        key = sample_key(model, temperature, self.reasoning)
        batch = Batch(
            [Sample(text=s, temperature=temperature) if isinstance(s, str) else s for s in samples]
        )
        self.put(id, key, max(self.runs[id].get(key, ()), default=-1) + 1, batch)

    def put(self, id: str, key: SampleKey, position: int, batch: Batch) -> None:
        """Store the samples of one request, starting at `position`."""
        if key.model not in self.models:
            self.models.append(key.model)
        # Keep a sample whose question line is missing; the next run writes that line again.
        runs = self.runs.setdefault(id, {})
        arrival = sum(map(len, list(runs.values())))
        records = [RecordedSample(sample, batch, arrival) for sample in batch.samples]
        runs.setdefault(key, {}).update(enumerate(records, position))

    def _restate(self, id: str, restated: Mapping[str, str]) -> None:
        """Attach a reader model's restatements, by reply text, to a question's samples."""
        for run in self.runs.get(id, {}).values():
            for position, (sample, request, arrival) in list(run.items()):
                if sample.restated is None and sample.text in restated:
                    sample = sample.model_copy(update={"restated": restated[sample.text]})
                    run[position] = RecordedSample(sample, request, arrival)

    def forget(self, id: str) -> None:
        """Free the memory that a question takes."""
        for by_id in (self.examples, self.runs, self.digests, self.readings):
            by_id.pop(id, None)

    def judge_reply(self, request: Request) -> RecordedSample | None:
        return next(filter(None, map(self.judge_replies.get, judge_digests(request))), None)

    def prompt_tokens(
        self, id: str, key: SampleKey, position: int, record: RecordedSample
    ) -> PromptTokens:
        """Return the input tokens of replaying one request like that of `record` at `position`.

        A model that reads a prompt only once is charged for it at position 0, and not again.
        """
        if key.model not in self.settings.get("prompt_once", ()):
            return record.prompt
        if position:
            return PromptTokens()
        alike = (
            run
            for other, run in self.runs[id].items()
            if other._replace(temperature=key.temperature) == key
        )
        sizes = (each.request.usage.input_tokens for run in alike for each in run.values())
        return PromptTokens(max(sizes, default=0))

    def only(self, ids: Iterable[str]) -> Recording:
        """Return a view with only these questions."""
        view = copy.copy(self)
        view.examples = {id: self.examples[id] for id in ids}
        view.runs = {id: self.runs[id] for id in view.examples}
        return view

    def only_models(self, models: Iterable[str]) -> Recording:
        """Return a view with only these models' samples."""
        view, names = copy.copy(self), [models] if isinstance(models, str) else list(models)
        self._check_models(names)
        specs = dict(zip(self.models, self.settings.get("specs") or (), strict=False))
        view.models = names
        view.settings = self.settings | {"models": names, "specs": list(map(specs.get, names))}
        view.runs = {
            id: {key: run for key, run in runs.items() if key.model in names}
            for id, runs in self.runs.items()
        }
        return view

    def price(self, model: str) -> Price | None:
        """Return the recorded price of a model or a judge, or None if it is not known."""
        prices = self.settings.get("prices") or {}
        if not isinstance(prices, Mapping):
            raise ConfigError(f"The recording's prices must be by model name, not {prices!r:.80}.")
        return check_price(prices.get(model))

    def with_prices(self, prices: Mapping[str, Price]) -> Recording:
        """Return a view with these prices, by model name, in place of the recorded ones."""
        if not isinstance(prices, Mapping):
            raise InputError(f"prices must map each model's name to a Price, not {prices!r:.80}.")
        judges = self.settings.get("judge"), self.settings.get("verifier")
        self._check_models(name for name in prices if name not in judges)
        checked = {name: check_price(price) for name, price in prices.items()}
        given = {name: price and asdict(price) for name, price in checked.items()}
        view = copy.copy(self)
        view.settings = self.settings | {"prices": (self.settings.get("prices") or {}) | given}
        return view

    def read_line(self, line: Line) -> None:
        """Add a line of a file. An unknown type is skipped, so that later releases can add some."""
        match line["type"]:
            case "samples":
                model, how = str(line["model"]), (bool(line["reasoning"]), bool(line["scored"]))
                key = sample_key(model, line["temperature"], *how)
                self.put(line["id"], key, int(line["position"]), batch := _batch(line))
                self.keep_readings(line["id"], batch, line.get("read"))
                self.max_n[model] = line["max_n"] and int(line["max_n"])
            case "question":
                self._read_question(line)
            case "judge":
                self.judge_replies.setdefault(line["digest"], judge_record(line))
            case "restated":
                self._restate(line["id"], line["replies"])
            case "settings":
                self.settings, self.reasoning = line["settings"], line["settings"]["reasoning"]
                named = map(str, self.settings["models"])
                self.models += [name for name in named if name not in self.models]

    def keep_readings(self, id: str, batch: Batch, read: Mapping[str, Any] | None) -> None:
        """Keep the answers that a samples line stores, if they were read as they would be now."""
        example = self.examples.get(id)
        if example and read and read["by"] == reader_tag(example.question.answer):
            pairs = zip(batch.samples, read["answers"], strict=True)
            found = {sample.text: answer for sample, answer in pairs if answer is not False}
            self.readings.setdefault(id, {}).update(found)

    def _read_question(self, line: Line) -> None:
        if (spec := repr(line["answer"])) not in self._answer_types:
            self._answer_types[spec] = recorded_answer(line["answer"])
        text = line["text"] if line["text"].strip() else _NO_TEXT
        turns = [("system", line["system"])] if line.get("system") else []
        turns += line.get("history") or ()
        question = Question(
            [*turns, ("user", text)] if turns else text,
            id=line["id"],
            grounded=bool(line["grounded"]),
            answer=self._answer_types[spec],
            **{name: line[name] for name in _TOOL_FIELDS if name in line},
        )
        earlier = self.examples.get(line["id"])
        if earlier and earlier.question.answer is not question.answer:
            self.readings.pop(line["id"], None)
        self.add_question(Example(question, line["gold"], line.get("columns")))
        self.digests[line["id"]] = line["digest"]

    def _check_models(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.models]:
            raise InputError(f"The recording has no model {unknown[0]!r}, only {self.models}.")

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        samples = sum(len(run) for runs in self.runs.values() for run in runs.values())
        return f"Recording({len(self)} questions, {samples} samples, models={self.models})"


def read_recording(path: FilePath, only: Container[str] | None = None) -> Recording:
    """Read a recording, or `only` the questions with these ids."""
    recording = Recording()

    def take(line: Line, _: Span) -> None:
        if only is None or "id" not in line or line["id"] in only:
            recording.read_line(line)

    read_lines(path, take)
    if not recording.settings:
        raise FileError(f"{path} is empty. No sample was recorded in it yet, and no vote logged.")
    return recording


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
        question = replace(example.question, answer=answer)
        view.examples[id] = Example(question, example.gold, example.columns)
    return view


def question_line(example: Example, digest: str) -> Line:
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


def reader_tag(answer: AnswerType[Any] | None) -> str:
    """Name the answer type and release, because another release may read a reply differently."""
    return f"{type(answer).__name__} {VERSION}"


def batch_fields(batch: Batch) -> Line:
    return {
        "samples": [sample.model_dump(exclude_defaults=True) for sample in batch.samples],
        "usage": batch.usage.model_dump(exclude_defaults=True),
        "warnings": [caveat.model_dump() for caveat in batch.warnings],
        **({"response_id": batch.response_id} if batch.response_id else {}),
    }


def _batch(line: Line) -> Batch:
    return Batch(
        [Sample(**fields) for fields in line["samples"]],
        Usage(**line["usage"]),
        [Caveat(**fields) for fields in line["warnings"]],
        response_id=line.get("response_id"),
    )


def judge_record(line: Line) -> RecordedSample:
    batch = _batch(line)
    return RecordedSample(batch.samples[0], batch)


def as_batch(records: Sequence[RecordedSample]) -> Batch:
    """Combine recorded samples into one Batch, with the usage that one request would have had."""
    request, samples = records[0].request, [record.sample for record in records]
    whole = len(records) == len(request.samples) and all(r.request is request for r in records)
    usage = request.usage
    if not (whole and usage.total_tokens):
        usage = Usage(
            requests=1,
            batch_requests=min(usage.batch_requests, 1),
            **records[0].prompt._asdict(),
            output_tokens=round(sum(record.output_tokens for record in records)),
        )
    return Batch(samples, usage, request.warnings, response_id=request.response_id)


def digest_of(request: Request) -> str:
    """Hash the parts of a request that affect the reply."""
    content = [
        [message.to_dict() for message in request.messages],
        request.stop,
        request.tools,
        request.tool_choice,
    ]
    text = json.dumps(content, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def judge_digests(request: Request) -> list[str]:
    """List the digests under which a recording may hold the reply to a judge's request."""
    if proposal := request.messages[-1].extra.get(PROPOSAL):
        return [digest_of(Request((Message("user", f"{request.question_id}\n{proposal}"),)))]
    former = request.messages[-1].extra.get(FORMERLY)
    return [
        digest_of(request),
        *([digest_of(Request((Message("user", former),)))] if former else ()),
    ]


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def is_missing(value: object) -> bool:
    """Check for None, or for NaN, which data frames use for a missing value."""
    return value is None or (isinstance(value, float) and math.isnan(value))
