"""Entropy selection, or ETTC (Tong et al., "Diversity Matters: Revisiting Test-Time Compute in
Vision-Language Models").

With equal votes, weak models that share an error outvote a strong one. A model tends to be right
where it agrees with itself, so for each question trust the model whose answers have the least
normalised entropy, H = -sum p log p / log K.

A sample that was unreadable or lost counts against its model; otherwise one good sample in sixteen
would look certain. With K options it is spread evenly over them. For open answers it is a class by
itself, and K is the number of samples.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass

from votive.strategies.base import DEFAULT_TEMPERATURE, Order, Strategy, Verdict, Votes
from votive.strategies.stopping import StopRule, check_settings, equal_round


@dataclass(frozen=True)
class EntropySelection(Strategy):
    """Draws up to `samples` from each model, and picks the answer of the most consistent one.

    Equal entropies go to the answer with the most votes over all models, then to that drawn first.
    `stop` looks at all models' votes together. With `probabilities`, a model that can score the
    options of a `Choice` does that in one request, in place of its samples. With `majority_wins`,
    an answer with over half of all samples wins, so one model that is sure and wrong cannot.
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
        entropies = [_entropy(share, votes, model) for model, share in enumerate(shares)]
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


def entropy(votes: Votes, model: int) -> float:
    """Return a model's normalised entropy: 0 if its samples agree, 1 if they are evenly spread."""
    return _entropy(_shares(votes, model), votes, model)


def _entropy(by_class: dict[int, float], votes: Votes, model: int) -> float:
    shares = list(by_class.values())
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
