"""Run `ask_many(batch=True)`: the batch driver, on a recording that keeps its batches."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from votive.engine import bulk
from votive.engine.batching import BatchRun, for_batches
from votive.engine.config import Config
from votive.engine.emitter import logger
from votive.result import Result
from votive.storage.recorder import recorded
from votive.support.files import FilePath


def ask_in_batches(
    config: Config,
    items: Sequence[Any],
    concurrency: int | None,
    progress: bulk.Progress,
    record: FilePath | None,
    keep: bulk.Keep,
) -> list[bulk.Outcome]:
    """Return each item's outcome. Without `record`, the recording lasts only for this call."""
    config, outcomes = for_batches(config), dict[int, bulk.Outcome]()
    width = bulk.checked_concurrency(config, concurrency)
    with (
        tempfile.TemporaryDirectory() as folder,
        recorded(config, record or Path(folder, "recording.jsonl"), batch=True) as job,
        bulk.progress_meter(progress, len(items)) as advance,
    ):

        def finished(index: int, outcome: bulk.Outcome) -> None:
            outcomes[index] = outcome
            keep(index, outcome)
            advance(outcome.cost if isinstance(outcome, Result) else 0.0)

        say = partial(print, file=sys.stderr) if progress is True else partial(logger.info, "%s")
        BatchRun(job, job.journal, finished, say, width).run(items)
    return [outcomes[index] for index in range(len(items))]
