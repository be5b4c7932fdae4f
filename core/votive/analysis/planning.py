"""Estimate how many samples an evaluation will draw, and what they will cost, before it starts.

Each sample is identified by a key and a position, and a path is the set that one vote draws.
Strategies share common samples, and one that reacts to its votes may take any of several paths.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from votive.analysis.runs import Contender
from votive.analysis.tables import dollars
from votive.engine.config import Config
from votive.engine.rounds import run_on_classes
from votive.sample import Usage
from votive.storage.grading import UNREADABLE
from votive.storage.recording import RecordedSample, Recording, Run, SampleKey, sample_key
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Order, Votes

Path = frozenset[tuple[SampleKey, int]]

# Nothing tells a reply's length in advance. These are typical with and without reasoning.
_REASONED_TOKENS, _BARE_TOKENS, _OBJECT_TOKENS = 200, 10, 80
# A vote at its shortest and at its longest: unanimous, tied throughout, and unreadable.
_EXTREMES: tuple[Callable[[int], int], ...] = (lambda i: 0, lambda i: i % 2, lambda i: UNREADABLE)


@dataclass(frozen=True)
class Plan:
    """Counts the samples left to draw: from `least` to `most`, depending on the votes."""

    questions: int
    labelled: int
    recorded: int
    """The number of samples of these questions that are already recorded."""
    least: int
    most: int
    by_temperature: dict[float, int]
    """The `least` samples, by temperature."""
    other_temperatures: list[float]
    """The temperatures at which further samples may be drawn."""
    judged: bool = False
    """True if a judge may make further requests."""
    least_cost: float | None = None
    most_cost: float | None = None
    """Estimates in dollars for `least` and `most`; None if a price is unknown."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = f"{self.questions:,} questions, {self.labelled:,} with a gold answer. "
        if self.recorded:
            text += f"{self.recorded:,} samples are recorded already. "
        if not self.most:
            return " ".join([text + "Nothing is left to draw.", *self.notes])
        sure = ", ".join(f"{n:,} at temperature {t:g}" for t, n in self.by_temperature.items())
        text += f"To draw: {self.least:,} samples" + (f" ({sure})" if sure else "")
        if self.most > self.least:
            temperatures = ", ".join(f"{t:g}" for t in self.other_temperatures)
            text += (
                f", and as the votes go up to {self.most - self.least:,} more "
                f"(at {temperatures}), so at most {self.most:,}"
            )
        if self.least_cost is not None and self.most_cost:
            amounts = dict.fromkeys(map(dollars, (self.least_cost, self.most_cost)))
            text += f". That costs about {' to '.join(amounts)}"
        text += ". The judge's requests come on top." if self.judged else "."
        return " ".join([text, *self.notes])


class SampleNeeds:
    """Lists the samples that one question may need. `scorers` are models that can score options."""

    def __init__(self, contenders: Sequence[Contender], scorers: Iterable[str] = ()) -> None:
        families: dict[str, set[Path]] = defaultdict(set)
        self._sure: Path = frozenset()
        for contender in contenders:
            paths = set(_paths(contender, set(scorers)))
            self._sure |= frozenset.intersection(*paths)
            families[_family(contender)] |= paths
        self._families = [{path - self._sure for path in paths} for paths in families.values()]
        self._maybe: Path = frozenset().union(*itertools.chain(*self._families))

    def beyond(
        self, runs: Mapping[SampleKey, Run]
    ) -> tuple[Counter[SampleKey], int, set[SampleKey]]:
        """Count what `runs` lack: certain samples by key, the most further ones, and their keys."""
        held = {(key, position) for key, run in runs.items() for position in run}
        sure = Counter(key for key, _ in self._sure - held)
        maybe = self._maybe - held
        more = sum(max(len(path - held) for path in paths) for paths in self._families)
        return sure, min(more, len(maybe)), {key for key, _ in maybe}


def _family(contender: Contender) -> str:
    """Name a contender without its stop rule, which only changes how far it follows a path."""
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
    drawn: list[tuple[SampleKey, int]] = []

    def draw(order: Order, position: int) -> list[int]:
        key = sample_key(
            contender.models[order.model], order.temperature, contender.reasoning, order.scored
        )
        before = len(drawn)
        drawn.extend((key, position + i) for i in range(order.n))
        return [0] if order.scored else [answer(i) for i in range(before, len(drawn))]

    run_on_classes(contender.strategy, Votes(contender.models, scorable=scorable), draw)
    return frozenset(drawn)


def _adaptive_paths(contender: Contender, strategy: AdaptiveTemperature) -> Iterator[Path]:
    ends, (lowest, highest) = strategy.phase_ends, strategy.clamp
    for moves in itertools.product((-1, 0, 1) if ends[0] else (0,), repeat=2):
        temperature, drawn = strategy.start, set[tuple[SampleKey, int]]()
        for move, begin, end in zip((0, *moves), (0, *ends), ends, strict=False):
            temperature = min(max(temperature + move * strategy.step, lowest), highest)
            keys = [
                sample_key(model, temperature, contender.reasoning) for model in contender.models
            ]
            drawn.update(itertools.product(keys, range(begin, end)))
            if strategy.stop is not None and drawn:
                yield frozenset(drawn)
        yield frozenset(drawn)


def assumed_reply_tokens(config: Config, reasoning: bool) -> int:
    tokens = _OBJECT_TOKENS if config.answer.schema else _BARE_TOKENS
    tokens += _REASONED_TOKENS if reasoning else 0
    return min(tokens, config.max_tokens or tokens)


class Estimator:
    """Prices samples by the lengths of those that are recorded, or else by assumed lengths."""

    def __init__(self, recording: Recording, config: Config) -> None:
        self._config = config
        self._models = models = dict(zip(config.names, config.models, strict=True))
        self._prices = {name: recording.price(name) for name in models}
        self._once = recording.settings.get("prompt_once", ())
        records: dict[tuple[str, bool], list[RecordedSample]] = defaultdict(list)
        for runs in recording.runs.values():
            for key, run in runs.items():
                if not key.scored:
                    records[key.model, key.reasoning] += run.values()
        self._lengths = {
            pair: (
                fmean(record.prompt.input_tokens for record in own),
                fmean(record.output_tokens for record in own),
            )
            for pair, own in records.items()
            if own
        }
        self._assumed: set[int] = set()

    @property
    def priced(self) -> bool:
        return None not in self._prices.values()

    def notes(self) -> list[str]:
        """Say what the estimates so far have assumed."""
        if not (self._assumed and self.priced):
            return []
        lengths = " or ".join(map(str, sorted(self._assumed)))
        return [
            f"The cost assumes replies of {lengths} tokens, and no images. A model that thinks "
            "may write far more: record a few questions first, and their lengths are used."
        ]

    def cost(
        self, key: SampleKey, samples: int, prompt_tokens: Callable[[], int], rounds: int = 1
    ) -> float:
        """Return the dollars of `samples` of one question, without any discount for caching."""
        price = self._prices[key.model]
        if price is None or not samples or not (price.input or price.output):
            return 0.0
        prompt, reply = self._lengths.get((key.model, key.reasoning), (0, 0))
        if key.scored:
            reply = 1
        elif not reply:
            self._assumed.add(reply := assumed_reply_tokens(self._config, key.reasoning))
        requests = max(-(-samples // (self._models[key.model].max_n or samples)), rounds)
        prompts = 1 if key.model in self._once else min(requests, samples)
        usage = Usage(
            input_tokens=round((prompt or prompt_tokens()) * prompts),
            output_tokens=round(reply * samples),
        )
        return price.cost_of(usage)
