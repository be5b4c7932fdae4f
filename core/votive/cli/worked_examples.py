"""Read the file of `--examples`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from votive.answers.base import AnswerType
from votive.answers.sets import SetAnswerType
from votive.answers.text import Text
from votive.errors import FileError


def read_worked_examples(
    path: Path,
    answer: AnswerType[Any] | None,
    text: Sequence[str] | None = None,
    gold: str | None = None,
) -> list[tuple[str, str]]:
    """Return `(input, answer)` pairs. The columns `text` and `gold` count if the file has them."""
    from votive.analysis.datasets.question_rows import read_question_table
    from votive.analysis.datasets.questions import read_questions
    from votive.tables.files import naming_rows
    from votive.tables.table import matching_columns

    wanted = {"question": list(text or ()), "gold": [gold] if gold else []}
    with naming_rows(path):
        header = read_question_table(path, wanted, None).columns
    columns = {
        field: names
        for field, names in wanted.items()
        if names and all(matching_columns(name, header) for name in names)
    }
    try:
        rows = read_questions(path, answer=answer or Text(), columns=columns)
    except FileError as error:
        # The column flags apply to the questions, so they are no help here.
        problem, flagged, _ = str(error).partition("Give --question-column")
        fix = "Name the columns text and label." if flagged else ""
        raise FileError(problem + fix) from None
    if unlabelled := [row.question.text for row in rows if not row.gold]:
        raise FileError(
            f"The example {unlabelled[0]!r:.60} in {str(path)!r} has no answer. Put one in a "
            "column named label."
        )
    several = isinstance(answer, SetAnswerType)
    return [(row.question.text, "; ".join(row.gold) if several else row.gold[0]) for row in rows]
