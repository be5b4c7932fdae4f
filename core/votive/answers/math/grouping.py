"""Group one question's answers by mathematical value, within a time limit."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

from votive.answers.grouping import Grouping, Steps
from votive.answers.math import process
from votive.answers.math.notation import Formula, formula, spelling
from votive.judging import Compute
from votive.sample import Caveat

# Comparisons faster than this do not count towards the timeout, however many there are.
_FREE_SECONDS = 0.5
_EFFECT = "so equal answers may have been counted apart."


class ValueGrouping(Grouping[str]):
    """Puts an answer in the first class in which it equals every member.

    One member is not enough, as equality here is not transitive: 3 equals both x = 3 and y = 3.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__(spelling)
        self._timeout = self._seconds_left = timeout
        self._members: list[list[Formula]] = []
        self._worker_usable = True
        self._caveats: dict[str, Caveat] = {}

    def add(self, answers: Sequence[str]) -> Steps:
        keys = [self._key(answer) for answer in answers]
        for key, answer in zip(keys, answers, strict=True):
            if key not in self._classes:
                new = formula(answer)
                equal = yield from self._equal_to(new)
                matches = (
                    n for n, members in enumerate(self._members) if equal.issuperset(members)
                )
                number = self._classes[key] = next(matches, len(self._members))
                if number == len(self._members):
                    self._members.append([])
                self._members[number].append(new)
        return [self._classes[key] for key in keys]

    def warnings(self) -> Sequence[Caveat]:
        return tuple(self._caveats.values())

    def _equal_to(self, new: Formula) -> Generator[Compute, Any, set[Formula]]:
        others = [
            member
            for members in self._members
            for member in members
            if new.latex and member.latex and len({new.unit, member.unit} - {None}) < 2
        ]
        equal, undecided = set(), []
        for other in others:
            if other.latex == new.latex or None not in (new.decimal, other.decimal):
                equal |= {other} if other.decimal == new.decimal else set()
            else:
                undecided.append(other)
        if self._seconds_left > 0:
            equal |= yield from self._compare_in_worker(new, undecided, self._seconds_left)
        # Once the time is spent, nothing that could hang is tried again.
        if self._seconds_left <= 0 and new.is_cheap:
            cheap = [other for other in undecided if other.is_cheap]
            equal |= yield from self._compare_in_worker(new, cheap, max(self._timeout, 5))
        return equal

    def _compare_in_worker(
        self, new: Formula, others: list[Formula], seconds: float
    ) -> Generator[Compute, Any, set[Formula]]:
        if not others or not self._worker_usable:
            return set()
        latexes = [other.latex or "" for other in others]
        report = yield Compute(partial(process.compare, new.latex or "", latexes, seconds))
        if not isinstance(report, process.Report):
            self._worker_usable = False
            self._warn("math_failed", report or "The comparison did not finish in time")
            return set()
        if report.equal is None:
            self._worker_usable = self._seconds_left > 0
            self._seconds_left = 0
        elif report.seconds > _FREE_SECONDS:
            self._seconds_left -= report.seconds
        if self._seconds_left <= 0:
            self._warn("math_timeout", f"Comparing the answers took over {self._timeout:g} seconds")
        if report.too_large:
            self._warn("math_too_large", "An answer was too large to evaluate")
        return {others[at] for at in report.equal or ()}

    def _warn(self, code: str, what: str) -> None:
        self._caveats.setdefault(code, Caveat(code=code, message=f"{what}, {_EFFECT}"))
