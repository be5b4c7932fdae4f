"""Reading all of a question's samples, and comparing them with its gold answers.

Both go through the question's answer type, so "0.5" is as right as "1/2" exactly when the two
would be one candidate in a vote.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.answers.choice import Choice
from votive.answers.grouping import Consult, Grouping
from votive.answers.semantic import Semantic
from votive.answers.text import Text
from votive.backends.base import Request
from votive.errors import VotiveError
from votive.message import Message
from votive.question import Question
from votive.recording.recording import Cell, Example, Recording, as_text, digest_of
from votive.result import Result
from votive.sample import Caveat, Sample

UNREADABLE = -1

Judge = Callable[[Consult], str | None]


@dataclass(frozen=True)
class Graded:
    """One question's samples as class numbers, which count up from 0."""

    classes: dict[Cell, dict[int, int]]
    """By cell and position, in the order of position."""
    answers: list[Any]
    """One answer of each class."""
    correct: frozenset[int] | None
    """The classes that equal a gold answer; None if there is no gold."""
    replies: dict[Hashable, int]
    warnings: Sequence[Caveat]

    def class_of(self, result: Result[Any]) -> int:
        """The class of a replayed vote's leading candidate."""
        winner = result.winner
        return UNREADABLE if winner is None else self.replies.get(_reply(winner), UNREADABLE)


class _Special(str):
    """An answer that the answer type does not group: a tool call, or "not in the context"."""


_DECLINED = _Special(NOT_IN_CONTEXT)


def answer_type(example: Example) -> AnswerType[Any]:
    if example.question.answer is None:
        raise VotiveError(
            f"The answer type of the question {example.question.id!r} is code that a recording "
            "cannot hold. Give it again: answer=... in Python, or --schema MODULE:CLASS on the "
            "command line."
        )
    return example.question.answer


def gold_values(example: Example) -> list[Any]:
    """The gold answers as the answer type would give them. An unreadable one is an error."""
    answer = answer_type(example)
    return [_gold_value(gold, answer) for gold in example.gold]


def grade(recording: Recording, id: str, judge: Judge | None = None) -> Graded:
    """Sort a question's samples into classes. By default `judge` is the recorded one."""
    example, runs = recording.examples[id], recording.runs[id]
    answer, judge = answer_type(example), judge or recorded_judge(recording)
    # The order is fixed, as a judge's recorded replies are found by what it was asked.
    keys: dict[Cell, dict[int, Hashable]] = {}
    distinct: dict[Hashable, Sample[Any]] = {}
    for cell in sorted(runs):
        keys[cell] = by_position = {}
        for position, take in sorted(runs[cell].items()):
            by_position[position] = key = _reply(take.sample)
            distinct.setdefault(key, take.sample)
    grounded = example.question.has_context
    known: dict[Any, Any] = recording.readings.get(id, {})
    read = {
        key: known[key] if key in known else _read(sample, answer, grounded)
        for key, sample in distinct.items()
    }
    readable = {key: value for key, value in read.items() if value is not None}
    grouping = answer.grouping(example.question.text)
    numbers: dict[Hashable, int] = {}
    replies, answers = dict.fromkeys(read, UNREADABLE), list[Any]()
    groups = _group(grouping, list(readable.values()), judge)
    for (key, value), group in zip(readable.items(), groups, strict=True):
        if group not in numbers:
            numbers[group] = len(answers)
            answers.append(value)
        replies[key] = numbers[group]
    golds = _group(grouping, gold_values(example), judge)
    return Graded(
        classes={cell: {p: replies[key] for p, key in run.items()} for cell, run in keys.items()},
        answers=answers,
        correct=frozenset(numbers[g] for g in golds if g in numbers) if example.gold else None,
        replies=replies,
        warnings=grouping.warnings(),
    )


def is_correct(recording: Recording, id: str, result: Result[Any]) -> bool | None:
    """Whether a Result's leading candidate is a gold answer; None if there is no gold."""
    example = recording.examples[id]
    if not example.gold:
        return None
    answer = answer_type(example)
    if not groups_by_key(answer):
        graded = grade(recording, id)
        return graded.class_of(result) in (graded.correct or ())
    # Equal keys need no other sample, which spares reading them all.
    value = result.winner and _read(result.winner, answer, example.question.has_context)
    if value is None:
        return False
    given, *golds = _group(answer.grouping(""), [value, *gold_values(example)], lambda step: None)
    return given in golds


def stored_reading(sample: Sample[Any], question: Question) -> str | float | bool | None:
    """A plain reply's answer as JSON holds it; False where it has to be read again."""
    if question.answer is None or _reply(sample) != sample.text:
        return False
    value = _read(sample, question.answer, question.has_context)
    if isinstance(value, _Special):
        return False
    if value is not None and isinstance(question.answer, Choice):
        return as_text(value)
    plain = type(value) in (str, type(None)) or (type(value) in (int, float) and abs(value) < 1e300)
    return value if plain else False


def groups_by_key(answer: AnswerType[Any]) -> bool:
    return type(answer).grouping in (AnswerType.grouping, Text.grouping)


def judge_request(step: Consult) -> Request:
    return Request((Message("user", step.prompt),), max_tokens=step.max_tokens, purpose="judge")


def recorded_judge(recording: Recording) -> Judge:
    def judge(step: Consult) -> str | None:
        take = recording.rulings.get(digest_of(judge_request(step)))
        return None if take is None or take.sample.cut_off else take.sample.text

    return judge


def _reply(sample: Sample[Any]) -> Hashable:
    """Samples for which this is equal are read alike."""
    if sample.cut_off or sample.refused or sample.tool_calls or sample.probabilities:
        return sample.text, sample.cut_off, sample.refused, _calls(sample), _top_label(sample)
    return sample.text


def _calls(sample: Sample[Any]) -> str:
    calls = [{"name": call.name, "arguments": call.arguments} for call in sample.tool_calls]
    return json.dumps(calls, sort_keys=True, default=str)


def _top_label(sample: Sample[Any]) -> str | None:
    scores = sample.probabilities or {}
    return max(scores, key=scores.__getitem__, default=None)


def _read(sample: Sample[Any], answer: AnswerType[Any], grounded: bool) -> Any:
    if sample.probabilities:
        return answer.labels.get(_top_label(sample) or "")
    if sample.tool_calls:
        return None if sample.cut_off else _Special(_calls(sample))
    try:
        return _DECLINED if grounded and answer.declines(sample) else answer.read_sample(sample)
    except Exception:  # as in a vote, a reader that fails makes the reply unreadable
        return None


def _group(grouping: Grouping[Any], values: Sequence[Any], judge: Judge) -> list[Hashable]:
    plain = [value for value in values if not isinstance(value, _Special)]
    groups: list[int] = []
    steps, outcome = grouping.add(plain), None
    while plain:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            groups = end.value
            break
        outcome = None
        if isinstance(step, Consult):
            outcome = judge(step)
        else:
            with suppress(Exception):
                outcome = step.work()
    rest = iter(groups)
    return [value if isinstance(value, _Special) else next(rest) for value in values]


def _gold_value(gold: str, answer: AnswerType[Any]) -> Any:
    if gold == NOT_IN_CONTEXT:
        return _DECLINED
    if type(answer) in (Text, Semantic):
        return gold
    for option in answer.labels.values():
        if as_text(option) == gold:
            return option
    if gold in answer.labels:
        return answer.labels[gold]
    for reply in (f"Answer: {gold}", gold):
        with suppress(Exception):
            if (value := answer.read(reply)) is not None:
                return value
    raise VotiveError(
        f"The gold answer {gold!r:.80} cannot be read as a {type(answer).__name__} answer."
    )
