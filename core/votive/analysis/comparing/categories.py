"""Score a classifier by category: precision, recall, and which categories it confuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording
from votive.analysis.tables import Column, Table
from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.semantic import Semantic
from votive.answers.text import Text
from votive.result import Candidate, as_text
from votive.storage.grading import UNREADABLE, answer_type

NO_LABEL = "(none)"

# Open answers are categories only if each gold answer comes up this often, on average.
_LEAST_REPEATS = 3


class QuestionLabels(NamedTuple):
    """Holds one question's gold categories and those given. A single label is a list of one."""

    gold: list[str]
    given: list[str]


def labels_of(graded: GradedRecording, picks: Sequence[int]) -> list[QuestionLabels]:
    """Name the categories of each labelled question. Return none if this is no classifier."""
    examples = [graded.recording.examples[graded.ids[index]] for index in graded.labelled]
    answers = list(map(answer_type, examples))
    closed = all(answer.option_count or hasattr(answer, "options") for answer in answers)
    worded = all(isinstance(answer, Text | Semantic | SetAnswerType) for answer in answers)
    if not (closed or worded) or any(example.question.tools for example in examples):
        return []
    names: dict[Hashable, str] = {}
    questions = [graded.questions[index] for index in graded.labelled]
    golds = [
        [_labels(answer, gold.candidate(0), names) for gold in question.golds]
        for answer, question in zip(answers, questions, strict=True)
    ]
    shared = closed and len({repr(getattr(answer, "options", ())) for answer in answers}) == 1
    if not shared and len(names) * _LEAST_REPEATS > len(answers):
        return []
    found = []
    for index, answer, question, own in zip(
        graded.labelled, answers, questions, golds, strict=True
    ):
        pick = picks[index]
        given = [] if pick == UNREADABLE else _labels(answer, question.candidates[pick], names)
        # Of several gold answers, the one that was given counts. A judge may accept other words.
        gold = given if given in own else own[0]
        found.append(QuestionLabels(gold, gold if pick in (question.correct or ()) else given))
    return found


def categories_table(labelled: Sequence[QuestionLabels], setup: str) -> Table:
    gold = Counter(label for each in labelled for label in each.gold)
    given = Counter(label for each in labelled for label in each.given)
    right = Counter(label for each in labelled for label in each.gold if label in each.given)

    def rate(key: str, hits: int, total: int) -> dict[str, Any]:
        marks = [1] * hits + [0] * (total - hits)
        return intervals.share(marks).fields(key) if total else {key: None}

    rows = [
        {
            "category": label,
            "questions": gold[label],
            "given": given[label],
            **rate("precision", right[label], given[label]),
            **rate("recall", right[label], gold[label]),
            "f1": 2 * right[label] / (gold[label] + given[label]),
        }
        for label in sorted({*gold, *given}, key=lambda label: (-gold[label], label))
    ]
    columns = [
        Column("category", "category", "text"),
        Column("questions", "in the gold", "count"),
        Column("given", "given", "count"),
        Column("precision", "precision", "percent"),
        Column("recall", "recall", "percent"),
        Column("f1", "F1"),
    ]
    scores = [row["f1"] for row in rows if row["questions"]]
    note = f"For {setup}. Macro F1 is {sum(scores) / len(scores):.2f}." if scores else ""
    return Table("categories", "Precision and recall", columns, rows, note)


def confusion_table(labelled: Sequence[QuestionLabels]) -> Table:
    """Count each pair of a gold and a given category. The commonest errors come first."""
    counts = Counter(pair for each in labelled for pair in _pairs(each))
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair], pair))
    columns = [
        Column("gold", "gold", "text"),
        Column("answer", "answer", "text"),
        Column("questions", "questions", "count"),
    ]
    rows = [{"gold": a, "answer": b, "questions": counts[a, b]} for a, b in pairs]
    note = f"{NO_LABEL} stands for no label: as the answer, it is a miss."
    if any(len(each.gold) != 1 or len(each.given) > 1 for each in labelled):
        note += " In a set, each missing label is paired with each extra one."
    return Table("confusion", "Confusion", columns, rows, note)


def _pairs(each: QuestionLabels) -> Iterator[tuple[str, str]]:
    yield from ((label, label) for label in each.gold if label in each.given)
    missed = [label for label in each.gold if label not in each.given]
    extra = [label for label in each.given if label not in each.gold]
    if missed or extra:
        yield from product(missed or [NO_LABEL], extra or [NO_LABEL])


def _labels(
    answer: AnswerType[Any], candidate: Candidate[Any], names: dict[Hashable, str]
) -> list[str]:
    """Name a candidate's categories. Equal ones keep the spelling that `names` saw first."""
    if candidate.declined or candidate.not_in_context:
        return []
    is_set = isinstance(answer, SetAnswerType)
    labels = []
    for member in (candidate.answer or ()) if is_set else [candidate.answer]:
        key = as_text(member)
        if not hasattr(answer, "options"):
            key = repr(answer.key([member] if is_set else member))
        labels.append(names.setdefault(key, as_text(member)))
    return labels
