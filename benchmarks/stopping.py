"""What stop rules save and lose against a vote of 40 samples, through the real Voter."""

from collections import defaultdict

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import data_parser, load_pool
from votive import AdaptiveTemperature, BetaPosterior, Lead, MajorityVote
from votive.analysis import replay

# Small pools are shuffled more often, as each pool counts equally in the mean.
DRAWS = {"aime2024": 14, "aime2025": 14, "gpqa_diamond": 4, "math500": 1, "exams_nine_models": 5}
STRATEGIES = {
    "all 40": MajorityVote(40),
    "BetaPosterior(0.95)": MajorityVote(40, stop=BetaPosterior(0.95)),
    "Lead(4)": MajorityVote(40, stop=Lead(4)),
    "Lead(3)": MajorityVote(40, stop=Lead(3)),
    "Lead(2)": MajorityVote(40, stop=Lead(2)),
    # Most pools hold one temperature, so the default strategy must not move its own.
    "the default": AdaptiveTemperature(20, stop=Lead(4), step=0),
}
RIGHT, SAMPLES, ROUNDS, REQUESTS, CONFIDENCE = range(5)


def measure(data, name):
    """By strategy, an array of (model and draw, question, figure)."""
    pool, runs = load_pool(data, name, merge=(0.4, 1.0)), defaultdict(list)
    for model in pool.models:
        for seed in range(DRAWS[name]):
            for label, strategy in STRATEGIES.items():
                votes = zip(*replay(pool, strategy, models=[model], seed=seed), strict=True)
                runs[label].append(
                    [
                        (right, len(r.samples), len(r.rounds), r.usage.requests, r.confidence)
                        for r, right in votes
                    ]
                )
    return {label: np.array(figures, float) for label, figures in runs.items()}


def report(pools):
    rows = []
    for label in STRATEGIES:
        means = np.mean([pool[label].mean((0, 1)) for pool in pools.values()], axis=0)
        lost = [100 * (p["all 40"] - p[label])[..., RIGHT].mean(0) for p in pools.values()]
        rounds = np.concatenate([pool[label][..., ROUNDS].ravel() for pool in pools.values()])
        gpqa = pools["gpqa_diamond"][label].reshape(-1, 5)
        rows.append(
            (
                label,
                *(f"{means[figure]:.2f}" for figure in (SAMPLES, REQUESTS, ROUNDS)),
                int(rounds.max()),
                mean_with_interval(lost),
                f"{roc_auc_score(gpqa[:, RIGHT], gpqa[:, CONFIDENCE]):.2f}",
            )
        )
    header = ("stop", "samples", "requests", "rounds", "most rounds", "points lost", "AUROC, gpqa")
    print_table(header, rows)


if __name__ == "__main__":
    data = data_parser(__doc__).parse_args().data
    report({name: measure(data, name) for name in DRAWS})
