"""Self-consistency, the two papers' refinements of it, and the defaults among them.

Reasoning goes wrong in many ways and right in one, so the commonest answer of several samples is
right more often than one sample is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from votive.errors import ConfigError
from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Verdict, Votes
from votive.strategies.stopping import Lead, StopRule, check_settings, equal_round, reason_to_stop
from votive.support.checks import check_number


@dataclass(frozen=True)
class MajorityVote(Strategy):
    """Draws up to `samples` from each model at one temperature, and picks the most common answer.

    With `stop`, each round asks for the fewest samples that could end the vote.
    """

    samples: int = 16
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None

    def __post_init__(self) -> None:
        check_settings(self)

    def next_round(self, votes: Votes) -> list[Order] | str:
        return equal_round(votes, self.samples, self.temperature, self.stop)


@dataclass(frozen=True)
class OneByOne(Strategy):
    """Draws up to `samples` in all, one a round, from each model in turn, to be checked."""

    samples: int

    def next_round(self, votes: Votes) -> list[Order] | str:
        drawn, live = len(votes.rounds), list(votes.live)
        if drawn == self.samples:
            return "budget"
        return [Order(live[drawn % len(live)], 1, DEFAULT_TEMPERATURE)]


_FIRST_PHASE = 5
_Z_THRESHOLD = 1.16


@dataclass(frozen=True)
class AdaptiveTemperature(Strategy):
    """Takes a majority vote in three phases, adjusting the temperature from `start` by the margin.

    The temperature moves by `step` within `clamp`, unless the margin is within `dead_zone` of the
    threshold. The threshold's n is the samples `"drawn"` so far, or the whole `"budget"`.
    `stop` is checked between phases, so a question takes at most three rounds.

    From Li et al., "Revisiting Self-Consistency from Dynamic Distributional Alignment Perspective
    on Answer Aggregation". A high temperature gives the better majority in the limit, but needs
    more samples. So after each of the first two phases, compare the margin (v1 - v2) / n with
    1.16 / sqrt(n), the threshold of a one-sided z-test at 5%: a close vote lowers the temperature,
    and a clear one raises it.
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


@dataclass(frozen=True)
class EntropySelection(Strategy):
    """Draws up to `samples` from each model, and picks the answer of the most consistent one.

    Equal entropies go to the answer with the most votes over all models, then to that drawn first.
    `stop` looks at all models' votes together. With `probabilities`, a model that can score the
    options of a `Choice` does that in one request, in place of its samples. With `majority_wins`,
    an answer with over half of all samples wins, so one model that is sure and wrong cannot.

    This is ETTC (Tong et al., "Diversity Matters: Revisiting Test-Time Compute in Vision-Language
    Models"). With equal votes, weak models that share an error outvote a strong one. A model tends
    to be right where it agrees with itself, so for each question trust the model whose answers have
    the least normalised entropy, H = -sum p log p / log K.
    """

    samples: int = 16
    temperature: float = DEFAULT_TEMPERATURE
    stop: StopRule | None = None
    _: KW_ONLY
    probabilities: bool = False
    majority_wins: bool = False

    def __post_init__(self) -> None:
        check_settings(self)

    def next_round(self, votes: Votes) -> list[Order] | str:
        if self.probabilities and votes.scorable and not votes.rounds:
            return [Order(m, 1, 1.0, scored=True) for m in votes.live if m in votes.scorable]
        scored = {ballot.model for ballot in votes.ballots if ballot.probabilities}
        sampled = [model for model in votes.live if model not in scored]
        # A scored model has no vote counts, so a stop rule cannot apply.
        stop = None if scored else self.stop
        winner = self.verdict(votes).choice if stop and votes.confident and votes.counts else None
        return equal_round(votes, self.samples, self.temperature, stop, sampled, winner=winner)

    def verdict(self, votes: Votes) -> Verdict:
        shares = [_shares(votes, model) for model in range(len(votes.models))]
        scored = {ballot.model for ballot in votes.ballots if ballot.probabilities}
        # A scored model stands for the votes that its samples would be expected to give.
        sizes = [self.samples if m in scored else votes.ordered(m) for m in range(len(shares))]
        pooled: dict[int, float] = defaultdict(float, dict.fromkeys(votes.counts, 0.0))
        for share, size in zip(shares, sizes, strict=True):
            for choice, part in share.items():
                pooled[choice] += part * size
        rank = {choice: index for index, choice in enumerate(pooled)}
        samples = self.samples * len(scored) + sum(
            len(votes.of(m)) for m in range(len(shares)) if m not in scored
        )
        over_half = {choice for choice in votes.counts if round(2 * pooled[choice], 9) > samples}
        entropies = [entropy(votes, model, share) for model, share in enumerate(shares)]
        _, _, _, choice, model = min(
            (entropies[model], -round(pooled[choice], 9), rank[choice], choice, model)
            for model, share in enumerate(shares)
            for choice, part in share.items()
            if part == max(share.values()) and choice in votes.counts
            if choice in over_half or not (over_half and self.majority_wins)
        )
        if not scored:
            return Verdict(choice, model)
        rival = max((part for other, part in pooled.items() if other != choice), default=0.0)
        return Verdict(choice, model, (pooled[choice], rival, samples))


def entropy(votes: Votes, model: int, by_class: dict[int, float] | None = None) -> float:
    """Return a model's normalised entropy: 0 if its samples agree, 1 if they are evenly spread.

    A sample that was unreadable or lost counts against its model; otherwise one good sample in
    sixteen would look certain. With K options it is spread evenly over them. For open answers it is
    a class by itself, and K is the number of samples. `by_class` saves counting its shares again.
    """
    shares = list((by_class or _shares(votes, model)).values())
    if not shares:
        return 1.0
    unread = max(0.0, 1 - math.fsum(shares))
    if votes.options:
        classes = max(votes.options, len(shares))
        shares += [0.0] * (classes - len(shares))
        shares = [share + unread / classes for share in shares]
    else:
        classes = votes.ordered(model)
        shares += [1 / classes] * round(unread * classes)
    if classes < 2:
        return 0.0
    nats = -math.fsum(share * math.log(share) for share in shares if share > 0)
    # Rounded, so that entropies which are equal on paper compare as equal.
    return min(1.0, max(0.0, round(nats / math.log(classes), 9)))


def _shares(votes: Votes, model: int) -> dict[int, float]:
    """Return each class's share of all samples requested from a model, readable or not."""
    counts: dict[int, int] = defaultdict(int)
    for ballot in votes.of(model):
        if ballot.probabilities:
            return dict(ballot.probabilities)
        if ballot.choice is not None:
            counts[ballot.choice] += 1
    return {choice: count / votes.ordered(model) for choice, count in counts.items()}


DEFAULT_FOR_SEVERAL = EntropySelection(stop=Lead(8), majority_wins=True)


def first_default(models: int, checks_claims: bool) -> Strategy:
    """Return the default up to 0.2.0, with which stored recordings and calibrations were made."""
    if checks_claims:
        return MajorityVote(-(-5 // models))
    return AdaptiveTemperature(20, stop=Lead(4)) if models == 1 else EntropySelection()
