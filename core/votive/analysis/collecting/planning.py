"""How many samples an evaluation will draw, worked out before any is.

A vote's samples are a set of places: a cell and a position. Strategies share the places that they
have in common, and one that reacts to its votes may take any of several paths.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from votive.analysis.comparing.contenders import Contender
from votive.engine.rounds import run_on_classes
from votive.recording.contents import Run, SampleKey, sample_key
from votive.recording.grading import UNREADABLE
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.votes import Order, Votes

Path = frozenset[tuple[SampleKey, int]]

# A vote at its shortest and at its longest: unanimous, tied throughout, and unreadable.
_EXTREMES: tuple[Callable[[int], int], ...] = (lambda i: 0, lambda i: i % 2, lambda i: UNREADABLE)


@dataclass(frozen=True)
class Plan:
    """What an evaluation has still to draw: from `least` to `most` samples, as the votes go."""

    questions: int
    labelled: int
    recorded: int
    """Samples of these questions that the recording holds already."""
    least: int
    most: int
    by_temperature: dict[float, int]
    """The samples that make up `least`."""
    other_temperatures: list[float]
    """Those at which the rest may be drawn."""
    judged: bool = False
    """Whether a judge's requests may come on top."""

    def __str__(self) -> str:
        text = f"{self.questions:,} questions, {self.labelled:,} with a gold answer. "
        if self.recorded:
            text += f"{self.recorded:,} samples are recorded already. "
        if not self.most:
            return text + "Nothing is left to draw."
        sure = ", ".join(f"{n:,} at temperature {t:g}" for t, n in self.by_temperature.items())
        text += f"To draw: {self.least:,} samples" + (f" ({sure})" if sure else "")
        if self.most > self.least:
            temperatures = ", ".join(f"{t:g}" for t in self.other_temperatures)
            text += (
                f", and as the votes go up to {self.most - self.least:,} more "
                f"(at {temperatures}), so at most {self.most:,}"
            )
        return text + (". The judge's requests come on top." if self.judged else ".")


class SampleNeeds:
    """The places that one question may need. `scorers` are the models that can score options."""

    def __init__(self, contenders: Sequence[Contender], scorers: Iterable[str] = ()) -> None:
        families: dict[str, set[Path]] = defaultdict(set)
        self._sure: Path = frozenset()
        for contender in contenders:
            paths = set(_paths(contender, set(scorers)))
            self._sure |= frozenset.intersection(*paths)
            families[_family(contender)] |= paths
        self._families = [{path - self._sure for path in paths} for paths in families.values()]
        self._maybe: Path = frozenset().union(*itertools.chain(*self._families))

    def beyond(self, runs: Mapping[SampleKey, Run]) -> tuple[Counter[float], int, set[float]]:
        """By temperature, the samples that `runs` surely lack; the most that may follow; and at
        which temperatures."""
        held = {(key, position) for key, run in runs.items() for position in run}
        sure = Counter(key.temperature for key, _ in self._sure - held)
        maybe = self._maybe - held
        more = sum(max(len(path - held) for path in paths) for paths in self._families)
        return sure, min(more, len(maybe)), {key.temperature for key, _ in maybe}


def _family(contender: Contender) -> str:
    """Entries that differ only in their stop rule walk the same path, one further than another."""
    strategy = contender.strategy
    if dataclasses.is_dataclass(strategy) and getattr(strategy, "stop", None):
        strategy = dataclasses.replace(strategy, stop=None)
    return f"{strategy.describe()} {contender.models} {contender.reasoning}"


def _paths(contender: Contender, scorers: set[str]) -> Iterator[Path]:
    if isinstance(contender.strategy, AdaptiveTemperature):
        yield from _adaptive_paths(contender, contender.strategy)
        return
    scorable = frozenset(i for i, model in enumerate(contender.models) if model in scorers)
    for answer in _EXTREMES:
        yield _walk(contender, answer, scorable)


def _walk(contender: Contender, answer: Callable[[int], int], scorable: frozenset[int]) -> Path:
    places: list[tuple[SampleKey, int]] = []

    def draw(order: Order, position: int) -> list[int]:
        key = sample_key(
            contender.models[order.model], order.temperature, contender.reasoning, order.scored
        )
        before = len(places)
        places.extend((key, position + i) for i in range(order.n))
        return [0] if order.scored else [answer(i) for i in range(before, len(places))]

    run_on_classes(contender.strategy, Votes(contender.models, scorable=scorable), draw)
    return frozenset(places)


def _adaptive_paths(contender: Contender, strategy: AdaptiveTemperature) -> Iterator[Path]:
    ends, (lowest, highest) = strategy.phase_ends, strategy.clamp
    for moves in itertools.product((-1, 0, 1) if ends[0] else (0,), repeat=2):
        temperature, places = strategy.start, set[tuple[SampleKey, int]]()
        for move, begin, end in zip((0, *moves), (0, *ends), ends, strict=False):
            temperature = min(max(temperature + move * strategy.step, lowest), highest)
            keys = [
                sample_key(model, temperature, contender.reasoning) for model in contender.models
            ]
            places.update(itertools.product(keys, range(begin, end)))
            if strategy.stop is not None and places:
                yield frozenset(places)
        yield frozenset(places)
