"""Break one setup's results down by question, and by the columns of the questions file."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from votive.analysis.comparing.folds import at
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.metrics import Metrics
from votive.analysis.comparing.strategy_runs import StrategyRun
from votive.analysis.stats import intervals
from votive.analysis.stats.tables import Column, Table
from votive.errors import InputError
from votive.result import as_text
from votive.storage.contents import Example, is_missing
from votive.storage.grading import UNREADABLE

_BLANK = "(blank)"
_MOST_NUMBERS = 12


def answers_table(
    graded: GradedRecording, run: StrategyRun, setup: str, vote: StrategyRun | None
) -> Table:
    """List each question's answer from `run`. A `vote` adds its own, beside a single sample."""
    rows = []
    for index, (id, example) in enumerate(graded.recording.examples.items()):
        question, fields = graded.questions[index], dict[str, Any]()
        for prefix, each in (("", run), ("vote_", vote)):
            if each is not None:
                pick = each.picks[index][0]
                fields |= {
                    f"{prefix}answer": None if pick == UNREADABLE else question.text_of(pick),
                    f"{prefix}confidence": each.confidences[index],
                    f"{prefix}correct": None
                    if question.correct is None
                    else pick in question.correct,
                }
        gold = " | ".join(example.gold) or None
        if question.set_type is not None and gold:
            gold = " | ".join(str(each.candidate(0)) for each in question.golds)
        row = {"id": id, "question": example.question.text, "gold": gold, **fields}
        own = {name: plain_cell(value) for name, value in example.columns.items()}
        rows.append(row | {f"{k} (file)" if k in row else k: value for k, value in own.items()})
    columns = [Column(key, key, "text") for key in ("id", "question", "gold", "answer")]
    note = f"From {setup}. The confidence is uncalibrated."
    if vote is not None:
        note += f" The vote's columns are from {vote.name}."
    return Table("answers", "Answers", [*columns, Column("confidence", "confidence")], rows, note)


def groups_table(
    graded: GradedRecording, by: Sequence[str], chosen: Metrics, single: Metrics, setup: str
) -> Table:
    rows = []
    for column in by:
        for value, places in groups_of(graded, column).items():
            scores, base = at(chosen.scores, places), at(single.scores, places)
            row = {"column": column, "value": value, "questions": len(places)}
            row |= intervals.share(scores).fields("accuracy")
            if chosen is not single:
                row |= {"one_sample": fmean(base)}
                row |= intervals.difference(scores, base).fields("gain")
            if chosen.confidences:
                row |= {"confidence": fmean(at(chosen.confidences, places))}
            rows.append(row)
    columns = [
        Column("column", "column", "text"),
        Column("value", "value", "text"),
        Column("questions", "questions", "count"),
        Column("accuracy", "accuracy", "percent"),
        Column("one_sample", "one sample", "percent"),
        Column("gain", "gain", "points"),
        Column("confidence", "mean confidence"),
    ]
    return Table("groups", "By group", columns, rows, f"For {setup}.")


def checked_columns(by: str | Sequence[str], examples: Sequence[Example]) -> list[str]:
    """Return the columns that `by` names, in any case, as the questions spell them."""
    known = list(dict.fromkeys(name for example in examples for name in example.columns))
    found = []
    for name in [by] if isinstance(by, str) else by:
        alike = [each for each in known if each.casefold() == str(name).strip().casefold()]
        if not alike:
            others = f"They have {known!r:.300}." if known else "They have no other columns."
            raise InputError(
                f"The questions have no column {name!r:.80} to group by. {others} A recording "
                "keeps the columns that `votive eval --by` named."
            )
        found.append(name if name in alike else alike[0])
    return list(dict.fromkeys(found))


def groups_of(graded: GradedRecording, column: str) -> dict[str, list[int]]:
    """Sort the labelled questions by a column's value. Many numbers are put in quartiles."""
    examples = (graded.recording.examples[graded.ids[index]] for index in graded.labelled)
    texts = [as_text(plain_cell(example.columns.get(column))).strip() for example in examples]
    numbers = {text: _number(text) for text in texts if text}
    known = {text: number for text, number in numbers.items() if number is not None}
    order = sorted(known, key=known.__getitem__) if known == numbers else sorted(numbers)
    names = {text: text for text in order}
    if known == numbers and len(known) > _MOST_NUMBERS:
        ranked = sorted(known[text] for text in texts if text)
        ends = [ranked[len(ranked) * quarter // 4 - 1] for quarter in (1, 2, 3)]
        bands = defaultdict(list)
        for text in order:
            bands[bisect_left(ends, known[text])].append(text)
        names = {
            text: " to ".join(dict.fromkeys((band[0], band[-1])))
            for band in bands.values()
            for text in band
        }
    groups: dict[str, list[int]] = {name: [] for name in (*names.values(), _BLANK)}
    for place, text in enumerate(texts):
        groups[names.get(text, _BLANK)].append(place)
    return {name: places for name, places in groups.items() if places}


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def plain_cell(value: object) -> object:
    """Return a cell as a JSON value."""
    if is_missing(value) or isinstance(value, bytes):
        return None
    return value if isinstance(value, str | int | float) else as_text(value)
