"""Record a Voter's samples as they arrive, and resume from them."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType, Custom, is_built_in
from votive.backends.base import Backend, Batch, Draw, Request
from votive.backends.openai.backend import BatchedDraw
from votive.engine import bulk
from votive.engine.batching import BatchRun, for_batches
from votive.engine.config import Asker, Config
from votive.engine.emitter import logger
from votive.engine.state import rough_tokens
from votive.engine.traffic import WrapperBackend
from votive.errors import ConfigError, InputError
from votive.question import Question, as_question
from votive.result import Result
from votive.sample import Usage
from votive.storage.descriptions import as_recorded, check_same, hints_of, settings_of, updated
from votive.storage.grading import answer_type, stored_reading
from votive.storage.journal import FORMAT, FORMAT_VERSION, Index, Journal, Line
from votive.storage.recording import (
    Example,
    RecordedSample,
    Recording,
    SampleKey,
    as_batch,
    batch_fields,
    digest_of,
    judge_digests,
    judge_record,
    question_line,
    reader_tag,
    sample_key,
)
from votive.storage.replay_backend import NotRecordedError
from votive.support.files import FilePath, same_file


class Recorder:
    """Connects a Config to a recording, which must have been made with the same settings.

    Only a `Journal` is written to. With `retain`, all samples are kept in `recording`; without it,
    only those that the questions under way had in the file.
    """

    def __init__(self, config: Config, index: Index, *, retain: bool = True) -> None:
        self._config = config = as_recorded(config, index.settings) if index.has_samples else config
        self._path = index.path
        self._journal = index if isinstance(index, Journal) else None
        self._retain = retain
        self._seen: Counter[str] = Counter()
        self._given: dict[str, str | None] = {}
        self._frozen = False
        self._spending = threading.Lock()
        self.spent = 0.0
        """The dollars that new samples and judge replies have cost, as far as that is known."""
        self._judges: dict[int, Backend[Any]] = {}
        settings = settings_of(config)
        self._stored = index.settings if index.has_samples else settings | hints_of(config)
        check_same(self._stored, settings, self._path)
        if not index.has_samples:
            header = {"format": FORMAT, "format_version": FORMAT_VERSION}
            self._write(header | {"settings": self._stored})
            self.check()
        found = Recording.load(self._path) if retain and index.has_samples else Recording()
        self._begun = {id for id, runs in found.runs.items() if runs}
        found.models, found.reasoning = list(config.names), config.reasoning
        found.settings = self._stored | settings | hints_of(config)
        self.recording = found.only_models(config.names)
        self.keep_prices()

    def config(self, models: Iterable[str] | None = None, **changes: Any) -> Config:
        """Return a Config that records its samples, with `changes` and only the named `models`."""
        inner = dict(zip(self._config.names, self._config.models, strict=True))
        reasoning = changes.get("reasoning", self._config.reasoning)
        backends = tuple(
            RecordingBackend(inner[name], name, self, reasoning) for name in models or inner
        )
        settings = {f.name: getattr(self._config, f.name) for f in fields(Config) if f.init}
        reader = self._config.reader and self._recorded_judge(self._config.reader)
        if changes.get("verify", True) and (verifier := self._config.verifier):
            own = (backend for backend in backends if backend.inner is verifier)
            changes["verify"] = next(own, None) or self._recorded_judge(verifier)
        changes |= {"models": backends, "reader": reader, "recorded": self._recorded_judge}
        return _RecordedConfig(**(settings | changes))

    def register(self, example: Example) -> Question:
        """Add a question to the recording, and return the Question to ask in its place."""
        return self._add(*self._identify(example), keep_gold=True)

    def register_all(self, examples: Iterable[Example]) -> dict[str, Question]:
        """Register a set of questions and return them by id. If one is refused, none is written.

        Their gold answers replace the recorded ones, unless the set has none at all.
        """
        identified = [self._identify(example) for example in examples]
        if self._begun and self._begun.isdisjoint(id for id, _, _ in identified):
            raise InputError(
                f"The recording {self._path} was made with other questions. Record to a new file."
            )
        keep_gold = not any(example.gold for _, _, example in identified)
        return {item[0]: self._add(*item, keep_gold=keep_gold) for item in identified}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Make votes raise NotRecordedError when they need a new sample, so nothing is spent."""
        self._frozen = True
        try:
            yield
        finally:
            self._frozen = False

    def spend(self, dollars: float) -> None:
        with self._spending:
            self.spent += dollars

    def given_id(self, id: str | None) -> str | None:
        """Return the id that the caller gave to a registered question."""
        return self._given.get(id or "")

    def check(self) -> None:
        """Raise if a new sample must not be drawn, or could not be written."""
        if self._frozen:
            raise NotRecordedError("The recording lacks this sample.")
        if self._journal is not None:
            self._journal.check()

    def keep(self, id: str, key: SampleKey, position: int, batch: Batch, max_n: int | None) -> None:
        if self._journal is not None:
            # A reply may still arrive after its question has ended.
            asked = self.recording.examples.get(id)
            question = asked.question if asked else Question("ended", id=id)
            answers = [stored_reading(sample, question) for sample in batch.samples]
            read = {"by": reader_tag(question.answer), "answers": answers}
            place = {"id": id, **key._asdict(), "position": position, "max_n": max_n}
            self._write({"type": "samples", **place, **batch_fields(batch), "read": read})
            if self._retain and _reads_as_stored(question.answer):
                self.recording.keep_readings(id, batch, read)
        if self._retain:
            self.recording.put(id, key, position, batch)
            self.recording.max_n[key.model] = max_n

    def keep_line(self, line: Line) -> None:
        self._write(line)
        if self._retain:
            self.recording.read_line(line)

    def judge_reply(self, request: Request) -> RecordedSample | None:
        if self._retain or self._journal is None:
            return self.recording.judge_reply(request)
        stored = (self._journal.judge_reply(each, judge_record) for each in judge_digests(request))
        return next(filter(None, stored), None)

    def keep_prices(self) -> None:
        """Store what has changed. Some prices are known only once a reply has named its model."""
        if (settings := updated(self._stored, self._config, self._path)) != self._stored:
            self._stored = settings
            self._write({"type": "settings", "settings": settings})
        self.recording.settings = self.recording.settings | {"prices": settings.get("prices") or {}}

    def keep_restated(self, id: str, result: Result[Any]) -> None:
        """Store what a reader model made of a vote's replies, so that an analysis counts them."""
        records = (r for run in self.recording.runs[id].values() for r in run.values())
        known = {record.sample.text for record in records if record.sample.restated is not None}
        new = {
            sample.text: sample.restated
            for sample in result.samples
            if sample.restated is not None and sample.text not in known
        }
        if new:
            self.keep_line({"type": "restated", "id": id, "replies": new})

    def _identify(self, example: Example) -> tuple[str, str, Example]:
        question, recording = example.question, self.recording
        digest = digest_of(self._config.request(question))
        # A repeated question is a vote of its own, with samples of its own.
        id = name = question.id or f"q-{digest[:12]}"
        while id in self._given:
            self._seen[name] += 1
            id = f"{name}#{self._seen[name] + 1}"
        self._given[id] = question.id
        if self._journal is not None and not self._retain:
            self._journal.fetch(id, recording.read_line)
        has_samples = id in self._begun or recording.runs.get(id)
        if has_samples and recording.digests.get(id, digest) != digest:
            raise InputError(
                f"The question {id!r} has changed since it was recorded in {self._path}: its text, "
                "context, options, images or instruction. Give it a new id, or use a new file."
            )
        return id, digest, example

    def _add(self, id: str, digest: str, example: Example, *, keep_gold: bool) -> Question:
        recording, known = self.recording, self.recording.examples.get(id)
        answer = example.question.answer or self._config.answer
        question = replace(example.question, id=id, answer=answer)
        gold = example.gold or (known.gold if known and keep_gold else ())
        labelled = Example(question, gold, {**(known.columns if known else {}), **example.columns})
        changed = not known or recording.digests[id] != digest or _grading_changed(labelled, known)
        if changed or (known and known.columns != labelled.columns):
            self._write(question_line(labelled, digest))
        if changed or not _reads_as_stored(answer):
            recording.readings.pop(id, None)
        recording.add_question(labelled)
        recording.digests[id] = digest
        return question

    def _write(self, line: Line) -> None:
        if self._journal is not None:
            self._journal.append(line)

    def _recorded_judge(self, judge: Backend[Any]) -> Backend[Any]:
        if isinstance(judge, RecordingBackend):
            return judge
        if id(judge) not in self._judges:
            self._judges[id(judge)] = RecordingBackend(judge, judge.name, self, True)
        return self._judges[id(judge)]


@dataclass(frozen=True, eq=False)
class _RecordedConfig(Config):
    """Sends every judge's requests through the recording too."""

    recorded: Callable[[Backend[Any]], Backend[Any]]

    def judge(self, asker: Asker) -> Backend[Any]:
        return self.recorded(super().judge(asker))


class RecordedJob(bulk.BulkJob):
    """Records a bulk job. Its Results keep the caller's ids, not the recording's."""

    def __init__(self, recorder: Recorder, journal: Journal) -> None:
        super().__init__(recorder.config())
        self.journal = journal
        self.recorder = recorder

    def prepare(self, item: Any) -> Question:
        return self.recorder.register(Example(as_question(item)))

    def finish(self, question: Question, outcome: bulk.Outcome) -> bulk.Outcome:
        if not isinstance(outcome, Exception):
            self.recorder.keep_restated(question.id or "", outcome)
        self.recorder.recording.forget(question.id or "")
        # Feedback needs the id under which a Result was logged.
        if isinstance(outcome, Exception) or self.config.log is not None:
            return outcome
        return outcome.model_copy(update={"id": self.recorder.given_id(question.id)})


@contextmanager
def recorded(config: Config, path: FilePath, batch: bool = False) -> Iterator[RecordedJob]:
    """Yield a bulk job that draws through the recording at `path`."""
    if isinstance(config.log, os.PathLike) and same_file(config.log, path):
        raise ConfigError(f"{path} is the Voter's log. Record to another file.")
    with closing(Journal(path)) as journal:
        if not batch and any(each["round"] for each in journal.batches.values()):
            raise ConfigError(
                f"The recording {path} has batches under way, whose samples would be paid for "
                "twice. Resume it with batch=True or --batch."
            )
        recorder = Recorder(config, journal, retain=False)
        yield RecordedJob(recorder, journal)
        recorder.keep_prices()


def _reads_as_stored(answer: AnswerType[Any] | None) -> bool:
    """Tell if the readings in a file are the very values that the caller's answer type gives."""
    if answer is None or answer.schema is not None or not is_built_in(type(answer)):
        return False
    plain = all(type(option) is str for option in answer.labels.values())
    return plain and not isinstance(answer, Custom)


def _grading_changed(new: Example, old: Example) -> bool:
    now, was = new.question, old.question
    # A file of version 0.1 did not store the tools.
    if (new.gold, now.compare, bool(now.tools)) != (old.gold, was.compare, bool(was.tools)):
        return True
    # A type that is the user's own code was not rebuilt from the file.
    return was.answer is not None and was.answer.for_recording() != answer_type(new).for_recording()


def _billed(request: Request, batch: Batch) -> Usage:
    """Return a request's usage, with estimated tokens if the server reported none."""
    if batch.usage.total_tokens or not batch.samples:
        return batch.usage
    prompt = sum(rough_tokens(message.content) for message in request.messages)
    replies = sum(rough_tokens(sample.text + (sample.reasoning or "")) for sample in batch.samples)
    return batch.usage + Usage(input_tokens=prompt, output_tokens=replies)


@dataclass
class _Opened:
    request: Request
    inner: list[Any] = field(default_factory=list)
    """The wrapped backend's opened request. It is empty until a new sample is needed."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class RecordingBackend(WrapperBackend[_Opened]):
    """Records the samples of `inner` under the name `model`.

    A sample is stored by its temperature and its position in the vote. Neither depends on the order
    in which replies arrive, so a resumed vote finds exactly the samples that it had.
    """

    def __init__(
        self, inner: Backend[Any], model: str, recorder: Recorder, reasoning: bool
    ) -> None:
        super().__init__(inner)
        self._model = model
        self._recorder = recorder
        self._reasoning = reasoning
        self._copy_limits()

    def open(self, request: Request) -> _Opened:
        return _Opened(request)

    def is_stored(self, opened: _Opened, temperature: float, position: int) -> bool:
        draw = Draw(1, temperature, position=position)
        return isinstance(self._recorded_or_missing(opened.request, draw), Batch)

    def max_n_for(self, opened: _Opened) -> int | None:
        return self.inner.max_n_for(opened.inner[0]) if opened.inner else self.max_n

    def draw(self, opened: _Opened, draw: Draw) -> Batch:
        wanted = self._recorded_or_missing(opened.request, draw)
        if isinstance(wanted, Batch):
            return wanted
        try:
            live = self._live(opened)
            if isinstance(wanted, BatchedDraw):
                return self._keep(opened.request, wanted, wanted.read(self.inner, live))
            return self._keep(opened.request, wanted, self.inner.draw(live, wanted))
        finally:
            self._copy_limits()

    async def adraw(self, opened: _Opened, draw: Draw) -> Batch:
        wanted = self._recorded_or_missing(opened.request, draw)
        if isinstance(wanted, Batch):
            return wanted
        try:
            batch = await self.inner.adraw(self._live(opened), wanted)
            return self._keep(opened.request, wanted, batch)
        finally:
            self._copy_limits()

    def close(self, opened: _Opened) -> None:
        for inner in opened.inner:
            self.inner.close(inner)

    def _copy_limits(self) -> None:
        """Copy the wrapped backend's limits, which it may learn from any reply."""
        inner = self.inner
        self.supports, self.max_n, self.concurrency = inner.supports, inner.max_n, inner.concurrency

    def _live(self, opened: _Opened) -> Any:
        self._recorder.check()
        with opened.lock:
            if not opened.inner:
                given = self._recorder.given_id(opened.request.question_id)
                request = replace(opened.request, question_id=given)
                opened.inner.append(self.inner.open(request))
        return opened.inner[0]

    def _key(self, request: Request, draw: Draw) -> SampleKey:
        return sample_key(self._model, draw.temperature, self._reasoning, bool(request.options))

    def _recorded_or_missing(self, request: Request, draw: Draw) -> Batch | Draw:
        """Return the draw's leading samples if they are recorded, or else a draw for the gap."""
        if request.purpose == "judge":
            reply = self._recorder.judge_reply(request)
            return draw if reply is None else as_batch([reply])
        runs = self._recorder.recording.runs.get(request.question_id or "", {})
        run = runs.get(self._key(request, draw), {})
        places = [run.get(p) for p in range(draw.position, draw.position + draw.n)]
        source = places[0] and places[0].request
        alike = list(takewhile(lambda record: (record and record.request) is source, places))
        return as_batch(list(filter(None, alike))) if source else replace(draw, n=len(alike))

    def _keep(self, request: Request, draw: Draw, batch: Batch) -> Batch:
        batch = replace(batch, samples=batch.samples[: draw.n])
        self._recorder.spend(self.cost_of(_billed(request, batch)) or 0)
        # Do not record a reply that was cut short by cancellation; a resumed run redraws it.
        whole = [s for s in batch.samples if not (s.cut_off and draw.cancelled())]
        if request.variant is not None:
            whole = [sample.model_copy(update={"variant": request.variant}) for sample in whole]
        kept = replace(batch, samples=whole)
        if whole and request.purpose == "judge":
            digest = judge_digests(request)[0]
            self._recorder.keep_line({"type": "judge", "digest": digest, **batch_fields(kept)})
        elif whole:
            id, key = request.question_id or "", self._key(request, draw)
            self._recorder.keep(id, key, draw.position, kept, self.inner.max_n)
        return batch


def ask_in_batches(
    config: Config,
    items: Sequence[Any],
    concurrency: int | None,
    progress: bulk.Progress,
    record: FilePath | None,
    keep: bulk.Keep,
) -> None:
    """Give `keep` each outcome. Without `record`, the recording lasts only for this call."""
    config = for_batches(config)
    width = bulk.checked_concurrency(config, concurrency)
    with (
        tempfile.TemporaryDirectory() as folder,
        recorded(config, record or Path(folder, "recording.jsonl"), batch=True) as job,
        bulk.progress_meter(progress, len(items)) as advance,
    ):

        def finished(index: int, outcome: bulk.Outcome) -> None:
            keep(index, outcome)
            advance(outcome.cost if isinstance(outcome, Result) else 0.0)

        say = partial(print, file=sys.stderr) if progress is True else partial(logger.info, "%s")
        BatchRun(job, job.journal, finished, say, width).run(items)
