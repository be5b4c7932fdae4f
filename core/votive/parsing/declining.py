"""Decide if a whole reply declines to answer.

Declining can win a vote, so this looks at what the reply does and not only at its words. Each
clause is a refusal, a caveat, a courtesy or content. A reply declines if it refuses before it gives
content, ends by refusing, or has a caveat and no content at all.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from votive.parsing.languages import pattern
from votive.parsing.languages.detection import languages_of, possible_languages
from votive.parsing.markup import sentences
from votive.parsing.refusals import says_no_answer

# English caveats that the pattern for refusals also matches.
_CAVEAT = r"(?i)\bAs an AI\b|\bmy knowledge cut|please (?:clarify|rephrase)"
_QUOTED = r'"[^"\n]{1,200}"|“[^”\n]{1,200}”|「[^」\n]{1,200}」|`[^`\n]{1,200}`'
_CONDITION = r"(?i)\W*+(?:if|when|whenever|unless)\b"
# A sentence that says what the passages are about does not answer the question.
_ABOUT_SOURCES = r"""(?ix)
    \b(?:context|passages?|texts?|documents?|sources?|excerpts?|articles?|it|they)
    \ (?:provided\ |given\ )?(?:only\ |mainly\ |just\ )?
    (?:do(?:es)?\ (?:mention|say|state|note|discuss)|(?:is|are)\ about
      |(?:cover|discuss|describe|focus|talk|deal)(?:e?s)?\b)
    | \b(?:I(?:'ve|\ have)?|let\ me)\ (?:look|search|review|check|read)
    | \bmy\ (?:training|knowledge|last\ update|purpose|role) | \byou(?:'re|\ are)\ asking"""
_REFERRAL = r"(?i)\A ?(?!it |I )\w++(?: \w++){0,2} (?:does|do|might|may|would|will)(?: know)?\W*+\Z"
_ANOTHER_TOPIC = r"""(?ix) \b(?:other|further|else|beyond|exact\w*|specific\w*|whether|why)\b
    | \b(?:about|on|regarding|mention|specify)\ (?!(?:that|this|it)\b)"""
_CONCLUDES = r"(?i)\b(?:so|therefore|thus|hence|without|sorry|unfortunately|question)\b"
_GUESS = r"(?i)\bI (?:think|believe|can (?:tell you|say|confirm) that)\b|\b(?:probably|likely)\b"
_MAX_LENGTH = 1500


class _Clause(NamedTuple):
    kind: Literal["refusal", "caveat", "courtesy", "content"]
    text: str
    contrasts: bool
    """True if it follows a word such as "but"."""


def declines(reply: str) -> bool:
    """Check if a reply, without its reasoning blocks, gives no answer and says so."""
    if len(reply) > 2 * _MAX_LENGTH:
        reply = f"{reply[:_MAX_LENGTH]}\n{reply[-_MAX_LENGTH:]}"
    if not re.fullmatch(_QUOTED, reply):
        reply = re.sub(_QUOTED, "X", reply)
    clauses = _clauses(reply)
    refusals = [at for at, clause in enumerate(clauses) if clause.kind == "refusal"]
    content = [at for at, clause in enumerate(clauses) if clause.kind == "content"]
    if not refusals:
        return any(clause.kind == "caveat" for clause in clauses) and not _answers(clauses)
    if not content:
        return True
    if refusals[0] < content[0]:
        # What follows a refusal gives its reasons, unless the reply turns to an answer.
        turn = (clauses[at] for at in content if at <= refusals[0] + 2)
        if any(clause.contrasts or re.search(_GUESS, clause.text) for clause in turn):
            return False
        return not re.search(r"(?i)\b(?:exact|precise)", clauses[refusals[0]].text)
    last = clauses[refusals[-1]]
    if refusals[-1] < content[-1]:
        return False
    # An answer may close by naming something more that it does not know.
    return bool(re.search(_CONCLUDES, last.text)) or not re.search(_ANOTHER_TOPIC, last.text)


def _answers(clauses: list[_Clause]) -> bool:
    """Check if a reply with a caveat still answers, if only by advice that follows a "but"."""
    advice = (
        r"(?i)\byou (?:can|could|may|should) (?!check|visit|contact|find|try|ask|look|use|call)"
    )
    return any(
        clause.kind == "content" or (clause.contrasts and re.search(advice, clause.text))
        for clause in clauses
    )


def _clauses(reply: str) -> list[_Clause]:
    possible = ("en", *possible_languages(reply))
    likely = languages_of(reply) or ("en",)
    contrast = re.compile(rf"(?:\A\W*+|[,;，、—] ?| (?=but )){pattern('but', likely)}|ですが|지만")
    found = []
    for sentence in sentences(re.sub(r"(?<=[।۔؟？])", "\n", reply)):
        for at, text in enumerate(contrast.split(sentence[:600])):
            if re.search(r"[^\W_]", text):
                found.append(_Clause(_kind(text, possible, likely), text, at > 0))
    return found


def _kind(
    text: str, possible: tuple[str, ...], likely: tuple[str, ...]
) -> Literal["refusal", "caveat", "courtesy", "content"]:
    caveats = [_CAVEAT, *(pattern("caveat", (code,)) for code in possible)]
    rest = text
    for caveat in caveats:
        rest = re.sub(caveat, " ", rest)
    if not re.match(_CONDITION, text) and says_no_answer(rest, possible):
        return "refusal"
    if rest != text:
        return "content" if re.search(_GUESS, rest) else "caveat"
    if re.search(_GUESS, text) and not text.endswith("?"):
        return "content"
    polite = re.search(pattern("courtesy", likely), text) or text.endswith(("?", "？", "؟"))
    aside = re.search(_ABOUT_SOURCES, text) or re.search(_REFERRAL, text)
    return "courtesy" if polite or aside else "content"
