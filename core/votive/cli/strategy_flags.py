"""Define the flags that choose a strategy, and build it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from typer import Option

import votive
from votive.cli.flags import flag_words
from votive.errors import ConfigError
from votive.strategies.base import Strategy
from votive.strategies.defaults import DEFAULT_FOR_SEVERAL
from votive.strategies.stopping import StopRule

S = TypeVar("S", bound=Strategy)


class StrategyName(StrEnum):
    adaptive = "adaptive"
    majority = "majority"
    entropy = "entropy"
    cascade = "cascade"
    weighted = "weighted"
    routed = "routed"


class ThresholdN(StrEnum):
    drawn = "drawn"
    budget = "budget"


Threshold = Annotated[
    ThresholdN | None, Option(help="For adaptive: the n of its threshold; drawn by default.")
]


@dataclass(frozen=True)
class StrategySettings:
    """The flags that tune a strategy, whichever it is."""

    PANEL = "The vote"

    samples: Annotated[
        int | None,
        Option("--samples", "-n", metavar="N", help="Most samples per model; for routed, in all."),
    ] = None
    temperature: Annotated[
        float | None,
        Option(metavar="T", help="Sampling temperature; for adaptive, the initial one."),
    ] = None
    stop: Annotated[
        str | None, Option(metavar="RULE", help="Stop early: lead:K, beta:LEVEL or none.")
    ] = None
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="Weights for --strategy weighted or routed.")
    ] = None
    probabilities: Annotated[
        bool, Option("--probabilities", help="Score the options in one request per model.")
    ] = False

    def make(self, name: str | None, models: int) -> Strategy:
        """Build the named strategy, or else the Voter's default, with these settings."""
        if name is None and self.weights:
            from votive.strategies.weighted import saved_kind

            name = saved_kind(self.weights)
        elif name is None and self.probabilities:
            name = "entropy"
        elif name is None and models > 1:
            return self.applied_to(DEFAULT_FOR_SEVERAL)
        if bool(self.weights) != (name in ("weighted", "routed")):
            wanting = "weighted or routed" if self.weights else name
            raise ConfigError(f"--strategy {wanting} and --weights FILE go together.")
        if self.probabilities and name != "entropy":
            raise ConfigError("--probabilities goes with --strategy entropy.")
        if self.weights:
            kind = votive.WeightedVote if name == "weighted" else votive.RoutedVote
            return self.applied_to(kind.load(self.weights))
        if name is None or name == "adaptive":
            stop: dict[str, Any] = {} if name else {"stop": votive.Lead(4)}
            return votive.AdaptiveTemperature(**stop | self._settings("start"))
        if name == "entropy":
            return votive.EntropySelection(**self._settings(), probabilities=self.probabilities)
        return (votive.Cascade if name == "cascade" else votive.MajorityVote)(**self._settings())

    def applied_to(self, strategy: S) -> S:
        """Return a saved strategy with the settings that flags give."""
        heat = "start" if isinstance(strategy, votive.AdaptiveTemperature) else "temperature"
        return cast(S, replace(cast(Any, strategy), **self._settings(heat)))

    def _settings(self, heat: str = "temperature") -> dict[str, Any]:
        given = {"samples": self.samples, heat: self.temperature}
        settings = {name: value for name, value in given.items() if value is not None}
        return settings if self.stop is None else {**settings, "stop": _stop_rule(self.stop)}


@dataclass(frozen=True)
class StrategyFlags(StrategySettings):
    """The flags of a command that uses one strategy."""

    strategy: Annotated[
        StrategyName | None,
        Option(help="By default adaptive; for several models, entropy that yields to a majority."),
    ] = None
    threshold_n: Threshold = None

    @property
    def names_strategy(self) -> bool:
        return bool(self.strategy or self.weights or self.probabilities)

    @property
    def changes_strategy(self) -> bool:
        return self.names_strategy or bool(self._settings())

    def strategy_words(self) -> list[str]:
        """Write these flags again, for another command that must use the same strategy."""
        names = ("strategy", *(field.name for field in fields(StrategyFlags)))
        return flag_words({name: getattr(self, name) for name in names})


def with_threshold_n(strategy: Strategy, threshold_n: ThresholdN | None) -> Strategy:
    """Apply `--threshold-n` to an adaptive strategy, and leave any other as it is."""
    if threshold_n is None or not isinstance(strategy, votive.AdaptiveTemperature):
        return strategy
    return replace(strategy, threshold_n=threshold_n.value)


def _stop_rule(rule: str) -> StopRule | None:
    try:
        match rule.lower().split(":"):
            case ["none"]:
                return None
            case ["lead", k]:
                return votive.Lead(int(k))
            case ["beta"]:
                return votive.BetaPosterior()
            case ["beta", level]:
                return votive.BetaPosterior(float(level))
    except ValueError:
        pass
    raise ConfigError(f"Unknown stop rule {rule!r}. Write lead:4, beta:0.95 or none.")
