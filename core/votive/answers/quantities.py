"""Keep a number's unit while votes are counted, and group numbers by unit and tolerance."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from votive.answers.grouping import Grouping, Steps
from votive.parsing.units import Unit


class _Int(int):
    unit: Unit


class _Float(float):
    unit: Unit


def with_unit(number: int | float, unit: Unit) -> int | float:
    """Return a number that behaves like `number` and, if a unit is stated, carries it."""
    if not any(unit):
        return number
    carrier = _Int(number) if isinstance(number, int) else _Float(number)
    carrier.unit = unit
    return carrier


def without_unit(answer: Any) -> Any:
    """Return a number as a plain int or float, and any other answer as it is."""
    return answer.real if isinstance(answer, _Int | _Float) else answer


@dataclass
class _Class:
    key: Hashable
    least: Fraction
    most: Fraction
    unit: Unit


class QuantityGrouping(Grouping[int | float]):
    """Puts a number in the first class in which it agrees with every member.

    A number without a unit agrees with any unit. A class spans at most `tolerance`, so a chain of
    near numbers cannot join two distant ones.
    """

    def __init__(self, key: Callable[[int | float], Hashable], tolerance: float) -> None:
        super().__init__(key)
        self._tolerance = Fraction(str(tolerance))
        self._found: list[_Class] = []

    def add(self, answers: Sequence[int | float]) -> Steps:
        yield from ()
        numbers = []
        for answer in answers:
            if (key := self._key(answer)) not in self._classes:
                self._classes[key] = self._place(answer)
            numbers.append(self._classes[key])
        return numbers

    def _place(self, answer: int | float) -> int:
        plain, unit = without_unit(answer), getattr(answer, "unit", Unit())
        key = self._key(plain)
        value = Fraction(str(plain)) if self._tolerance else Fraction(0)
        for number, found in enumerate(self._found):
            least, most = min(found.least, value), max(found.most, value)
            near = self._tolerance and most - least <= self._tolerance
            if (near or key == found.key) and (shared := found.unit.shared_with(unit)) is not None:
                self._found[number] = _Class(found.key, least, most, shared)
                return number
        self._found.append(_Class(key, value, value, unit))
        return len(self._found) - 1
