"""Record a Voter's samples as they arrive, and resume from them."""

from __future__ import annotations

import copy
import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from votive.answers.base import AnswerType
from votive.backends.base import Backend, Batch
from votive.engine.bulk import BulkJob, Outcome
from votive.engine.config import Config
from votive.errors import ConfigError, InputError
from votive.question import Question, as_question
from votive.recording import file_format
from votive.recording.answer_spec import describe_answer
from votive.recording.contents import Contents, Example, FilePath, SampleKey, digest_of, records_of
from votive.recording.journal import Journal
from votive.recording.model_spec import sampling_of, spec_of
from votive.recording.recording import Recording
from votive.recording.recording_backend import RecordingBackend
from votive.recording.replay_backend import NotRecordedError


class Recorder:
    """Connects a Config to a recording, which must have been made with the same settings.

    Without a `journal` nothing is written. With `retain`, new samples also stay in `recording`.
    """

    def __init__(
        self,
        config: Config,
        found: Contents | None,
        path: FilePath | None,
        journal: Journal | None = None,
        *,
        retain: bool = True,
    ) -> None:
        self._config = config
        self._path = path
        self._journal = journal
        self._retain = retain
        self._seen: Counter[str] = Counter()
        self._given: dict[str, str | None] = {}
        self._asked: dict[str, Question] = {}
        self._frozen = False
        settings = _settings_of(config)
        # If a run drew nothing, say for a misspelt model, the next may use other settings.
        if found is None or not any(found.runs.values()):
            found = Recording(settings["models"], reasoning=settings["reasoning"])
            found.settings = settings | _hints(config)
            if journal is not None:
                journal.start_over()
            self._write(file_format.header_line(found.settings))
            self.check()
        _check_same(found.settings, settings, path)
        found.settings = found.settings | _hints(config)
        found.readings = {}  # the caller's answer types take the place of the recorded ones
        self.recording = Recording.view_of(found)

    def config(self, models: Iterable[str] | None = None, **changes: Any) -> Config:
        """Return a Config that records its samples, with `changes` and only the named `models`."""
        inner = dict(zip(self._config.names, self._config.models, strict=True))
        reasoning = changes.get("reasoning", self._config.reasoning)
        backends = tuple(
            RecordingBackend(inner[name], name, self, reasoning) for name in models or inner
        )
        return dataclasses.replace(self._config, models=backends, **changes)

    def register(self, example: Example) -> Question:
        """Add a question to the recording, and return the Question to ask in its place."""
        return self._add(*self._identify(example), keep_gold=True)

    def register_all(self, examples: Iterable[Example]) -> dict[str, Question]:
        """Register a set of questions and return them by id. If one is refused, none is written.

        Their gold answers replace the recorded ones, unless the set has none at all.
        """
        identified = [self._identify(example) for example in examples]
        begun = {id for id, runs in self.recording.runs.items() if runs}
        if begun and begun.isdisjoint(id for id, _, _ in identified):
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

    def given_id(self, id: str | None) -> str | None:
        """Return the id that the caller gave to a registered question."""
        return self._given.get(id or "")

    def release(self, id: str | None) -> None:
        """Free a finished question and its images."""
        if not self._retain:
            self._asked.pop(id or "", None)

    def check(self) -> None:
        """Raise if a new sample must not be drawn, or could not be written."""
        if self._frozen:
            raise NotRecordedError("The recording lacks this sample.")
        if self._journal is not None:
            self._journal.check()

    def keep(self, id: str, key: SampleKey, position: int, batch: Batch, max_n: int | None) -> None:
        if self._journal is not None:
            # A reply may still arrive after its question has ended.
            question = self._asked.get(id) or Question("ended", id=id)
            self._write(file_format.samples_line(question, key, position, batch, max_n))
        if self._retain:
            self.recording.put(id, key, position, batch)
            self.recording.max_n[key.model] = max_n

    def keep_judge_reply(self, digest: str, batch: Batch) -> None:
        self._write(file_format.judge_line(digest, batch))
        # The first reply is kept, both here and when the file is read.
        self.recording.judge_replies.setdefault(digest, records_of(batch)[0])

    def _identify(self, example: Example) -> tuple[str, str, Example]:
        question, recording = example.question, self.recording
        digest = digest_of(self._config.request(question))
        # A repeated question is a vote of its own, with samples of its own.
        id = name = question.id or f"q-{digest[:12]}"
        while id in self._given:
            self._seen[name] += 1
            id = f"{name}#{self._seen[name] + 1}"
        self._given[id] = question.id
        if recording.runs.get(id) and recording.digests.get(id, digest) != digest:
            raise InputError(
                f"The question {id!r} has changed since it was recorded in {self._path}: its text, "
                "context, options, images or instruction. Give it a new id, or use a new file."
            )
        return id, digest, example

    def _add(self, id: str, digest: str, example: Example, *, keep_gold: bool) -> Question:
        recording, known = self.recording, self.recording.examples.get(id)
        answer = self._with_recorded_judge(example.question.answer or self._config.answer)
        question = dataclasses.replace(example.question, id=id, answer=answer)
        self._asked[id] = question
        labelled = Example(question, example.gold or (known.gold if known and keep_gold else ()))
        if not known or recording.digests[id] != digest or _grading_changed(labelled, known):
            self._write(file_format.question_line(labelled, digest))
        recording.runs.setdefault(id, {})
        if self._retain:
            recording.add_question(labelled)
            recording.digests[id] = digest
        return question

    def _write(self, line: dict[str, Any]) -> None:
        if self._journal is not None:
            self._journal.append(line)

    def _with_recorded_judge(self, answer: AnswerType[Any]) -> AnswerType[Any]:
        if answer.judge_model is None:
            return answer
        judge = self._config.judge(answer)
        return with_judge(answer, RecordingBackend(judge, judge.name, self, True))


class _RecordedJob(BulkJob):
    """Records a bulk job. Its Results keep the caller's ids, not the recording's."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder.config())
        self._recorder = recorder

    def prepare(self, item: Any) -> Question:
        return self._recorder.register(Example(as_question(item)))

    def finish(self, question: Question, outcome: Outcome) -> Outcome:
        self._recorder.release(question.id)
        if isinstance(outcome, Exception):
            return outcome
        return outcome.model_copy(update={"id": self._recorder.given_id(question.id)})


@contextmanager
def recorded(config: Config, path: FilePath) -> Iterator[BulkJob]:
    """Yield a bulk job that draws through the recording at `path`."""
    with closing(Journal(path)) as journal:
        yield _RecordedJob(Recorder(config, journal.found, path, journal, retain=False))


def _grading_changed(new: Example, old: Example) -> bool:
    answers = new.question.answer, old.question.answer
    first, second = (answer and describe_answer(answer) for answer in answers)
    # A type that is the user's own code was not rebuilt from the file.
    return new.gold != old.gold or (second is not None and first != second)


def _judge_of(config: Config) -> Backend[Any] | None:
    return None if config.answer.judge_model is None else config.judge(config.answer)


def _settings_of(config: Config) -> dict[str, Any]:
    """Return the settings that affect a sample. The strategy only picks which ones are drawn."""
    judge = _judge_of(config)
    backends = [*zip(config.names, config.models, strict=True), ("the judge", judge)]
    chosen = {
        "models": list(config.names),
        "reasoning": config.reasoning,
        "max_tokens": config.max_tokens,
        "seed": config.seed,
        "answer": describe_answer(config.answer),
        "judge": judge and judge.name,
        "instruction": config.answer.instruct(reasoning=config.reasoning, grounded=False),
        "sampling": {
            f"{setting} of {name}": value
            for name, backend in backends
            if backend is not None
            for setting, value in sampling_of(backend).items()
        },
    }
    return dict(json.loads(json.dumps(chosen, default=str)))


def _hints(config: Config) -> dict[str, Any]:
    """Return details for replay costs and recommended code. They may change between runs."""
    judge, named = _judge_of(config), zip(config.names, config.models, strict=True)
    return {
        "specs": [spec_of(model) for model in config.models],
        "judge_spec": judge and spec_of(judge),
        "own_server": any(model.for_recording().own_server for model in config.models),
        "prompt_once": [name for name, model in named if model.for_recording().prompt_once],
    }


def _check_same(found: dict[str, Any], wanted: dict[str, Any], path: FilePath | None) -> None:
    pairs = {name: (found.get(name), now) for name, now in wanted.items() if name != "sampling"}
    # The sampling settings are optional in a file.
    if (old := found.get("sampling")) is not None:
        new = wanted["sampling"]
        pairs |= {name: (old.get(name), new.get(name)) for name in old | new}
    for name, (was, now) in pairs.items():
        if was != now:
            raise ConfigError(
                f"The recording {path} was made with other settings: {name} was {was!r:.120}, "
                f"and is now {now!r:.120}. Use the same settings, or record to a new file."
            )


def with_judge(answer: AnswerType[Any], judge: Backend[Any] | None) -> AnswerType[Any]:
    changed = copy.copy(answer)
    changed.judge_model = judge
    return changed
