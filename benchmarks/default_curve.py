"""Fits the curves of `Calibration.default()`, and measures them with each pool left out."""

import random
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.calibration import calibration_error
from benchmarks.pool_tables import print_table
from benchmarks.pools import data_parser, load_pool
from votive import Calibration, Lead, MajorityVote
from votive.analysis import replay
from votive.confidence.curve import Curve, lead_of, stretch

POOLS = ("aime2024", "aime2025", "gpqa_diamond", "math500", "exams_nine_models", "exams_gpt35")
VOTES_PER_POOL = 4000
EARLY = MajorityVote(40, stop=Lead(3))


def votes(pool, strategy_for, **settings):
    """Labelled Results of single models, from as many shuffles as it takes."""
    rng, found = random.Random(0), []
    size = min(len(pool), 50)
    for seed in range(VOTES_PER_POOL // size):
        some = pool.only(rng.sample(list(pool.examples), size))
        model = pool.models[seed % len(pool.models)]
        replayed = replay(some, strategy_for(rng), models=[model], seed=seed, **settings)
        found += [pair for pair in zip(*replayed, strict=True) if not pair[0].abstained]
    return found


def training_rows(pool):
    rows = []
    for result, right in votes(pool, lambda rng: MajorityVote(rng.randint(3, 16))):
        evidence = result.evidence
        lead, choice = stretch(lead_of(evidence)), bool(evidence.options)
        rows.append((lead, np.log(evidence.samples), choice, choice * lead, right))
    return np.array(rows, dtype=float)


def fit(rows):
    """One logistic regression, with its own intercept and slope for multiple choice."""
    rows = np.vstack(rows)
    model = LogisticRegression(C=100, max_iter=1000).fit(rows[:, :-1], rows[:, -1])
    (intercept,), ((slope, size, shift, tilt),) = model.intercept_, model.coef_
    curve, choice_curve = (
        Curve(intercept=round(a, 2), slope=round(b, 2), per_log_sample=round(size / b, 3))
        for a, b in ((intercept, slope), (intercept + shift, slope + tilt))
    )
    return (
        Calibration.default()
        .for_any_setup()
        .model_copy(update={"curve": curve, "choice_curve": choice_curve})
    )


def scores(confidences, correct):
    brier = np.mean((np.array(confidences) - correct) ** 2)
    return f"{calibration_error(confidences, correct):.3f}", f"{brier:.3f}"


def main(data):
    pool = cache(lambda name: load_pool(data, name))
    rows = {name: training_rows(pool(name)) for name in POOLS}
    shipped = fit(list(rows.values()))
    print(f"DEFAULT_OPEN = {shipped.curve!r}\nDEFAULT_CHOICE = {shipped.choice_curve!r}\n")
    table = []
    for name in POOLS:
        left_out = fit([own for other, own in rows.items() if other != name])
        results, correct = zip(
            *votes(pool(name), lambda rng: EARLY, calibration=left_out), strict=True
        )
        curve = [result.confidence for result in results]
        plain = [(r.evidence.votes + 1) / (r.evidence.samples + 2) for r in results]
        # What a perfectly calibrated confidence would show on this many votes.
        floor = calibration_error(curve, np.random.default_rng(0).random(len(curve)) < curve)
        table.append((name, *scores(plain, correct), *scores(curve, correct), f"{floor:.3f}"))
    print_table(("pool", "agreement: ECE", "Brier", "curve: ECE", "Brier", "ECE floor"), table)


if __name__ == "__main__":
    main(data_parser(__doc__).parse_args().data)
