"""Run a labelling job: vote on each distinct text, take in corrections, and write the outputs."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

from votive.analysis.evaluation import SampleNeeds, assumed_reply_tokens
from votive.analysis.runs import Contender
from votive.engine import bulk
from votive.engine.batching import BatchRun, for_batches
from votive.engine.config import Config
from votive.engine.state import rough_tokens
from votive.errors import BackendError, ConfigError
from votive.labelling.files import JobFile, Source, final_rows, new_columns
from votive.labelling.review import Review
from votive.parsing.final_answer import without_answer_line
from votive.question import Question
from votive.result import Labelled, Result
from votive.sample import Usage
from votive.storage.descriptions import as_recorded, check_same, settings_of
from votive.storage.journal import Index, RecordingWriteError
from votive.storage.recorder import RecordedJob, recorded
from votive.support.files import as_private_as
from votive.tables.files import check_format, naming_rows, write_table

_LONGEST_REASON = 600
# An uncalibrated vote of four or more samples reaches this if they all agree.
_SURE = 0.8


class Job:
    """One run of a job. It starts no new text once it has spent `budget` dollars."""

    def __init__(
        self, files: JobFile, source: Source, config: Config, batch: bool, budget: float | None
    ) -> None:
        self._files, self._source, self._batch = files, source, batch
        self._config = for_batches(config) if batch else config
        self._budget = math.inf if budget is None else budget
        self._labels: dict[str, Labelled] = {}
        """The outcome for each text, by id. One that is missing was never sent."""
        self.spent = 0.0
        """The dollars that this run's new samples have cost."""
        self._cost: float | None = 0.0
        """The dollars of every answer, with those recorded earlier; None without a price."""
        self._warnings: dict[str, str] = {}
        """The first message of each warning code."""
        self._warned: Counter[str] = Counter()
        self.problem: str | None = None
        """Why some rows are left for another run, as a sentence."""
        with naming_rows(files.input):
            check_format(files.output, source.table)
        self._corrections()  # a mistyped one stops the job before it spends

    def estimate(self, ids: Sequence[str]) -> dict[str, Any]:
        """Count what voting on these texts would take. Nothing is sent or written."""
        config, source, index = self._config, self._source, Index(self._files.record)
        if index.has_samples:
            config = as_recorded(config, index.settings)
            check_same(index.settings, settings_of(config), index.path)
        left = [source.texts[id] for id in ids if not index.has_begun(id)]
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
            tokens = {"input_tokens": prompt, "output_tokens": samples * reply}
            usage = Usage(requests=1, batch_requests=int(self._batch), **tokens)
            return [p for model in config.models if (p := config.price(model, usage)) is not None]

        # From the fewest samples in one request each, to the most in a request per sample.
        dollars = None
        if len(prices(1)) == len(config.models):
            dollars = len(left) * min(prices(least)), len(left) * most * max(prices(1))
        blank = source.ids.count(None)
        return {
            "rows": len(source.ids),
            "blank": blank,
            "repeated": len(source.ids) - blank - len(source.texts),
            "recorded": len(ids) - len(left),
            "to_ask": len(left),
            "samples": (least * len(left), most * len(left)),
            "prompt_tokens": prompt,
            "reply_tokens": reply,
            "dollars": dollars,
            "first_prompt": [{"role": each.role, "content": each.content} for each in messages],
        }

    def vote(
        self,
        ids: Sequence[str],
        concurrency: int | None,
        on_start: Callable[[], None],
        progress: bulk.Progress,
        say: Callable[[str], None],
    ) -> None:
        """Vote on these texts. `on_start` is called once the settings are known to be allowed."""
        for model in self._config.models if self._budget < math.inf else ():
            if model.cost_of(Usage(requests=1, input_tokens=1000, output_tokens=1000)) is None:
                raise ConfigError(f"--budget needs the price of {model.name}. Give --price IN,OUT.")
        as_private_as(self._files.record, self._files.input)
        with recorded(self._config, self._files.record, self._batch) as job:
            on_start()
            width = bulk.checked_concurrency(job.config, concurrency)
            if self._batch:
                self._vote_in_batches(job, ids, width, say)
            else:
                self._vote_live(job, ids, width, progress)
            unasked = (id for id in self._source.texts if id not in self._labels)
            paid_for = list(filter(job.journal.has_begun, unasked))
        if paid_for:
            self._recall(paid_for)
        if self.problem is None and not self._labels.keys() >= set(ids):
            self.problem = f"The budget of ${self._budget:g} covers no more."

    def _vote_live(
        self, job: RecordedJob, ids: Sequence[str], width: int, progress: bulk.Progress
    ) -> None:
        started = takewhile(lambda _: not self.problem and job.recorder.spent < self._budget, ids)
        with (
            bulk.progress_meter(progress, len(ids)) as advance,
            closing(job.run(self._questions(started), width, False)) as outcomes,
        ):
            for outcome, id in zip(outcomes, ids, strict=False):
                self._add(id, outcome)
                before, self.spent = self.spent, job.recorder.spent
                advance(self.spent - before)

    def _vote_in_batches(
        self, job: RecordedJob, ids: Sequence[str], width: int, say: Callable[[str], None]
    ) -> None:
        """Only the requests that the budget is likely to cover are submitted."""

        def keep(index: int, outcome: bulk.Outcome) -> None:
            self._add(ids[index], outcome)

        paid = job.recorder
        run = BatchRun(job, job.journal, keep, say, width, lambda: self._budget - paid.spent)
        run.run(self._questions(ids))
        self.spent = paid.spent

    def _recall(self, ids: Sequence[str]) -> None:
        """Add the votes that earlier runs finished, so that a run on some rows loses no label."""
        with recorded(self._config, self._files.record, self._batch) as job, job.recorder.frozen():
            for id, outcome in zip(ids, job.run(self._questions(ids), 1, False), strict=True):
                if isinstance(outcome, Result) and not any(each.lost for each in outcome.models):
                    self._add(id, outcome)

    def _questions(self, ids: Iterable[str]) -> Iterator[Question]:
        return (Question(self._source.texts[id], id=id) for id in ids)

    def _add(self, id: str, outcome: bulk.Outcome) -> None:
        if isinstance(outcome, RecordingWriteError):
            raise outcome
        if isinstance(outcome, BackendError) and bulk.stops_job(outcome):
            if self.problem is not None:
                return
            self.problem = str(outcome)
        self._labels[id] = Labelled.of(outcome)
        if isinstance(outcome, Result):
            self._labels[id] = self._labels[id]._replace(reason=_reason(outcome))
            known = self._cost is not None and outcome.cost is not None
            self._cost = (self._cost or 0) + (outcome.cost or 0) if known else None
            for code, message in {w.code: w.message for w in outcome.warnings}.items():
                self._warnings.setdefault(code, message)
                self._warned[code] += 1

    def write(self, prefix: str, below: float | None, sample: int) -> dict[str, Any]:
        """Write the review sheet and the output, and return the report."""
        files, source, config = self._files, self._source, self._config
        if all(row.confidence is None for row in self._labels.values()):
            reason = next((row.note for row in self._labels.values()), self.problem)
            raise BackendError(f"No row was labelled, so nothing was written. {reason}")
        review = self._corrections()  # again, as someone may have typed while the job ran
        if below is None:
            below = _SURE if config.min_confidence is None else 0
        listed = review.rows(source, self._labels, below, sample)
        # The sheet goes first, since it is what keeps the corrections that were made in the output.
        if review.already_shows(listed):
            as_private_as(files.review, files.input)
        else:
            with files.writing(files.review):
                review.write(listed, files.input)
        rows = final_rows(source, self._labels, review.corrections)
        columns = new_columns(files.output, source, rows, config.answer, prefix)
        with files.writing_labels(column := next(iter(columns)), source.ids, rows):
            write_table(files.output, source.table, columns, files.input)
        if failure := next((row.note for row in rows if row.abstain_reason == "failed"), None):
            self.problem = self.problem or f"Some rows failed. The first: {failure}"
        reasons = Counter(row.abstain_reason for row in rows)
        return {
            "output": os.fspath(files.output),
            "recording": os.fspath(files.record),
            "review": os.fspath(files.review),
            "copies": files.copies,
            "label_column": column,
            "rows": len(rows),
            "labelled": reasons.pop("", 0),
            "unlabelled": dict(reasons.most_common()),
            "reviewed": sum(id in review.corrections for id in source.ids),
            "unsure": sum(row.is_unsure and not row.correct_label for row in listed),
            "sample": sum(row.sample is not None for row in listed),
            "calibrated": config.calibration is not None,
            "spent": None if self._cost is None and not self.spent else self.spent,
            "cost": self._cost,
            "warnings": [
                {"code": code, "rows": n, "message": self._warnings[code]}
                for code, n in self._warned.most_common()
            ],
        }

    def _corrections(self) -> Review:
        """Return the review sheet, with the labels that were edited in the output among its own."""
        review = Review(self._files.review, answer := self._config.answer)
        review.add_edits(self._files.edits(self._source, answer, review.corrections))
        return review


def _reason(result: Result[Any]) -> str:
    """Return the end of what the first sample for the leading answer wrote before giving it."""
    sample = next((each for each in result.samples if each.candidate == 0), None)
    text = sample and (without_answer_line(sample.text).strip() or sample.reasoning)
    words = " ".join((text or "").split())
    return words if len(words) <= _LONGEST_REASON else f"…{words[-_LONGEST_REASON:]}"
