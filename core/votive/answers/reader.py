"""Read one question's samples and sort them into classes of equal answers.

Live votes and recordings both use this reader, so they always agree. Besides the answer type's
classes there is one for "the context does not say", and one for each distinct set of tool calls.
"""

from __future__ import annotations

import json
from collections.abc import Generator, Hashable, Sequence
from typing import Any, Literal, NamedTuple

from votive.answers.base import AnswerType
from votive.answers.grouping import Compute, Consult
from votive.result import Candidate
from votive.sample import Caveat, Sample


class Parsed(NamedTuple):
    """The content of one reply, before it is compared with any other."""

    kind: Literal["answer", "tool_calls", "not_in_context", "unreadable"]
    value: Any = None

    @classmethod
    def of_answer(cls, value: Any) -> Parsed:
        """Wrap an answer type's value, where None means unreadable."""
        return cls("unreadable") if value is None else cls("answer", value)


class Reading(NamedTuple):
    """One sample's class and answer. Both are None if it is unreadable."""

    choice: int | None
    answer: Any
    probabilities: dict[int, float] | None = None
    """The probability of each class, for a sample that scored the options."""


class Reader:
    """Class numbers count up from 0 and keep their meaning as more samples are added."""

    def __init__(self, answer: AnswerType[Any], question: str, *, grounded: bool) -> None:
        self._type = answer
        self._grounded = grounded
        self._grouping = answer.grouping(question)
        self._classes: dict[Hashable, int] = {}
        self._error: Exception | None = None
        self.firsts: list[Parsed] = []
        """The first reply of each class, by class number."""

    def read(
        self, samples: Sequence[Sample[Any]]
    ) -> Generator[Consult | Compute, Any, list[Reading]]:
        """Parse and classify a round of samples."""
        parsed = [self.parse(sample) for sample in samples]
        options = self._type.labels if any(s.probabilities for s in samples) else {}
        choices = yield from self.classify([*parsed, *map(Parsed.of_answer, options.values())])
        by_label = dict(zip(options, choices[len(parsed) :], strict=True))
        readings = []
        for sample, reply, choice in zip(samples, parsed, choices, strict=False):
            scores = {
                option: probability
                for label, probability in (sample.probabilities or {}).items()
                if (option := by_label.get(label)) is not None and probability > 0
            }
            readings.append(
                Reading(choice, None if choice is None else reply.value, scores or None)
            )
        return readings

    def parse(self, sample: Sample[Any]) -> Parsed:
        """Read one sample. If the answer type raises, the sample is unreadable."""
        if sample.probabilities:
            scores, options = sample.probabilities, self._type.labels
            scored = [label for label in options if scores.get(label, 0) > 0]
            return Parsed.of_answer(
                options[max(scored, key=scores.__getitem__)] if scored else None
            )
        if sample.tool_calls:
            calls = [{"name": call.name, "arguments": call.arguments} for call in sample.tool_calls]
            return Parsed("unreadable") if sample.cut_off else Parsed("tool_calls", calls)
        try:
            if self._grounded and self._type.declines(sample):
                return Parsed("not_in_context")
            return Parsed.of_answer(self._type.read_sample(sample))
        except Exception as error:  # a user's reader must not lose the samples that were paid for
            self._error = error
            return Parsed("unreadable")

    def classify(
        self, replies: Sequence[Parsed]
    ) -> Generator[Consult | Compute, Any, list[int | None]]:
        """Give each reply its class number, or None if it is unreadable."""
        groups = iter((yield from self._group([r.value for r in replies if r.kind == "answer"])))
        choices: list[int | None] = []
        for reply in replies:
            key = next(groups) if reply.kind == "answer" else _key(reply)
            if key is not None and key not in self._classes:
                self._classes[key] = len(self.firsts)
                self.firsts.append(reply)
            choices.append(self._classes.get(key))
        return choices

    def candidate(self, choice: int, votes: int) -> Candidate[Any]:
        kind, value = self.firsts[choice]
        return Candidate(answer=value, votes=votes, not_in_context=kind == "not_in_context")

    def warnings(self) -> list[Caveat]:
        found = list(self._grouping.warnings())
        if self._error is not None:
            message = f"The answer type raised {self._error!r}; such replies are unreadable."
            found.append(Caveat(code="reader_failed", message=message))
        return found

    def _group(self, answers: list[Any]) -> Generator[Consult | Compute, Any, Sequence[int | None]]:
        """Give each answer its group, or None if a user's `key` raises on it."""
        try:
            return (yield from self._grouping.add(answers)) if answers else ()
        except Exception as error:
            self._error = error
        if len(answers) == 1:
            return [None]
        groups: list[int | None] = []
        for answer in answers:
            groups += yield from self._group([answer])
        return groups


def _key(reply: Parsed) -> Hashable | None:
    if reply.kind == "tool_calls":
        calls = (json.dumps(_canonical(c), sort_keys=True, default=str) for c in reply.value)
        return (reply.kind, *sorted(calls))
    return None if reply.kind == "unreadable" else (reply.kind,)


def _canonical(value: Any) -> Any:
    """JSON does not tell 2.0 from 2, so neither does a vote on arguments."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case dict():
            return {str(key): _canonical(item) for key, item in value.items()}
        case list() | tuple():
            return [_canonical(item) for item in value]
    return value
