"""Read a row's options, and find the one that its gold answer names.

A gold answer may be an option's text, its letter, or its number counted from 0 or from 1. One row
often fits several of these, so the reading is chosen for the file as a whole.
"""

from __future__ import annotations

import hashlib
import logging
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from votive.analysis.datasets.cell_values import items_of, text_of, unpacked
from votive.errors import ConfigError, InputError

GoldIs = Literal["text", "letter", "from-0", "from-1"]

_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_TRUTH = {"true": "yes", "false": "no"}
_ENOUGH_TEXTS = 4


class Options(NamedTuple):
    texts: list[str]
    """In the file's order, with any repeats and gaps, since letters and numbers count those."""
    labels: Sequence[str] = ()
    """The file's own label for each option, if it gives them."""
    prefer: GoldIs | None = None
    """What a number most likely means, going by the column names or by the types in the file."""

    @property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.texts)))


def options_of(fields: Mapping[str, Any], typed: bool) -> Options | None:
    given, labels = unpacked(fields.get("options")), []
    if isinstance(given, Mapping) and "text" in given:
        given, labels = given["text"], items_of(given.get("label"))
    elif isinstance(given, Mapping):
        given, labels = list(given.values()), list(given)
    items = items_of(given)
    if items and all(isinstance(item, Mapping) and "text" in item for item in items):
        items, labels = [item["text"] for item in items], [item.get("label") for item in items]
    if not any(map(text_of, items)):
        return _shuffled(fields)
    first: dict[str, str] = {}
    texts = [first.setdefault(" ".join(text.split()), text) for text in map(text_of, items)]
    prefer: GoldIs | None = None
    if "first_option" in fields:
        prefer = "from-1" if fields["first_option"] else "from-0"
    elif typed and type(fields.get("gold")) is int and all(isinstance(i, str) for i in items):
        prefer = "from-0"
    return Options(texts, list(map(text_of, labels)), prefer)


def _shuffled(fields: Mapping[str, Any]) -> Options | None:
    """Mix the right answer with the wrong ones, in an order that the question alone decides."""
    wrong = [text for cell in fields.get("wrong", ()) for text in _wrong_answers(cell)]
    if not wrong or not (right := text_of(fields.get("gold"))):
        return None
    question = text_of(fields.get("question"))
    texts = {" ".join(text.split()): text for text in (*wrong, right)}.values()
    order = sorted(texts, key=lambda t: hashlib.sha256(ascii((question, t)).encode()).digest())
    return Options(order, [right if text == right else "" for text in order])


def _wrong_answers(cell: object) -> list[str]:
    listed = cell if isinstance(cell, list) else [cell]
    return [text_of(item) for item in listed]


def meanings(gold: str, options: Options) -> dict[str, str]:
    """Return the options that `gold` may name, by the way of reading it."""
    texts, found = options.texts, {}
    for label, option in zip(options.labels, texts, strict=False):
        if label == gold:
            return {"label": option}
    for same in (str, spelling, _as_number, _as_truth):
        if matches := [option for option in texts if same(option) == same(gold)]:
            found["text"] = matches[0]
            break
    for label, option in zip(string.ascii_uppercase, texts, strict=False):
        if gold in (f"{label}) {option}", f"{label}. {option}", f"({label}) {option}"):
            found.setdefault("text", option)
    places = {}
    if letter := _LETTER.fullmatch(gold):
        places["letter"] = string.ascii_uppercase.index(letter[1].upper())
    if number := _whole_number(gold):
        places |= {"from-0": int(number), "from-1": int(number) - 1}
    found |= {way: texts[at] for way, at in places.items() if 0 <= at < len(texts)}
    return {way: option for way, option in found.items() if option}


class GoldReader:
    """Reads gold answers in the way that fits all of a file's `(gold, options)` pairs."""

    def __init__(self, pairs: Iterable[tuple[str, Options]], stated: GoldIs | None) -> None:
        if stated not in (None, *get_args(GoldIs)):
            raise ConfigError(f"gold_is must be one of {get_args(GoldIs)}, not {stated!r:.40}.")
        self._stated = stated
        self._styles: set[str] = set()
        """How the unambiguous gold answers that are not numbers name their option."""
        numbers: dict[tuple[str, ...], dict[str, str]] = {}
        prefer = None
        for gold, options in pairs:
            found = meanings(gold, options)
            if "label" in found:
                continue
            if _whole_number(gold):
                numbers[gold, *options.texts], prefer = found, prefer or options.prefer
            elif len(found) == 1:
                self._styles.update(found)
        self._numbers = stated or self._way_of_numbers(list(numbers.values()), prefer)
        if numbers and self._numbers == "text":
            self._styles.add("text")

    def option(self, gold: str, options: Options) -> str:
        found = meanings(gold, options)
        if "label" in found and not self._stated:
            return found["label"]
        if self._stated or _whole_number(gold):
            way = self._stated or self._numbers
            found = meanings(gold, options._replace(labels=()))
            if way in found:
                return found[way]
        elif len(set(found.values())) == 1:
            return next(iter(found.values()))
        elif found and len(self._styles) == 1:
            return found[next(iter(self._styles))]
        elif found:
            raise InputError(
                f"The gold answer {gold!r} is one option's letter and another's text. Give "
                "--gold-is letter or --gold-is text."
            )
        fix = "Give its letter or its text, or name another column with --gold-column."
        if self._stated:
            fix = f"It was read by --gold-is {self._stated}."
        elif _whole_number(gold):
            fix = "If it is an option's number, give --gold-is from-0 or --gold-is from-1."
        raise InputError(f"The gold answer {gold!r:.60} is none of the options. {fix}")

    def _way_of_numbers(self, numbers: list[dict[str, str]], prefer: GoldIs | None) -> str:
        ways = [way for way in ("text", "from-0", "from-1") if all(way in n for n in numbers)]
        if not numbers or len(ways) < 2:
            return ways[0] if ways else "text"
        if "text" in ways and ("text" in self._styles or len(numbers) >= _ENOUGH_TEXTS):
            return "text"
        way = prefer if prefer in ways else "text"
        if way in ways and any(n[other] != n[way] for n in numbers for other in ways):
            others = " or ".join(other for other in ways if other != way)
            logging.getLogger("votive").warning(
                "Gold answers that are numbers were read as with --gold-is %s. They also fit "
                "--gold-is %s.",
                *(way, others),
            )
        return way


def _whole_number(gold: str) -> str | None:
    match = re.fullmatch(r"([0-9]{1,4})(?:\.0)?", gold)
    return match and match[1]


def spelling(text: str) -> str:
    """Drop the differences in case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _as_truth(text: str) -> str:
    word = text.casefold().rstrip(".")
    return _TRUTH.get(word, word)


def _as_number(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return text
