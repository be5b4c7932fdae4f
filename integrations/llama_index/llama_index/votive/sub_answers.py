"""Keep a vote from being surer than the earlier votes that its prompt quotes.

A sub-question engine and a refine step pass on only the text of an earlier answer, and a model that
repeats that text is unanimous. So the answers of each query are remembered here, under the id of
its outermost callback event, and are found again by their text.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llama_index.core.callbacks.base import global_stack_trace

from votive import Caveat, Result
from votive.chat.replies import ShownReply

_MAX_QUERIES = 2048
_MAX_ANSWERS_PER_QUERY = 256


@dataclass(frozen=True)
class SubAnswer:
    text: str
    confidence: float
    abstained: bool
    supported_claims: tuple[str, ...]


_lock = threading.Lock()
_answers: OrderedDict[str, list[SubAnswer]] = OrderedDict()


def current_query() -> str | None:
    """Return the id of the outermost open event. The stack's first entry is a fixed root."""
    stack = global_stack_trace.get()
    return stack[1] if len(stack) > 1 else None


def remember(query: str | None, reply: ShownReply) -> None:
    if query is None:
        return
    result = reply.result
    supported = tuple(claim.text for claim in result.claims if claim.verdict == "supported")
    answer = SubAnswer(_one_line(reply.text), result.confidence, result.abstained, supported)
    with _lock:
        answers = _answers.setdefault(query, [])
        answers.append(answer)
        del answers[:-_MAX_ANSWERS_PER_QUERY]
        _answers.move_to_end(query)
        if len(_answers) > _MAX_QUERIES:
            _answers.popitem(last=False)


def find(text: str) -> SubAnswer | None:
    """Return the least sure of this query's votes that gave `text`."""
    wanted = _one_line(text)
    with _lock:
        answers = _answers.get(current_query() or "", ())
        found = [answer for answer in answers if answer.text == wanted]
    return min(found, key=lambda answer: answer.confidence, default=None)


def quoted_in(passages: Sequence[str]) -> list[SubAnswer | None]:
    """Find the vote behind each sub-answer in `passages`, or None for one that had no vote."""
    return [
        find(entry.partition("\nResponse:")[2])
        for passage in passages
        if passage.startswith("Sub question: ")
        for entry in passage.split("\n\nSub question: ")
    ]


def limited(
    result: Result[Any], answers: Sequence[SubAnswer | None], min_confidence: float | None
) -> Result[Any]:
    """Lower the confidence to that of the least sure of `answers`, and abstain if it is too low."""
    changes: dict[str, Any] = {}
    warnings = list(result.warnings)
    if missing := sum(answer is None or answer.abstained for answer in answers):
        message = (
            f"{missing} of the {len(answers)} earlier answers that this one builds on abstained or "
            "came from no vote, so the confidence does not cover them."
        )
        warnings.append(Caveat(code="sub_answer_unchecked", message=message))
    lowest = min((answer.confidence for answer in answers if answer), default=1.0)
    if lowest < result.confidence and not result.abstained:
        message = (
            f"The confidence was lowered from {result.confidence:.2f} to {lowest:.2f}, that of an "
            "earlier answer which this one builds on."
        )
        warnings.append(Caveat(code="sub_answer_unsure", message=message))
        changes = {"confidence": lowest, "calibrated": False}
        if lowest < (min_confidence or 0):
            changes |= {"answer": None, "abstained": True, "abstain_reason": "low_confidence"}
    return result.model_copy(update={**changes, "warnings": tuple(warnings)})


def _one_line(text: str) -> str:
    return " ".join(text.split())
