"""Both papers' experiments, replayed through the real Voter on the public pools.

Figures are accuracies in percent. Every setting is run on `--draws` seeded shuffles of its pool.
"""

import gc
import itertools
import random
import re
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from statistics import correlation, fmean

from benchmarks.pools import ENSEMBLE_POOLS, Verbatim, data_parser, load_pool
from benchmarks.pools import rows as rows_of
from votive import AdaptiveTemperature, EntropySelection, MajorityVote, Question, Sample
from votive.analysis import Example, Recording, dependency, diagnose, replay

STARTS = [tenths / 10 for tenths in range(1, 11)]
SAMPLES = 16


@lru_cache(maxsize=1)
def pool(data, name, merge=(0.5, 1.0)):
    recording = load_pool(data, name, merge=merge)
    gc.freeze()  # or every collection would walk the pool again
    return recording


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(
            "|",
            " | ".join(f"{c * 100:.1f}" if isinstance(c, float) else str(c) for c in cells),
            "|",
        )
    print(flush=True)


def gap(first, second):
    """The paired difference in points, with a 95% interval from resampling the questions."""
    gaps, rng = [100 * (a - b) for a, b in zip(first, second, strict=True)], random.Random(0)
    means = sorted(fmean(rng.choices(gaps, k=len(gaps))) for _ in range(2000))
    return f"{fmean(gaps):+.1f} ({means[50]:+.1f} to {means[-51]:+.1f})"


def by_question(runs):
    return [fmean(scores) for scores in zip(*runs, strict=True)]


def temperature_run(job):
    """Each question's score at each start, fixed and then adaptive."""
    data, model, samples, draws = job
    recording = pool(data, "exams_nine_models", None)
    return [
        [
            by_question(
                replay(recording, kind(samples, start), models=[model], seed=seed, replace=True)[1]
                for seed in range(number * draws, (number + 1) * draws)
            )
            for number, start in enumerate(STARTS)
        ]
        for kind in (MajorityVote, AdaptiveTemperature)
    ]


def temperature(data, draws, run):
    print("Fixed against adaptive temperature on exams_nine_models, drawn with replacement\n")
    models, rows = pool(data, "exams_nine_models", None).models, []
    for samples in (10, 20, 40):
        runs = list(run(temperature_run, [(data, model, samples, draws) for model in models]))
        fixed, adaptive = (by_question(s for of_model in runs for s in of_model[k]) for k in (0, 1))
        best = [fmean(max(map(fmean, of_model[k])) for of_model in runs) for k in (0, 1)]
        rows.append([samples, fmean(fixed), fmean(adaptive), gap(adaptive, fixed), *best])
    table(["N", "Mean, fixed", "Mean, adaptive", "gain", "Max, fixed", "Max, adaptive"], rows)


def majority(answers):
    """The commonest readable answer; of tied ones the first, as in MajorityVote."""
    counts = Counter(answer for answer in answers if answer is not None)
    return max(counts, key=counts.get, default=None)


def ensemble_run(job):
    """Each question's score by one vote per model, by pooling and by ETTC, on the same samples."""
    data, name, models, seed = job
    recording = pool(data, name)
    results, correct = replay(recording, EntropySelection(SAMPLES), models=models, seed=seed)
    each, pooled = [], []
    for result, example in zip(results, recording.examples.values(), strict=True):
        own = (majority(s.answer for s in result.samples if s.model == model) for model in models)
        each.append(majority(own) in example.gold)
        pooled.append(majority(sample.answer for sample in result.samples) in example.gold)
    return each, pooled, correct


def ensembles(data, draws, run):
    print(f"Every set of four models, {SAMPLES} samples each\n")
    rows = []
    for name in ENSEMBLE_POOLS:
        models = pool(data, name).models
        fours = list(itertools.combinations(models, 4))
        # Each set gets shuffles of its own, and each model's place in it turns, for the ties.
        jobs = [
            (data, name, four[seed % 4 :] + four[: seed % 4], seed)
            for seed, four in enumerate(fours * draws)
        ]
        runs = list(run(ensemble_run, jobs))
        each, pooled, entropy = (by_question(scores[k] for scores in runs) for k in range(3))
        alone = defaultdict(list)
        jobs = [(data, name, (model,), seed) for model in models for seed in range(10)]
        for job, (*_, scores) in zip(jobs, run(ensemble_run, jobs), strict=True):
            alone[job[2][0]].append(fmean(scores))
        best = fmean(max(fmean(alone[model]) for model in four) for four in fours)
        means = [fmean(each), fmean(pooled), fmean(entropy), best]
        rows.append([name, *means, gap(entropy, each), gap(entropy, pooled)])
    rows.append(["mean", *(fmean(row[k] for row in rows) for k in range(1, 5)), "", ""])
    header = ["pool", "one vote per model", "all samples pooled", "ETTC", "best model"]
    table([*header, "ETTC over one vote", "ETTC over pooling"], rows)


def dependency_run(job):
    """NMI, rho and the gain of a vote over one of its samples."""
    data, name, model, seed = job
    recording = pool(data, name)
    results, correct = replay(recording, MajorityVote(SAMPLES), models=[model], seed=seed)
    answers = [[sample.answer for sample in result.samples] for result in results]
    gold = [example.gold[0] for example in recording.examples.values()]
    one = fmean(row.count(right) / SAMPLES for row, right in zip(answers, gold, strict=True))
    found = dependency(answers, gold)
    return found.nmi, found.rho, one, fmean(correct) - one


def dependence(data, draws, run):
    print(f"The gain of a vote of {SAMPLES} against dependency, on the multiple-choice pools\n")
    points, rows = [], []
    for name in ("gpqa_diamond", "exams_nine_models"):
        for model in pool(data, name).models:
            runs = run(dependency_run, [(data, name, model, seed) for seed in range(5 * draws)])
            nmi, rho, one, gain = by_question(runs)
            points.append((nmi, rho, gain))
            rows.append([name, model, f"{nmi:.2f}", f"{rho:.2f}", one, f"{gain * 100:+.1f}"])
    rows.sort(key=lambda row: row[3])
    table(["pool", "model", "NMI", "rho", "one sample", "gain"], rows)
    nmis, rhos, gains = zip(*points, strict=True)
    print(f"Correlation of the gain with NMI: {correlation(nmis, gains):.2f}", end=", ")
    print(f"with rho: {correlation(rhos, gains):.2f}\n")


def vision(data, draws, run):
    """A model's two prompts, with and without reasoning, are its two samples."""
    print("Vision models with two replies each on emma_mini, by subject\n")
    questions = rows_of(data / "real" / "emma_mini.jsonl.gz")
    direct = (r["model"] for row in questions for r in row["replies"] if r["prompt"] == "Direct")
    models = list(dict.fromkeys(direct))
    questions = [q for q in questions if {r["model"] for r in q["replies"]} >= set(models)]
    recording = Recording()
    for row in questions:
        answer = Verbatim(len(row["options"]) if row["options"] else None)
        question = Question(row["id"], id=row["id"], answer=answer)
        subject = {"subject": re.match("[A-Za-z]+", row["id"])[0]}
        recording.add_question(Example(question, "right", columns=subject))
        for model in models:
            # The source's script decides which answers are right, however they are written.
            own = (reply for reply in row["replies"] if reply["model"] == model)
            texts = ("right" if reply["correct"] else reply["answer"] or "" for reply in own)
            recording.add(row["id"], model, 0.7, [Sample(text=text) for text in texts])
    print(", ".join(models), diagnose(recording, by="subject").by_dataset, sep="\n\n", end="\n\n")


def main():
    parts = {part.__name__: part for part in (temperature, ensembles, dependence, vision)}
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes) as workers:
        for name, part in parts.items():
            if arguments.only in (None, name):
                part(
                    arguments.data, arguments.draws, workers.map if arguments.processes > 1 else map
                )


if __name__ == "__main__":
    main()
