"""Keep a vote from being surer than the earlier votes that its prompt quotes.

A sub-question engine and a refine step pass on only the text of an earlier answer, and a model that
repeats that text is unanimous. So the answers of each query are remembered here, under the id of
its outermost callback event, and are found again by their text.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from llama_index.core.callbacks.base import global_stack_trace

from votive import Caveat
from votive.chat.replies import ShownReply
from votive.confidence.settle import agreement
from votive.question import Question, prior_of, with_prior
from votive.result import Evidence

_ONE_SAMPLE = agreement(Evidence(votes=1, samples=1))
_MAX_QUERIES = 2048
_MAX_ANSWERS_PER_QUERY = 256


@dataclass(frozen=True)
class SubAnswer:
    text: str
    confidence: float
    abstained: bool
    supported_claims: tuple[str, ...]


_lock = threading.Lock()


@lru_cache(_MAX_QUERIES)
def _answers_of(query: str | None) -> deque[SubAnswer]:
    return deque(maxlen=_MAX_ANSWERS_PER_QUERY)


def current_query() -> str | None:
    """Return the id of the outermost open event. The stack's first entry is a fixed root."""
    stack = global_stack_trace.get()
    return stack[1] if len(stack) > 1 else None


def remember(query: str | None, reply: ShownReply) -> None:
    if query is None:
        return
    result = reply.result
    supported = tuple(claim.text for claim in result.claims if claim.verdict == "supported")
    answer = SubAnswer(one_line(reply.text), result.confidence, result.abstained, supported)
    with _lock:
        _answers_of(query).append(answer)


def find_answer(text: str) -> SubAnswer | None:
    """Return the least sure of this query's votes that gave `text`."""
    wanted = one_line(text)
    with _lock:
        found = [answer for answer in _answers_of(current_query()) if answer.text == wanted]
    return min(found, key=lambda answer: answer.confidence, default=None)


def quoted_in(passages: Sequence[str]) -> list[SubAnswer | None]:
    """Find the vote behind each sub-answer in `passages`, or None for one that had no vote."""
    return [
        find_answer(entry.partition("\nResponse:")[2])
        for passage in passages
        if passage.startswith("Sub question: ")
        for entry in passage.split("\n\nSub question: ")
    ]


def building_on(question: Question, answers: Sequence[SubAnswer | None]) -> Question:
    """Keep the confidence of `question` at or under that of the least sure of `answers`."""
    if not answers:
        return question
    warnings = prior_of(question).warnings
    if missing := sum(answer is None or answer.abstained for answer in answers):
        message = (
            f"{missing} of the {len(answers)} earlier answers that this one builds on abstained or "
            "came from no vote, and one without a vote counts as a single sample."
        )
        warnings += (Caveat(code="sub_answer_unchecked", message=message),)
    confidences = (answer.confidence if answer else _ONE_SAMPLE for answer in answers)
    lowest = min([prior_of(question).ceiling, *confidences])
    return with_prior(question, warnings=warnings, ceiling=lowest)


def one_line(text: str) -> str:
    return " ".join(text.split())
