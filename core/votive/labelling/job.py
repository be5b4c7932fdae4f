"""Vote on each distinct text of a table, resuming from a recording, or estimate the cost first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from votive.analysis.planning import SampleNeeds, assumed_reply_tokens
from votive.analysis.runs import Contender
from votive.engine import bulk
from votive.engine.batching import BatchRun
from votive.engine.config import Config
from votive.engine.model_state import rough_tokens
from votive.errors import BackendError, ConfigError
from votive.labelling.table import Source
from votive.parsing.final_answer import without_answer_line
from votive.question import Question
from votive.result import Result
from votive.rows import Labelled
from votive.sample import Usage
from votive.storage.journal import Index, RecordingWriteError
from votive.storage.recorder import RecordedJob, recorded
from votive.storage.settings import OtherSettingsError, as_recorded, check_same, settings_of

_LONGEST_REASON = 600


@dataclass
class JobResults:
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
            self.labels[id] = self.labels[id]._replace(reason=_reason(outcome))
            known = self.cost is not None and outcome.cost is not None
            self.cost = (self.cost or 0) + (outcome.cost or 0) if known else None
            for code, message in {w.code: w.message for w in outcome.warnings}.items():
                self.warnings.setdefault(code, message)
                self.warned[code] += 1


def _reason(result: Result[Any]) -> str:
    """Return the end of what the first sample for the leading answer wrote before giving it."""
    sample = next((each for each in result.samples if each.candidate == 0), None)
    text = sample and (without_answer_line(sample.text).strip() or sample.reasoning)
    words = " ".join((text or "").split())
    return words if len(words) <= _LONGEST_REASON else f"…{words[-_LONGEST_REASON:]}"


@contextmanager
def opened_job(
    config: Config, record: Path, budget: float | None, batch: bool
) -> Iterator[RecordedJob]:
    """Open the recording, and refuse settings that it or the budget does not allow."""
    if budget is not None:
        _check_priced(config)
    with _naming_new_recording(), recorded(config, record, batch) as job:
        yield job


def run_job(
    job: RecordedJob,
    texts: Mapping[str, str],
    *,
    concurrency: int,
    budget: float | None,
    advance: Callable[[float | None], None],
) -> JobResults:
    """Vote on `texts`. No new one starts once `budget` dollars are spent.

    `advance` is called after each, with the dollars spent since its last call.
    """
    votes = JobResults()

    def questions() -> Iterator[Question]:
        for id, text in texts.items():
            if votes.stopped is None and budget is not None and job.spent >= budget:
                votes.stopped = f"The budget of ${budget:g} is spent."
            if votes.stopped is not None:
                return
            yield Question(text, id=id)

    with closing(job.run(questions(), concurrency, False)) as outcomes:
        for outcome, id in zip(outcomes, texts, strict=False):
            if isinstance(outcome, RecordingWriteError):
                raise outcome
            votes.add(id, outcome)
            before, votes.spent = votes.spent, job.spent
            advance(votes.spent - before)
    return votes


def run_batches(
    job: RecordedJob,
    texts: Mapping[str, str],
    *,
    concurrency: int,
    budget: float | None,
    say: Callable[[str], None],
) -> JobResults:
    """Do the same in batches. Only requests that the budget is likely to cover are submitted."""
    votes, ids = JobResults(), list(texts)

    def keep(index: int, outcome: bulk.Outcome) -> None:
        if isinstance(outcome, RecordingWriteError):
            raise outcome
        votes.add(ids[index], outcome)

    def dollars_left() -> float:
        return math.inf if budget is None else budget - job.spent

    run = BatchRun(job, job.journal, keep, say, concurrency, dollars_left)
    run.run(Question(text, id=id) for id, text in texts.items())
    # Rows that are equally unsure are listed in the table's order, not in that of the replies.
    votes.labels = {id: votes.labels[id] for id in ids if id in votes.labels}
    votes.spent = job.spent
    if votes.stopped is None and len(votes.labels) < len(ids):
        votes.stopped = f"The budget of ${budget:g} covers no more."
    return votes


def _check_priced(config: Config) -> None:
    for model in config.models:
        if model.cost_of(Usage(requests=1, input_tokens=1000, output_tokens=1000)) is None:
            raise ConfigError(f"--budget needs the price of {model.name}. Give --price IN,OUT.")


@dataclass(frozen=True)
class JobEstimate:
    rows: int
    blank: int
    repeated: int
    recorded: int
    """The number of distinct texts that have samples in the recording."""
    to_ask: int
    samples: tuple[int, int]
    """The fewest and the most samples that those will draw."""
    prompt_tokens: int
    reply_tokens: int
    dollars: tuple[float, float] | None
    """From the fewest samples in one request each, to the most in a request per sample."""
    first_prompt: list[dict[str, str]]


def estimate(
    config: Config, source: Source, asked: Mapping[str, str], record: Path, batch: bool
) -> JobEstimate:
    index = Index(record)
    if index.has_samples:
        config = as_recorded(config, index.settings)
        with _naming_new_recording():
            check_same(index.settings, settings_of(config), record)
    left = [text for id, text in asked.items() if not index.has_begun(id)]
    first = next(iter(source.texts.values()))
    messages = config.checked_request(Question(first)).messages
    shared = sum(rough_tokens(message.content) for message in messages) - rough_tokens(first)
    prompt = shared + sum(map(rough_tokens, left)) // max(len(left), 1)
    reply = assumed_reply_tokens(config, config.reasoning)
    named = zip(config.names, config.models, strict=True)
    scorers = [name for name, model in named if "options" in model.supports]
    contender = Contender(config.strategy, config.names, config.reasoning)
    sure, more, _ = SampleNeeds([contender], scorers if config.answer.labels else ()).beyond({})
    least, most = sure.total(), sure.total() + more

    def prices(samples: int) -> list[float]:
        usage = Usage(
            requests=1,
            batch_requests=int(batch),
            input_tokens=prompt,
            output_tokens=samples * reply,
        )
        return [p for model in config.models if (p := config.price(model, usage)) is not None]

    dollars = None
    if len(prices(1)) == len(config.models):
        dollars = len(left) * min(prices(least)), len(left) * most * max(prices(1))
    blank = source.ids.count(None)
    return JobEstimate(
        rows=len(source.ids),
        blank=blank,
        repeated=len(source.ids) - blank - len(source.texts),
        recorded=len(asked) - len(left),
        to_ask=len(left),
        samples=(least * len(left), most * len(left)),
        prompt_tokens=prompt,
        reply_tokens=reply,
        dollars=dollars,
        first_prompt=[{"role": message.role, "content": message.content} for message in messages],
    )


@contextmanager
def _naming_new_recording() -> Iterator[None]:
    """Add the flags that would help to the error about a recording with other settings."""
    try:
        yield
    except OtherSettingsError as error:
        raise ConfigError(f"{error} For a new one, give --record FILE or another -o.") from None
