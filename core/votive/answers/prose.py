"""Define the answer type of a Voter that checks claims: the whole reply is the answer."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.parsing.refusals import refuses
from votive.parsing.sentences import closing_sentences, sentences
from votive.parsing.thinking import visible
from votive.sample import Sample

_APOLOGY = re.compile(r"(?i)\W*(?:I(?:['’]m| am) (?:\w+ )?sorry|I apologi[sz]e|sorry|thank)")
# What follows "but" is an answer after all, unless it offers other help or refuses again.
_GOES_ON = re.compile(
    r"(?i)\b(?:but|however|that said),? (?!I\b|if\b|you (?:c|m|sh)|please|feel free)"
    r"((?:[^\s.!?]+ ){3}[^\n]{1,200})"
)
_SOURCES = re.compile(r"(?i)\b(?:context|passages?|documents?|sources?|text)\b")
_ASIDE = re.compile(
    r"(?i)\W*(?:I|it|they|there|if|for|to|please|try|contact|write|call|check|ask|feel|let|would|is"
    r"|could|can|so|therefore|answer|you (?:may|might|could|should|would|will)"
    r"|you can (?:contact|ask))\b"
)
_CONCLUDES = re.compile(r"(?i)\b(?:so|therefore|thus|hence)\b")


class Prose(AnswerType[str]):
    """Takes the whole reply as the answer, and asks for no `Answer:` line.

    Every reply that answers is one candidate, so the vote settles only whether to answer, decline
    or call a tool. It says nothing of the content, which is left to a `ClaimCheck`.
    """

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        if self.instruction is not ...:
            return self.instruction or ""
        if not grounded:
            return ""
        return f"If the context does not answer the question, reply with only {NOT_IN_CONTEXT}."

    def read(self, text: str) -> str | None:
        reply = visible(text)
        return reply if reply and not _only_declines(reply) else None

    def read_sample(self, sample: Sample[Any]) -> str | None:
        return None if sample.refused or sample.cut_off else self.read(sample.text)

    def key(self, answer: str) -> Hashable:
        return "prose"


def _only_declines(reply: str) -> bool:
    """Check if a reply declines as a whole. One that answers a part of the question does not."""
    if re.fullmatch(r"(?i)\W*not applicable\W*", reply):
        return True
    opening = sentences(reply[:600])
    first = next((s for s in opening if refuses(s) or not _APOLOGY.match(s)), "")
    if refuses(first):
        rest = reply[reply.find(first) :][:1200]
        # A refusal may give its reasons. A figure, or a fact after a gap in the sources, answers.
        facts = " ".join(filter(_answers, sentences(rest)[1:]))
        if re.search(r"." if _SOURCES.search(first) else r"\d", facts):
            return False
        return all(refuses(clause) for clause in _GOES_ON.findall(rest))
    last = "".join(closing_sentences(reply)[-1:])
    return refuses(last) and _CONCLUDES.search(last) is not None


def _answers(sentence: str) -> bool:
    """Check if a sentence after a refusal goes on to state a fact."""
    is_aside = refuses(sentence) or _ASIDE.match(sentence) or _SOURCES.search(sentence)
    return not is_aside and len(sentence.split()) >= 5
