"""Read a file of questions, and report a bad row before anything is spent."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import votive
from votive.analysis.datasets import review_sheet
from votive.analysis.datasets.cells import images_in, is_base64, text_of, unpacked
from votive.analysis.datasets.golds import (
    GoldIs,
    GoldReader,
    Options,
    golds_of,
    has_decimal_comma,
    implied_kind,
    number_gold,
    options_of,
    raw_gold,
    result_of,
)
from votive.analysis.datasets.question_rows import (
    Columns,
    Row,
    checked_columns,
    read_question_table,
    rows_of,
)
from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.errors import FileError, InputError, VotiveError
from votive.question import Question
from votive.result import as_text
from votive.storage.descriptions import SimpleType, named_answer
from votive.storage.grading import gold_answers
from votive.storage.journal import Index
from votive.storage.recording import Example, Recording
from votive.support.files import FilePath, as_path
from votive.tables.files import naming_rows
from votive.tables.table import BadRowError

MAX_QUESTIONS = 100_000

_KINDS = get_args(SimpleType)
_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")
_IMAGE_FILE = re.compile(r"(?i)\S.{0,300}\.(?:png|jpe?g|gif|webp)")

logger = logging.getLogger("votive")

# The default answer type, and that of the first releases.
_FREE_TEXT = ("Semantic()", "Text()")


def read_questions(
    path: FilePath,
    *,
    answer: AnswerType[Any] | None = None,
    columns: Columns | None = None,
    gold_is: GoldIs | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    blank_is_right: bool = False,
) -> list[Example]:
    """Read up to 100,000 questions from a table, or the checked random sample of a review sheet.

    A row with options gets a `Choice`; any other gets `answer`, or else the type that its `kind`
    names or the file's gold answers call for, or else the Voter's. `columns` maps fields to your
    own columns, as in `{"question": "Body"}`. docs/datasets.md describes the rest.
    """
    return read_examples(
        path,
        answer,
        None,
        columns=columns,
        gold_is=gold_is,
        sheet=sheet,
        encoding=encoding,
        blank_is_right=blank_is_right,
    )


def read_examples(
    path: FilePath,
    answer: AnswerType[Any] | None,
    default: AnswerType[Any] | None,
    *,
    columns: Columns | None = None,
    gold_is: GoldIs | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    blank_is_right: bool = False,
    record: FilePath | None = None,
) -> list[Example]:
    """Read examples. `default`, the Voter's answer type, applies to rows that have no other.

    If the recording at `record` holds replies to `Text` questions, the gold answers do not choose
    another type, since that recording could not then resume.
    """
    named = checked_columns(columns)
    with naming_rows(path):
        table = read_question_table(path, named, sheet, encoding)
        if review_sheet.is_review_sheet(table) and not named:
            sample = review_sheet.checked_sample(review_sheet.reviewed_rows(table), blank_is_right)
            return [review_sheet.example_of(r, answer or default or votive.Text()) for r in sample]
        rows = list(islice(rows_of(table, named), MAX_QUESTIONS + 1))
        if len(rows) > MAX_QUESTIONS:
            raise BadRowError(rows[-1].line, f"The limit is {MAX_QUESTIONS:,} questions. Split it.")
        if rows[1:] and _TOTAL.fullmatch(text_of(rows[-1].fields["question"])):
            logger.warning("Leaving out row %d, which holds the table's total.", rows.pop().line)
        if not rows:
            raise FileError(f"{path} holds no questions.")
        examples = _Builder(rows, as_path(path).parent, answer, default).examples(gold_is, record)
    if "images" not in named and not any(example.question.images for example in examples):
        _warn_of_unused_images(rows[0])
    return examples


def was_asked_as_text(record: FilePath | None) -> bool:
    """Tell if a recording exists, and holds samples of a question with the default answer type."""
    found = Recording.load(record) if record and Index(record).has_samples else None
    return found is not None and any(
        found.runs.get(id) and repr(example.question.answer) in _FREE_TEXT
        for id, example in found.examples.items()
    )


class _Builder:
    def __init__(
        self,
        rows: Sequence[Row],
        folder: Path,
        answer: AnswerType[Any] | None,
        default: AnswerType[Any] | None,
    ) -> None:
        self._rows, self._folder, self._answer, self._default = rows, folder, answer, default
        self._of_kind = cache(named_answer)
        self._typed = any(_kind(row.fields) in _KINDS[:4] for row in rows)
        """True if `kind` names answer types in this file, and not the user's own categories."""
        self._encoded = {
            text_of(row.fields["index"]): row.fields["images"]
            for row in rows
            if any(map(is_base64, row.fields["images"]))
        }
        """Base64 images by their row's index, which other rows give in place of a copy."""

    def examples(self, gold_is: GoldIs | None, record: FilePath | None) -> list[Example]:
        rows = self._rows
        listed = [options_of(row.fields, row.typed) for row in rows]
        self._choose_default(
            [r.fields for r, own in zip(rows, listed, strict=True) if not own], record
        )
        read, lines = [], dict[str, int]()
        for row, options in zip(rows, listed, strict=True):
            with _at(row):
                question = self._question(row.fields, options)
                if question.id is not None and lines.setdefault(question.id, row.line) != row.line:
                    raise InputError(
                        f"The id {question.id!r:.60} is on line {lines[question.id]} too. Give "
                        "each question its own, or name another column with --id-column."
                    )
                options = options or _given_options(question.answer, row)
                golds = golds_of(raw_gold(row.fields), question.answer, options)
                read.append((row, question, options, golds))
        pairs = ((gold, options) for *_, options, golds in read if options for gold in golds)
        reader, examples = GoldReader(pairs, gold_is), []
        commas = any(has_decimal_comma(row.fields["gold"]) for row in rows if not row.typed)
        for row, question, options, golds in read:
            with _at(row):
                comma = row.decimal_comma or (commas and isinstance(row.fields["gold"], str))
                golds = [_gold(gold, question, options, reader, comma) for gold in golds]
                examples.append(Example(question, golds, row.columns))
                if question.answer is not None:
                    gold_answers(examples[-1])
        return examples

    def _choose_default(self, open_rows: list[dict[str, Any]], record: FilePath | None) -> None:
        """Replace the type that nobody chose, if it would grade nearly every reply as wrong."""
        unchosen = self._default is None or repr(self._default) in _FREE_TEXT
        if self._answer or self._typed or not unchosen:
            return
        if not (implied := implied_kind(open_rows)):
            return
        if was_asked_as_text(record):
            logger.warning("Resuming as text. A new recording would use --answer %s.", implied[0])
        else:
            logger.warning("Using --answer %s, since the gold answers %s.", *implied)
            self._default = self._of_kind(implied[0])

    def _question(self, fields: Mapping[str, Any], options: Options | None) -> Question:
        prompt = fields["question"]
        prompt = prompt if isinstance(prompt, list) else text_of(prompt)
        if not prompt:
            raise InputError("The row has no question. Fill in its `question`, or delete the row.")
        cells = fields["images"]
        if self._encoded and cells and text_of(cells[0]):
            cells = self._encoded.get(text_of(cells[0]), cells)
        images = images_in(cells, self._folder)
        if isinstance(prompt, str):
            if not images and re.search(r"<image ?\d>", prompt):
                raise InputError("The question refers to an image. Give its --image-column.")
            # In MMBench and ScienceQA, the hint is a part of the question.
            embedded = any(isinstance(image, votive.Image) for image in images)
            if (embedded or self._encoded) and (hint := text_of(fields["hint"])):
                prompt = f"{hint}\n{prompt}"
        context = fields["context"]
        if isinstance(context, str) and re.match(r"\s*\[\s*['\"]", context):
            context = unpacked(context)
        passages = context if isinstance(context, list) else [context]
        return Question(
            prompt,
            answer=self._answer_type(fields, options),
            context=[text_of(p) for p in passages if text_of(p)] or None,
            images=images,
            id=text_of(fields["id"]) or None,
        )

    def _answer_type(
        self, fields: Mapping[str, Any], options: Options | None
    ) -> AnswerType[Any] | None:
        if options:
            if len(listed := options.distinct) < 2:
                raise InputError(
                    f"There is only one option, {listed[0]!r:.60}. Separate the options with |, "
                    "or give --options-column for each column that holds one."
                )
            return votive.Choice(listed)
        kind = _kind(fields) if self._typed else ""
        if self._answer is None and kind not in ("", *_KINDS):
            raise InputError(
                f"The kind {fields['kind']!r:.40} is none of {', '.join(_KINDS)}, and the row has "
                "no options. Correct it, or leave it empty."
            )
        return self._answer or (self._of_kind(kind) if kind else self._default)


@contextmanager
def _at(row: Row) -> Iterator[None]:
    try:
        yield
    except VotiveError as error:
        raise BadRowError(row.line, str(error)) from None


def _given_options(answer: AnswerType[Any] | None, row: Row) -> Options | None:
    """Return the options of the user's own Choice, for a row that has none."""
    if not isinstance(answer, votive.Choice):
        return None
    counts = row.typed and type(row.fields["gold"]) is int
    texts = list(map(as_text, answer.options))
    return Options(texts, prefer="from-0" if counts and not texts[0].isdecimal() else None)


def _gold(
    gold: str, question: Question, options: Options | None, reader: GoldReader, decimal_comma: bool
) -> str:
    if gold == NOT_IN_CONTEXT:
        return gold
    if options:
        return reader.option(gold, options)
    if isinstance(question.answer, votive.Number):
        return number_gold(result_of(gold), decimal_comma)
    return gold if isinstance(question.answer, votive.Structured) else result_of(gold)


def _kind(fields: Mapping[str, Any]) -> str:
    return unicodedata.normalize("NFKC", text_of(fields["kind"])).casefold().strip(". ")


def _warn_of_unused_images(row: Row) -> None:
    for name, value in row.columns.items():
        used = value in (row.fields["question"], row.fields["gold"])
        if not used and (is_base64(value) or _IMAGE_FILE.fullmatch(text_of(value))):
            logger.warning(
                "The images in %r are not sent. To send them, give --image-column.", name
            )
            return
