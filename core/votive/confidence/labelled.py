"""Checking the labelled Results that something is fitted on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from votive.errors import InputError
from votive.result import Result


def paired(
    results: Iterable[Result[Any]], labels: Iterable[Any], name: str
) -> list[tuple[Result[Any], Any]]:
    """Pair each Result with its label. `name` is the labels' argument name, for errors."""
    results, labels = checked_results(results), _listed(labels, name)
    if len(results) != len(labels):
        raise InputError(
            f"There are {len(results)} results but {len(labels)} entries in {name}. "
            "Give one for each Result, in the same order."
        )
    return list(zip(results, labels, strict=True))


def checked_results(results: Iterable[Result[Any]]) -> list[Result[Any]]:
    results = _listed(results, "results")
    for index, result in enumerate(results):
        if not isinstance(result, Result):
            raise InputError(
                f"results[{index}] is not a Result but {result!r:.80}. Leave out failed "
                "questions, and their labels."
            )
    return results


def _listed(value: object, name: str) -> list[Any]:
    if isinstance(value, str | Mapping | set | Result) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list with one entry per question, not {value!r:.80}.")
    return list(value)
