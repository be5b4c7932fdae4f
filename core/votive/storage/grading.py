"""Sort a question's recorded samples into classes, and find those that equal a gold answer.

Samples and gold answers go through the Reader that a live vote uses. So "0.5" matches the gold
answer "1/2" exactly when a vote would count the two as one candidate.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, TypeGuard

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, SetAnswerType
from votive.answers.choice.answer import Choice
from votive.answers.reader import Parsed, Reader, Reading
from votive.answers.semantic.answer import Semantic, WholeReply
from votive.answers.text import Text
from votive.engine.dispatch import judge_request
from votive.engine.drivers import run_steps
from votive.errors import ConfigError, InputError
from votive.judging import Compute, Consult
from votive.parsing.units import without_unit
from votive.question import Question
from votive.result import Candidate, Result, as_text
from votive.sample import Caveat, Sample, ToolCall
from votive.storage.recording import Example, Recording, SampleKey
from votive.support.checks import json_or_text

UNREADABLE = -1

Judge = Callable[[Consult], str | None]
_Places = list[tuple[SampleKey, int]]


@dataclass(frozen=True)
class GradedQuestion:
    """Holds one question's samples as class numbers, which count up from 0."""

    classes: dict[SampleKey, dict[int, int]]
    """Each sample's class, by key and position, in order of position."""
    candidates: list[Candidate[Any]]
    """One answer of each class. Their votes are not counted."""
    correct: frozenset[int] | None
    """The classes that equal a gold answer, or None if the question has no gold answer."""
    replies: dict[Hashable, int]
    warnings: Sequence[Caveat]
    golds: Sequence[Parsed] = ()
    readings: dict[SampleKey, dict[int, Reading]] | None = None
    """Like `classes`, for a vote with several decisions: on tools, or on the members of a set."""
    set_type: SetAnswerType[Any] | None = None
    calls: Mapping[int | None, Sequence[ToolCall]] = field(default_factory=dict)
    """The tool calls of each class that has any."""

    def class_of(self, result: Result[Any]) -> int:
        """Return the class of a replayed vote's leading candidate."""
        if (winner := result.winner) is not None:
            return self.class_of_sample(winner)
        leader = result.candidates[0] if result.candidates else None
        return self.class_of_set(leader.answer) if leader and not leader.votes else UNREADABLE

    def class_of_sample(self, sample: Sample[Any]) -> int:
        return self.replies.get(_content(sample), UNREADABLE)

    def class_of_set(self, members: list[Any] | None) -> int:
        """Return the class of a winning set. One that no sample or gold answer gave is added."""
        if self.set_type is None or members is None:
            return UNREADABLE
        key = self.set_type.key
        for choice, candidate in enumerate(self.candidates):
            if _is_set(candidate.answer) and key(candidate.answer) == key(members):
                return choice
        self.candidates.append(Candidate(answer=members, votes=0))
        return len(self.candidates) - 1

    def text_of(self, choice: int) -> str:
        """Return a class's answer as text, written as a gold answer would be."""
        candidate = self.candidates[choice]
        return NOT_IN_CONTEXT if candidate.not_in_context else str(candidate)


def answer_type(example: Example) -> AnswerType[Any]:
    """Return the example's answer type, or raise if the recording could not store it."""
    answer: AnswerType[Any] | None = example.question.answer
    if answer is None:
        raise ConfigError(
            f"The answer type of the question {example.question.id!r} is code that a recording "
            "cannot hold. Give it again: answer=... in Python, or --schema MODULE:CLASS on the "
            "command line."
        )
    return answer


def gold_answers(example: Example) -> list[Parsed]:
    """Parse the gold answers. Raise InputError if one is unreadable."""
    answer, tools = answer_type(example), example.question.tools
    golds = answer.gold_texts(example.gold)
    return [(tools and _gold_calls(gold)) or _parse_gold(gold, answer) for gold in golds]


def grade(recording: Recording, id: str, judge: Judge | None = None) -> GradedQuestion:
    """Sort a question's samples into classes. By default the judge's recorded replies are used."""
    runs = recording.runs[id]
    # The order is fixed, because a judge's recorded reply is looked up by its prompt.
    places = [(key, position) for key in sorted(runs) for position in sorted(runs[key])]
    recorded = _RecordedJudge(recording)
    graded = _grade(recording, id, [places], judge or recorded)
    if recorded.missed and recording.judge_replies:
        # A live vote consults its judge once a round, so only those prompts may be recorded.
        rounds = _recorded_rounds(recording, id, places)
        if rounds != [places]:
            return _grade(recording, id, rounds, recorded)
    return graded


def is_correct(recording: Recording, id: str, result: Result[Any]) -> bool | None:
    """Check if a Result's leading candidate is a gold answer. Return None without gold."""
    example = recording.examples[id]
    if not example.gold:
        return None
    answer = answer_type(example)
    if example.question.tools or not groups_by_key(answer) or isinstance(answer, SetAnswerType):
        graded = grade(recording, id)
        return graded.class_of(result) in (graded.correct or ())
    if result.winner is None:
        return False
    # Comparing keys needs no other sample, so only the winner is read.
    reader = Reader(example.question, answer)
    steps = _classify(reader, [reader.parse(result.winner)], gold_answers(example))
    (given,), golds = run_steps(steps, _RecordedJudge(recording))
    return given != UNREADABLE and given in golds


def stored_reading(sample: Sample[Any], question: Question) -> str | float | bool | None:
    """Return a sample's answer as a JSON value: None if unreadable, False if it is not stored."""
    if question.answer is None or _content(sample) != sample.text:
        return False
    parsed = Reader(question, question.answer).parse(sample)
    value = parsed.value
    # `grade` restores a stored value with `Parsed.of_answer`, so any other kind is read again.
    if parsed != Parsed.of_answer(value):
        return False
    if value is not None and isinstance(question.answer, Choice):
        return as_text(value)
    plain = type(value) in (str, type(None)) or (type(value) in (int, float) and abs(value) < 1e300)
    return value if plain else False


def groups_by_key(answer: AnswerType[Any]) -> bool:
    """Check if an answer's class depends on its key alone, and not on the other answers."""
    return type(answer).grouping in (AnswerType.grouping, Text.grouping)


@dataclass
class _RecordedJudge:
    """Answers from the recording. For any other prompt it gives None and sets `missed`."""

    recording: Recording
    missed: bool = False

    def __call__(self, step: Consult) -> str | None:
        record = self.recording.judge_reply(judge_request(step))
        self.missed |= record is None
        return None if record is None or record.sample.cut_off else record.sample.text


def _grade(
    recording: Recording, id: str, rounds: Sequence[_Places], judge: Judge, *, gold: bool = True
) -> GradedQuestion:
    example, runs = recording.examples[id], recording.runs[id]
    answer = answer_type(example)
    reader = Reader(example.question, answer)
    stored: dict[Any, Any] = recording.readings.get(id, {})
    contents: dict[SampleKey, dict[int, Hashable]] = {key: {} for key in sorted(runs)}
    distinct: dict[Hashable, Sample[Any]] = {}
    batches = []
    for places in rounds:
        seen = len(distinct)
        for key, group in groupby(places, itemgetter(0)):
            run, by_position = runs[key], contents[key]
            for _, position in group:
                sample = run[position].sample
                by_position[position] = content = _content(sample)
                distinct.setdefault(content, sample)
        batches.append(
            [
                Parsed.of_answer(stored[content]) if content in stored else reader.parse(sample)
                for content, sample in islice(distinct.items(), seen, None)
            ]
        )
    parsed_golds = gold_answers(example) if gold else []
    *choices, golds = run_steps(_classify(reader, *batches, parsed_golds), judge)
    replies = dict(zip(distinct, chain(*choices), strict=True))
    set_type = answer if isinstance(answer, SetAnswerType) else None
    # A set can win although no sample gave it, so its gold answer keeps a class.
    known = [*replies.values(), *(golds if set_type else ())]
    sampled = range(max(known, default=UNREADABLE) + 1)
    readings = None
    if set_type or example.question.tools:
        read = {
            content: _reading(reader, sample, parsed, replies[content])
            for (content, sample), parsed in zip(distinct.items(), chain(*batches), strict=True)
        }
        readings = {key: {p: read[c] for p, c in run.items()} for key, run in contents.items()}
    return GradedQuestion(
        classes={key: {p: replies[c] for p, c in run.items()} for key, run in contents.items()},
        candidates=[reader.firsts[choice].candidate(0) for choice in sampled],
        correct=frozenset(golds).intersection(sampled) if example.gold else None,
        replies=replies,
        warnings=reader.warnings(),
        golds=parsed_golds,
        readings=readings,
        set_type=set_type,
        calls={replies[c]: s.tool_calls for c, s in distinct.items() if s.tool_calls},
    )


def _reading(reader: Reader, sample: Sample[Any], parsed: Parsed, choice: int) -> Reading:
    number = None if choice == UNREADABLE else choice
    read = reader.as_classed(parsed, number)
    return Reading(number, without_unit(read.value), read.kind, reader.action(sample, read))


def _recorded_rounds(recording: Recording, id: str, places: _Places) -> list[_Places]:
    """Split the samples, in order of arrival, into rounds for which the judge has replied.

    A file does not mark rounds, so each is taken to be the longest that the replies cover. Any
    samples that no reply covers form a last round.
    """

    def arrival(place: tuple[SampleKey, int]) -> tuple[int, int]:
        key, position = place
        return recording.runs[id][key][position].arrival, position

    def is_covered(rounds: list[_Places]) -> bool:
        judge = _RecordedJudge(recording)
        _grade(recording, id, rounds, judge, gold=False)
        return not judge.missed

    if is_covered([places]):
        return [places]
    rounds: list[_Places] = []
    rest = sorted(places, key=lambda place: (recording.models.index(place[0].model), place[1]))
    while rest:
        ends = sorted(set(map(arrival, rest)), reverse=True)
        options = ([place for place in rest if arrival(place) <= end] for end in ends)
        rounds.append(next((each for each in options if is_covered([*rounds, each])), rest))
        rest = [place for place in rest if place not in rounds[-1]]
    return rounds


def _classify(
    reader: Reader, *batches: Sequence[Parsed]
) -> Generator[Consult | Compute, Any, list[list[int]]]:
    """Classify each batch in turn, so that gold answers cannot change the samples' classes."""
    classes = []
    for batch in batches:
        choices = yield from reader.classify(batch)
        classes.append([UNREADABLE if choice is None else choice for choice in choices])
    return classes


def _content(sample: Sample[Any]) -> Hashable:
    """Return a key that identical replies share, so that each is parsed only once."""
    ending = sample.cut_off, sample.refused, sample.finish_reason, sample.restated, sample.variant
    if any(ending) or sample.tool_calls or sample.probabilities:
        return sample.text, ending, repr(sample.tool_calls), repr(sample.probabilities)
    return sample.text


def _is_set(answer: object) -> TypeGuard[list[Any]]:
    return isinstance(answer, list) and not any(isinstance(member, dict) for member in answer)


def _gold_calls(gold: str) -> Parsed | None:
    """Read a gold answer written as `{"name": ..., "arguments": ...}`, or as a list of those."""
    value, calls = json_or_text(gold), []
    for call in value if isinstance(value, list) else [value]:
        match call:
            case {"name": str(name), "arguments": dict(arguments)}:
                calls.append({"name": name, "arguments": arguments})
            case _:
                return None
    return Parsed("tool_calls", calls) if calls else None


def _parse_gold(gold: str, answer: AnswerType[Any]) -> Parsed:
    if gold == NOT_IN_CONTEXT:
        return Parsed("not_in_context")
    if type(answer) in (Text, Semantic, WholeReply):
        return Parsed.of_answer(gold)
    labels = {} if isinstance(answer, SetAnswerType) else answer.labels
    for option in labels.values():
        if as_text(option) == gold:
            return Parsed.of_answer(option)
    if gold in labels:
        return Parsed.of_answer(labels[gold])
    reader = Reader(Question("-"), answer)
    for text in (f"Answer: {gold}", gold):
        if (parsed := reader.parse(Sample(text=text))).kind != "unreadable":
            return parsed
    raise InputError(
        f"The gold answer {gold!r:.80} cannot be read as a {type(answer).__name__} answer."
    )
