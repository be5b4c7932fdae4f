"""RoutedVote against a weighted vote of 64 samples, on sets of four models, through the Voter."""

import random
from dataclasses import replace

import numpy as np

from benchmarks.ensembles import FOLDS, measure
from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import ENSEMBLE_POOLS, data_parser
from votive import EntropySelection, Lead, MajorityVote, RoutedVote, WeightedVote
from votive.analysis import replay

WEIGHTED, ENTROPY, ONE = "WeightedVote(16)", "EntropySelection(16)", "one model, by the labels, 40"


def one_set(pool, models, seed):
    """Yield a label, and the replay of some questions that were not used for fitting."""
    settings = {"models": models, "seed": seed}
    entropy = replay(pool, EntropySelection(16), **settings)
    yield ENTROPY, entropy
    yield (
        "RoutedVote, equal weights",
        replay(pool, RoutedVote(dict.fromkeys(models, 1)), **settings),
    )
    pairs = replay(pool, MajorityVote(2), models=models, seed=seed + 1000).results
    rng = random.Random(seed)
    ids = rng.sample(list(pool.examples), len(pool))

    def fitted(kind, results):
        return kind.fit(results, [pool.examples[r.id].gold[0] for r in results], same=str.__eq__)

    for fold in range(FOLDS):
        held_out = pool.only(ids[fold::FOLDS])
        seen = [r for r in entropy.results if r.id not in held_out.examples]
        few = [r for r in pairs if r.id not in held_out.examples]
        few = rng.sample(few, min(25, len(few)))
        routed = fitted(RoutedVote, seen)
        for label, strategy in {
            WEIGHTED: fitted(WeightedVote, seen),
            "RoutedVote": routed,
            "RoutedVote, Lead(2)": replace(routed, stop=Lead(2)),
            "RoutedVote, 25 labels": fitted(RoutedVote, few),
            "RoutedVote, no labels": RoutedVote.fit(few),
        }.items():
            yield label, replay(held_out, strategy, **settings)
        best = [max(routed.weights, key=routed.weights.get)]
        yield ONE, replay(held_out, MajorityVote(40), models=best, seed=seed)


def report(pools):
    rows = []
    for label in next(iter(pools.values())):
        means = np.mean([pool[label].mean(0) for pool in pools.values()], axis=0)
        gains = (
            mean_with_interval([(pool[label] - pool[rival])[:, 0] for pool in pools.values()])
            for rival in (WEIGHTED, ENTROPY, ONE)
        )
        rows.append((label, *(f"{figure:.1f}" for figure in means), *gains))
    rivals = ("against weighted", "against entropy", "against one model")
    print_table(("strategy", "accuracy", "samples", "rounds", *rivals), rows)


if __name__ == "__main__":
    data = data_parser(__doc__).parse_args().data
    report({name: measure(data, name, one_set) for name in ENSEMBLE_POOLS})
