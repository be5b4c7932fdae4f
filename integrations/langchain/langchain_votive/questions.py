"""Convert a chain's input to a Question."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue

from langchain_votive.messages import from_langchain
from votive import AnswerType, Choice, ConfigError, InputError, Message, Question

_QUESTION_KEYS = ("question", "input", "query")
# A chain's dict may use these names for data of its own.
_CALL_ONLY = ("passages", "compare")
OPTIONS = (
    "answer",
    "choices",
    "context",
    "passages",
    "compare",
    "images",
    "grounded",
    "stop",
    "id",
)


def as_question(given: object, options: Mapping[str, Any]) -> Question:
    """Build a Question. The keys of a dict input override `options` from the call or `bind`."""
    if unknown := sorted(options.keys() - OPTIONS):
        raise ConfigError(f"Unknown option {unknown[0]!r}. Use any of: {', '.join(OPTIONS)}.")
    found = _question_fields(options)
    if isinstance(given, Mapping):
        found |= _question_fields(_options_in(given))
        asked = next((given[key] for key in _QUESTION_KEYS if given.get(key) is not None), None)
        if isinstance(asked, str):
            found["asked"] = asked
        given = _prompt_in(given, asked)
    if isinstance(given, Question):
        return dataclasses.replace(given, **found)
    question = Question(_prompt(given), **found)
    if _prompt_holds_context(question):
        return dataclasses.replace(question, context=None, passages=question.sources)
    return question


def _question_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in options.items() if value is not None}
    if "choices" in found:
        found["answer"] = Choice(found.pop("choices"))
    for name in found.keys() & {"context", "passages"}:
        found[name] = _passages(found[name])
    if "passages" in found:
        found["grounded"] = True
    return found


def _options_in(given: Mapping[str, Any]) -> dict[str, Any]:
    found = {name: given[name] for name in OPTIONS if name in given and name not in _CALL_ONLY}
    # A chain's dict often holds a reference answer, or an earlier step's, under this name.
    if not isinstance(found.get("answer"), AnswerType | type):
        found.pop("answer", None)
    return found


def _prompt_in(given: Mapping[str, Any], asked: object) -> object:
    if given.get("prompt") is not None:
        return given["prompt"]
    history = _prompt(given.get("messages") or given.get("chat_history"))
    if history is None and asked is None:
        raise InputError(
            f"A dict input needs one of the keys prompt, messages, {', '.join(_QUESTION_KEYS)}, "
            f"but has {list(given)!r:.200}. Put a prompt template in front, or rename the key."
        )
    if not (history and isinstance(history, list) and isinstance(asked, str)):
        return history or asked
    is_asked = history[-1].role != "assistant" and asked in Question(history).text
    return history if is_asked else [*history, Message("user", asked)]


def _prompt(given: Any) -> Any:
    if isinstance(given, PromptValue):
        given = given.to_messages()
    elif isinstance(given, BaseMessage):
        given = [given]
    return [_message(item) for item in given] if isinstance(given, list | tuple) else given


def _message(item: Any) -> Message:
    if isinstance(item, Message):
        return item
    try:
        (message,) = convert_to_messages([item])
    except (ValueError, NotImplementedError):
        raise InputError(
            f"A message must be a LangChain message, a (role, content) pair or a dict with 'role' "
            f"and 'content', not {item!r:.80}."
        ) from None
    return from_langchain(message)


def _passages(context: Any) -> Any:
    listed = context if isinstance(context, list | tuple) else [context]
    return [item.page_content if isinstance(item, Document) else item for item in listed]


def _prompt_holds_context(question: Question) -> bool:
    """Return True if the prompt already holds every passage, so that none is sent twice."""
    if not question.context:
        return False
    text = "\n".join(turn.content for turn in Question(question.prompt).messages())
    return all(passage in text for passage in question.context)
