"""Learn from a log of real traffic: how it went over time, and how often its answers were right."""

from __future__ import annotations

import math
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from votive.analysis.datasets.review_sheet import checked_sample, meaning, read_review
from votive.analysis.tables import Column, Row, Table, table_of
from votive.confidence.calibration import Calibration, has_waited, values_seen
from votive.errors import InputError
from votive.result import Result, as_text
from votive.storage.log import entries
from votive.tables.files import naming_rows, write_sheet

_REVIEWED = 300
_LONGEST_CELL = 30_000  # past 32,767 characters, Excel breaks a row of a CSV file in two
_LEAST_SURE = 20
_LATEST = 100
_RECENT = 500
_LEAST_FOR_DRIFT = 30
# Kolmogorov and Smirnov's test at 1%. Given many votes, it would also find a shift of no weight.
_CRITICAL, _LEAST_SHIFT = 1.63, 0.1


@dataclass
class LoggedVote:
    key: str
    time: str
    question: str
    result: Result[Any]
    """Without its samples, which would fill the memory."""
    in_shadow: bool
    agrees: bool | None
    """In shadow mode, whether the user got votive's answer; None if that is not known."""
    correct: bool | None = None
    """The feedback, which is on what the user got."""

    @classmethod
    def of(cls, entry: Row) -> LoggedVote:
        result = Result.model_validate(entry["result"] | {"samples": ()})
        shadow = "plain" in entry, entry.get("plain", {}).get("agrees")
        return cls(_key(entry), entry["time"], entry["question"][:200], result, *shadow)

    @property
    def reply(self) -> str:
        """Return the prose, and below it any answer that it does not show, such as a tool call."""
        prose, answer = self.result.prose, str(self.result).strip()
        return prose if self.result.claims or answer in prose else f"{prose}\n\n{answer}"

    @property
    def is_answer(self) -> bool:
        """Tell if it gave an answer, or withheld one only for its confidence."""
        reason = self.result.abstain_reason
        return self.result.kind == "answer" and reason in (None, "low_confidence")


class LoggedTraffic:
    """Holds a log's votes in the order written, and the calibration that it last used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.votes: list[LoggedVote] = []
        self.calibration: Calibration | None = None
        latest: dict[str, LoggedVote] = {}
        early: dict[str, bool] = {}  # in shadow mode, feedback may come before its vote has ended
        for entry in entries(path):
            if entry["type"] == "vote":
                vote, earlier = LoggedVote.of(entry), latest.get(entry["id"])
                if earlier and _votes(earlier.result) == _votes(vote.result):
                    continue  # a resumed job has logged it again
                self.votes.append(vote)
                latest[entry["id"]], vote.correct = vote, early.pop(entry["id"], None)
            elif entry["type"] == "calibration":
                self.calibration = Calibration.model_validate(entry["calibration"])
            elif entry["id"] in latest:
                latest[entry["id"]].correct = entry["correct"]
            else:
                early[entry["id"]] = entry["correct"]
        if not self.votes:
            raise InputError(f"The log {path} holds no vote yet.")

    def answers(self) -> list[LoggedVote]:
        """List the answers of the setup now in use. Counts mean other things under another."""
        answers = [vote for vote in self.votes if vote.is_answer]
        # What each question brings, as a system message with passages, is no part of the setup.
        fixed = values_seen([vote.result.setup for vote in answers[-_LATEST:]])
        setups = [_setup(vote.result, fixed) for vote in answers]
        usual = Counter(setups[-_LATEST:]).most_common(1)
        return [vote for vote, setup in zip(answers, setups, strict=True) if setup == usual[0][0]]

    def fitted_on_feedback(self) -> Calibration:
        """People choose what they rate, so this gives a curve and no promise."""
        rated = [v for v in self.answers() if v.correct is not None]
        rated = [vote for vote in rated if vote.agrees or not vote.in_shadow]
        fitted = Calibration.fit([v.result for v in rated], [v.correct for v in rated])
        return fitted.model_copy(update={"random_sample": False})

    def write_review(self, sheet: Path) -> int:
        """Write answers picked at random, without their confidence, and return their number."""
        if has_waited([vote.result for vote in self.answers()]):
            raise InputError(
                f"The votes in {self.path} waited for a min_confidence, so no review of them can "
                "promise a rate. Log without one."
            )
        answers = {vote.result.id: vote for vote in self.answers() if not vote.result.abstained}
        if not answers:
            raise InputError(f"The log {self.path} holds no answer to review yet.")
        picked = random.sample([*answers.values()], min(len(answers), _REVIEWED))
        replies = [vote.reply[-_LONGEST_CELL:] for vote in picked]
        # The conversations would fill the memory too, so those that were picked are read again.
        said = dict.fromkeys((vote.key for vote in picked), "")
        for entry in entries(self.path):
            if entry["type"] == "vote" and _key(entry) in said:
                said[_key(entry)] = _conversation(entry["messages"])
        columns: dict[str, list[Any]] = {
            "sample": list(range(1, len(picked) + 1)),
            "text": list(said.values()),
            "label": replies,
            "correct_label": [None] * len(picked),
            "id": list(said),
            "model_label": replies,
        }
        write_sheet(sheet, columns, like=self.path)
        return len(picked)

    def fitted_on_review(self, sheet: Path, blank_is_right: bool) -> Calibration:
        results = {vote.key: vote.result for vote in self.votes}
        with naming_rows(sheet):
            rows = checked_sample(read_review(sheet), blank_is_right)
        if unknown := [row for row in rows if row.id not in results]:
            raise InputError(f"Line {unknown[0].line} of {sheet} is not from the log {self.path}.")
        right = [
            meaning(row.typed, row.label) in (row.label.casefold(), str(results[row.id]).casefold())
            for row in rows
        ]
        return Calibration.fit([results[row.id] for row in rows], right)

    def over_time(self) -> Table:
        by_day = len({vote.time[:10] for vote in self.votes}) > 2
        periods = defaultdict(list)
        for vote in self.votes:
            day, hour = vote.time[:10], vote.time[11:13]
            periods[day if by_day else f"{day} {hour}:00"].append(vote)
        columns = [
            Column("period", "from (UTC)", "text"),
            Column("confidence", "mean confidence"),
            Column("changed", "votive would differ", "percent"),
            Column("right", "rated right", "percent"),
            Column("cost", "per 1,000 votes", "dollars"),
        ]
        note = "The mean confidence leaves out small talk, and counts an abstention as 0."
        rows = [{"period": period} | _figures(own) for period, own in sorted(periods.items())]
        return table_of("over_time", "Over time", rows, *columns, note=note)

    def least_sure(self) -> Table:
        answers = (vote for vote in self.votes if vote.is_answer)
        rows = [
            {
                "id": vote.result.id,
                "question": vote.question,
                "reply": (vote.reply or vote.result.text)[:300],
                "confidence": vote.result.confidence,
            }
            for vote in sorted(answers, key=lambda vote: vote.result.confidence)[:_LEAST_SURE]
        ]
        return table_of("least_sure", "Least sure", rows)

    def drift(self) -> str:
        """Compare the latest confidences with those of the calibration's labelled questions."""
        calibration = self.calibration
        if calibration is None or not calibration.levels:
            return "No fitted calibration was in use, so drift from one is not measured."
        now = [v.result.confidence for v in self.answers() if v.result.calibrated][-_RECENT:]
        if len(now) < _LEAST_FOR_DRIFT:
            return f"Drift is measured from {_LEAST_FOR_DRIFT} calibrated answers on."
        then = [
            calibration.curve(level.lead)
            for level in calibration.levels
            for _ in range(level.right + level.wrong)
        ]
        means = (
            f"the latest {len(now)} answers have a mean confidence of {fmean(now):.2f}, against "
            f"{fmean(then):.2f} for its labelled questions"
        )
        chance = _CRITICAL * math.sqrt(1 / len(now) + 1 / len(then))
        if _distance(now, then) > max(chance, _LEAST_SHIFT):
            return (
                f"Traffic has drifted from the calibration: {means}. Move any old review sheet "
                "away, and calibrate again."
            )
        return f"The confidences show no drift from the calibration: {means}."


def _key(entry: Row) -> str:
    """Name a vote in a review sheet. A user's ids may repeat, or look like numbers."""
    return f"{entry['id']} at {entry['time']}"


def _conversation(turns: Iterable[Row]) -> str:
    said = "\n\n".join(f"{t['role']}: {t['content']}{as_text(t.get('tool_calls'))}" for t in turns)
    return f"…{said[-_LONGEST_CELL:]}" if len(said) > _LONGEST_CELL else said


def _setup(result: Result[Any], names: Iterable[str]) -> tuple[str | None, ...]:
    models = (model.name for model in result.models)
    return *models, result.strategy, *map(result.setup.get, names)


def _votes(result: Result[Any]) -> object:
    return result.text, result.candidates, result.usage, result.confidence, result.abstain_reason


def _figures(votes: Sequence[LoggedVote]) -> Row:
    def mean(values: Sequence[float | None]) -> float | None:
        return fmean(known) if (known := [v for v in values if v is not None]) else None

    results = [vote.result for vote in votes]
    scored = [result for result in results if result.abstained or result.kind == "answer"]
    return {
        "votes": len(votes),
        "confidence": mean([result.confidence * (not result.abstained) for result in scored]),
        "abstained": mean([result.abstained for result in results]),
        "changed": mean([not vote.agrees for vote in votes if vote.agrees is not None]),
        "rated": sum(vote.correct is not None for vote in votes),
        "right": mean([vote.correct for vote in votes]),
        "cost": mean([result.cost for result in results]),
    }


def _distance(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the largest gap between two cumulative distributions."""
    one, other = (sorted(round(value, 9) for value in each) for each in (first, second))
    return max(
        abs(bisect_right(one, value) / len(one) - bisect_right(other, value) / len(other))
        for value in {*one, *other}
    )
