"""Find the passages that a finished prompt holds, so that claims can be checked against them."""

from __future__ import annotations

import re
from typing import Any

from votive.errors import ConfigError
from votive.question import Question
from votive.result import Result
from votive.sample import Caveat

_TAG = r"<([A-Za-z_][\w.:-]*)>"


def check_passages_from(where: object) -> None:
    if not (isinstance(where, str) and (where in ("system", "tools") or re.fullmatch(_TAG, where))):
        raise ConfigError(
            f"passages_from must be 'system', 'tools' or a tag such as '<context>', not "
            f"{where!r:.80}."
        )


def find_passages(question: Question, where: str) -> list[str]:
    """Return the passages in the question's prompt.

    `where` is "system" for the system messages, "tools" for the results of tools, or a tag such as
    "<context>" for the text of each such element. The model's own earlier replies never count.
    """
    check_passages_from(where)
    turns = Question(question.prompt).messages()
    if where in ("system", "tools"):
        role = "system" if where == "system" else "tool"
        return [turn.content for turn in turns if turn.role == role]
    name = where[1:-1]
    opening = re.compile(rf"<{re.escape(name)}(?:\s[^<>]*)?>")
    found = []
    for turn in turns:
        if turn.role != "assistant":
            # An opening tag that is only mentioned, as in "Use the <context> below", is skipped.
            closed = (opening.split(part) for part in turn.content.split(f"</{name}>")[:-1])
            found += [parts[-1] for parts in closed if len(parts) > 1]
    return found


def warn_if_not_found(result: Result[Any], question: Question) -> Result[Any]:
    """Add a warning if the prompt should hold passages, but claims were checked without any."""
    if not (result.claims and question.grounded) or question.sources:
        return result
    warning = Caveat(
        code="passages_not_found",
        message="No passages were found in the prompt, so the claims were checked only against "
        "the other samples. Check passages_from, and that the retriever found something.",
    )
    return result.model_copy(update={"warnings": (*result.warnings, warning)})
