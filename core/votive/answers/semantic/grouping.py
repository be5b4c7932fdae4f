"""One question's classes of answers with the same meaning, whoever the judge is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Sequence
from functools import partial
from typing import Any

from votive.answers.grouping import Compute, Consult, Grouping, Steps
from votive.answers.semantic.contradictions import Facts
from votive.sample import Caveat

MAX_CHARACTERS = 4000
"""A longer answer is not judged: cutting it short could hide the very difference."""

Judging = Generator[Consult | Compute, Any, None]
Fits = Callable[[str, Sequence[str], str], bool]


class MeaningGrouping(Grouping[str], ABC):
    """Matching texts share a class at once. A judge places the rest, within the exact checks."""

    def __init__(self, key: Callable[[str], Hashable], question: str) -> None:
        super().__init__(key)
        self._question = question
        self._members: list[list[str]] = []
        self._facts: dict[str, Facts] = {}
        self._caveats: dict[str, Caveat] = {}

    def add(self, answers: Sequence[str]) -> Steps:
        keys = [self._key(answer) for answer in answers]
        fresh: dict[Hashable, str] = {}
        for key, answer in zip(keys, answers, strict=True):
            if key not in self._classes:
                fresh.setdefault(key, answer)
        # Brief answers go first, as the fuller ones are more like them than like each other.
        judged = sorted((a for a in fresh.values() if len(a) <= MAX_CHARACTERS), key=len)
        self._facts |= {answer: Facts(answer) for answer in judged}
        yield from self._place(judged)
        for key, answer in fresh.items():
            if key not in self._classes:
                self._join(answer, None)
        if len(self._facts) < len(self._classes) > 1:
            self._warn(
                "too_long_to_judge",
                f"Answers of over {MAX_CHARACTERS:,} characters were compared by their text alone, "
                "so the confidence may be too low. Ask for a closing 'Answer:' line.",
            )
        return [self._classes[key] for key in keys]

    def warnings(self) -> Sequence[Caveat]:
        return tuple(self._caveats.values())

    @abstractmethod
    def _place(self, answers: Sequence[str]) -> Judging:
        """`_join` each of these distinct answers. Any that is left gets a class of its own."""

    def _join(self, answer: str, number: int | None) -> None:
        if number is None:
            number = len(self._members)
            self._members.append([])
        self._members[number].append(answer)
        self._classes[self._key(answer)] = number

    def _open_to(self, answer: str) -> list[int]:
        """The classes in which `answer` contradicts no member."""
        return [
            number
            for number, members in enumerate(self._members)
            if all(self._compatible(answer, member) for member in members)
        ]

    def _compatible(self, first: str, second: str) -> bool:
        return second in self._facts and not self._facts[first].conflicts_with(self._facts[second])

    def _speakers(self, number: int) -> list[str]:
        """A class's briefest member and its fullest.

        The briefest alone could be vague enough to join rivals: "Smith" fits both John and James.
        """
        members = self._members[number]
        return list(dict.fromkeys((min(members, key=len), max(members, key=len))))

    def _warn(self, code: str, message: str) -> None:
        self._caveats.setdefault(code, Caveat(code=code, message=message))

    def _judge_failed(self, how: str, advice: str = "", *, code: str = "judge_failed") -> None:
        effect = "Answers in different words were counted apart, so the confidence may be too low."
        self._warn(code, f"The judge {how}. {effect} {advice}".strip())


class PairwiseGrouping(MeaningGrouping):
    """For a judge on this machine: `fits(question, speakers of a class, answer)`."""

    def __init__(self, key: Callable[[str], Hashable], question: str, fits: Fits) -> None:
        super().__init__(key, question)
        self._fits = fits

    def _place(self, answers: Sequence[str]) -> Judging:
        for answer in answers:
            if "judge_failed" in self._caveats:
                return
            # The class with the most wordings is the likeliest, and each try costs a model run.
            numbers = sorted(self._open_to(answer), key=lambda n: -len(self._members[n]))
            home = None
            for number in numbers:
                verdict = yield Compute(partial(self._try, self._speakers(number), answer))
                if not isinstance(verdict, bool):
                    self._judge_failed(verdict or "did not finish in time")
                    return
                if verdict:
                    home = number
                    break
            self._join(answer, home)

    def _try(self, speakers: Sequence[str], answer: str) -> bool | str:
        """The verdict, or how the judge failed."""
        try:
            return self._fits(self._question, speakers, answer)
        except Exception as error:
            return f"raised {type(error).__name__}: {str(error).rstrip('.'):.300}"
