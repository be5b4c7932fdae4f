"""`votive diagnose`: explains from a recording whether voting helps."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from votive.cli import analysis_view, options
from votive.cli.answer_flags import AnswerFlags, AnswerName, Schema


def command(
    file: Annotated[Path, Argument(help="A recording from `votive eval`.", show_default=False)],
    answer: Annotated[
        AnswerName | None, Option(help="Read the replies as this type, not as recorded.")
    ] = None,
    schema: Schema = None,
    report: analysis_view.Report = None,
    csv: analysis_view.Csv = None,
    as_json: options.Json = False,
) -> None:
    """Analyse a recording, and say whether voting helps. Makes no model requests."""
    from votive.analysis import diagnose

    analysis_view.check_outputs(report, csv, file)
    reader = AnswerFlags(answer, schema=schema).answer_type()
    found = diagnose(file, answer=reader)
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        analysis_view.show(found.summary_tables, found.comparison)
    analysis_view.write_outputs(found, report, csv)
