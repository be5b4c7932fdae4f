"""Fitting the passages into the smallest context window, so that all models see the same ones.

Passages are kept in the order given, which is the retriever's ranking. The first that does not fit
is cut, and those after it are dropped. Whole requests are measured, so a template, an instruction
or a list of options of any length is accounted for.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

from llama_index.votive.backend import LlamaIndexBackend
from llama_index.votive.passages import Passage

from votive import Backend, Caveat, Question, Voter, VotiveError

_REPLY_TOKENS = 512
_LARGEST_REPLY_SHARE = 4
# A chat template adds markers to each message, and often a system prompt of its own.
_TEMPLATE_TOKENS = 40
_MESSAGE_TOKENS = 6
# No backend reports this; it is what a large image costs on common vision models.
_IMAGE_TOKENS = 1200
# Text past this rate cannot fit, and is not worth tokenizing to find that out.
_MOST_CHARACTERS_PER_TOKEN = 20
_SHORTEST_CUT = 80


def pack(
    passages: Sequence[Passage],
    question_for: Callable[[Sequence[Passage]], Question],
    voter: Voter,
    context_window: int | None,
) -> tuple[list[Passage], list[Caveat]]:
    """The passages that fit, and warnings about the rest. `context_window` caps the models' own."""
    rooms = _rooms(voter, context_window)

    def overflows(kept: Sequence[Passage]) -> bool:
        messages = voter.request(question_for(kept)).messages
        text = "\n".join(message.content for message in messages)
        fixed = _TEMPLATE_TOKENS + sum(
            _MESSAGE_TOKENS + _IMAGE_TOKENS * len(message.images) for message in messages
        )
        return any(
            len(text) > room * _MOST_CHARACTERS_PER_TOKEN or fixed + model.count_tokens(text) > room
            for model, room in rooms
        )

    if not (passages and rooms and overflows(passages)):
        return list(passages), []

    whole = bisect_left(range(1, len(passages)), True, key=lambda n: overflows(passages[:n]))
    kept, straddler = list(passages[:whole]), passages[whole]
    lengths = range(1, len(straddler.body))
    length = bisect_left(lengths, True, key=lambda n: overflows([*kept, straddler.cut(n)]))
    length = _at_word_end(straddler.body, length)

    model, room = min(rooms, key=lambda entry: entry[1])
    limit = f"the {room} tokens that {model.name} has for a prompt"
    warnings = []
    if length >= _SHORTEST_CUT:
        kept.append(straddler.cut(length))
        message = (
            f"Node {straddler.source.node_id} was cut to {length} of its "
            f"{len(straddler.body)} characters, to fit {limit}."
        )
        warnings.append(Caveat(code="source_cut", message=message))
    if not kept:
        raise VotiveError(
            f"The question and the template leave no room for the first node in {limit}. "
            "Shorten them, lower max_tokens, or use a model with a larger context window."
        )
    if dropped := len(passages) - len(kept):
        message = f"The last {dropped} of {len(passages)} nodes were left out, to fit {limit}."
        warnings.append(Caveat(code="sources_dropped", message=message))
    return kept, warnings


def _rooms(voter: Voter, context_window: int | None) -> list[tuple[Backend[Any], int]]:
    """The tokens left for the prompt, for each model whose window is known."""
    rooms = []
    for model in voter.models:
        if window := min(filter(None, (model.context_window, context_window)), default=None):
            reply = voter.settings["max_tokens"] or _usual_reply(model, window)
            rooms.append((model, max(window - reply, 0)))
    return rooms


def _usual_reply(model: Backend[Any], window: int) -> int:
    # Servers refuse a request whose own limit does not fit beside the prompt.
    if isinstance(model, LlamaIndexBackend):
        for name in ("max_tokens", "max_new_tokens", "max_output_tokens"):
            if isinstance(limit := getattr(model.llm, name, None), int) and 0 < limit < window:
                return limit
    return min(_REPLY_TOKENS, window // _LARGEST_REPLY_SHARE)


def _at_word_end(text: str, length: int) -> int:
    """Half a word or number would mislead. Text without spaces nearby is cut where it must be."""
    nearby = range(min(length, len(text) - 1), max(length - _SHORTEST_CUT, 0), -1)
    return next((end for end in nearby if text[end].isspace()), length)
