"""Lay out a comparison's tables: by setup, by group, by question and by category."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import Any

from votive.analysis import intervals
from votive.analysis.comparing.choosing import Contest, answered
from votive.analysis.comparing.recommendation import Recommendation
from votive.analysis.graded import at, groups_of, plain_cell
from votive.analysis.runs import StrategyRun, simulated
from votive.analysis.tables import Column, Row, Table, table_of
from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.semantic import Semantic
from votive.answers.text import Text
from votive.result import Candidate, as_text
from votive.storage.grading import UNREADABLE

NO_LABEL = "(none)"

# Open answers are categories only if each gold answer comes up this often, on average.
_LEAST_REPEATS = 3

_Labels = tuple[list[str], list[str]]
"""One question's gold categories, and those given. A single label is a list of one."""


def strategies_table(
    contest: Contest,
    runs: Sequence[StrategyRun],
    searched: bool,
    max_error: float | None,
    advice: Recommendation,
) -> Table:
    graded, rows = contest.graded, [_strategy_row(contest, run) for run in runs]
    columns = [Column("models", "model", "text"), Column("ece", "ECE"), Column("auroc", "AUROC")]
    if graded.labelled:
        columns += [Column("gain", "gain", "points", missing="baseline")]
        several = sum(not run.setup.votes for run in runs) > 1
        note = (
            f"Gain is in points over {'the best single sample' if several else 'one sample'}"
            ", paired by question. Intervals are 95%. Samples and tokens are per question. ECE is "
            "how far the uncalibrated confidence lies from the accuracy (0 is best); AUROC is how "
            "well it tells right answers from wrong (1 is best, 0.5 is chance)."
        )
    else:
        columns += [Column("agreement", "same answer as the largest vote", "percent")]
        note = (
            "There are no gold answers, so accuracy is unknown. Samples and tokens are per "
            "question."
        )
    if searched:
        note += (
            " Fitted weights are scored on questions that they were not fitted to. A row for a "
            "subset or a cascade is the best of many, so it looks better than it is."
        )
    if max_error is not None and graded.labelled:
        columns += [Column("answered", f"answered, promising {max_error * 100:g}%", "percent")]
        for row, run in zip(rows, runs, strict=True):
            marks = answered(run, max_error, graded.every, graded.every) if advice.answered else [0]
            row["answered"] = (advice.answered or 0.0) if advice.is_row(row) else fmean(marks)
    idle = ["models"] * (len(graded.recording.models) == 1)
    idle += ["prompt"] * (len({row["prompt"] for row in rows}) == 1)
    return table_of("strategies", "Strategies", rows, *columns, note=note).hiding(idle)


def _strategy_row(contest: Contest, run: StrategyRun) -> Row:
    unknown = [f"{key}{end}" for key in ("accuracy", "gain") for end in ("", "_low", "_high")]
    return {
        **run.identity,
        **dict.fromkeys(unknown),
        **(intervals.share(run.scores).fields("accuracy") if run.scores else {}),
        **(contest.gain(run).fields("gain") if run.scores and run is not contest.single else {}),
        "agreement": run.agreement(contest.largest),
        "samples": run.mean("samples"),
        "requests": run.mean("requests"),
        "tokens": run.tokens or None,
        "input_tokens": run.mean("input_tokens"),
        "output_tokens": run.mean("output_tokens"),
        "cost": run.cost and float(f"{run.cost:.6g}"),
        "ece": intervals.calibration_error(run.stated, run.scores) if run.stated else None,
        "auroc": run.auroc,
    }


def reliability_table(runs: Sequence[StrategyRun]) -> Table:
    rows = [
        {**run.identity, "confidence": stated, "accuracy": real, "questions": count}
        for run in runs
        if run.stated
        for stated, real, count in intervals.reliability(run.stated, run.scores)
    ]
    confidence = Column("confidence", "confidence", "percent")
    return table_of("reliability", "Accuracy by confidence", rows, confidence)


def coverage_table(runs: Sequence[StrategyRun]) -> Table:
    rows = []
    for run in runs:
        count = errors = 0
        for level, right, wrong in intervals.tally(run.stated, run.scores) if run.stated else ():
            count, errors = count + right + wrong, errors + wrong
            shares = {"answered": count / len(run.scores), "error": errors / count}
            rows.append({**run.identity, "min_confidence": level, **shares})
    return table_of("coverage", "Error by the share answered", rows)


def subsets_table(rows: list[Row]) -> Table:
    note = (
        "Accuracies, the best subset first. A model alone is its own majority vote. The cost is "
        "that of all the samples; a cascade pays less."
    )
    table = table_of("subsets", "Which models to combine", rows, note=note)
    return table if len({row["prompt"] for row in rows}) > 1 else table.hiding(["prompt"])


def groups_table(contest: Contest, chosen: StrategyRun, by: Sequence[str]) -> Table:
    rows = []
    for column in by:
        for value, places in groups_of(contest.graded, column).items():
            scores, base = at(chosen.scores, places), at(contest.single.scores, places)
            row = {"column": column, "value": value, "questions": len(places)}
            row |= intervals.share(scores).fields("accuracy")
            if chosen is not contest.single:
                row |= {"one_sample": fmean(base)}
                row |= intervals.difference(scores, base).fields("gain")
            if chosen.stated:
                row |= {"confidence": fmean(at(chosen.stated, places))}
            rows.append(row)
    confidence = Column("confidence", "mean confidence")
    return table_of("groups", "By group", rows, confidence, note=f"For {chosen}.")


def tables_by_question(contest: Contest, run: StrategyRun) -> dict[str, Table]:
    """Build the tables that need one answer to each question."""
    setup, name, vote = run.setup, str(run), None
    if not run.confidences:
        # Its row is the mean over all the samples, and its confidence would tell nothing.
        run, name = simulated(contest.graded, setup), f"{name} (the first)"
        own = (each for each in contest.votes if each.setup.models == setup.models)
        alike = (each for each in own if each.setup.reasoning == setup.reasoning)
        vote = max(alike, key=lambda each: each.spent["samples"], default=None)
    labels = _labels_of(run)
    tables = _answers(run, name, vote), _categories(labels, name), _confusion(labels)
    return {table.name: table for table in tables}


def _answers(run: StrategyRun, name: str, vote: StrategyRun | None) -> Table:
    """List each question's answer from `run`. A `vote` adds its own, beside a single sample."""
    graded, rows = run.graded, []
    for index, (id, example) in enumerate(graded.recording.examples.items()):
        question, gold = graded.questions[index], " | ".join(example.gold) or None
        if question.set_type is not None and gold:
            gold = " | ".join(str(each.candidate(0)) for each in question.golds)
        row: Row = {"id": id, "question": example.question.text, "gold": gold}
        for prefix, each in (("", run), ("vote_", vote)):
            if each is not None:
                pick, correct = each.picks[index][0], question.correct
                row[f"{prefix}answer"] = None if pick == UNREADABLE else question.text_of(pick)
                row[f"{prefix}confidence"] = each.confidences[index]
                row[f"{prefix}correct"] = None if correct is None else pick in correct
        own = {column: plain_cell(value) for column, value in example.columns.items()}
        rows.append(row | {f"{k} (file)" if k in row else k: value for k, value in own.items()})
    columns = [Column(key, key, "text") for key in ("id", "question", "gold", "answer")]
    note = f"From {name}. The confidence is uncalibrated."
    if vote is not None:
        note += f" The vote's columns are from {vote.name}."
    return Table("answers", "Answers", [*columns, Column("confidence", "confidence")], rows, note)


def _labels_of(run: StrategyRun) -> list[_Labels]:
    """Name the categories of each labelled question. Return none if this is no classifier."""
    graded = run.graded
    picks = [run.picks[index][0] for index in graded.labelled]
    answers, questions = at(graded.answers, graded.labelled), at(graded.questions, graded.labelled)
    closed = all(answer.option_count or hasattr(answer, "options") for answer in answers)
    worded = all(isinstance(answer, Text | Semantic | SetAnswerType) for answer in answers)
    if not (closed or worded) or any(graded.examples[i].question.tools for i in graded.labelled):
        return []
    names: dict[Hashable, str] = {}
    golds = [
        [_labels(answer, gold.candidate(0), names) for gold in question.golds]
        for answer, question in zip(answers, questions, strict=True)
    ]
    shared = closed and len({repr(getattr(answer, "options", ())) for answer in answers}) == 1
    if not shared and len(names) * _LEAST_REPEATS > len(answers):
        return []
    found = []
    for pick, answer, question, own in zip(picks, answers, questions, golds, strict=True):
        given = [] if pick == UNREADABLE else _labels(answer, question.candidates[pick], names)
        # Of several gold answers, the one that was given counts. A judge may accept other words.
        gold = given if given in own else own[0]
        found.append((gold, gold if pick in (question.correct or ()) else given))
    return found


def _categories(labelled: Sequence[_Labels], setup: str) -> Table:
    gold = Counter(label for golds, _ in labelled for label in golds)
    given = Counter(label for _, answers in labelled for label in answers)
    right = Counter(label for golds, answers in labelled for label in golds if label in answers)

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
    columns = Column("questions", "in the gold", "count"), Column("f1", "F1")
    scores = [row["f1"] for row in rows if row["questions"]]
    note = f"For {setup}. Macro F1 is {sum(scores) / len(scores):.2f}." if scores else ""
    return table_of("categories", "Precision and recall", rows, *columns, note=note)


def _confusion(labelled: Sequence[_Labels]) -> Table:
    """Count each pair of a gold and a given category. The commonest errors come first."""
    counts = Counter(pair for each in labelled for pair in _pairs(*each))
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair], pair))
    rows = [{"gold": a, "answer": b, "questions": counts[a, b]} for a, b in pairs]
    note = f"{NO_LABEL} stands for no label: as the answer, it is a miss."
    if any(len(gold) != 1 or len(given) > 1 for gold, given in labelled):
        note += " In a set, each missing label is paired with each extra one."
    return table_of("confusion", "Confusion", rows, note=note)


def _pairs(gold: list[str], given: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, label) for label in gold if label in given)
    missed = [label for label in gold if label not in given]
    extra = [label for label in given if label not in gold]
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
