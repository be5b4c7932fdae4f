"""Read gold answers as datasets publish them, and tell which answer type they call for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import votive
from votive.analysis.datasets.cell_values import items_of, text_of, unpacked
from votive.analysis.datasets.row_options import Options, meanings
from votive.answers.base import AnswerType
from votive.errors import InputError
from votive.parsing.markers import spans

_GROUP_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}\b)")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+|\d+(?:\.\d{3})+,\d+)")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_AMOUNT = r"[$€£¥]? ?([\d.,]*\d) ?[$€£¥%]?"
# Accountants write a negative amount in brackets, and some systems put its sign last.
_NEGATIVE = re.compile(rf"[$€£¥]? ?\( ?{_AMOUNT} ?\)|{_AMOUNT} ?[-−]|[−–] ?{_AMOUNT}")
_AFTER_HASHES = re.compile(r"####\s*(\S[^\n#]*)\Z")
_WITHHELD = ("?", "hidden")


def raw_gold(fields: Mapping[str, Any]) -> Any:
    """Return the gold cell, or else the worked solution if it marks its result."""
    gold, solution = fields.get("gold"), text_of(fields.get("solution"))
    if text_of(gold):
        return gold
    return solution if _boxed(solution) or _AFTER_HASHES.search(solution) else None


def golds_of(value: object, answer: AnswerType[Any] | None, options: Options | None) -> list[str]:
    """Split a gold cell into its answers."""
    if isinstance(answer, votive.Structured):
        return [text_of(unpacked(value))] if text_of(value) else []
    if isinstance(listed := unpacked(value), Mapping) and "text" in listed:
        value = listed["text"]
    if isinstance(value, str):
        # In mathematics, and in an option, bars and brackets belong to the answer.
        whole = isinstance(answer, votive.Math) or result_of(value) != value
        if whole or (options and meanings(value.strip(), options)):
            value = [value]
        elif options and value.strip() in _WITHHELD:
            value = []
        elif not re.match(r"\s*\[\s*(['\"\]]|np\.)", value) and not (options and listed != value):
            value = value.split("|")
    return [gold for gold in map(text_of, items_of(value)) if gold]


def result_of(gold: str) -> str:
    """Return the result that a worked solution marks with `####` or `\\boxed`, or else `gold`."""
    marked = _AFTER_HASHES.search(gold.strip())
    return marked[1] if marked else _boxed(gold) or gold


def implied_kind(rows: Sequence[Mapping[str, Any]]) -> tuple[str, str] | None:
    """Name the answer type that the golds of these rows call for, and say what shows it."""
    golds = [(gold, row) for row in rows if (gold := text_of(raw_gold(row)))]
    if not golds:
        return None
    if all(_AFTER_HASHES.search(gold) for gold, _ in golds):
        numbers = all(votive.Number().read(result_of(gold)) is not None for gold, _ in golds)
        return ("number", "end in '#### NUMBER'") if numbers else None
    boxed = sum(bool(_boxed(gold) or _boxed(text_of(row.get("solution")))) for gold, row in golds)
    if boxed > len(golds) / 2:
        return "math", "come from \\boxed solutions"
    if all(gold in ("True", "False", "TRUE", "FALSE") for gold, _ in golds):
        return "boolean", "are true or false"
    return None


def has_decimal_comma(gold: object) -> bool:
    return isinstance(gold, str) and _DECIMAL_COMMA.fullmatch(gold.strip()) is not None


def number_gold(gold: str, decimal_comma: bool) -> str:
    gold = _GROUP_SPACE.sub("", gold)
    if negative := _NEGATIVE.fullmatch(gold):
        gold = f"-{negative[negative.lastindex or 0]}"
    if _DECIMAL_COMMA.fullmatch(gold):
        return gold.replace(".", "").replace(",", ".")
    if decimal_comma and _EITHER_WAY.fullmatch(gold):
        raise InputError(
            f"In a file with semicolons or decimal commas, the gold answer {gold} can be read in "
            f"two ways. Write {re.sub('[.,]', '', gold)} or {gold}0."
        )
    return gold


def _boxed(solution: str) -> str | None:
    if "\\boxed" not in solution and "\\fbox" not in solution:
        return None
    boxes = [span.text for span in spans(solution) if span.marker == "boxed" and span.text]
    return boxes[-1] if boxes else None
