"""A question, and how it becomes the messages that a model sees."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from votive.errors import ConfigError, InputError
from votive.sample import ATTACHMENTS, Caveat, Message, Sample, Usage
from votive.support.checks import encodable
from votive.support.images import Image

Chat = Sequence[Message | Mapping[str, Any] | tuple[str, str]]

NamedMode = Literal["exact", "meaning", "ignore", "ordered", "unordered"]
Mode = NamedMode | Callable[[Any], object]
"""How a field is compared. A function gives a key, and values with equal keys are the same."""

_HISTORY_TURNS, _TURN_LENGTH = 4, 300
_TEXTS = "a string or a list of strings"
_STOP_SEQUENCES = "strings that end a reply (a stop rule goes to the strategy)"


class AnswerForm:
    """Marks an answer type. A Question carries one, and only the layers above it use it."""


@dataclass(frozen=True)
class Prior:
    """What a component knows before the vote. It passes this in, and never edits the Result."""

    warnings: tuple[Caveat, ...] = ()
    ceiling: float = 1.0
    """The confidence of the least sure earlier answer that the prompt quotes."""
    reply: str | None = None
    """A reply that the user already has, which the Result must be about. With a ClaimCheck it is
    checked. Without one, it is what was shown of the first of the Question's `samples`."""
    usage: tuple[Usage, ...] = ()
    """What was spent outside the vote and belongs on its bill, by model, from the first on."""
    is_plain: bool = False
    """This is no vote but one call, at the model's own temperature. It has no score to report."""
    plain: Sample[Any] | None = None
    """In shadow mode, the reply that the user got in place of this vote's."""
    instructs_in_system: bool = False
    """The question is a turn of a conversation. An instruction that moved on to each new user turn
    would change the earlier ones, to which a provider's cache and signed thinking are tied."""
    narrowed: bool = False
    """The user said where the passages are, so the rest of the prompt is no evidence."""


@dataclass(frozen=True)
class Question:
    """Holds the arguments of `Voter.ask` as one value, with an `id` that the Result repeats.

    `context` is the passages to answer from; if it holds none, the Voter abstains with
    `no_sources`. Set `grounded`, or give `passages`, when the prompt itself holds them, so that the
    model is still offered a way to say that they do not tell. With `tools` (in chat-completions
    form), the samples vote on the action first, and then on its arguments.
    """

    prompt: str | Chat
    _: KW_ONLY
    answer: Any = None
    """An answer type, in place of the Voter's."""
    images: Sequence[Any] = ()
    context: str | Sequence[str] | None = None
    id: str | None = None
    grounded: bool = False
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: str | None = None
    stop: Sequence[str] = ()
    """Sequences that end a reply."""
    asked: str | None = None
    """The bare question, where the prompt holds much more. A judge sees it as the last message."""
    samples: Sequence[Sample[Any]] = ()
    """Replies that the first model already gave to this prompt. They vote, and cost nothing."""
    passages: str | Sequence[str] = ()
    """Passages that the prompt already holds. Claims are checked against them."""
    compare: Mapping[str, Mode] | None = None
    """How to compare a tool's `"argument"` or `"tool.argument"`, in place of the default."""
    validators: Mapping[str, Callable[[dict[str, Any]], object]] | None = None
    """By tool name, a check in place of the tool's schema, which raises on bad arguments."""
    provider_settings: Mapping[str, Any] | None = field(default=None, repr=False)
    """Settings for this question's requests only, such as `user` or `extra_headers`."""
    _prior: Prior = field(default=Prior(), repr=False)

    def __post_init__(self) -> None:
        if self.answer is not None:
            check_answer_type(self.answer)
        for name in ("tool_choice", "asked"):
            if not isinstance(given := getattr(self, name), str | None):
                raise InputError(f"{name} must be a string or None, not {given!r:.80}.")
        for name, value in {
            "prompt": _checked_prompt(self.prompt),
            "images": _listed(self.images),
            "context": None if self.context is None else _passages("context", self.context),
            "passages": _passages("passages", self.passages),
            "compare": checked_compare(self.compare) or None,
            "validators": _by_name("validators", self.validators, "functions", callable) or None,
            "provider_settings": _by_name("provider_settings", self.provider_settings) or None,
            "id": None if self.id is None else encodable(str(self.id)),
            "tools": list_of("tools", self.tools, Mapping, "dicts in chat-completions form"),
            "stop": list_of("stop", self.stop, str, _STOP_SEQUENCES),
            "samples": list_of("samples", self.samples, Sample, "a list of Sample(text=...)"),
        }.items():
            object.__setattr__(self, name, value)

    @cached_property
    def _turns(self) -> tuple[Message, ...]:
        if isinstance(self.prompt, str):
            return (Message("user", self.prompt),)
        return tuple(map(Message.parse, self.prompt))

    @property
    def text(self) -> str:
        """Return the question alone: `asked`, or else the user's last message."""
        return self.asked or next(
            (turn.content for turn in reversed(self._turns) if turn.role == "user"), ""
        )

    @property
    def history(self) -> tuple[tuple[str, str], ...]:
        """Return the last few turns before the question as `(role, text)`, shortened for a judge.

        System prompts and tool results are left out.
        """
        last = max((i for i, turn in enumerate(self._turns) if turn.role == "user"), default=0)
        said = [
            turn
            for turn in self._turns[:last]
            if turn.role in ("user", "assistant") and turn.content.strip()
        ]
        return tuple((turn.role, _shortened(turn.content)) for turn in said[-_HISTORY_TURNS:])

    @property
    def system(self) -> str:
        """Return the system message that the prompt itself opens with, if any."""
        return self._turns[0].content if self._turns[0].role == "system" else ""

    @property
    def has_context(self) -> bool:
        return self.grounded or bool(self.sources)

    @property
    def sources(self) -> tuple[str, ...]:
        """Return every passage that the model sees: `context`, then `passages`."""
        return (*(self.context or ()), *self.passages)

    def messages(self, instruction: str = "") -> tuple[Message, ...]:
        """Build the chat, with the context, images and `instruction` in its last user turn."""
        turns = list(self._turns)
        if not (instruction or self.context or self.images):
            return self._turns
        if not any(turn.role == "user" for turn in turns):
            turns.append(Message("user"))
        last = max(index for index, turn in enumerate(turns) if turn.role == "user")
        content = turns[last].content
        if self.context:
            content = "Context:\n" + "\n\n".join(self.context) + "\n\nQuestion: " + content
        turns[last] = dataclasses.replace(
            turns[last],
            content="\n\n".join(filter(None, (content, instruction))),
            images=(*turns[last].images, *map(Image.load, self.images)),
        )
        return tuple(turns)


def as_question(
    prompt: str | Chat | Question,
    answer: AnswerForm | None = None,
    images: Sequence[Any] = (),
    context: str | Sequence[str] | None = None,
) -> Question:
    """Bundle the arguments of `ask`. Those given beside a Question replace its own."""
    given = {"answer": answer, "images": _listed(images) or None, "context": context}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if isinstance(prompt, Question):
        return dataclasses.replace(prompt, **changes) if changes else prompt
    return Question(prompt, **changes)


def prior_of(question: Question) -> Prior:
    return question._prior


def with_prior(question: Question, **changes: Any) -> Question:
    """Return `question` with some fields of its Prior changed."""
    return dataclasses.replace(question, _prior=dataclasses.replace(question._prior, **changes))


def check_answer_type(answer: object) -> None:
    if not isinstance(answer, AnswerForm):
        hint = " Add the parentheses." if isinstance(answer, type) else ""
        raise InputError(
            f"answer must be an answer type such as Text() or Number(), not {answer!r:.80}.{hint}"
        )


def checked_compare(compare: object) -> dict[str, Mode]:
    """Return `compare` as a dict, or raise ConfigError if it is not a map of names to modes."""
    if not isinstance(compare, Mapping | None) or not all(
        isinstance(name, str) and (callable(mode) or mode in get_args(NamedMode))
        for name, mode in (compare or {}).items()
    ):
        raise ConfigError(
            "compare must be a dict that maps a field's name to 'exact', 'ignore', 'meaning', "
            f"'ordered', 'unordered' or a function, not {compare!r:.200}."
        )
    return dict(compare or {})


def list_of(name: str, given: object, kind: type, wanted: str = _TEXTS) -> tuple[Any, ...]:
    """Return the items of an argument, or raise InputError if one is not of this `kind`."""
    for item in (items := _listed(given)):
        if not isinstance(item, kind):
            raise InputError(
                f"{name} must be {wanted}, but holds {type(item).__name__} {item!r:.60}."
            )
    return items


def _shortened(text: str) -> str:
    """Put a turn on one line, and keep its start and its end."""
    text, half = " ".join(text.split()), _TURN_LENGTH // 2 - 4
    if len(text) <= _TURN_LENGTH:
        return text
    return f"{text[:half].rstrip()} [...] {text[-half:].lstrip()}"


def _listed(value: Any) -> tuple[Any, ...]:
    """Make a tuple of the items, where a lone item stands for a list of one."""
    if value is None:
        return ()
    lone = isinstance(value, str | bytes | bytearray | os.PathLike | Mapping | Sample)
    return (value,) if lone or not isinstance(value, Iterable) else tuple(value)


def _checked_prompt(prompt: object) -> str | tuple[Message, ...]:
    if isinstance(prompt, str):
        if prompt.strip():
            return prompt
    elif isinstance(prompt, list | tuple):
        turns = tuple(map(Message.parse, prompt))
        if any(turn.content.strip() or turn.images or ATTACHMENTS in turn.extra for turn in turns):
            return turns
    else:
        raise InputError(
            "A prompt must be a string, a list of chat messages or a Question, "
            f"not {type(prompt).__name__}."
        )
    raise InputError("The prompt is empty. Give the question to ask.")


def _passages(name: str, given: object) -> tuple[str, ...]:
    passages = list_of(name, given, str, f"{_TEXTS} (each document's text)")
    return tuple(passage.strip() for passage in passages if passage.strip())


def _by_name(
    name: str, given: object, wanted: str = "values", fits: Callable[[Any], bool] = lambda _: True
) -> dict[str, Any]:
    # The values are left out of the message, because one may be a key.
    if not isinstance(given, Mapping | None) or not all(
        isinstance(key, str) and fits(value) for key, value in (given or {}).items()
    ):
        raise InputError(f"{name} must be a dict of names to {wanted}.")
    return dict(given or {})
