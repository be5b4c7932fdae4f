"""Define the base classes of answer types, which ask for, read and group answers.

They do no I/O. `Grouping.add` is a generator: where it needs a model or slow work, it yields a step
for the engine.
"""

from __future__ import annotations

import copy
import dataclasses
import importlib
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from functools import partial
from types import EllipsisType, MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal

from pydantic import BaseModel

from votive.errors import ConfigError
from votive.judging import Compute, Consult
from votive.parsing.final_answer import final_answer, is_refusal
from votive.parsing.markup import plain
from votive.parsing.refusals import hedges
from votive.parsing.sentences import closing_sentences
from votive.parsing.thinking import visible
from votive.question import AnswerForm, Question
from votive.sample import Caveat, Sample, T

if TYPE_CHECKING:
    from votive.backends.base import Backend


NOT_IN_CONTEXT = "NOT_IN_CONTEXT"
_DECLINE = r"(?i:not\\?[_ -]in\\?[_ -]context)"
Steps = Generator[Consult | Compute, Any, T]
GroupKind = Literal["answer", "conversation", "open", "declined", "not_in_context"]

# A file names a type by its class. Each may move, and loads only when a file uses it.
_PUBLIC = "Boolean Choice Custom Date Items Math MultiChoice Number Semantic Structured Text"
_EXPORTED_BY = dict.fromkeys(_PUBLIC.split(), "votive") | {
    "Prose": "votive.answers.text",
    "WholeReply": "votive.answers.semantic.answer",
}


class Grouping(Generic[T]):
    """Sorts one question's answers into classes. Answers with equal keys share one.

    With `agree`, an answer with a new key joins the first class in which it agrees with every
    member, so a chain of near answers cannot join two distant ones.
    """

    def __init__(
        self, key: Callable[[T], Hashable], agree: Callable[[T, T], bool] | None = None
    ) -> None:
        self._key, self._agree = key, agree
        self._classes: dict[Hashable, int] = {}
        self._members: list[list[T]] = []
        self._votes: Counter[Hashable] = Counter()
        self._caveats: dict[str, Caveat] = {}
        self.kinds: dict[int, GroupKind] = {}
        """What the replies of each class do, where that is known."""
        self.unjudged: set[int] = set()
        """The classes that stand apart only because a judge gave no verdict on them."""

    def add(self, answers: Sequence[T]) -> Steps[list[int | None]]:
        """Give each answer a class number, stable across rounds, or None if comparing raised."""
        keys: dict[int, Hashable] = {}
        fresh: dict[Hashable, T] = {}
        for at, answer in enumerate(answers):
            try:
                if (key := self._key(answer)) not in self._classes:
                    fresh.setdefault(key, answer)
                keys[at] = key
            except Exception as error:
                self.warn_of(error)
        self._votes.update(keys.values())
        try:
            yield from self._classify(fresh) if fresh else ()
        except Exception as error:
            self.warn_of(error)
        return [self._classes.get(keys[at]) if at in keys else None for at in range(len(answers))]

    def warnings(self) -> Sequence[Caveat]:
        """Return warnings about the grouping's accuracy. It is called once, after the vote."""
        return tuple(self._caveats.values())

    def warn_of(self, error: Exception) -> None:
        """Report an error in place of raising it, which would lose samples that were paid for."""
        message = f"Reading or comparing raised {error!r:.300}; such replies are unreadable."
        self._warn("reader_failed", message)

    def _warn(self, code: str, message: str) -> None:
        self._caveats.setdefault(code, Caveat(code=code, message=message))

    def _classify(self, fresh: Mapping[Hashable, T]) -> Steps[None]:
        """Call `_join` for each answer whose key is new. Override it where that takes steps."""
        yield from ()
        for key, answer in fresh.items():
            agreeing = self._agreeing(partial(self._agree, answer)) if self._agree else ()
            self._join(key, answer, agreeing)

    def _agreeing(self, agrees: Callable[[T], bool]) -> Iterable[int]:
        """Find the classes of which every member `agrees`."""
        return (n for n, members in enumerate(self._members) if all(map(agrees, members)))

    def _join(self, key: Hashable, answer: T, classes: Iterable[int] = ()) -> int:
        """Put `answer` in the first of `classes`, or else in a new one, and return the number."""
        number = self._classes[key] = next(iter(classes), len(self._members))
        if number == len(self._members):
            self._members.append([])
        self._members[number].append(answer)
        return number


class AnswerType(AnswerForm, ABC, Generic[T]):
    """Defines how to ask for an answer and read it. Subclass it and implement `read`.

    `instruction` replaces the text that is added to the prompt; None or "" drops it.
    """

    instruction: str | EllipsisType | None = ...
    judge_model: Backend[Any] | str | None = None
    """The model that answers this type's `Consult` steps; None is the Voter's first model."""

    wanted = "the answer in a few words"
    """The default instruction asks the model to give this after `Answer:`."""
    option_count: int | None = None
    """The number of possible answers; None if answers are open-ended."""
    labels: Mapping[str, T] = MappingProxyType({})
    """The option for each label in the instruction, if a model can score the labels."""
    schema: Mapping[str, Any] | None = None
    """A JSON Schema of the reply, for providers that can enforce one."""

    _setting_names: tuple[str, ...] = ()
    """The arguments that a repr and a recording show if they are set, apart from `instruction`."""
    _needs_whole_reply = False
    """Makes any reply that was cut off unreadable."""
    _language_sources: tuple[str, ...] | None = None
    """The texts whose language settles a number such as 12.500. None if no number is read."""

    def __init__(self, *, instruction: str | EllipsisType | None = ...) -> None:
        if not isinstance(instruction, str | EllipsisType | None):
            raise ConfigError(
                f"instruction must be a string, or None to add nothing, not {instruction!r:.80}."
            )
        self.instruction = instruction

    def __repr__(self) -> str:
        arguments = self._arguments()
        if self.instruction is not ...:
            arguments.append(f"instruction={self.instruction!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def _arguments(self) -> list[str]:
        """Return the arguments that the repr shows before `instruction`."""
        return [f"{name}={value!r}" for name, value in self._named_settings().items()]

    def _named_settings(self) -> dict[str, Any]:
        return {name: value for name in self._setting_names if (value := getattr(self, name))}

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        """Return the text to add to the prompt. `grounded` is True if the prompt has passages."""
        if self.instruction is not ...:
            return self.instruction or ""
        if reasoning:
            text = (
                "Reply in full, reasoning first if that helps. Then end with a line that starts "
                f'with "Answer:" and gives {self.wanted}.'
            )
        else:
            text = f"Reply with only {self.wanted}."
        if grounded:
            text += f" If the context does not say, the answer is {NOT_IN_CONTEXT}."
        return text

    @abstractmethod
    def read(self, text: str) -> T | None:
        """Return the answer that a reply gives, or None if it gives no clear one."""

    def read_sample(self, sample: Sample[Any]) -> T | None:
        """Read a sample's answer, taking into account how the reply ended.

        A refusal is unreadable. So is a reply that was cut off, unless it had marked an answer,
        visibly finished it, and not begun to think again.
        """
        if (sample.cut_off and self._needs_whole_reply) or not is_readable(sample):
            return None
        answer = self.read(sample.text)
        # An answer of several lines that runs to where the reply was cut off may have had more.
        if sample.cut_off and isinstance(answer, str) and "\n" in answer:
            return None if sample.text.rstrip().endswith(answer) else answer
        return answer

    def declines(self, sample: Sample[Any]) -> bool:
        """Check if the reply's final answer is the marker for "the context does not say"."""
        if sample.refused or not re.search(_DECLINE, sample.text):
            return False
        opens = rf"[\W_]*+(?:\\?text\w*\{{)?{_DECLINE}(?![^\W_]| (?!because|since|as )[a-z])"
        if marked := final_answer(sample.text):
            return re.match(opens, marked.text) is not None
        reply = visible(sample.text)
        if re.match(opens, reply):
            return True
        # Within a sentence only the exact marker counts, and not as part of an echoed instruction.
        last = "".join(closing_sentences(reply)[-1:]).replace("\\_", "_")
        closes = re.search(rf"{NOT_IN_CONTEXT}[\W_]*+\Z", last) or re.match(opens, last)
        return bool(closes) and not sample.cut_off and not re.match(r"(?i)\W*+if\b", last)

    def for_question(self, question: Question) -> AnswerType[T]:
        """Return the type that reads the replies to `question`, if that changes what they mean."""
        if self._language_sources is None:
            return self
        reading = copy.copy(self)
        reading._language_sources = (question.text, *question.sources, question.system)
        return reading

    def variants(self) -> Sequence[AnswerType[T]]:
        """Return the forms of this type that samples take in turn, such as orders of options.

        Each form has its own instruction and reads its own replies. Most types have only one.
        """
        return (self,)

    def variant(self, index: int | None) -> AnswerType[T]:
        """Return the form that a sample with this `Sample.variant` was asked in."""
        return self if index is None else self.variants()[index]

    def key(self, answer: T) -> Hashable:
        """Return the key to vote on. Answers with equal keys count as one candidate."""
        return hashable(answer)

    def grouping(self, question: str) -> Grouping[T]:
        """Create the Grouping that sorts one question's answers into classes."""
        return Grouping(self.key)

    def reply_schema(self, *, reasoning: bool, grounded: bool) -> Mapping[str, Any] | None:
        """Return the schema to enforce. If `grounded`, it must allow a "not in context" reply."""
        return self.schema

    def allowed_replies(self, *, grounded: bool) -> tuple[str | Mapping[str, Any], ...]:
        """Return the texts and JSON Schemas that a reply without reasoning may be limited to."""
        if (schema := self.reply_schema(reasoning=False, grounded=grounded)) is None:
            return ()
        return (schema, NOT_IN_CONTEXT) if grounded else (schema,)

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        """Rewrite a question's gold answers, if data files spell them unlike replies."""
        return golds

    def for_recording(self) -> dict[str, Any]:
        """Describe this answer type as JSON, so that a recording can rebuild it.

        A user's subclass is stored by name and marked "own". Its repr is never stored, because
        the repr of a user's object may hold an API key.
        """
        spec: dict[str, Any] = {"type": type(self).__name__}
        if not is_built_in(type(self)):
            return spec | {"own": True}
        spec |= self._recorded_settings()
        if isinstance(self.instruction, str | None):
            spec["instruction"] = self.instruction
        return spec

    def _recorded_settings(self) -> dict[str, Any]:
        """Return the settings that `for_recording` stores, apart from `instruction`.

        Resuming compares descriptions, so leave a new setting out while it has its default value.
        """
        return self._named_settings()

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> AnswerType[Any] | None:
        """Rebuild the type that `for_recording` described. Return None if it needs user code."""
        names = (*cls._setting_names, "instruction")
        return cls(**{name: spec[name] for name in names if name in spec})

    def as_code(self, *, judge: str | None = None) -> str:
        """Return a Python expression that creates this type, with `...` for what only the user has.

        `judge` is the expression for the judge model that a recording was made with, if any.
        """
        return repr(self) if is_built_in(type(self)) else f"{type(self).__name__}(...)"

    def code_imports(self) -> str:
        """Return the import lines that `as_code` needs, apart from votive's own names."""
        return ""


class SetAnswerType(AnswerType[list[T]]):
    """Each member has a vote of its own, so the answer need not be any one sample's."""

    # A list that was cut off would vote against the members that it never reached.
    _needs_whole_reply = True

    @abstractmethod
    def member_key(self, member: T) -> Hashable:
        """Return a key that is equal for members that mean the same."""

    def combine(self, members: Sequence[T]) -> list[T]:
        """Build the answer from the members that won, which come in the order first named."""
        return list(members)

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        """Take several plain gold answers as the members of one set, and not as alternatives."""
        if len(golds) < 2 or any(gold.startswith("[") for gold in golds):
            return golds
        return [json.dumps(list(golds), ensure_ascii=False)]

    def key(self, answer: list[T]) -> Hashable:
        return frozenset(map(self.member_key, answer))


def built_in_type(name: str) -> Any:
    """Return the answer type called `name`, or None if votive has no such type."""
    module = _EXPORTED_BY.get(name)
    return None if module is None else getattr(importlib.import_module(module), name)


def is_built_in(kind: type) -> bool:
    """Return True for votive's own answer types, and False for a user's subclass of any of them."""
    return built_in_type(kind.__name__) is kind


def is_readable(sample: Sample[Any]) -> bool:
    """Check that a sample was not refused, nor cut off before it had settled on an answer."""
    if sample.refused or not sample.cut_off:
        return not sample.refused
    # The ellipsis keeps a final newline, which ends the answer, from being stripped.
    reply = visible(sample.text + "…")
    marked = final_answer(reply)
    if marked is None or not marked.complete:
        return False
    rest = marked.text + reply[marked.end :]
    return not re.search(r"\b(?:Wait|But wait|Hmm+|Actually|Alternatively|However)\b", rest)


def hashable(value: object) -> Hashable:
    """Return a hashable key for `value`. Values with equal contents get equal keys."""
    match value:
        case bool():
            return ("bool", value)  # or True would be the same answer as 1
        case float() if value != value:
            return ("nan",)
        case Mapping():
            return ("map", frozenset((hashable(k), hashable(v)) for k, v in value.items()))
        case list() | tuple():
            return ("list", *map(hashable, value))
        case set() | frozenset():
            return ("set", frozenset(map(hashable, value)))
        case BaseModel():
            return (type(value).__qualname__, hashable(dict(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        compared = [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
        return (type(value).__qualname__, hashable(compared))
    if hasattr(value, "tolist"):  # arrays compare item by item
        return hashable(value.tolist())
    by_identity = type(value).__eq__ is object.__eq__ and type(value).__hash__ is object.__hash__
    if by_identity and not callable(value) and getattr(value, "__dict__", None):
        return (type(value).__qualname__, hashable(vars(value)))
    try:
        hash(value)
    except TypeError:
        return _ByEquality(value)
    return value


@dataclasses.dataclass(frozen=True)
class _ByEquality:
    value: object = dataclasses.field(hash=False)


class Custom(AnswerType[T]):
    """`fn` turns the final answer's words into a value, as in `Custom(date.fromisoformat)`.

    It gets the marked words without markdown, or the whole reply if there is no marker or
    `whole_reply` is set; never a reasoning block. If it returns None or raises ValueError, the
    reply is unreadable. Equal values are one candidate, lists and dicts included; with `key`, those
    with equal `key(value)`. `wanted` tells the model what to give, such as "a date as YYYY-MM-DD".
    """

    def __init__(
        self,
        fn: Callable[[str], T | None],
        *,
        wanted: str | None = None,
        key: Callable[[T], object] | None = None,
        whole_reply: bool = False,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        if not callable(fn):
            raise ConfigError(f"Custom needs a function from text to a value, not {fn!r:.80}.")
        if key is not None and not callable(key):
            raise ConfigError(f"key must be a function of the answer, not {key!r:.80}.")
        if wanted is not None:
            if not isinstance(wanted, str) or not wanted.strip():
                raise ConfigError(f'wanted must be words such as "a date", not {wanted!r:.80}.')
            self.wanted = wanted
        self._fn = fn
        self._key = key
        self._whole_reply = whole_reply

    def _arguments(self) -> list[str]:
        arguments = [_name(self._fn)]
        if self.wanted != AnswerType.wanted:
            arguments.append(f"wanted={self.wanted!r}")
        if self._key is not None:
            arguments.append(f"key={_name(self._key)}")
        if self._whole_reply:
            arguments.append("whole_reply=True")
        return arguments

    def read(self, text: str) -> T | None:
        words = visible(text)
        if not self._whole_reply:
            marked = final_answer(words)
            if not marked.firm if marked else is_refusal(words) or hedges(words):
                return None
            words = plain(marked.whole if marked else words)
        try:
            return self._fn(words) if words else None
        except (ValueError, ArithmeticError):  # Decimal and Fraction raise the second
            return None

    def key(self, answer: T) -> Hashable:
        return hashable(answer if self._key is None else self._key(answer))

    @classmethod
    def from_recording(cls, spec: Mapping[str, Any]) -> None:
        """Return None, because a recording does not store the user's function."""


def _name(fn: object) -> str:
    """Name a function without its memory address, so that the name is the same in every run."""
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))
