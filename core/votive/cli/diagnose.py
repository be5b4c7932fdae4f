"""`votive diagnose`: explains from a recording whether voting helps."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from votive.cli import analysis_view, options
from votive.cli.analysis_view import AnalysisFlags, RecordedModels, recorded_names
from votive.cli.answer_flags import AnswerFlags, AnswerName, Schema
from votive.cli.flag_groups import with_flag_groups
from votive.cli.voter_flags import Prices, prices_for


@with_flag_groups
def command(
    file: Annotated[Path, Argument(help="A recording from `votive eval`.", show_default=False)],
    shown: AnalysisFlags,
    model: RecordedModels = None,
    price: Prices = None,
    answer: Annotated[
        AnswerName | None, Option(help="Read the replies as this type, not as recorded.")
    ] = None,
    schema: Schema = None,
    as_json: options.Json = False,
) -> None:
    """Analyse a recording, and say whether voting helps. Makes no model requests."""
    from votive.analysis import Recording, diagnose

    shown.check(file)
    recording = Recording.load(file, answer=AnswerFlags(answer, schema=schema).answer_type())
    models = shown.kept(recorded_names(model or recording.models, recording.models))
    prices = dict(zip(models, prices_for(price, len(models)), strict=False))
    found = diagnose(recording, models=models, prices=prices, **shown.settings())
    if as_json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        analysis_view.show(found.summary_tables, found.comparison)
    shown.write(found)
