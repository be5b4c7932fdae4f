"""Define the flags that say how to read a file of questions, and read it."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from votive.answers.base import AnswerType
from votive.cli.flags import BlankIsRight, Encoding, Sheet
from votive.cli.terminal import say
from votive.errors import ConfigError

if TYPE_CHECKING:
    from votive.storage.recording import Example

# No reply repeats a gold answer of more words than this.
_MOST_GOLD_WORDS = 20


class GoldIs(StrEnum):
    text = "text"
    letter = "letter"
    from_0 = "from-0"
    from_1 = "from-1"


@dataclass(frozen=True)
class DatasetFlags:
    PANEL = "Reading the questions"

    question_column: Annotated[
        list[str] | None,
        Option(
            "--question-column",
            "--text",
            metavar="COLUMN",
            help="The question's column, by name or number. Several are joined as by `label`.",
        ),
    ] = None
    gold_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of right answers.")
    ] = None
    options_column: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The column that lists the options, or each option's own."),
    ] = None
    context_column: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of passages. Repeatable.")
    ] = None
    image_column: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column of images. Repeatable.")
    ] = None
    id_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of question ids.")
    ] = None
    gold_is: Annotated[
        GoldIs | None, Option(help="How a gold answer names its option, if the file does not show.")
    ] = None
    sheet: Sheet = None
    encoding: Encoding = None
    blank_is_right: BlankIsRight = False

    def read(
        self, path: Path, answer: AnswerType[Any] | None, record: Path | None
    ) -> list[Example]:
        """Read the questions, and stop if their gold answers would match no reply."""
        from votive.analysis.datasets.questions import read_examples, was_asked_as_text

        columns = {
            "question": self.question_column,
            "gold": self.gold_column,
            "options": self.options_column,
            "context": self.context_column,
            "images": self.image_column,
            "id": self.id_column,
        }
        examples = read_examples(
            path,
            answer,
            None,
            record=record,
            columns={field: names for field, names in columns.items() if names},
            gold_is=cast(Any, self.gold_is and self.gold_is.value),
            sheet=self.sheet,
            encoding=self.encoding,
            blank_is_right=self.blank_is_right,
        )
        if not any(example.gold for example in examples):
            say("No question has a gold answer. If a column holds them, give --gold-column.")
        try:
            _check_text_golds([e.gold[0] for e in examples if e.gold and e.question.answer is None])
        except ConfigError:
            if not was_asked_as_text(record):
                raise
        return examples


def _check_text_golds(golds: list[str]) -> None:
    """Check the gold answers that would be compared as `Text` only because no type was given."""
    if not golds:
        return
    if (words := statistics.median(len(gold.split()) for gold in golds)) > _MOST_GOLD_WORDS:
        raise ConfigError(
            f"The gold answers have about {words:.0f} words, such as {golds[0]!r:.60}, and no "
            "reply would match one word for word. Give --answer number, math or semantic, or a "
            "--gold-column of short answers. To go on as it is, give --answer text."
        )
    if all(re.fullmatch(r"[-+(]?[$€£]?\d[\d.,/]*[-)%]?", gold) for gold in golds):
        say("The gold answers are numbers. Without --answer number, '18 apples' is not 18.")
