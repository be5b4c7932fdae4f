"""Check, save and load the model weights that WeightedVote and RoutedVote share."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

from votive.errors import ConfigError, FileError, VotiveError
from votive.sample import Frozen
from votive.strategies.base import DEFAULT_TEMPERATURE, MAX_SAMPLES, Strategy, Votes
from votive.strategies.stopping import BetaPosterior, Lead, StopRule, check_stop
from votive.support.checks import check_count, check_number, make_plain
from votive.support.files import load_json, save_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelWeights(Strategy):
    """A strategy that has a weight for each model. Only the ratios of the weights matter."""

    kind: ClassVar[str]
    """The strategy's name in a weights file."""

    weights: Mapping[str, float] = field(hash=False)
    samples: int = 16
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        make_plain(self)
        if not isinstance(self.weights, Mapping) or not all(
            isinstance(name, str) for name in self.weights
        ):
            raise ConfigError(
                f"weights must map each model's name to a number, not {self.weights!r:.80}. "
                f"{type(self).__name__}.fit(results, gold) finds them."
            )
        for name, weight in self.weights.items():
            check_number(f"The weight of {name!r}", weight)
        if not any(self.weights.values()):
            raise ConfigError("At least one model needs a weight above 0.")
        # Sorted floats, so that equal weights always have one description.
        weights = {name: float(self.weights[name]) for name in sorted(self.weights)}
        object.__setattr__(self, "weights", weights)
        check_count("samples", self.samples, most=MAX_SAMPLES)
        check_number("temperature", self.temperature)
        check_stop(self.stop)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. From another strategy's file, take only the weights."""
        saved = _read(path)
        try:
            if saved.strategy != cls.kind:
                return cls(saved.weights)
            return cls(saved.weights, saved.samples, saved.temperature, _rule(saved.stop))
        except VotiveError as error:
            raise FileError(f"The weights file {os.fspath(path)!r} is damaged. {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights and the other settings as JSON."""
        saved = _Saved(
            weights=dict(self.weights),
            samples=self.samples,
            temperature=self.temperature,
            stop=_saved_rule(self.stop),
            strategy=self.kind,
        )
        save_json(path, "weights", FORMAT_VERSION, saved)

    def stake(self, votes: Votes, model: int) -> float:
        weight = self.weights[votes.models[model]]
        heard = (self.weights[votes.models[ballot.model]] for ballot in votes.ballots)
        return weight / max(weight, *heard)

    def check(self, models: Sequence[str]) -> None:
        if missing := [name for name in models if name not in self.weights]:
            raise ConfigError(
                f"{type(self).__name__} has weights for {list(self.weights)}, but none for "
                f"{missing}. Use the same models, or fit the weights again."
            )
        if not any(self.weights[name] for name in models):
            raise ConfigError(f"All of {list(models)} have the weight 0, so none would be asked.")


def saved_kind(path: str | os.PathLike[str]) -> str:
    """Return the `kind` of the strategy that wrote a weights file."""
    return _read(path).strategy


def _read(path: str | os.PathLike[str]) -> _Saved:
    return load_json(path, "weights", FORMAT_VERSION, _Saved)


class _Saved(Frozen):
    weights: dict[str, float]
    samples: int
    temperature: float
    stop: dict[str, int | float] | None
    strategy: str = "weighted"


def _saved_rule(stop: StopRule | None) -> dict[str, int | float] | None:
    if type(stop) is Lead:
        return {"lead": stop.k}
    if type(stop) is BetaPosterior:
        return {"beta": stop.level}
    if stop is not None:
        raise ConfigError(
            f"Only Lead and BetaPosterior can be saved, not {stop!r}. Save the weights without "
            "it, and add it after loading with dataclasses.replace(weights, stop=...)."
        )
    return None


def _rule(saved: dict[str, int | float] | None) -> StopRule | None:
    match saved:
        case None:
            return None
        case {"lead": k} if k % 1 == 0:
            return Lead(int(k))
        case {"beta": level}:
            return BetaPosterior(level)
    raise FileError(f"Its stop rule, {saved!r:.80}, is neither a lead nor a beta.")
