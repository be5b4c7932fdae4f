"""Write notes on anything that makes a comparison less reliable."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from votive.analysis.graded import GradedRecording
from votive.analysis.runs import prompt_name
from votive.answers.choice import Choice
from votive.engine.rounds import sampling_warnings, weights_of
from votive.sample import Caveat
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import Example, SampleKey

_MANY = 0.1


def notes_on(graded: GradedRecording) -> Iterator[str]:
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
