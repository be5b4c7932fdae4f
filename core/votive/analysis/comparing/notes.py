"""What weakens the figures of a comparison."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from votive.analysis.comparing.contenders import prompt_name
from votive.analysis.comparing.graded_recording import Study
from votive.engine import warnings
from votive.recording.grading import UNREADABLE, answer_type
from votive.recording.recording import Cell
from votive.sample import Caveat

_MANY = 0.1


def cautions(study: Study) -> Iterator[str]:
    yield from _counted([graded.warnings for graded in study.graded])
    if 0 < len(study.labelled) < len(study.ids):
        yield f"Accuracy is over the {len(study.labelled):,} questions that have a gold answer."
    labelled = [study.graded[i] for i in study.labelled]
    if any(g.answers for g in labelled) and not any(g.correct for g in labelled):
        yield "Not one reply equals its gold answer. Check the gold answers and the answer type."
    compared = {cell.model for cell in study.main_cells}
    for model in study.recording.models:
        if model not in compared:
            yield f"{model} has no samples of some questions, so it is not compared by itself."
    for cell in study.main_cells:
        yield from _of_reading(study, cell)
        yield from _counted([_of_sampling(study, id, cell) for id in study.ids], _MANY)


def _counted(by_question: list[Iterable[Caveat]], least: float = 0.0) -> Iterator[str]:
    """A note for each kind of warning that more than the share `least` of the questions have."""
    found: dict[str, list[str]] = defaultdict(list)
    for caveats in by_question:
        for code, message in {w.code: w.message for w in caveats}.items():
            found[code].append(message)
    total = len(by_question)
    for messages in found.values():
        if len(messages) > least * total:
            yield f"On {len(messages):,} of {total:,} questions, as on this one: {messages[0]}"


def _of_sampling(study: Study, id: str, cell: Cell) -> Iterator[Caveat]:
    """Copies look like a model that gains nothing from a vote, so they must be named."""
    takes = list(study.recording.runs[id][cell].values())
    json = answer_type(study.recording.examples[id]).schema is not None
    yield from takes[0].bill.warnings
    yield from warnings.of_sampling(cell.model, [take.sample for take in takes], json=json)


def _of_reading(study: Study, cell: Cell) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for id, graded in zip(study.ids, study.graded, strict=True):
        run = study.recording.runs[id][cell]
        unread = [p for p, choice in graded.classes[cell].items() if choice == UNREADABLE]
        seen["all"] += len(run)
        seen["unread"] += len(unread)
        seen["cut"] += sum(run[position].sample.cut_off for position in unread)
    if seen["unread"] > _MANY * seen["all"]:
        cut = f" {seen['cut'] / seen['all']:.0%} were cut off: raise max_tokens."
        yield (
            f"{seen['unread'] / seen['all']:.0%} of the replies of {cell.model} "
            f"({prompt_name(cell.reasoning)} prompt) gave no readable answer. A vote skips those, "
            "so part of any gain is just asking again."
        ) + (cut if seen["cut"] > _MANY * seen["unread"] else "")
