"""What the safe defaults cost on public samples, through the real Voter.

An abstention counts as a wrong answer here. `min_confidence=0` takes the leader regardless.
"""

import random
from itertools import combinations

import numpy as np

from benchmarks.ensembles import SETS
from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import ENSEMBLE_POOLS, data_parser, load_pool
from votive import AdaptiveTemperature, EntropySelection, Lead, MajorityVote
from votive.analysis import replay

SHUFFLES = {"gpqa_diamond": 2, "aime2024": 8, "aime2025": 8, "exams_nine_models": 3}
ONE_MODEL = {
    # Most pools hold one temperature, so the default strategy must not move its own.
    "the default": AdaptiveTemperature(20, stop=Lead(4), step=0),
    "MajorityVote(40), Lead(2)": MajorityVote(40, stop=Lead(2)),
}
RIGHT, SAMPLES, ABSTAINED, LEADER_RIGHT = range(4)


def figures(pool, sets, strategy, **settings):
    """Give each question's mean of each figure, over the sets of models."""
    runs = [
        replay(pool, strategy, models=models, seed=seed, **settings)
        for seed, models in enumerate(sets)
    ]
    rows = [
        [
            (100 * (right and not r.abstained), len(r.samples), 100 * r.abstained, 100 * right)
            for r, right in zip(*run, strict=True)
        ]
        for run in runs
    ]
    return np.mean(rows, axis=0)


def mean(pools, figure):
    return np.mean([pool[:, figure].mean() for pool in pools])


def gain(pools, others):
    return mean_with_interval([(a - b)[:, RIGHT] for a, b in zip(pools, others, strict=True)])


def several_models(pools):
    sets = {
        name: random.Random(0).sample(list(combinations(pool.models, 4)), SETS[name])
        for name, pool in pools.items()
    }
    paper, default = (
        [figures(pool, sets[name], strategy, **settings) for name, pool in pools.items()]
        for strategy, settings in ((EntropySelection(16), {"min_confidence": 0}), (None, {}))
    )
    rows = [
        (
            label,
            *(f"{pool[:, RIGHT].mean():.1f}" for pool in found),
            *(f"{mean(found, figure):.1f}" for figure in (RIGHT, SAMPLES, ABSTAINED)),
            gain(found, paper),
        )
        for label, found in (("EntropySelection(16)", paper), ("the default", default))
    ]
    print_table(("strategy", *pools, "mean", "samples", "abstained, %", "points gained"), rows)


def one_model(pools):
    sets = {name: [[m] for m in pool.models] * SHUFFLES[name] for name, pool in pools.items()}
    rows = []
    for label, strategy in ONE_MODEL.items():
        safe, regardless = (
            [figures(pool, sets[name], strategy, **settings) for name, pool in pools.items()]
            for settings in ({}, {"min_confidence": 0})
        )
        withheld = (mean(safe, LEADER_RIGHT) - mean(safe, RIGHT)) / mean(safe, ABSTAINED)
        rows.append(
            (
                label,
                f"{mean(safe, ABSTAINED):.1f} ({mean(regardless, ABSTAINED):.1f})",
                f"{100 * withheld:.0f}",
                gain(regardless, safe),
                f"{mean(safe, SAMPLES):.2f} ({mean(regardless, SAMPLES):.2f})",
            )
        )
    header = ("abstained, %", "their leader was right, %", "points lost", "samples")
    print_table(("strategy", *header), rows)


if __name__ == "__main__":
    data = data_parser(__doc__).parse_args().data
    loaded = {name: load_pool(data, name) for name in ENSEMBLE_POOLS}
    several_models(loaded)
    one_model(loaded)
