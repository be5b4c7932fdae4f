"""Four models of 16 samples: early stopping and fitted weights, through the real Voter."""

import dataclasses
import random
from collections import defaultdict
from itertools import combinations

import numpy as np

from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import ENSEMBLE_POOLS, data_parser, load_pool
from votive import BetaPosterior, EntropySelection, Lead, MajorityVote, WeightedVote
from votive.analysis import replay

SETS = {"gpqa_diamond": 15, "aime2024": 60, "aime2025": 60, "exams_nine_models": 30}
FOLDS = 5
UNFITTED = {
    "pooled": MajorityVote(16),
    "EntropySelection": EntropySelection(16),
    "EntropySelection, Lead(8)": EntropySelection(16, stop=Lead(8)),
    "EntropySelection, BetaPosterior(0.99)": EntropySelection(16, stop=BetaPosterior(0.99)),
}


def one_set(pool, models, seed):
    """Yields a label, and the replay of some questions that were not used for fitting."""
    replays = {
        label: replay(pool, strategy, models=models, seed=seed)
        for label, strategy in UNFITTED.items()
    }
    yield from replays.items()
    ids = random.Random(seed).sample(list(pool.examples), len(pool))
    for fold in range(FOLDS):
        held_out = pool.only(ids[fold::FOLDS])
        seen = [r for r in replays["pooled"].results if r.id not in held_out.examples]
        gold = [pool.examples[r.id].gold[0] for r in seen]
        weighted = WeightedVote.fit(seen, gold, same=str.__eq__)
        yield "WeightedVote", replay(held_out, weighted, models=models, seed=seed)
        stopping = dataclasses.replace(weighted, stop=Lead(4))
        yield "WeightedVote, Lead(4)", replay(held_out, stopping, models=models, seed=seed)
        hits = dict.fromkeys(models, 0)
        for result, answer in zip(seen, gold, strict=True):
            for sample in result.samples:
                hits[sample.model] += sample.answer == answer
        best = [max(hits, key=hits.get)]
        yield "one model, by the labels", replay(held_out, MajorityVote(16), models=best, seed=seed)


def measure(data, name, one_set):
    """By strategy, an array of each question's mean (right, samples, rounds)."""
    pool = load_pool(data, name)
    sets = random.Random(0).sample(list(combinations(pool.models, 4)), SETS[name])
    figures = defaultdict(lambda: {id: [] for id in pool.examples})
    for seed, models in enumerate(sets):
        for label, replayed in one_set(pool, models, seed):
            for r, right in zip(*replayed, strict=True):
                figures[label][r.id].append((100 * right, len(r.samples), len(r.rounds)))
    return {label: np.mean(list(by_id.values()), axis=1) for label, by_id in figures.items()}


def report(pools):
    rows = []
    for label in next(iter(pools.values())):
        means = np.array([pool[label].mean(0) for pool in pools.values()])
        gain = [(pool[label] - pool["EntropySelection"])[:, 0] for pool in pools.values()]
        figures = (*means[:, 0], *means.mean(0))
        rows.append((label, *(f"{figure:.1f}" for figure in figures), mean_with_interval(gain)))
    print_table(("strategy", *pools, "mean", "samples", "rounds", "against EntropySelection"), rows)


if __name__ == "__main__":
    data = data_parser(__doc__).parse_args().data
    report({name: measure(data, name, one_set) for name in ENSEMBLE_POOLS})
