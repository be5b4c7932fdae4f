"""How long `compare` takes on six models and 1,000 questions, and whether its figure is honest.

`speed` times a recording of simulated multiple-choice questions, with 16 distinct replies from each
model, from opening the file to the recommendation. `honesty` compares on half of a public pool,
and scores the recommended setup on the other half.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.diagnose_scale import WORDS
from benchmarks.pools import load_pool
from votive import Backend, Batch, Choice, MajorityVote, Price, Question, Sample, Usage, Voter
from votive.analysis import Example, Recording, compare, evaluate

SAMPLES = 16


class Simulated(Backend):
    """Leans to the right answer by `skill`, and to errors that it partly shares with the others."""

    remote = False

    def __init__(self, number):
        self.name, self.skill = f"model-{number}", 0.2 + 0.1 * number
        self.price = Price(0.1 * 2**number, 0.4 * 2**number)

    def draw(self, opened, draw):
        shared, own = (random.Random(f"{opened.question_id} {who}") for who in ("", self.name))
        weights = [(shared.random() + own.random()) ** 4 for _ in "ABCD"]
        weights[0] *= 20**self.skill
        rng = random.Random(f"{opened.question_id} {self.name} {draw.position}")
        texts = (
            f"{' '.join(rng.choices(WORDS, k=60))}.\n\nAnswer: {letter}"
            for letter in rng.choices("ABCD", weights, k=draw.n)
        )
        samples = [Sample(text=text, temperature=draw.temperature) for text in texts]
        return Batch(samples, Usage(requests=1, input_tokens=80, output_tokens=70 * draw.n))


def timed(work):
    start, cpu = time.perf_counter(), time.process_time()
    found = work()
    return found, time.perf_counter() - start, time.process_time() - cpu


def speed(arguments):
    voter = Voter([Simulated(n) for n in range(6)], answer=Choice(["oak", "tin", "clay", "wool"]))
    questions = [
        Example(Question(f"Question {n}?", id=str(n)), "oak") for n in range(arguments.questions)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(arguments.keep or folder, f"six-models-{arguments.questions}.jsonl")
        if not path.exists():
            evaluate(voter, questions, record=path, strategies=[MajorityVote(SAMPLES)])
        jobs = {
            "loading the file": lambda: len(Recording.load(path)),
            "compare": lambda: compare(path),
            "evaluate, with every sample recorded": lambda: evaluate(voter, questions, record=path),
        }
        print("| work | seconds | CPU seconds | against the first row |\n|---|---|---|---|")
        first = None
        for name, job in jobs.items():
            found, seconds, cpu = timed(job)
            first = first or cpu
            print(f"| {name} | {seconds:.1f} | {cpu:.1f} | {cpu / first:.1f} |", flush=True)
    print(f"\n{found.recommendation.text}")


def drawn(pool, ids, models, rng):
    """Take SAMPLES samples of each of these questions and models."""
    recording = Recording(models)
    for id in ids:
        recording.add_question(pool.examples[id])
        for key, run in pool.runs[id].items():
            if key.model in models:
                samples = [record.sample for record in rng.sample(list(run.values()), SAMPLES)]
                recording.add(id, key.model, key.temperature, samples)
    return recording


def excess(choosing, checking):
    """How far three figures lie above the recommended setup's accuracy on other questions."""
    found = compare(choosing)
    advice, rows = found.recommendation, found.strategies.rows
    setup = advice.setup
    checked = compare(checking, [setup.strategy], models=setup.models).strategies.rows
    # One sample is scored as the mean over all of them, in the first row.
    name = setup.strategy.describe()
    truth = (
        checked[0]
        if advice.strategy == "one sample"
        else next(r for r in checked if r["strategy"] == name)
    )
    chosen = next(filter(advice.is_row, rows))["accuracy"]
    figures = max(row["accuracy"] for row in rows), chosen, advice.accuracy
    return [figure - truth["accuracy"] for figure in figures]


def honesty(arguments):
    print(
        "| pool | labels | best row | recommended row | figure to expect |\n|---|---|---|---|---|"
    )
    for name in ("gpqa_diamond", "exams_nine_models"):
        pool, gaps = load_pool(arguments.data, name), []
        for seed in range(arguments.splits):
            rng = random.Random(seed)
            ids, models = rng.sample(list(pool.examples), len(pool)), rng.sample(pool.models, 4)
            first, second = (drawn(pool, ids[start::2], models, rng) for start in (0, 1))
            # Each half takes both parts, so that it does not matter which is the easier.
            gaps.append(
                list(map(fmean, zip(excess(first, second), excess(second, first), strict=True)))
            )
        cells = (
            f"{100 * fmean(own):+.1f} ± {196 * stdev(own) / len(own) ** 0.5:.1f}"
            for own in zip(*gaps, strict=True)
        )
        print(f"| {name} | {len(pool) // 2} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    timing = parts.add_parser("speed")
    timing.add_argument("--questions", type=int, default=1000)
    timing.add_argument("--keep", type=Path, help="a folder in which to keep the recording")
    timing.set_defaults(run=speed)
    checking = parts.add_parser("honesty")
    checking.add_argument("data", type=Path, help="the data folder; see docs/benchmarks/README.md")
    checking.add_argument("--splits", type=int, default=20)
    checking.set_defaults(run=honesty)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
