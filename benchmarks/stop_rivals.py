"""Compare Lead with stop rules that use more than the vote counts. None is in the library.

A numpy simulation of one sample at a time, cap 40. A rival is compared with the mixture of two
Lead rules that takes as many samples, on two halves of the models: a gain must show in both.
None gains a tenth of a point, which is why the library has only rules on the counts.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.pool_tables import print_table
from benchmarks.pools import data_parser, rows

CAP = 40
DRAWS = {"aime2024": 60, "aime2025": 60, "gpqa_diamond": 15, "math500": 4, "exams_nine_models": 15}


def shuffles(data, name, rng):
    """By model, arrays of classes (0 is right, -1 unreadable) and of log reply lengths."""
    by_model = defaultdict(list)
    for row in rows(Path(data) / "pools" / f"{name}.jsonl.gz"):
        runs = defaultdict(list)
        for run in (run for run in row["runs"] if 0.4 <= run["temperature"] <= 1):
            lengths = run.get("tokens") or [1] * len(run["answers"])
            runs[run["model"]] += zip(run["answers"], lengths, strict=True)
        for model, samples in runs.items():
            for _ in range(DRAWS[name]):
                classes = {None: -1, row["gold"]: 0}
                drawn = (samples[i] for i in rng.permutation(len(samples))[:CAP])
                by_model[model].append(
                    [(classes.setdefault(a, len(classes) - 1), n or 1) for a, n in drawn]
                )
    arrays = {model: np.array(votes) for model, votes in by_model.items()}
    return {model: (array[..., 0], np.log(array[..., 1])) for model, array in arrays.items()}


def walk(classes, weights=1):
    """After each sample of each vote: the lead, and whether the leader is right."""
    cast = (classes[..., None] == np.arange(classes.max() + 2)) * np.atleast_3d(weights)
    counts = cast.cumsum(1, dtype=np.float32)
    second, first = np.moveaxis(np.sort(counts)[..., -2:], -1, 0)
    earliest = np.where(counts == first[..., None], cast.argmax(1)[:, None], CAP).argmin(-1)
    return first - second, (earliest == 0) & (first > 0)


def ends(lead, needed):
    """The index of each vote's last sample."""
    left = np.arange(CAP)[::-1]
    return ((lead >= needed) | (lead > left) | (left == 0)).argmax(1)


def shared_budget(lead, per_question):
    """One budget for all votes, spent on whichever has the least lead for its samples."""
    drawn = np.arange(1, CAP + 1)
    options = (ends(lead + drawn / 20, bar) for bar in np.arange(12, 1, -0.05))
    return next(last for last in options if last.mean() + 1 <= per_question)


def learned(lead, classes):
    """Lead(2) for a model whose first two samples mostly agree, as ask_many could notice."""
    return ends(lead, 2 if (classes[:, 0] == classes[:, 1]).mean() > 0.8 else 3)


def outcomes(classes, lengths):
    """By rule, the mean samples and the points lost against all 40."""
    lead, right = walk(classes)
    drawn = np.arange(1, CAP + 1)
    short = lengths.cumsum(1) / drawn < lengths[:, :2].mean() - 1e-9
    weights = np.exp(lengths[:, :3].mean(1, keepdims=True) - lengths).clip(0.4, 1.6)
    weighed_lead, weighed_right = walk(classes, weights)
    rules = {f"Lead({k})": (ends(lead, k), right) for k in range(1, 7)} | {
        "Lead(2) after short replies, else 3": (ends(lead, 3 - short), right),
        "Lead(2) after short replies, else 4": (ends(lead, 4 - 2 * short), right),
        "shorter replies weigh more": (
            ends(weighed_lead, np.where(drawn > 2, 2.5, CAP)),
            weighed_right,
        ),
        "the lead needed falls by 1 every 16 samples": (ends(lead, 3 - drawn // 16), right),
        "a shared budget of 6 samples a question": (shared_budget(lead, 6), right),
        "Lead(2) for a model that mostly agrees, else 3": (learned(lead, classes), right),
    }
    votes = np.arange(len(classes))
    return {
        rule: (last.mean() + 1, 100 * (right[:, -1].mean() - won[votes, last].mean()))
        for rule, (last, won) in rules.items()
    }


def main(data):
    rng = np.random.default_rng(0)
    pools = [
        [outcomes(*arrays) for _, arrays in sorted(shuffles(data, name, rng).items())]
        for name in DRAWS
    ]
    rules = list(pools[0][0])
    table = {rule: [rule] for rule in rules[6:]}
    for half in (0, 1):
        means = {
            rule: np.mean([np.mean([m[rule] for m in pool[half::2]], 0) for pool in pools], 0)
            for rule in rules
        }
        curve = np.transpose([means[rule] for rule in rules[:6]])
        for rule, row in table.items():
            samples, lost = means[rule]
            row += [f"{samples:.1f}", f"{np.interp(samples, *curve) - lost:+.2f}"]
    print_table(("rule", "samples, A", "gain, A", "samples, B", "gain, B"), table.values())


if __name__ == "__main__":
    main(data_parser(__doc__).parse_args().data)
