"""Fit the passages into the smallest context window, so that all models see the same ones.

Passages are kept in the order given, which is the retriever's ranking. The first that does not fit
is cut, and those after it are dropped. Whole requests are measured, so a template, an instruction
or a list of options of any length is accounted for.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.passages import Passage

from votive import Backend, Caveat, InputError, Question, Voter
from votive.voter import config_of

_REPLY_TOKENS = 512
_REPLY_WINDOW_DIVISOR = 4
# A chat template adds markers to each message, and often a system prompt of its own.
_TEMPLATE_TOKENS = 40
_MESSAGE_TOKENS = 6
# No backend reports this; it is what a large image costs on common vision models.
_IMAGE_TOKENS = 1200
# Text with more characters per available token cannot fit, so it is not tokenized.
_MAX_CHARACTERS_PER_TOKEN = 20
_MIN_CUT_LENGTH = 80


def pack(
    passages: Sequence[Passage],
    question_for: Callable[[Sequence[Passage]], Question],
    voter: Voter,
    context_window: int | None,
) -> tuple[list[Passage], list[Caveat]]:
    """Return the passages that fit, and warnings. `context_window` caps the models' own windows."""
    limits = _prompt_limits(voter, context_window)

    def overflows(kept: Sequence[Passage]) -> bool:
        messages = voter.request(question_for(kept)).messages
        text = "\n".join(message.content for message in messages)
        fixed = _TEMPLATE_TOKENS + sum(
            _MESSAGE_TOKENS + _IMAGE_TOKENS * len(message.images) for message in messages
        )
        return any(
            len(text) > tokens * _MAX_CHARACTERS_PER_TOKEN
            or fixed + model.count_tokens(text) > tokens
            for model, tokens in limits
        )

    if not (passages and limits and overflows(passages)):
        return list(passages), []

    whole = bisect_left(range(1, len(passages)), True, key=lambda n: overflows(passages[:n]))
    kept, overflowing = list(passages[:whole]), passages[whole]
    lengths = range(1, len(overflowing.body))
    length = bisect_left(lengths, True, key=lambda n: overflows([*kept, overflowing.cut(n)]))
    length = _at_word_end(overflowing.body, length)

    model, tokens = min(limits, key=lambda entry: entry[1])
    limit = f"the {tokens} tokens that {model.name} has for a prompt"
    warnings = []
    if length >= _MIN_CUT_LENGTH:
        kept.append(overflowing.cut(length))
        message = (
            f"Node {overflowing.source.node_id} was cut to {length} of its "
            f"{len(overflowing.body)} characters, to fit {limit}."
        )
        warnings.append(Caveat(code="source_cut", message=message))
    if not kept:
        raise InputError(
            f"The question and the template leave no room for the first node in {limit}. "
            "Shorten them, lower max_tokens, or use a model with a larger context window."
        )
    if dropped := len(passages) - len(kept):
        message = f"The last {dropped} of {len(passages)} nodes were left out, to fit {limit}."
        warnings.append(Caveat(code="sources_dropped", message=message))
    return kept, warnings


def shared_window(voter: Voter, context_window: int | None) -> tuple[int, int] | None:
    """Return the smallest room for a prompt among the models, and the reply's room beside it."""
    limits = [(window - reply, reply) for _, window, reply in _windows(voter, context_window)]
    return min(limits, default=None)


def _prompt_limits(voter: Voter, context_window: int | None) -> list[tuple[Backend[Any], int]]:
    """Return the tokens left for the prompt, for each model whose window is known."""
    windows = _windows(voter, context_window)
    return [(model, max(window - reply, 0)) for model, window, reply in windows]


def _windows(voter: Voter, context_window: int | None) -> Iterator[tuple[Backend[Any], int, int]]:
    for model in voter.models:
        if window := min(filter(None, (model.context_window, context_window)), default=None):
            reply = config_of(voter).max_tokens or _default_reply_tokens(model, window)
            yield model, window, reply


def _default_reply_tokens(model: Backend[Any], window: int) -> int:
    # Servers refuse a request whose own limit does not fit beside the prompt.
    if isinstance(model, LlamaIndexBackend):
        for name in ("max_tokens", "max_new_tokens", "max_output_tokens"):
            if isinstance(limit := getattr(model.llm, name, None), int) and 0 < limit < window:
                return limit
    return min(_REPLY_TOKENS, window // _REPLY_WINDOW_DIVISOR)


def _at_word_end(text: str, length: int) -> int:
    """Move a cut back to a nearby space, if any, since half a word or number would mislead."""
    nearby = range(min(length, len(text) - 1), max(length - _MIN_CUT_LENGTH, 0), -1)
    return next((end for end in nearby if text[end].isspace()), length)
