"""Run a strategy over all the questions of a recording."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from votive.answers.base import AnswerType
from votive.answers.semantic import Semantic
from votive.question import Question
from votive.result import Result
from votive.storage.contents import FilePath
from votive.storage.grading import answer_type, is_correct
from votive.storage.recorder import with_judge
from votive.storage.recording import Recording, as_recording
from votive.storage.replay_backend import ReplayBackend
from votive.strategies.base import Strategy
from votive.voter import Voter


class Replayed(NamedTuple):
    results: list[Result[Any]]
    correct: list[bool | None]
    """True where a Result's leading candidate is right; None for a question without gold."""


def replay(
    recording: Recording | FilePath,
    strategy: Strategy | None = None,
    *,
    models: Sequence[str] | None = None,
    seed: int | None = None,
    replace: bool = False,
    answer: AnswerType[Any] | None = None,
    **settings: Any,
) -> Replayed:
    """Run the real Voter on every recorded question, with all the `models` or those named.

    `seed` and `replace` are those of `ReplayBackend`; other `settings` go to the Voter.
    """
    recording = as_recording(recording, answer)
    voter = replaying_voter(recording, strategy, models, seed=seed, replace=replace, **settings)
    results = [voter.ask(question) for question in offline(recording)]
    pairs = zip(recording.examples, results, strict=True)
    return Replayed(results, [is_correct(recording, id, result) for id, result in pairs])


def replaying_voter(
    recording: Recording,
    strategy: Strategy | None,
    models: Sequence[str] | None = None,
    *,
    seed: int | None = None,
    replace: bool = False,
    reasoning: bool | None = None,
    **settings: Any,
) -> Voter:
    names = [models] if isinstance(models, str) else models or recording.models
    backends = [
        ReplayBackend(recording, name, seed=seed, replace=replace, reasoning=reasoning)
        for name in names
    ]
    return Voter(backends, strategy=strategy, **settings)


def offline(recording: Recording) -> Iterator[Question]:
    """Yield the questions, with a live judge replaced by the recorded one, at its own price."""
    judge = None
    if name := recording.settings.get("judge"):
        judge = ReplayBackend(recording, recording.models[0])
        judge.name, judge.price = name, recording.price(name)
    for example in recording.examples.values():
        answer = answer_type(example)
        if answer.judge_model is None and not (judge and isinstance(answer, Semantic)):
            yield example.question
        else:
            yield dataclasses.replace(example.question, answer=with_judge(answer, judge))
