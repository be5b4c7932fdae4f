"""Loads replies that people labelled, for the benchmarks of the claim check.

Every third source of a task, from the first, is the design split: the only rows on which a prompt
was written or a weight fitted. The other rows are reported.
"""

import random
from statistics import fmean, quantiles
from typing import NamedTuple

from benchmarks.pools import rows
from votive import Question
from votive.analysis.intervals import auroc

# RAGTruth's copy lacks the prompts of these tasks.
REQUESTS = {
    "summary": "Summarize the article.",
    "data2txt": "Write an overview of this business from its data and its reviews.",
}
TASKS = ("qa", *REQUESTS)


class Reply(NamedTuple):
    text: str
    errors: tuple[tuple[int, int], ...]
    """The spans that people marked."""


class Source(NamedTuple):
    task: str
    question: Question
    replies: list[Reply]


def ragtruth(data, split, tasks=TASKS, count=None):
    """Return the first `count` sources of each task."""
    found = []
    for task in tasks:
        own = [row for row in rows(data / "real/ragtruth.jsonl.gz") if row["task"] == task]
        for row in in_split(own, split)[:count]:
            question = Question(row["question"] or REQUESTS[task], context=row["context"])
            replies = [
                Reply(reply["text"], tuple((s["start"], s["end"]) for s in reply["spans"]))
                for reply in row["replies"]
            ]
            found.append(Source(task, question, replies))
    return found


def mtrag(data, split, count=None):
    """A reply counts as wrong if its mean rating for faithfulness, from 1 to 4, is under 3."""
    found = []
    for row in in_split(rows(data / "real/mtrag.jsonl.gz"), split):
        replies = [
            Reply(reply["text"], ((0, len(reply["text"])),) * (fmean(reply["faithfulness"]) < 3))
            for reply in row["replies"]
        ]
        if row["context"]:
            found.append(
                Source("mtrag", Question(row["messages"], context=row["context"]), replies)
            )
    return found[:count]


def in_split(listed, split):
    return [row for at, row in enumerate(listed) if (at % 3 == 0) == (split == "design")]


def with_interval(measure, groups, form=".2f"):
    """Measure all items. Those of one group are not independent, so whole groups are resampled."""
    draw = random.Random(0)

    def of(chosen):
        return measure([item for group in chosen for item in group])

    low, *_, high = quantiles((of(draw.choices(groups, k=len(groups))) for _ in range(1000)), n=40)
    return f"{of(groups):{form}} ({low:{form}} to {high:{form}})"


def print_detection(sets):
    """Print a row for each named list of `(source, the Result of each of its replies)`."""

    def share(wanted):
        return lambda found: fmean([flag for wrong, flag, _ in found if wrong == wanted] or [0])

    def f1(found):
        marks = sum(wrong + flag for wrong, flag, _ in found)
        return 2 * sum(wrong and flag for wrong, flag, _ in found) / max(1, marks)

    def ranking(found):
        return auroc([score for *_, score in found], [not wrong for wrong, *_ in found]) or 0.5

    print("| Set | Replies | With an error | Caught | Clean replies flagged | F1 | AUROC |")
    for name, results in sets.items():
        groups = [
            [
                (
                    bool(reply.errors),
                    not all(claim.passed for claim in result.claims),
                    min((claim.confidence for claim in result.claims), default=1),
                )
                for reply, result in zip(source.replies, own, strict=True)
            ]
            for source, own in results
        ]
        labels = [wrong for group in groups for wrong, *_ in group]
        rates = (with_interval(share(wanted), groups, ".0%") for wanted in (True, False))
        scores = (with_interval(measure, groups) for measure in (f1, ranking))
        print("", name, len(labels), sum(labels), *rates, *scores, "", sep=" | ")
