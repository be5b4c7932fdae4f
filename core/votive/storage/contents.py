"""Hold what a recording contains: questions, and their samples by model and temperature."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from votive.backends.base import Batch, Request
from votive.backends.prices import Price, check_price
from votive.errors import ConfigError, InputError
from votive.message import FORMERLY, PROPOSAL, Message
from votive.question import Question, as_question
from votive.result import as_text
from votive.sample import Caveat, Sample, Usage

FilePath = str | os.PathLike[str]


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


class PromptTokens(NamedTuple):
    """Holds the input side of a Usage."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class RequestUsage(NamedTuple):
    """Holds the usage and warnings of one request, which its `size` samples share."""

    size: int
    usage: Usage
    warnings: tuple[Caveat, ...] = ()
    arrival: int = 0
    """How many samples its question had when it was recorded."""
    response_id: str | None = None

    @property
    def prompt(self) -> PromptTokens:
        """Return the input tokens of one request with the same prompt as this one."""
        usage, requests = self.usage, max(self.usage.requests, 1)
        return PromptTokens(
            usage.input_tokens // requests,
            usage.cached_tokens // requests,
            usage.cache_write_tokens // requests,
        )


class RecordedSample(NamedTuple):
    """Pairs a sample with the usage of the request that returned it."""

    sample: Sample[Any]
    request: RequestUsage

    @property
    def output_tokens(self) -> float:
        # A provider's total may include hidden reasoning, or be the only count that there is.
        billed = self.request.usage.output_tokens / self.request.size
        return billed if self.sample.output_tokens is None else self.sample.output_tokens


Run = dict[int, RecordedSample]
"""One question's samples under one key, by their position in the vote that drew them."""


class Contents:
    """Holds questions and their samples. `Recording` adds reading them from a file."""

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
        runs = self.runs[id]
        records = records_of(batch, sum(map(len, list(runs.values()))))
        runs.setdefault(key, {}).update(enumerate(records, position))

    def restate(self, id: str, restated: Mapping[str, str]) -> None:
        """Attach a reader model's restatements, by reply text, to a question's samples."""
        for run in self.runs.get(id, {}).values():
            for position, (sample, request) in list(run.items()):
                if sample.restated is None and sample.text in restated:
                    sample = sample.model_copy(update={"restated": restated[sample.text]})
                    run[position] = RecordedSample(sample, request)

    def forget(self, id: str) -> None:
        """Free the memory that a question takes."""
        for by_id in (self.examples, self.runs, self.digests, self.readings):
            by_id.pop(id, None)

    def prompt_tokens(
        self, id: str, key: SampleKey, position: int, request: RequestUsage
    ) -> PromptTokens:
        """Return the input tokens of replaying one request like `request` at `position`.

        A model that reads a prompt only once is charged for it at position 0, and not again.
        """
        if key.model not in self.settings.get("prompt_once", ()):
            return request.prompt
        if position:
            return PromptTokens()
        alike = (
            run
            for other, run in self.runs[id].items()
            if other._replace(temperature=key.temperature) == key
        )
        records = (record for run in alike for record in run.values())
        return PromptTokens(max((each.request.usage.input_tokens for each in records), default=0))

    @classmethod
    def view_of(cls, contents: Contents) -> Self:
        """Return an instance of this class that shares its data with `contents`."""
        view = cls()
        vars(view).update(vars(contents))
        return view

    def only(self, ids: Iterable[str]) -> Self:
        """Return a view with only these questions."""
        view = self.view_of(self)
        view.examples = {id: self.examples[id] for id in ids}
        view.runs = {id: self.runs[id] for id in view.examples}
        return view

    def only_models(self, models: Iterable[str]) -> Self:
        """Return a view with only these models' samples."""
        view, names = self.view_of(self), [models] if isinstance(models, str) else list(models)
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

    def with_prices(self, prices: Mapping[str, Price]) -> Self:
        """Return a view with these prices, by model name, in place of the recorded ones."""
        if not isinstance(prices, Mapping):
            raise InputError(f"prices must map each model's name to a Price, not {prices!r:.80}.")
        judges = self.settings.get("judge"), self.settings.get("verifier")
        self._check_models(name for name in prices if name not in judges)
        checked = {name: check_price(price) for name, price in prices.items()}
        given = {name: price and asdict(price) for name, price in checked.items()}
        view = self.view_of(self)
        view.settings = self.settings | {"prices": (self.settings.get("prices") or {}) | given}
        return view

    def _check_models(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.models]:
            raise InputError(f"The recording has no model {unknown[0]!r}, only {self.models}.")

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        samples = sum(len(run) for runs in self.runs.values() for run in runs.values())
        return f"Recording({len(self)} questions, {samples} samples, models={self.models})"


def as_path(path: FilePath) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this accepts a name such as `~old.csv`."""
    return Path(os.path.expanduser(path))


def sample_key(model: str, temperature: float, reasoning: bool, scored: bool = False) -> SampleKey:
    return SampleKey(model, round(float(temperature), 6), reasoning, scored)


def records_of(batch: Batch, arrival: int = 0) -> list[RecordedSample]:
    size, warnings = len(batch.samples), tuple(batch.warnings)
    request = RequestUsage(size, batch.usage, warnings, arrival, batch.response_id)
    return [RecordedSample(sample, request) for sample in batch.samples]


def as_batch(records: Sequence[RecordedSample]) -> Batch:
    """Combine recorded samples into one Batch, with the usage that one request would have had."""
    request, samples = records[0].request, [record.sample for record in records]
    whole = len(records) == request.size and all(record.request is request for record in records)
    if whole and request.usage.total_tokens:
        return Batch(samples, request.usage, request.warnings, response_id=request.response_id)
    usage = Usage(
        requests=1,
        batch_requests=min(request.usage.batch_requests, 1),
        **request.prompt._asdict(),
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
