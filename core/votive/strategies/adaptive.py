"""Adaptive-temperature self-consistency (Li et al., "Revisiting Self-Consistency from Dynamic
Distributional Alignment Perspective on Answer Aggregation").

A high temperature gives the better majority in the limit, but needs more samples. So after each of
the first two phases, compare the margin (v1 - v2) / n with 1.16 / sqrt(n), the threshold of a
one-sided z-test at 5%: a close vote lowers the temperature, and a clear one raises it.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from votive.errors import ConfigError
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Votes
from votive.strategies.stopping import StopRule, check_settings, reason_to_stop
from votive.support.checks import check_number

_FIRST_PHASE = 5
_Z_THRESHOLD = 1.16


@dataclass(frozen=True)
class AdaptiveTemperature(Strategy):
    """Takes a majority vote in three phases, adjusting the temperature from `start` by the margin.

    The temperature moves by `step` within `clamp`, unless the margin is within `dead_zone` of the
    threshold. The threshold's n is the samples `"drawn"` so far, or the whole `"budget"`.
    `stop` is checked between phases, so a question takes at most three rounds.
    """

    samples: int = 20
    start: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None
    _: KW_ONLY
    step: float = 0.1
    dead_zone: float = 0.05
    clamp: tuple[float, float] = (0.1, 1.0)
    threshold_n: Literal["drawn", "budget"] = "drawn"

    def __post_init__(self) -> None:
        check_settings(self)
        check_number("step", self.step)
        check_number("dead_zone", self.dead_zone)
        if not isinstance(self.clamp, tuple | list) or len(self.clamp) != 2:
            raise ConfigError(f"clamp must be a (lowest, highest) pair, not {self.clamp!r}.")
        lowest, highest = self.clamp
        check_number("The lower end of clamp", lowest)
        check_number("The upper end of clamp", highest, least=lowest)
        check_number("start, which must lie within clamp,", self.start, least=lowest, most=highest)
        object.__setattr__(self, "clamp", (float(lowest), float(highest)))
        if self.threshold_n not in ("drawn", "budget"):
            raise ConfigError(f"threshold_n must be 'drawn' or 'budget', not {self.threshold_n!r}.")

    @property
    def phase_ends(self) -> tuple[int, int, int]:
        """Return each model's total number of samples at the end of each phase."""
        half = self.samples // 2
        return min(_FIRST_PHASE, half), half, self.samples

    def next_round(self, votes: Votes) -> list[Order] | str:
        live = votes.live
        drawn = max(map(votes.ordered, live), default=self.samples)
        if reason := reason_to_stop(self.stop, votes, (self.samples - drawn) * len(live)):
            return reason
        temperature = votes.rounds[-1][0].temperature if votes.rounds else self.start
        # An empty second phase ends where the first does, and its update still applies.
        for _ in range(self.phase_ends.count(drawn)):
            temperature = self._update(temperature, votes)
        end = next(end for end in self.phase_ends if end > drawn)
        return [Order(model, end - drawn, temperature) for model in live]

    def direction(self, margin: float, n: int) -> int:
        """Return +1 to raise the temperature, -1 to lower it, or 0 within the dead zone."""
        excess = round(margin - _Z_THRESHOLD / math.sqrt(n), 9)
        return (excess > self.dead_zone) - (excess < -self.dead_zone)

    def _update(self, temperature: float, votes: Votes) -> float:
        if not votes.ballots:
            return temperature
        n = len(votes.ballots) if self.threshold_n == "drawn" else self.budget(len(votes.models))
        moved = round(temperature + self.step * self.direction(votes.margin, n), 9)
        return min(max(moved, self.clamp[0]), self.clamp[1])
