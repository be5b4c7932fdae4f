"""Compare the accuracy, cost and calibration of strategies on one recording, as tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import product
from statistics import fmean
from typing import Any

from votive.analysis import intervals
from votive.analysis.graded import (
    GradedRecording,
    at,
    checked_columns,
    groups_of,
    notes_on,
    plain_cell,
)
from votive.analysis.papers.diversity import best_of_n
from votive.analysis.recommendation import (
    Contest,
    Recommendation,
    answered,
    recommend,
    recommended_voter,
)
from votive.analysis.runs import StrategyRun, given_contenders, run_contender, simulated, usual_runs
from votive.analysis.search import LEAST_LABELS, best_of_each_kind, searches_of
from votive.analysis.tables import Column, Row, Table, table_of
from votive.answers.base import AnswerType, SetAnswerType
from votive.answers.semantic.answer import Semantic
from votive.answers.text import Text
from votive.backends.base import Price
from votive.result import Candidate, as_text
from votive.storage.grading import UNREADABLE
from votive.storage.recording import Recording, as_recording
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Strategy
from votive.strategies.standard import MajorityVote
from votive.support.checks import check_number
from votive.support.files import FilePath
from votive.voter import Voter

NO_LABEL = "(none)"

_ROWS_SHOWN = {"subsets": 10, "categories": 40, "confusion": 10, "groups": 40}
# Open answers are categories only if each gold answer comes up this often, on average.
_LEAST_REPEATS = 3

_Labels = tuple[list[str], list[str]]
"""One question's gold categories, and those given. A single label is a list of one."""


@dataclass(frozen=True)
class Comparison:
    """Holds a row per strategy in `strategies`. docs/api/evaluation.md explains the rest."""

    strategies: Table
    reliability: Table
    recommendation: Recommendation
    questions: int
    labelled: int
    notes: list[str]
    """Warnings about anything that makes the figures less reliable."""
    recording: Recording = field(repr=False)
    """The questions that were compared."""
    coverage: Table = field(repr=False)
    subsets: Table = field(repr=False)
    categories: Table = field(repr=False)
    confusion: Table = field(repr=False)
    groups: Table = field(repr=False)
    answers: Table = field(repr=False)

    @property
    def tables(self) -> list[Table]:
        return [table for table in vars(self).values() if isinstance(table, Table)]

    @property
    def summary_tables(self) -> list[Table]:
        """Return the tables for a terminal, with the long ones cut short."""
        tables = (getattr(self, name).first(count) for name, count in _ROWS_SHOWN.items())
        return [table for table in (*tables, self.strategies) if table.rows]

    def voter(self, evaluated: Voter) -> Voter:
        """Return the `evaluated` Voter with the recommended models, strategy and prompt style."""
        return recommended_voter(evaluated, self.recording, self.recommendation.setup)

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in self.notes)
        return "\n\n".join([*map(str, self.summary_tables), *notes, str(self.recommendation)])

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the recording, as JSON values."""
        advice = self.recommendation
        return {
            "questions": self.questions,
            "labelled": self.labelled,
            **{table.name: table.rows for table in self.tables},
            "notes": self.notes,
            "recommendation": {f.name: getattr(advice, f.name) for f in fields(advice) if f.repr},
        }


def compare(
    recording: Recording | FilePath,
    strategies: Sequence[Strategy] | None = None,
    *,
    seed: int | None = None,
    replace: bool = False,
    answer: AnswerType[Any] | None = None,
    models: Sequence[str] | None = None,
    prices: Mapping[str, Price] | None = None,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
) -> Comparison:
    """Replay `strategies`, beside one sample and the best-of-N baselines. Nothing is spent.

    By default they are the usual ones that the recording has the samples for, and with several
    models also subsets, cascades, and routed and weighted votes.

    - `seed`, `replace`: as in `ReplayBackend`. With either, no ensembles are searched.
    - `models`: use only these. `prices`: by model name, in place of the recorded ones.
    - `by`: columns of the questions to group the figures by.
    - `max_error`: recommend the setup that answers the most under a promise of this error rate.
    """
    graded = graded_part(recording, answer, models, prices)
    if replace:
        graded.notes.append(
            "Samples were drawn with replacement, which understates the gain of a large vote."
        )
    if strategies is None:
        runs = usual_runs(graded, seed, replace)
    else:
        contenders = given_contenders(
            strategies, graded.recording.models, graded.recording.reasoning
        )
        runs = [run_contender(graded, contender, seed, replace) for contender in contenders]
    search = strategies is None and seed is None and not replace
    return summarise(graded, runs, search=search, by=by, max_error=max_error)


def graded_part(
    source: Recording | FilePath,
    answer: AnswerType[Any] | None,
    models: Sequence[str] | None,
    prices: Mapping[str, Price] | None,
) -> GradedRecording:
    recording = as_recording(source, answer).with_prices(prices or {})
    return GradedRecording.of_complete(
        recording if models is None else recording.only_models(models)
    )


def check_max_error(max_error: float | None) -> None:
    if max_error is not None:
        check_number("max_error, a share such as 0.05,", max_error, most=1)


def summarise(
    graded: GradedRecording,
    runs: Sequence[StrategyRun],
    *,
    search: bool,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
    with_best_of_n: bool = True,
) -> Comparison:
    """Add the baselines to `runs`, and with `search` more ensembles, and recommend one setup."""
    check_max_error(max_error)
    columns = checked_columns(by, graded.examples)
    runs = [run for run in runs if run.setup.verify or run.setup.strategy != MajorityVote(1, 0)]
    judging = _judging(graded, runs) if search else None
    searches = list(searches_of(graded, judging)) if search else []
    contest = Contest(graded, runs, searches)
    advice, chosen = recommend(contest, max_error)
    screened = (each.screened(graded.every) for each in searches)
    best = [run for found in screened for run in best_of_each_kind(found, graded.every)]
    shown = list(dict.fromkeys([*contest.listed, *best, chosen]))
    if searches:
        shown.sort(key=_place)
    key = max(graded.main_keys, key=lambda key: sum(contest.singles[key].scores))
    if with_best_of_n and graded.depths[key] > 1:
        shown += best_of_n(graded, key)
    notes = list(notes_on(graded))
    if searches and 0 < len(graded.labelled) < LEAST_LABELS:
        notes.append(f"Subsets, cascades and fitted weights need {LEAST_LABELS} gold answers.")
    if searches and judging:
        notes.append("For setups not run live, the judge's cost is the mean of the others.")
    return Comparison(
        strategies=_strategies_table(contest, shown, bool(best), max_error, advice),
        reliability=_reliability_table(shown),
        recommendation=advice,
        questions=len(graded.ids),
        labelled=len(graded.labelled),
        notes=notes,
        recording=graded.recording,
        coverage=_coverage_table(shown),
        subsets=_subsets_table([row for each in searches for row in each.rows()]),
        groups=_groups_table(contest, chosen, columns),
        **_tables_by_question(contest, chosen),
    )


def _judging(graded: GradedRecording, runs: Sequence[StrategyRun]) -> Counter[str]:
    """Return what a judge adds to a vote, on average. A simulation does not count it."""
    judged = graded.recording.judge_replies and len(graded.recording.models) > 1
    votes = [run for run in runs if judged and run.setup.votes and not run.setup.verify]
    total: Counter[str] = Counter()
    for run in votes:
        with suppress(NotRecordedError):
            extra = run.spent - simulated(graded, run.setup).spent
            if extra["requests"]:
                total.update({key: extra[key] / len(votes) for key in extra if key != "samples"})
    return total


def _place(run: StrategyRun) -> tuple[bool, int, float]:
    """Sort each model's own setups together, before the ensembles, and by their samples."""
    recording, models = run.graded.recording, run.setup.models
    group = len(recording.models) if len(models) > 1 else recording.models.index(models[0])
    return run.setup.reasoning != recording.reasoning, group, run.spent["samples"]


def _strategies_table(
    contest: Contest,
    runs: Sequence[StrategyRun],
    searched: bool,
    max_error: float | None,
    advice: Recommendation,
) -> Table:
    graded, rows = contest.graded, [_strategy_row(contest, run) for run in runs]
    columns = [Column("models", "model", "text"), Column("ece", "ECE"), Column("auroc", "AUROC")]
    if graded.labelled:
        columns += [Column("gain", "gain", "points", missing="baseline")]
        several = sum(not run.setup.votes for run in runs) > 1
        note = (
            f"Gain is in points over {'the best single sample' if several else 'one sample'}"
            ", paired by question. Intervals are 95%. Samples and tokens are per question. ECE is "
            "how far the uncalibrated confidence lies from the accuracy (0 is best); AUROC is how "
            "well it tells right answers from wrong (1 is best, 0.5 is chance)."
        )
    else:
        columns += [Column("agreement", "same answer as the largest vote", "percent")]
        note = (
            "There are no gold answers, so accuracy is unknown. Samples and tokens are per "
            "question."
        )
    if searched:
        note += (
            " Fitted weights are scored on questions that they were not fitted to. A row for a "
            "subset or a cascade is the best of many, so it looks better than it is."
        )
    if max_error is not None and graded.labelled:
        columns += [Column("answered", f"answered, promising {max_error * 100:g}%", "percent")]
        for row, run in zip(rows, runs, strict=True):
            marks = answered(run, max_error, graded.every, graded.every) if advice.answered else [0]
            row["answered"] = (advice.answered or 0.0) if advice.is_row(row) else fmean(marks)
    idle = ["models"] * (len(graded.recording.models) == 1)
    idle += ["prompt"] * (len({row["prompt"] for row in rows}) == 1)
    return table_of("strategies", "Strategies", rows, *columns, note=note).hiding(idle)


def _strategy_row(contest: Contest, run: StrategyRun) -> Row:
    unknown = [f"{key}{end}" for key in ("accuracy", "gain") for end in ("", "_low", "_high")]
    return {
        **run.identity,
        **dict.fromkeys(unknown),
        **(intervals.share(run.scores).fields("accuracy") if run.scores else {}),
        **(contest.gain(run).fields("gain") if run.scores and run is not contest.single else {}),
        "agreement": run.agreement(contest.largest),
        "samples": run.mean("samples"),
        "requests": run.mean("requests"),
        "tokens": run.tokens or None,
        "input_tokens": run.mean("input_tokens"),
        "output_tokens": run.mean("output_tokens"),
        "cost": run.cost and float(f"{run.cost:.6g}"),
        "ece": intervals.calibration_error(run.stated, run.scores) if run.stated else None,
        "auroc": run.auroc,
    }


def _reliability_table(runs: Sequence[StrategyRun]) -> Table:
    rows = [
        {**run.identity, "confidence": stated, "accuracy": real, "questions": count}
        for run in runs
        if run.stated
        for stated, real, count in intervals.reliability(run.stated, run.scores)
    ]
    confidence = Column("confidence", "confidence", "percent")
    return table_of("reliability", "Accuracy by confidence", rows, confidence)


def _coverage_table(runs: Sequence[StrategyRun]) -> Table:
    rows = []
    for run in runs:
        count = errors = 0
        for level, right, wrong in intervals.tally(run.stated, run.scores) if run.stated else ():
            count, errors = count + right + wrong, errors + wrong
            shares = {"answered": count / len(run.scores), "error": errors / count}
            rows.append({**run.identity, "min_confidence": level, **shares})
    return table_of("coverage", "Error by the share answered", rows)


def _subsets_table(rows: list[Row]) -> Table:
    note = (
        "Accuracies, the best subset first. A model alone is its own majority vote. The cost is "
        "that of all the samples; a cascade pays less."
    )
    table = table_of("subsets", "Which models to combine", rows, note=note)
    return table if len({row["prompt"] for row in rows}) > 1 else table.hiding(["prompt"])


def _groups_table(contest: Contest, chosen: StrategyRun, by: Sequence[str]) -> Table:
    rows = []
    for column in by:
        for value, places in groups_of(contest.graded, column).items():
            scores, base = at(chosen.scores, places), at(contest.single.scores, places)
            row = {"column": column, "value": value, "questions": len(places)}
            row |= intervals.share(scores).fields("accuracy")
            if chosen is not contest.single:
                row |= {"one_sample": fmean(base)}
                row |= intervals.difference(scores, base).fields("gain")
            if chosen.stated:
                row |= {"confidence": fmean(at(chosen.stated, places))}
            rows.append(row)
    confidence = Column("confidence", "mean confidence")
    return table_of("groups", "By group", rows, confidence, note=f"For {chosen}.")


def _tables_by_question(contest: Contest, run: StrategyRun) -> dict[str, Table]:
    """Build the tables that need one answer to each question."""
    setup, name, vote = run.setup, str(run), None
    if not run.confidences:
        # Its row is the mean over all the samples, and its confidence would tell nothing.
        run, name = simulated(contest.graded, setup), f"{name} (the first)"
        own = (each for each in contest.votes if each.setup.models == setup.models)
        alike = (each for each in own if each.setup.reasoning == setup.reasoning)
        vote = max(alike, key=lambda each: each.spent["samples"], default=None)
    labels = _labels_of(run)
    tables = _answers(run, name, vote), _categories(labels, name), _confusion(labels)
    return {table.name: table for table in tables}


def _answers(run: StrategyRun, name: str, vote: StrategyRun | None) -> Table:
    """List each question's answer from `run`. A `vote` adds its own, beside a single sample."""
    graded, rows = run.graded, []
    for index, (id, example) in enumerate(graded.recording.examples.items()):
        question, gold = graded.questions[index], " | ".join(example.gold) or None
        if question.set_type is not None and gold:
            gold = " | ".join(str(each.candidate(0)) for each in question.golds)
        row: Row = {"id": id, "question": example.question.text, "gold": gold}
        for prefix, each in (("", run), ("vote_", vote)):
            if each is not None:
                pick, correct = each.picks[index][0], question.correct
                row[f"{prefix}answer"] = None if pick == UNREADABLE else question.text_of(pick)
                row[f"{prefix}confidence"] = each.confidences[index]
                row[f"{prefix}correct"] = None if correct is None else pick in correct
        own = {column: plain_cell(value) for column, value in example.columns.items()}
        rows.append(row | {f"{k} (file)" if k in row else k: value for k, value in own.items()})
    columns = [Column(key, key, "text") for key in ("id", "question", "gold", "answer")]
    note = f"From {name}. The confidence is uncalibrated."
    if vote is not None:
        note += f" The vote's columns are from {vote.name}."
    return Table("answers", "Answers", [*columns, Column("confidence", "confidence")], rows, note)


def _labels_of(run: StrategyRun) -> list[_Labels]:
    """Name the categories of each labelled question. Return none if this is no classifier."""
    graded = run.graded
    picks = [run.picks[index][0] for index in graded.labelled]
    answers, questions = at(graded.answers, graded.labelled), at(graded.questions, graded.labelled)
    closed = all(answer.option_count or hasattr(answer, "options") for answer in answers)
    worded = all(isinstance(answer, Text | Semantic | SetAnswerType) for answer in answers)
    if not (closed or worded) or any(graded.examples[i].question.tools for i in graded.labelled):
        return []
    names: dict[Hashable, str] = {}
    golds = [
        [_labels(answer, gold.candidate(0), names) for gold in question.golds]
        for answer, question in zip(answers, questions, strict=True)
    ]
    shared = closed and len({repr(getattr(answer, "options", ())) for answer in answers}) == 1
    if not shared and len(names) * _LEAST_REPEATS > len(answers):
        return []
    found = []
    for pick, answer, question, own in zip(picks, answers, questions, golds, strict=True):
        given = [] if pick == UNREADABLE else _labels(answer, question.candidates[pick], names)
        # Of several gold answers, the one that was given counts. A judge may accept other words.
        gold = given if given in own else own[0]
        found.append((gold, gold if pick in (question.correct or ()) else given))
    return found


def _categories(labelled: Sequence[_Labels], setup: str) -> Table:
    gold = Counter(label for golds, _ in labelled for label in golds)
    given = Counter(label for _, answers in labelled for label in answers)
    right = Counter(label for golds, answers in labelled for label in golds if label in answers)

    def rate(key: str, hits: int, total: int) -> dict[str, Any]:
        marks = [1] * hits + [0] * (total - hits)
        return intervals.share(marks).fields(key) if total else {key: None}

    rows = [
        {
            "category": label,
            "questions": gold[label],
            "given": given[label],
            **rate("precision", right[label], given[label]),
            **rate("recall", right[label], gold[label]),
            "f1": 2 * right[label] / (gold[label] + given[label]),
        }
        for label in sorted({*gold, *given}, key=lambda label: (-gold[label], label))
    ]
    columns = Column("questions", "in the gold", "count"), Column("f1", "F1")
    scores = [row["f1"] for row in rows if row["questions"]]
    note = f"For {setup}. Macro F1 is {sum(scores) / len(scores):.2f}." if scores else ""
    return table_of("categories", "Precision and recall", rows, *columns, note=note)


def _confusion(labelled: Sequence[_Labels]) -> Table:
    """Count each pair of a gold and a given category. The commonest errors come first."""
    counts = Counter(pair for each in labelled for pair in _pairs(*each))
    pairs = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair], pair))
    rows = [{"gold": a, "answer": b, "questions": counts[a, b]} for a, b in pairs]
    note = f"{NO_LABEL} stands for no label: as the answer, it is a miss."
    if any(len(gold) != 1 or len(given) > 1 for gold, given in labelled):
        note += " In a set, each missing label is paired with each extra one."
    return table_of("confusion", "Confusion", rows, note=note)


def _pairs(gold: list[str], given: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, label) for label in gold if label in given)
    missed = [label for label in gold if label not in given]
    extra = [label for label in given if label not in gold]
    if missed or extra:
        yield from product(missed or [NO_LABEL], extra or [NO_LABEL])


def _labels(
    answer: AnswerType[Any], candidate: Candidate[Any], names: dict[Hashable, str]
) -> list[str]:
    """Name a candidate's categories. Equal ones keep the spelling that `names` saw first."""
    if candidate.declined or candidate.not_in_context:
        return []
    is_set = isinstance(answer, SetAnswerType)
    labels = []
    for member in (candidate.answer or ()) if is_set else [candidate.answer]:
        key = as_text(member)
        if not hasattr(answer, "options"):
            key = repr(answer.key([member] if is_set else member))
        labels.append(names.setdefault(key, as_text(member)))
    return labels
