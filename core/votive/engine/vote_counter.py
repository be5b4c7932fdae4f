"""Reading each sample and counting it for a class."""

from __future__ import annotations

import json
from collections.abc import Generator, Hashable, Sequence
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.grouping import Compute, Consult
from votive.question import Question
from votive.result import Candidate
from votive.sample import Caveat, Sample
from votive.strategies.votes import Ballot

_NOT_IN_CONTEXT = ("not_in_context",)


class BallotBox:
    """Three parallel lists, in the order of request: the samples, their answers, their ballots.

    Besides the answer type's classes there is one for "the context does not say", and one for each
    distinct set of tool calls.
    """

    def __init__(self, question: Question, answer: AnswerType[Any]) -> None:
        self.samples: list[Sample[Any]] = []
        self.answers: list[Any] = []
        self.ballots: list[Ballot] = []
        self._type = answer
        self._grounded = question.has_context
        self._grouping = answer.grouping(question.text)
        self._classes: dict[Hashable, int] = {}
        self._values: dict[int, Any] = {}
        self._reader_error: Exception | None = None

    def count(
        self, drawn: Sequence[tuple[int, Sample[Any]]], round_number: int
    ) -> Generator[Consult | Compute, Any, None]:
        """Add a round's samples, each given with the index of its model."""
        read = [self._read(sample) for _, sample in drawn]
        options = self._type.labels if any(s.probabilities for _, s in drawn) else {}
        plain = [answer for key, answer in read if key is None and answer is not None]
        groups = iter((yield from self._group([*plain, *options.values()])))
        choices = [
            self._class(next(groups) if key is None and answer is not None else key, answer)
            for key, answer in read
        ]
        by_label = {
            label: choice
            for label, option in options.items()
            if (choice := self._class(next(groups), option)) is not None
        }
        for (model, sample), (_, answer), choice in zip(drawn, read, choices, strict=True):
            scores = {
                by_label[label]: probability
                for label, probability in (sample.probabilities or {}).items()
                if label in by_label and probability > 0
            }
            self.samples.append(sample)
            self.answers.append(None if choice is None else answer)
            self.ballots.append(
                Ballot(model, choice, round_number, sample.output_tokens, scores or None)
            )

    def candidate(self, choice: int, votes: int) -> Candidate[Any]:
        declined = choice == self._classes.get(_NOT_IN_CONTEXT)
        return Candidate(answer=self._values[choice], votes=votes, not_in_context=declined)

    def warnings(self) -> list[Caveat]:
        found = list(self._grouping.warnings())
        if self._reader_error is not None:
            message = f"The answer type raised {self._reader_error!r}; such replies are unreadable."
            found.append(Caveat(code="reader_failed", message=message))
        return found

    def _group(self, answers: list[Any]) -> Generator[Consult | Compute, Any, Sequence[int | None]]:
        """Each answer's group; None for one on which a user's `key` raises."""
        try:
            return (yield from self._grouping.add(answers)) if answers else ()
        except Exception as error:
            self._reader_error = error
        if len(answers) == 1:
            return [None]
        groups: list[int | None] = []
        for answer in answers:
            groups += yield from self._group([answer])
        return groups

    def _class(self, key: Hashable | None, value: Any) -> int | None:
        if key is None:
            return None
        choice = self._classes.setdefault(key, len(self._classes))
        self._values.setdefault(choice, value)
        return choice

    def _read(self, sample: Sample[Any]) -> tuple[Hashable | None, Any]:
        """The sample's answer, with its class's key unless the answer type decides that."""
        if sample.probabilities:
            scores, options = sample.probabilities, self._type.labels
            scored = [label for label in options if scores.get(label, 0) > 0]
            return None, options[max(scored, key=scores.__getitem__)] if scored else None
        if sample.tool_calls:
            if sample.cut_off:
                return None, None
            calls = [{"name": call.name, "arguments": call.arguments} for call in sample.tool_calls]
            key = sorted(json.dumps(_canonical(c), sort_keys=True, default=str) for c in calls)
            return ("tools", *key), calls
        try:
            if self._grounded and self._type.declines(sample):
                return _NOT_IN_CONTEXT, None
            return None, self._type.read_sample(sample)
        except Exception as error:  # a user's reader must not lose the samples that were paid for
            self._reader_error = error
            return None, None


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
