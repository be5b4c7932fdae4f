"""Grade a recording's complete questions once for all analyses, group them, and note any flaws."""

from __future__ import annotations

import math
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from votive.analysis.datasets.cells import as_number
from votive.answers.choice.answer import Choice
from votive.engine.rounds import sampling_warnings, weights_of
from votive.errors import InputError
from votive.result import as_text
from votive.sample import Caveat
from votive.storage.grading import UNREADABLE, answer_type, grade
from votive.storage.recording import Example, Recording, SampleKey, is_missing
from votive.strategies.base import DEFAULT_TEMPERATURE

_MOSTLY = 0.9
_MANY = 0.1
_FOLDS = 5
_BLANK = "(blank)"
_MOST_NUMBERS = 12

Value = TypeVar("Value")
Places = Sequence[int]
"""Places among the labelled questions, and so in a run's scores."""


class GradedRecording:
    """Holds a recording and its grades. Lists have one item per question, in recorded order."""

    def __init__(self, recording: Recording, notes: Sequence[str] = ()) -> None:
        self.recording = recording
        self.ids = list(recording.examples)
        self.examples = list(recording.examples.values())
        self.questions = [grade(recording, id) for id in self.ids]
        self.answers = list(map(answer_type, self.examples))
        self.labelled = {
            index: question.correct
            for index, question in enumerate(self.questions)
            if question.correct is not None
        }
        """The right classes of each question that has a gold answer, by its index."""
        self.every: Places = range(len(self.labelled))
        self.notes = [*notes]

    @classmethod
    def of_complete(cls, recording: Recording) -> GradedRecording:
        """Grade a recording, leaving out questions that lack samples, as after an interruption."""
        begun = recording.only(id for id in recording.examples if recording.runs[id])
        if not begun.examples:
            raise InputError("The recording holds no samples yet. Run the evaluation again.")
        depths = _depths(begun, _MOSTLY)
        wanted = {key: depths[key] for key in _main_keys(depths)}
        kept = begun.only(
            id
            for id, runs in begun.runs.items()
            if all(0 in runs.get(c, ()) and len(runs[c]) >= depth for c, depth in wanted.items())
        )
        kept = kept if kept.examples else begun
        missing = len(recording) - len(kept)
        note = f"{missing:,} of {len(recording):,} questions are left out, as they lack samples."
        return cls(kept, [note] if missing else [])

    @cached_property
    def depths(self) -> dict[SampleKey, int]:
        """Count the samples that every question has, for each key that they all share.

        Only so many are used where samples are compared: a vote that stops early, or changes its
        temperature, draws the rest for the hard questions alone.
        """
        depths, models = _depths(self.recording, 1.0), self.recording.models
        own = self.recording.reasoning
        order = sorted(depths, key=lambda c: (c.reasoning != own, models.index(c.model), c))
        return {key: depths[key] for key in order}

    @cached_property
    def main_keys(self) -> list[SampleKey]:
        """Return each model's and prompt's key with the most samples, recorded prompt first."""
        deepest = _main_keys(self.depths)
        keys = [key for key in self.depths if key in deepest]
        if not keys:
            raise InputError(
                "No model has samples of all the questions at one temperature, so there is "
                "nothing to compare with. Record them with MajorityVote, or with `votive eval`."
            )
        return keys

    def rows(self, key: SampleKey) -> list[list[int]]:
        """Return each question's classes under `key`, cut to equal length."""
        depth = self.depths[key]
        return [list(question.classes[key].values())[:depth] for question in self.questions]

    @cached_property
    def options(self) -> list[int | None]:
        """Count the possible classes of each question, or give None if answers are open-ended."""
        counts = ((answer_type(e).option_count, e.question) for e in self.examples)
        return [None if q.tools else count and count + q.has_context for count, q in counts]

    @cached_property
    def folds(self) -> list[tuple[Places, Places]]:
        """List places to train on and to test on, so that nothing is scored where it was fitted.

        The questions are dealt out in a fixed random order. A repeated one stays in one fold.
        """
        ids = (self.ids[index] for index in self.labelled)
        digests = [self.recording.digests.get(id, id) for id in ids]
        distinct = list(dict.fromkeys(digests))
        if len(distinct) < 2 * _FOLDS:
            return []
        random.Random(0).shuffle(distinct)
        numbers = {digest: place % _FOLDS for place, digest in enumerate(distinct)}
        return [
            (
                [place for place, digest in enumerate(digests) if numbers[digest] != fold],
                [place for place, digest in enumerate(digests) if numbers[digest] == fold],
            )
            for fold in range(_FOLDS)
        ]

    def marks(self, classes: Sequence[int]) -> list[float]:
        """Given a class for every question, mark each labelled one with 1 if that is right."""
        return [float(classes[index] in correct) for index, correct in self.labelled.items()]


def _depths(recording: Recording, share: float) -> dict[SampleKey, int]:
    """Count, for each key, the samples that at least `share` of the questions have."""
    sizes: dict[SampleKey, list[int]] = defaultdict(list)
    for runs in recording.runs.values():
        for key, run in runs.items():
            # Without position 0, it is a temperature that an adaptive vote only moved to.
            if 0 in run:
                sizes[key].append(len(run))
    needed = len(recording) - int(len(recording) * (1 - share) + 1e-9)
    return {
        key: sorted(counts, reverse=True)[needed - 1]
        for key, counts in sorted(sizes.items())
        if len(counts) >= needed and not key.scored
    }


def _main_keys(depths: dict[SampleKey, int]) -> list[SampleKey]:
    ranked = sorted(depths, key=lambda c: (depths[c], -abs(c.temperature - DEFAULT_TEMPERATURE)))
    return list({(key.model, key.reasoning): key for key in ranked}.values())


def at(values: Sequence[Value], places: Iterable[int]) -> list[Value]:
    return [values[place] for place in places]


def checked_columns(by: str | Sequence[str], examples: Sequence[Example]) -> list[str]:
    """Return the columns that `by` names, in any case, as the questions spell them."""
    known = list(dict.fromkeys(name for example in examples for name in example.columns))
    found = []
    for name in [by] if isinstance(by, str) else by:
        alike = [each for each in known if each.casefold() == str(name).strip().casefold()]
        if not alike:
            others = f"They have {known!r:.300}." if known else "They have no other columns."
            raise InputError(
                f"The questions have no column {name!r:.80} to group by. {others} A recording "
                "keeps the columns that `votive eval --by` named."
            )
        found.append(name if name in alike else alike[0])
    return list(dict.fromkeys(found))


def groups_of(graded: GradedRecording, column: str) -> dict[str, list[int]]:
    """Sort the labelled questions by a column's value. Many numbers are put in quartiles."""
    cells = (graded.examples[index].columns.get(column) for index in graded.labelled)
    texts = [as_text(plain_cell(cell)).strip() for cell in cells]
    numbers = {text: as_number(text) for text in texts if text}
    known = {text: n for text, n in numbers.items() if isinstance(n, float) and math.isfinite(n)}
    order = sorted(known, key=known.__getitem__) if known == numbers else sorted(numbers)
    names = {text: text for text in order}
    if known == numbers and len(known) > _MOST_NUMBERS:
        ranked = sorted(known[text] for text in texts if text)
        ends = [ranked[len(ranked) * quarter // 4 - 1] for quarter in (1, 2, 3)]
        bands = defaultdict(list)
        for text in order:
            bands[bisect_left(ends, known[text])].append(text)
        names = {
            text: " to ".join(dict.fromkeys((band[0], band[-1])))
            for band in bands.values()
            for text in band
        }
    groups: dict[str, list[int]] = {name: [] for name in (*names.values(), _BLANK)}
    for place, text in enumerate(texts):
        groups[names.get(text, _BLANK)].append(place)
    return {name: places for name, places in groups.items() if places}


def plain_cell(value: object) -> object:
    """Return a cell as a JSON value."""
    if is_missing(value) or isinstance(value, bytes):
        return None
    return value if isinstance(value, str | int | float) else as_text(value)


def prompt_name(reasoning: bool) -> str:
    return "reasoning" if reasoning else "direct"


def notes_on(graded: GradedRecording) -> Iterator[str]:
    """Yield a note on anything that makes a comparison less reliable."""
    yield from graded.notes
    yield from _counted([question.warnings for question in graded.questions])
    if 0 < len(graded.labelled) < len(graded.ids):
        yield f"Accuracy is over the {len(graded.labelled):,} questions that have a gold answer."
    yield from of_golds(graded.examples)
    yield from _of_prices(graded)
    read = [set(graded.questions[i].replies.values()) - {UNREADABLE} for i in graded.labelled]
    if any(read) and all(map(set.isdisjoint, read, graded.labelled.values())):
        yield "Not one reply equals its gold answer. Check the gold answers and the answer type."
    compared = {key.model for key in graded.main_keys}
    for model in graded.recording.models:
        if model not in compared:
            yield f"{model} has no samples of some questions, so it is not compared by itself."
    for key in graded.main_keys:
        yield from _of_reading(graded, key)
        yield from _counted([_of_sampling(graded, id, key) for id in graded.ids], _MANY)


def of_golds(examples: Sequence[Example]) -> Iterator[str]:
    """Warn that several gold options are alternatives, as the user may mean all of them."""
    several = [e for e in examples if len(e.gold) > 1 and isinstance(answer_type(e), Choice)]
    if several:
        labelled = sum(bool(example.gold) for example in examples)
        yield (
            f"{len(several):,} of {labelled:,} questions have several gold answers, such as "
            f"{'|'.join(several[0].gold)!r:.80}, and any one of them counts as right. If an answer "
            "must name them all, add --multiple, or use MultiChoice."
        )


def _of_prices(graded: GradedRecording) -> Iterator[str]:
    models = graded.recording.models
    unpriced = [model for model in models if graded.recording.price(model) is None]
    if 0 < len(unpriced) < len(models):
        yield (
            f"The price of {', '.join(unpriced)} is not known, so setups are compared by their "
            "tokens. Give --price for each model; a local one may cost 0,0."
        )


def _counted(by_question: list[Iterable[Caveat]], least: float = 0.0) -> Iterator[str]:
    """Yield a note for each warning code found on more than the share `least` of questions."""
    found: dict[str, list[str]] = defaultdict(list)
    for caveats in by_question:
        for code, message in {w.code: w.message for w in caveats}.items():
            found[code].append(message)
    total = len(by_question)
    for messages in found.values():
        if len(messages) > least * total:
            yield f"On {len(messages):,} of {total:,} questions, as on this one: {messages[0]}"


def _of_sampling(graded: GradedRecording, id: str, key: SampleKey) -> Iterator[Caveat]:
    """Yield sampling warnings, because cached copies would make voting look useless."""
    records = list(graded.recording.runs[id][key].values())
    json = answer_type(graded.recording.examples[id]).schema is not None
    yield from records[0].request.warnings
    samples = [record.sample for record in records]
    yield from sampling_warnings(key.model, samples, weights_of(samples, json=json))


def _of_reading(graded: GradedRecording, key: SampleKey) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for id, question in zip(graded.ids, graded.questions, strict=True):
        run = graded.recording.runs[id][key]
        unread = [p for p, choice in question.classes[key].items() if choice == UNREADABLE]
        seen["all"] += len(run)
        seen["unread"] += len(unread)
        seen["cut"] += sum(run[position].sample.cut_off for position in unread)
    if seen["unread"] > _MANY * seen["all"]:
        cut = f" {seen['cut'] / seen['all']:.0%} were cut off: raise max_tokens."
        yield (
            f"{seen['unread'] / seen['all']:.0%} of the replies of {key.model} "
            f"({prompt_name(key.reasoning)} prompt) gave no readable answer. A vote skips those, "
            "so part of any gain is just asking again."
        ) + (cut if seen["cut"] > _MANY * seen["unread"] else "")
