"""Calibration error, and whether a promised error rate holds for a deployed Voter."""

import random
from functools import cache

import numpy as np

from benchmarks.pool_tables import print_table
from benchmarks.pools import data_parser, load_pool
from votive import AdaptiveTemperature, Calibration, Lead, MajorityVote
from votive.analysis import replay

LABELS = 300
DRAWS = 10
FULL = MajorityVote(16)
EARLY = MajorityVote(16, stop=Lead(6))
# The pool's temperatures are merged, so the default strategy must not move its own.
DEFAULT = AdaptiveTemperature(20, stop=Lead(4), step=0)
# The strategy, max_error, the splits, and whether the stop rule is made to wait.
PROMISES = (
    (FULL, 0.15, 200, False),
    (EARLY, 0.2, 60, False),
    (EARLY, 0.2, 60, True),
    (DEFAULT, 0.2, 60, False),
)


@cache
def labelled(pool, strategy, draw):
    return list(zip(*replay(pool, strategy, seed=draw), strict=True))


def split(pool, strategy, number):
    """A calibration on some of the questions, and the labelled Results of the others."""
    votes = random.Random(number).sample(labelled(pool, strategy, number % DRAWS), len(pool))
    return Calibration.fit(*zip(*votes[:LABELS], strict=True)), votes[LABELS:]


def deployed(pool, strategy, number, held_out, **settings):
    questions = pool.only(result.id for result, _ in held_out)
    return replay(questions, strategy, seed=number % DRAWS, **settings)


def calibration_error(confidences, correct):
    """The expected calibration error, in ten bins of equal width."""
    confidences = np.array(confidences)
    bins = np.minimum((confidences * 10).astype(int), 9)
    return np.abs(np.bincount(bins, confidences - np.array(correct))).sum() / len(bins)


def errors(pool, strategy):
    found = []
    for number in range(30):
        calibration, held_out = split(pool, strategy, number)
        results, correct = deployed(pool, strategy, number, held_out, calibration=calibration)
        shares = [result.evidence.votes / result.evidence.samples for result in results]
        agreements = [result.confidence for result, _ in held_out]
        calibrated = [result.confidence for result in results]
        found.append([calibration_error(c, correct) for c in (shares, agreements, calibrated)])
    return f"`{strategy.describe()}`", *(f"{error:.3f}" for error in np.mean(found, axis=0))


def promises(pool, strategy, max_error, splits, waiting):
    answered, wrong, samples = [], [], []
    for number in range(splits):
        calibration, held_out = split(pool, strategy, number)
        if (promise := calibration.promise(max_error)) is None:
            continue
        if waiting:  # as a stop rule does under a calibration of another strategy
            calibration = calibration.model_copy(update={"strategy": "another"}).for_any_setup()
        settings = {"calibration": calibration, "min_confidence": promise.min_confidence}
        results, correct = deployed(pool, strategy, number, held_out, **settings)
        given = [right for r, right in zip(results, correct, strict=True) if not r.abstained]
        answered.append(len(given) / len(results))
        wrong.append(1 - np.mean(given))
        samples.append(np.mean([len(result.samples) for result in results]))
    return (
        f"`{strategy.describe()}`" + (", made to wait" if waiting else ""),
        max_error,
        f"{sum(error > max_error for error in wrong)} of {len(wrong)}",
        splits - len(answered),
        f"{sum(answered) / splits:.1%}",
        f"{np.mean(wrong):.1%}",
        f"{np.mean(samples):.1f}",
    )


def main(data):
    pool = load_pool(data, "exams_gpt35")
    print_table(
        ("strategy", "vote share", "uncalibrated", "calibrated"),
        [errors(pool, strategy) for strategy in (FULL, EARLY, DEFAULT)],
    )
    print_table(
        ("strategy", "max_error", "exceeded", "no threshold", "answered", "error", "samples"),
        [promises(pool, *case) for case in PROMISES],
    )


if __name__ == "__main__":
    main(data_parser(__doc__).parse_args().data)
