"""Calibration from few labels, the gain from reply length, and a promise against an aim."""

import random

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.calibration import calibration_error
from benchmarks.pool_tables import mean_with_interval, print_table
from benchmarks.pools import data_parser, load_pool
from votive import Calibration, InputError, Lead, MajorityVote
from votive.analysis import replay
from votive.confidence.curve import fit_curve

EARLY = MajorityVote(40, stop=Lead(3))
FULL = MajorityVote(16)
LENGTH_LABELS = 100


def labelled(pool, strategy, model, seed=0):
    pairs = zip(*replay(pool, strategy, models=[model], seed=seed), strict=True)
    return [pair for pair in pairs if not pair[0].abstained]


def splits(votes, labels, count):
    """Yield a calibration on some of the votes, and the other Results with their labels."""
    for number in range(count):
        shuffled = random.Random(number).sample(votes, len(votes))
        results, correct = zip(*shuffled[labels:], strict=True)
        yield Calibration.fit(*zip(*shuffled[:labels], strict=True)), results, np.array(correct)


def confidences(calibration, results):
    return np.array([calibration.probability(result.evidence) for result in results])


def few_labels_row(votes, labels):
    found = []
    for calibration, results, correct in splits(votes, labels, 40):
        size = {"per_log_sample": calibration.curve.per_log_sample}
        curve = fit_curve(calibration.levels).model_copy(update=size)
        free = calibration.model_copy(update={"curve": curve})
        found.append(
            [
                figure
                for each in (confidences(free, results), confidences(calibration, results))
                for figure in (calibration_error(each, correct), np.mean((each - correct) ** 2))
            ]
        )
    return labels, *(f"{figure:.3f}" for figure in np.mean(found, axis=0))


def length_row(name, pool):
    """Each model is fitted on some of the questions and scored on the rest."""
    found = []
    for model in pool.models:
        own = []
        for seed in range(2):
            votes = labelled(pool, EARLY, model, seed)
            for calibration, results, correct in splits(votes, LENGTH_LABELS, 4):
                if not correct.all():
                    plain = [result.confidence for result in results]
                    both = (plain, confidences(calibration, results))
                    own.append([roc_auc_score(correct, each) for each in both])
        found.append(np.mean(own, axis=0))
    counts, with_length = np.array(found).T
    gain = mean_with_interval([with_length - counts])
    return name, f"{counts.mean():.2f}", f"{with_length.mean():.2f}", gain


def threshold_row(name, groups, labels, max_error, guarantee):
    """A threshold's error is measured on all of the pool's votes that it was not fitted on."""
    answered, errors, count = [], [], 0
    for votes in groups:
        for calibration, results, correct in splits(votes, labels, 200 // len(groups)):
            count += 1
            try:
                threshold = calibration.threshold_for(max_error, guarantee=guarantee)
            except InputError:
                continue
            if (given := confidences(calibration, results) >= threshold).any():
                answered.append(given.mean())
                errors.append(1 - correct[given].mean())
    exceeded = f"{sum(error > max_error for error in errors)} of {len(errors)}"
    shares = f"{sum(answered) / count:.0%}", f"{np.mean(errors):.1%}"
    kind = "promise" if guarantee else "aim"
    return name, labels, max_error, kind, exceeded, count - len(errors), *shares


def main(data):
    exams, gpqa, maths = (load_pool(data, n) for n in ("exams_gpt35", "gpqa_diamond", "math500"))
    votes = labelled(exams, FULL, exams.models[0])
    print_table(
        ("labels", "free fit: ECE", "Brier", "from the default: ECE", "Brier"),
        [few_labels_row(votes, labels) for labels in (30, 100, 199)],
    )
    print_table(
        ("pool", "AUROC, counts", "with length", "gain"),
        [length_row("gpqa_diamond", gpqa), length_row("math500", maths)],
    )
    early = [labelled(gpqa, EARLY, model) for model in gpqa.models]
    print_table(
        ("votes", "labels", "max_error", "kind", "exceeded", "no threshold", "answered", "error"),
        [
            threshold_row(*case, guarantee)
            for case in (
                ("exams_gpt35, 16 samples", [votes], 100, 0.15),
                ("gpqa_diamond, Lead(3), length", early, 100, 0.2),
            )
            for guarantee in (True, False)
        ],
    )


if __name__ == "__main__":
    main(data_parser(__doc__).parse_args().data)
