"""Define the strategy flags and `--json`, and build a strategy from them."""

from __future__ import annotations

import dataclasses
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from typer import Option

import votive
from votive.errors import ConfigError
from votive.strategies.base import Strategy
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


Samples = Annotated[
    int | None, Option("--samples", "-n", help="Maximum samples per model; for routed, in all.")
]
Temperature = Annotated[
    float | None,
    Option("--temperature", help="Sampling temperature; for adaptive, the initial one."),
]
Stop = Annotated[
    str | None, Option("--stop", metavar="RULE", help="Stop early: lead:K, beta:LEVEL or none.")
]
Weights = Annotated[
    Path | None,
    Option("--weights", metavar="FILE", help="Weights for --strategy weighted or routed."),
]
Threshold = Annotated[
    ThresholdN | None,
    Option("--threshold-n", help="For adaptive: the n of its threshold; drawn by default."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def make_stop(rule: str) -> StopRule | None:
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


def make_strategy(
    name: str | None,
    models: int,
    *,
    samples: int | None = None,
    temperature: float | None = None,
    stop: str | None = None,
    weights: Path | None = None,
    probabilities: bool = False,
) -> Strategy:
    """Build the named strategy, or else the Voter's default, with the given settings."""
    given: dict[str, Any] = {"samples": samples, "temperature": temperature}
    settings = {key: value for key, value in given.items() if value is not None}
    if stop is not None:
        settings["stop"] = make_stop(stop)
    if name is None and weights:
        from votive.strategies.model_weights import saved_kind

        name = saved_kind(weights)
    elif name is None and (models > 1 or probabilities):
        name = "entropy"
    elif name is None:
        name, settings = "adaptive", {"stop": votive.Lead(4)} | settings
    if bool(weights) != (name in ("weighted", "routed")):
        wanting = "weighted or routed" if weights else name
        raise ConfigError(f"--strategy {wanting} and --weights FILE go together.")
    if probabilities and name != "entropy":
        raise ConfigError("--probabilities goes with --strategy entropy.")
    match name:
        case "adaptive":
            if "temperature" in settings:
                settings["start"] = settings.pop("temperature")
            return votive.AdaptiveTemperature(**settings)
        case "majority":
            return votive.MajorityVote(**settings)
        case "entropy":
            return votive.EntropySelection(**settings, probabilities=probabilities)
        case "cascade":
            return votive.Cascade(**settings)
        case "weighted" if weights:
            return dataclasses.replace(votive.WeightedVote.load(weights), **settings)
        case "routed" if weights:
            return dataclasses.replace(votive.RoutedVote.load(weights), **settings)
    raise ConfigError(f"Unknown strategy {name!r}. Choose from {', '.join(StrategyName)}.")


def with_threshold_n(strategy: Strategy, threshold_n: ThresholdN | None) -> Strategy:
    """Apply `--threshold-n` to an adaptive strategy, and leave any other as it is."""
    if threshold_n is None or not isinstance(strategy, votive.AdaptiveTemperature):
        return strategy
    return dataclasses.replace(strategy, threshold_n=threshold_n.value)


def adjusted(strategy: S, samples: int | None, temperature: float | None, stop: str | None) -> S:
    """Return a saved Voter's strategy with the settings that flags give."""
    heat = "start" if isinstance(strategy, votive.AdaptiveTemperature) else "temperature"
    given = {"samples": samples, heat: temperature}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if stop is not None:
        changes["stop"] = make_stop(stop)
    changed: S = dataclasses.replace(cast(Any, strategy), **changes)
    return changed
