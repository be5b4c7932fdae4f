"""Define the answer type of a Voter that checks claims: the whole reply is the answer."""

from __future__ import annotations

from collections.abc import Hashable

from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.parsing.thinking import visible


class Prose(AnswerType[str]):
    """Takes the whole reply as the answer, and adds nothing to the prompt.

    All replies are one candidate, so the vote settles only whether to reply or to call a tool. The
    judge of the `ClaimCheck` says whether a reply holds, and whether it declines.
    """

    _needs_whole_reply = True
    as_in_0_2 = False
    """Asks for a marker as 0.2.0 did, since a recording finds its samples by their prompt."""

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        if self.as_in_0_2 and grounded:
            return f"If the context does not answer the question, reply with only {NOT_IN_CONTEXT}."
        return "" if self.instruction is ... else self.instruction or ""

    def read(self, text: str) -> str | None:
        return visible(text) or None

    def key(self, answer: str) -> Hashable:
        return "prose"
