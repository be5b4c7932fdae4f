"""Which strategies a comparison holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from votive.errors import VotiveError
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import DEFAULT_TEMPERATURE, Strategy
from votive.strategies.entropy import EntropySelection
from votive.strategies.majority import MajorityVote
from votive.strategies.stopping import Lead


@dataclass(frozen=True)
class Entry:
    """A strategy on some of the models, with one of the two prompts."""

    strategy: Strategy
    models: tuple[str, ...]
    reasoning: bool


def given_entries(
    strategies: Strategy | Iterable[Strategy], models: Sequence[str], reasoning: bool
) -> list[Entry]:
    listed = list(strategies) if isinstance(strategies, Iterable) else [strategies]
    if not listed or not all(isinstance(strategy, Strategy) for strategy in listed):
        raise VotiveError(
            f"strategies must be a list such as [MajorityVote(8)], not {strategies!r:.80}."
        )
    return distinct(Entry(strategy, tuple(models), reasoning) for strategy in listed)


def usual_entries(
    models: Sequence[str],
    reasoning: bool,
    samples: int | None = None,
    temperature: float | None = None,
) -> list[Entry]:
    """The strategies worth a look. All but the adaptive ones share one set of samples."""
    heat = DEFAULT_TEMPERATURE if temperature is None else temperature
    one = len(models) == 1
    default = AdaptiveTemperature.samples if one else EntropySelection.samples
    full = MajorityVote(default if samples is None else samples, heat)
    n = full.samples
    strategies: list[Strategy] = []
    if one:
        strategies += [MajorityVote(few, heat) for few in (5,) if few < n]
        strategies += [full, *(MajorityVote(n, heat, Lead(k)) for k in (2, 4) if k < n)]
        lowest, highest = AdaptiveTemperature.clamp
        if n > 5 and lowest <= heat <= highest:
            strategies += [AdaptiveTemperature(n, heat, stop) for stop in (None, Lead(4))]
        return given_entries(strategies, models, reasoning)
    stops = (None, Lead(2 * len(models))) if n > 2 else (None,)
    strategies += [MajorityVote(1, heat), *(MajorityVote(n, heat, stop) for stop in stops)]
    strategies += [EntropySelection(n, heat, stop) for stop in stops if n > 1]
    alone = [Entry(full, (model,), reasoning) for model in models]
    return alone + given_entries(strategies, models, reasoning)


def with_other_prompt(entries: Sequence[Entry], *, every: bool) -> list[Entry]:
    """Also with the other prompt: `every` entry, or those that keep to one temperature."""
    others = (
        dataclasses.replace(entry, reasoning=not entry.reasoning)
        for entry in entries
        if every or not isinstance(entry.strategy, AdaptiveTemperature)
    )
    return [*entries, *others]


def distinct(entries: Iterable[Entry]) -> list[Entry]:
    found: list[Entry] = []
    for entry in entries:
        if entry not in found:
            found.append(entry)
    return found


def prompt_name(reasoning: bool) -> str:
    return "reasoning" if reasoning else "direct"
