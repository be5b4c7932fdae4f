"""Vote on each distinct text of a table, through a recording from which the job resumes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from votive.engine import bulk
from votive.engine.config import Config
from votive.errors import BackendError, ConfigError
from votive.question import Question
from votive.result import Result
from votive.rows import Labelled
from votive.sample import Usage
from votive.storage.journal import RecordingWriteError
from votive.storage.recorder import recorded


@dataclass
class Votes:
    """What a job has found so far. A question that is not in `labels` was never sent."""

    labels: dict[str, Labelled] = field(default_factory=dict)
    spent: float = 0.0
    """The dollars that this run's new samples have cost."""
    cost: float | None = 0.0
    """The dollars of every answer, with those recorded earlier; None without a price."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The first message of each warning code."""
    warned: Counter[str] = field(default_factory=Counter)
    stopped: str | None = None
    """Why the job ended early, as a sentence."""

    def add(self, id: str, outcome: bulk.Outcome) -> None:
        if isinstance(outcome, BackendError) and bulk.stops_job(outcome):
            if self.stopped is not None:
                return
            self.stopped = str(outcome)
        self.labels[id] = Labelled.of(outcome)
        if isinstance(outcome, Result):
            known = self.cost is not None and outcome.cost is not None
            self.cost = (self.cost or 0) + (outcome.cost or 0) if known else None
            for code, message in {w.code: w.message for w in outcome.warnings}.items():
                self.warnings.setdefault(code, message)
                self.warned[code] += 1


def vote_on(
    config: Config,
    texts: Mapping[str, str],
    record: Path,
    *,
    concurrency: int | None,
    budget: float | None,
    advance: Callable[[float | None], None],
) -> Votes:
    """Vote on `texts`. No new one starts once `budget` dollars are spent.

    `advance` is called after each, with the dollars spent since its last call.
    """
    width, votes = bulk.checked_concurrency(config, concurrency), Votes()
    if budget is not None:
        _check_priced(config)
    with recorded(config, record) as job:

        def questions() -> Iterator[Question]:
            for id, text in texts.items():
                if votes.stopped is None and budget is not None and job.spent >= budget:
                    votes.stopped = f"The budget of ${budget:g} is spent."
                if votes.stopped is not None:
                    return
                yield Question(text, id=id)

        with closing(job.run(questions(), width, False)) as outcomes:
            for outcome, id in zip(outcomes, texts, strict=False):
                if isinstance(outcome, RecordingWriteError):
                    raise outcome
                votes.add(id, outcome)
                before, votes.spent = votes.spent, job.spent
                advance(votes.spent - before)
    return votes


def _check_priced(config: Config) -> None:
    for model in config.models:
        if model.cost_of(Usage(requests=1, input_tokens=1000, output_tokens=1000)) is None:
            raise ConfigError(f"--budget needs the price of {model.name}. Give --price IN,OUT.")
