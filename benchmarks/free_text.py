"""Measure how well the default's confidence on free text tells right answers from wrong ones.

    python -m benchmarks.free_text DATA_FOLDER JUDGE_OR_FOLDER [--rows START STOP]

Each question of real/evouna has one reply from each of five systems, labelled by people. They are
the samples of one vote. The rows are shuffled once; the first 40 were used to write the prompt.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.chat_turns import real_rows
from benchmarks.folder_model import model_named
from votive import MajorityVote, Question, Sample, Text, Voter


def report(name, voter, rows):
    """An abstention counts as wrong in the accuracy, and is left out of the AUROC."""
    right, confidence, requests = [], [], 0
    for row in rows:
        samples = [Sample(text=reply["text"]) for reply in row["replies"]]
        result = voter.ask(Question(row["question"], samples=samples))
        requests += result.usage.requests
        if not result.abstained:
            right.append(next(r["correct"] for r in row["replies"] if r["text"] == result.text))
            confidence.append(result.confidence)
    right, confidence = np.array(right), np.array(confidence)
    draws = np.random.default_rng(0).integers(len(right), size=(500, len(right)))
    scores = [roc_auc_score(right[at], confidence[at]) for at in draws if not right[at].all()]
    low, high = np.percentile(scores, [2.5, 97.5])
    print(
        f"{name}: AUROC {roc_auc_score(right, confidence):.2f} ({low:.2f} to {high:.2f}), "
        f"{right.sum()} right and {len(rows) - len(right)} abstained of {len(rows)}, "
        f"{requests} judge requests"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("judge")
    parser.add_argument("--rows", type=int, nargs=2, default=(40, 190))
    arguments = parser.parse_args()
    rows = real_rows(arguments.data, "evouna")
    rows = [row for row in rows if all(isinstance(r["text"], str) for r in row["replies"])]
    random.Random(0).shuffle(rows)
    rows = rows[slice(*arguments.rows)]
    judge = model_named(arguments.judge)
    voter = Voter(judge, strategy=MajorityVote(5))
    report("Text()", voter.replace(answer=Text()), rows)
    report("the default", voter, rows)
    print(f"one reply: {np.mean([r['correct'] for row in rows for r in row['replies']]):.1%} right")
    if missing := getattr(judge, "missing", None):
        print(f"{len(missing)} prompts have no reply yet, so these figures are incomplete.")


if __name__ == "__main__":
    main()
