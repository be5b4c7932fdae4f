"""Add a Voter's system prompt, task and worked examples to each question's messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from votive.answers.base import AnswerType
from votive.errors import ConfigError
from votive.message import Message
from votive.parsing.final_answer import final_answer
from votive.question import Question
from votive.result import as_text

Examples = tuple[tuple[str, str], ...]


def checked_examples(examples: object) -> Examples:
    """Return `(input, answer)` pairs of strings, from pairs or from a dict of inputs to answers."""
    pairs = examples.items() if isinstance(examples, Mapping) else examples
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise ConfigError(f"examples must be (input, answer) pairs, not {examples!r:.80}.")
    checked = []
    for pair in pairs:
        match pair:
            case (str(text), answer) if text.strip() and as_text(answer).strip():
                checked.append((text, as_text(answer)))
            case _:
                raise ConfigError(f"An example must be an (input, answer) pair, not {pair!r:.80}.")
    return tuple(checked)


def example_turns(examples: Examples, answer: AnswerType[Any], reasoning: bool) -> list[Message]:
    """Write the examples as a chat, with each reply in the form that `answer` asks for."""
    marked = reasoning and "Answer:" in answer.instruct(reasoning=True, grounded=False)
    turns = []
    for text, given in examples:
        reply = f"Answer: {given}" if marked and final_answer(given) is None else given
        turns += [Message("user", text), Message("assistant", reply)]
    return turns


def check_readable(examples: Examples, answer: AnswerType[Any], reasoning: bool) -> None:
    """Refuse an example that would teach the model to give a reply that cannot vote."""
    replies = example_turns(examples, answer, reasoning)[1::2]
    for number, reply in enumerate(replies, 1):
        if answer.read(reply.content) is None:
            raise ConfigError(
                f"The answer of example {number}, {examples[number - 1][1]!r:.80}, cannot be read "
                f"as {answer!r:.120}."
            )


def task_messages(
    question: Question,
    instruction: str,
    system: str | None,
    task: str | None,
    examples: Sequence[Message],
) -> tuple[Message, ...]:
    """Build the chat for one question.

    With a task or examples, the instruction moves to the system message. All questions then start
    with the same text, which a provider's cache or the local backend computes once.
    """
    leads = bool(task or examples)
    turns = question.messages("" if leads else instruction)
    if not (leads or system):
        return turns
    own = turns[0] if turns[0].role == "system" else Message("system")
    parts = (system, own.content, task, instruction if leads else None)
    opening = replace(own, content="\n\n".join(filter(None, parts)))
    rest = turns[1:] if own is turns[0] else turns
    return (*([opening] if opening.content else []), *examples, *rest)
