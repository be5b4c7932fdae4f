"""What the safe defaults cost on public samples. An abstention counts as a wrong answer.

The votes run through the engine's rounds, on answers that are already read.
"""

import random
from itertools import combinations

import numpy as np

from benchmarks.ensembles import SETS
from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import ENSEMBLE_POOLS, data_parser, rows
from votive import AdaptiveTemperature, EntropySelection, Lead, MajorityVote, Votes
from votive.engine.rounds import run_on_classes
from votive.strategies.standard import DEFAULT_FOR_SEVERAL
from votive.strategies.stopping import noise_over

SHUFFLES = {"gpqa_diamond": 2, "aime2024": 8, "aime2025": 8, "exams_nine_models": 3}
ONE_MODEL = {
    # Most pools hold one temperature, so the default strategy must not move its own.
    "the default": AdaptiveTemperature(20, stop=Lead(4), step=0),
    "MajorityVote(40), Lead(2)": MajorityVote(40, stop=Lead(2)),
}
RIGHT, SAMPLES, ABSTAINED, LEADER_RIGHT = range(4)


def load(data, name):
    """Give each question's options, and each model's classes: 0 is right, and -1 unreadable."""
    questions = []
    for row in rows(data / "pools" / f"{name}.jsonl.gz"):
        classes, by_model = {None: -1, row["gold"]: 0}, {}
        for run in row["runs"]:
            if 0.5 <= run["temperature"] <= 1:
                read = [classes.setdefault(answer, len(classes) - 1) for answer in run["answers"]]
                by_model.setdefault(run["model"], []).extend(read)
        questions.append((row["options"], by_model))
    return questions


def vote(strategy, options, drawn, safe):
    start = Votes(tuple(map(str, range(len(drawn)))), options=options, abstains_on_noise=safe)
    votes = run_on_classes(strategy, start, lambda order, at: drawn[order.model][at : at + order.n])
    leader = strategy.verdict(votes).choice if votes.counts else None
    abstains, right = noise_over(votes, leader) > 0, leader == 0
    return 100 * (right and not abstains), len(votes.ballots), 100 * abstains, 100 * right


def figures(pool, sets, strategy, safe):
    """Give each question's mean of each figure. Unless `safe`, as with `min_confidence=0`."""
    rng, means = random.Random(0), []
    for options, classes in pool:
        shuffled = ([rng.sample(classes[m], strategy.samples) for m in models] for models in sets)
        means.append(np.mean([vote(strategy, options, drawn, safe) for drawn in shuffled], axis=0))
    return np.array(means)


def models_of(pool):
    return list(pool[0][1])


def mean(pools, figure):
    return np.mean([pool[:, figure].mean() for pool in pools])


def gain(pools, others):
    return mean_with_interval([(a - b)[:, RIGHT] for a, b in zip(pools, others, strict=True)])


def several_models(pools):
    sets = {
        name: random.Random(0).sample(list(combinations(models_of(pool), 4)), SETS[name])
        for name, pool in pools.items()
    }
    paper, default = (
        [figures(pool, sets[name], strategy, safe) for name, pool in pools.items()]
        for strategy, safe in ((EntropySelection(16), False), (DEFAULT_FOR_SEVERAL, True))
    )
    table = [
        (
            label,
            *(f"{pool[:, RIGHT].mean():.1f}" for pool in found),
            *(f"{mean(found, figure):.1f}" for figure in (RIGHT, SAMPLES, ABSTAINED)),
            gain(found, paper),
        )
        for label, found in (("EntropySelection(16)", paper), ("the default", default))
    ]
    print_table(("strategy", *pools, "mean", "samples", "withheld, %", "points gained"), table)


def one_model(pools):
    sets = {name: [[m] for m in models_of(pools[name])] * SHUFFLES[name] for name in pools}
    table = []
    for label, strategy in ONE_MODEL.items():
        safe, regardless = (
            [figures(pool, sets[name], strategy, waits) for name, pool in pools.items()]
            for waits in (True, False)
        )
        withheld = (mean(safe, LEADER_RIGHT) - mean(safe, RIGHT)) / mean(safe, ABSTAINED)
        table.append(
            (
                label,
                f"{mean(safe, ABSTAINED):.1f}",
                f"{100 * withheld:.0f}",
                gain(regardless, safe),
                f"{mean(safe, SAMPLES):.2f} ({mean(regardless, SAMPLES):.2f})",
            )
        )
    header = ("withheld, %", "of those right, %", "points lost", "samples")
    print_table(("strategy", *header), table)


if __name__ == "__main__":
    data = data_parser(__doc__).parse_args().data
    loaded = {name: load(data, name) for name in ENSEMBLE_POOLS}
    several_models(loaded)
    one_model(loaded)
