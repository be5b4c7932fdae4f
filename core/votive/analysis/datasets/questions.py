"""Read a file of questions, and report a bad row before anything is spent."""

from __future__ import annotations

import ast
import json
import re
import string
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import votive
from votive.analysis.datasets.question_rows import BadRowError, Row, read_rows
from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.errors import FileError, InputError, VotiveError
from votive.question import Question
from votive.recording.contents import Example, FilePath, as_path, as_text
from votive.recording.grading import gold_answers
from votive.support.images import Image

MAX_QUESTIONS = 100_000

_KINDS = {"text": "Text", "number": "Number", "math": "Math", "semantic": "Semantic"}
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_GROUP_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}\b)")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+|\d+(?:\.\d{3})+,\d+)")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_questions(path: FilePath, *, answer: AnswerType[Any] | None = None) -> list[Example]:
    """Read JSON Lines, JSON or CSV, of up to 100 MB and 100,000 questions.

    A row with options gets a `Choice`; any other gets `answer`, or else the type that its `kind`
    names, or else the Voter's. docs/file-formats.md lists the fields.
    """
    return read_examples(path, answer, None)


def read_examples(
    path: FilePath, answer: AnswerType[Any] | None, default: AnswerType[Any] | None
) -> list[Example]:
    """Read examples. `default`, the Voter's answer type, applies to rows that have no other."""
    file = as_path(path)
    try:
        rows = []
        for row in read_rows(file):
            rows.append(row)
            if len(rows) > MAX_QUESTIONS:
                raise BadRowError(row.line, f"The limit is {MAX_QUESTIONS:,} questions. Split it.")
        examples = _Builder(file.parent, answer, default).examples(rows)
    except BadRowError as error:
        raise FileError(f"{path}, line {error.line}: {error}") from None
    if not examples:
        raise FileError(f"{path} holds no questions.")
    return examples


class _Builder:
    def __init__(
        self, folder: Path, answer: AnswerType[Any] | None, default: AnswerType[Any] | None
    ) -> None:
        self._folder, self._answer, self._default = folder, answer, default
        self._of_kind = cache(lambda kind: getattr(votive, _KINDS[kind])())
        self._typed = False
        """True if `kind` names answer types in this file, and not the user's own categories."""
        self._styles: set[str] = set()
        """How the unambiguous gold answers name their option: "letter", "text" or both."""

    def examples(self, rows: Sequence[Row]) -> list[Example]:
        self._typed = any(_kind(row.fields) in _KINDS for row in rows)
        questions, lines = [], dict[str, int]()
        try:
            for row in rows:
                questions.append(question := self._question(row.fields))
                if question.id is not None and lines.setdefault(question.id, row.line) != row.line:
                    raise InputError(
                        f"The id {question.id!r:.60} is on line {lines[question.id]} too. Give "
                        "each question its own."
                    )
                for gold in _golds(row.fields.get("gold"), question.answer):
                    if len(meanings := _meanings(gold, question.answer)) == 1:
                        self._styles.update(meanings)
            examples = []
            for row, question in zip(rows, questions, strict=True):
                golds = _golds(row.fields.get("gold"), question.answer)
                examples.append(Example(question, [self._gold(g, question, row) for g in golds]))
                if question.answer is not None:
                    gold_answers(examples[-1])
        except VotiveError as error:
            raise BadRowError(row.line, str(error)) from None
        return examples

    def _question(self, fields: Mapping[str, Any]) -> Question:
        prompt = fields.get("question")
        if isinstance(prompt, str):
            prompt = prompt.strip()
        if not prompt:
            raise InputError("The row has no question. Fill in its `question`, or delete the row.")
        context = fields.get("context")
        passages = context if isinstance(context, list) else [context]
        return Question(
            prompt,
            answer=self._answer_type(fields),
            context=[_text(p) for p in passages if _text(p)] or None,
            images=[self._image(name) for name in _items(fields.get("images"))],
            id=_text(fields.get("id")) or None,
        )

    def _answer_type(self, fields: Mapping[str, Any]) -> AnswerType[Any] | None:
        options = fields.get("options")
        if isinstance(options, Mapping):
            options = options.get("text") or list(options.values())
        if listed := _items(options):
            if len(listed) < 2:
                raise InputError(
                    f"There is only one option, {listed[0]!r:.60}. Separate the options with |."
                )
            return votive.Choice(listed)
        kind = _kind(fields)
        if self._answer is None and self._typed and kind not in ("", *_KINDS):
            raise InputError(
                f"The kind {fields['kind']!r:.40} is none of {', '.join(_KINDS)}, and the row has "
                "no options. Correct it, or leave it empty."
            )
        return self._answer or (self._of_kind(kind) if kind in _KINDS else self._default)

    def _image(self, name: str) -> Path | str:
        if name[:8].lower().startswith(("http://", "https://", "data:")):
            Image.load(name)
            return name
        path = self._folder / name
        with suppress(OSError):
            if "\\" in name and not path.exists():
                path = self._folder / name.replace("\\", "/")
        Image.load(path)
        return path.absolute()

    def _gold(self, gold: str, question: Question, row: Row) -> str:
        answer = question.answer
        if isinstance(answer, votive.Number):
            return _number(gold.rpartition("####")[2].strip(), row.decimal_comma)
        if not isinstance(answer, votive.Choice) or gold == NOT_IN_CONTEXT:
            return gold
        meanings = _meanings(gold, answer)
        if len(set(meanings.values())) == 1:
            return next(iter(meanings.values()))
        if meanings and len(self._styles) == 1:
            return meanings[next(iter(self._styles))]
        if meanings:
            raise InputError(
                f"The gold answer {gold!r} is one option's letter and another's text. Write "
                "letters, or texts, throughout the file."
            )
        raise InputError(
            f"The gold answer {gold!r:.60} is none of the options. Give its letter or its text."
        )


def _kind(fields: Mapping[str, Any]) -> str:
    return unicodedata.normalize("NFKC", _text(fields.get("kind"))).casefold().strip(". ")


def _meanings(gold: str, answer: AnswerType[Any] | None) -> dict[str, str]:
    """Return the options that `gold` may name, under the keys "text" and "letter"."""
    options = list(map(as_text, answer.options)) if isinstance(answer, votive.Choice) else []
    found = {}
    for same in (str, str.casefold, _as_number):
        if matches := [option for option in options if same(option) == same(gold)]:
            found["text"] = matches[0]
            break
    if letter := _LETTER.fullmatch(gold):
        index = string.ascii_uppercase.index(letter[1].upper())
        if index < len(options):
            found["letter"] = options[index]
    for label, option in zip(string.ascii_uppercase, options, strict=False):
        if gold in (f"{label}) {option}", f"{label}. {option}", f"({label}) {option}"):
            found.setdefault("text", option)
    return found


def _as_number(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return text


def _number(gold: str, decimal_comma: bool) -> str:
    gold = _GROUP_SPACE.sub("", gold)
    if _DECIMAL_COMMA.fullmatch(gold):
        return gold.replace(".", "").replace(",", ".")
    if decimal_comma and _EITHER_WAY.fullmatch(gold):
        raise InputError(
            f"In a file with semicolons, the gold answer {gold} can be read in two ways. Write "
            f"{re.sub('[.,]', '', gold)} or {gold}0."
        )
    return gold


def _golds(value: object, answer: AnswerType[Any] | None) -> list[str]:
    if isinstance(answer, votive.Structured):
        return [_text(value)] if _text(value) else []
    if isinstance(value, Mapping) and "text" in value:
        value = value["text"]
    # In mathematics, and in an option, bars and brackets belong to the answer.
    if isinstance(value, str) and (isinstance(answer, votive.Math) or _meanings(value, answer)):
        value = [value]
    elif isinstance(value, str) and not re.match(r"\s*\[\s*['\"\]]", value):
        value = value.split("|")
    return [gold for gold in _items(value) if gold]


def _items(value: object) -> list[str]:
    """Read a list, or a cell with items in brackets or separated by | or line breaks."""
    if isinstance(value, str) and re.fullmatch(r"\[\s*(['\"\d-].*)?\]", value.strip(), re.DOTALL):
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
            try:
                value = json.loads(value)
            except ValueError:
                value = ast.literal_eval(value.strip())  # how pandas writes a list
    if isinstance(value, str) and not value.lstrip().startswith("data:"):
        value = [item for item in value.split("|" if "|" in value else "\n") if item.strip()]
    if isinstance(value, list):
        return [_text(item) for item in value]
    return [] if value is None else [_text(value)]


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return as_text(value).strip()
