"""Turn Results into plain rows, for a data frame or a spreadsheet."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel

from votive.errors import InputError
from votive.result import Result, as_text

NO_LABELS = "(none)"
"""Stands in a cell for an empty set of labels, since an empty cell means no answer."""


class Labelled(NamedTuple):
    """Holds the little that a table keeps of one Result."""

    answer: Any = None
    confidence: float | None = None
    runner_up: Any = None
    abstain_reason: str = ""
    note: str = ""
    guess: Any = None
    """The leading answer, even when abstaining."""
    reason: str = ""
    """What the model wrote to explain that answer. Only a labelling job fills it in."""

    @classmethod
    def of(cls, outcome: Result[Any] | BaseException | None) -> Labelled:
        if outcome is None:
            return cls(abstain_reason="not_sent")
        if isinstance(outcome, BaseException):
            return cls(abstain_reason="failed", note=str(outcome) or type(outcome).__name__)
        if not isinstance(outcome, Result):
            raise InputError(
                f"Give a list of Results, as ask_many returns, not of {outcome!r:.60}."
            )
        first, second, *_ = (*outcome.candidates, None, None)
        guess = plain_answer(first and first.answer if outcome.abstained else outcome.answer)
        other = second and (str(second) if second.answer is None else plain_answer(second.answer))
        return cls(
            None if outcome.abstained else guess,
            outcome.confidence,
            other,
            outcome.abstain_reason or "",
            " ".join(_notes(outcome, guess)),
            guess,
        )


def to_rows(results: Iterable[Result[Any] | BaseException | None]) -> list[dict[str, Any]]:
    """Return one flat dict per Result, for `pandas.DataFrame` or `polars.DataFrame`.

    Every row has the same keys: `id`, `label`, one for each field of an object, `confidence`,
    `runner_up`, `abstain_reason`, `note`, `samples` and `cost`. An exception in a Result's place
    gives a row whose `abstain_reason` is "failed".
    """
    outcomes = [results] if isinstance(results, Result) else list(results)
    columns = label_columns([Labelled.of(each) for each in outcomes], ("id", "samples", "cost"))
    rows = []
    for at, outcome in enumerate(outcomes):
        result = outcome if isinstance(outcome, Result) else None
        row = {"id": result and result.id} | {name: cells[at] for name, cells in columns.items()}
        rows.append(row | {"samples": len(result.samples) if result else 0})
        rows[-1]["cost"] = result and result.cost
    return rows


def label_columns(
    rows: Sequence[Labelled], reserved: Collection[str] = (), fields: Iterable[str] = ()
) -> dict[str, list[Any]]:
    """Arrange rows as columns. `fields` get a column even if no answer has them."""
    last: dict[str, list[Any]] = {
        "confidence": [row.confidence for row in rows],
        # These hold "" and not None, as polars infers a column's type from its first rows.
        "runner_up": [answer_text(row.runner_up) for row in rows],
        "abstain_reason": [row.abstain_reason for row in rows],
        "note": [row.note for row in rows],
    }
    flat = [dict(_flattened(row.answer)) if isinstance(row.answer, dict) else {} for row in rows]
    names = dict.fromkeys([*fields, *(name for values in flat for name in values)])
    labels = [as_text(row.answer) if _has_objects(row.answer) else row.answer for row in rows]
    columns = {"label": _of_one_type(labels)}
    for name in names:
        values = [values.get(name) for values in flat]
        is_parent = any(other.startswith(f"{name}.") for other in names)
        if not is_parent or any(value is not None for value in values):
            taken = name in ("label", *last, *reserved)
            columns[f"label.{name}" if taken else name] = _of_one_type(values)
    return columns | last


def plain_answer(answer: Any) -> Any:
    """Convert Enums to their text and pydantic objects to dicts, at any depth."""
    match answer:
        case Enum():
            return as_text(answer)
        case BaseModel():
            return plain_answer(answer.model_dump(by_alias=True))
        case Mapping():
            return {str(name): plain_answer(value) for name, value in answer.items()}
        case list() | tuple() | set() | frozenset():
            return [plain_answer(item) for item in answer]
    return answer


def answer_text(answer: Any) -> str:
    """Write a plain answer for one cell. Labels are separated by bars, and none is "(none)"."""
    if isinstance(answer, list) and not _has_objects(answer):
        return " | ".join(map(as_text, answer)) or NO_LABELS
    return as_text(answer)


def _notes(result: Result[Any], guess: Any) -> Iterator[str]:
    if result.abstained and guess is not None:
        yield f"Best guess: {answer_text(guess)}."
    agreement = {k: v for k, v in result.field_agreement.items() if k not in result.not_compared}
    if isinstance(guess, dict) and agreement and min(agreement.values()) < max(agreement.values()):
        yield f"Least agreed on: {min(agreement, key=agreement.__getitem__)}."
    if result.verification and result.verification.problem:
        yield f"Verifier: {result.verification.problem}"
    if result.not_compared:
        yield f"Not voted on: {', '.join(result.not_compared)}."


def _has_objects(answer: Any) -> bool:
    items = answer if isinstance(answer, list) else [answer]
    return any(isinstance(item, dict | list) for item in items)


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, as_text(value) if _has_objects(value) else value


def _of_one_type(values: list[Any]) -> list[Any]:
    """Make whole numbers floats if the column has others, or polars would round those."""
    if any(isinstance(value, float) for value in values):
        return [float(v) if type(v) is int and abs(v) < 2**53 else v for v in values]
    return values
