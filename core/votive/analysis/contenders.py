"""Choose the strategies to compare."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from votive.errors import ConfigError
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import DEFAULT_TEMPERATURE, Strategy
from votive.strategies.entropy import EntropySelection
from votive.strategies.majority import MajorityVote
from votive.strategies.stopping import Lead

ThresholdN = Literal["drawn", "budget"]


@dataclass(frozen=True)
class Contender:
    """Names a strategy to compare, with its models and its prompt style."""

    strategy: Strategy
    models: tuple[str, ...]
    reasoning: bool


def given_contenders(
    strategies: Strategy | Iterable[Strategy], models: Sequence[str], reasoning: bool
) -> list[Contender]:
    listed = list(strategies) if isinstance(strategies, Iterable) else [strategies]
    if not listed or not all(isinstance(strategy, Strategy) for strategy in listed):
        raise ConfigError(
            f"strategies must be a list such as [MajorityVote(8)], not {strategies!r:.80}."
        )
    return distinct(Contender(strategy, tuple(models), reasoning) for strategy in listed)


def usual_contenders(
    models: Sequence[str],
    reasoning: bool,
    samples: int | None = None,
    temperature: float | None = None,
    threshold_n: ThresholdN = "drawn",
) -> list[Contender]:
    """Return the default strategies to compare. All but the adaptive ones share their samples."""
    base = DEFAULT_TEMPERATURE if temperature is None else temperature
    one = len(models) == 1
    default = AdaptiveTemperature.samples if one else EntropySelection.samples
    full = MajorityVote(default if samples is None else samples, base)
    n = full.samples
    strategies: list[Strategy] = []
    if one:
        strategies += [MajorityVote(few, base) for few in (5,) if few < n]
        strategies += [full, *(MajorityVote(n, base, Lead(k)) for k in (2, 4) if k < n)]
        lowest, highest = AdaptiveTemperature.clamp
        if n > 5 and lowest <= base <= highest:
            strategies += [
                AdaptiveTemperature(n, base, stop, threshold_n=threshold_n)
                for stop in (None, Lead(4))
            ]
        return given_contenders(strategies, models, reasoning)
    stops = (None, Lead(2 * len(models))) if n > 2 else (None,)
    strategies += [MajorityVote(1, base), *(MajorityVote(n, base, stop) for stop in stops)]
    strategies += [EntropySelection(n, base, stop) for stop in stops if n > 1]
    alone = [Contender(full, (model,), reasoning) for model in models]
    return alone + given_contenders(strategies, models, reasoning)


def with_other_prompt(contenders: Sequence[Contender], *, every: bool) -> list[Contender]:
    """Add copies with the other prompt style. Adaptive strategies are copied only if `every`."""
    others = (
        dataclasses.replace(contender, reasoning=not contender.reasoning)
        for contender in contenders
        if every or not isinstance(contender.strategy, AdaptiveTemperature)
    )
    return [*contenders, *others]


def distinct(contenders: Iterable[Contender]) -> list[Contender]:
    found: list[Contender] = []
    for contender in contenders:
        if contender not in found:
            found.append(contender)
    return found


def prompt_name(reasoning: bool) -> str:
    return "reasoning" if reasoning else "direct"
