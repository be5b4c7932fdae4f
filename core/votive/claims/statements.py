"""Read the parts of an English reply for the local judge.

A classifier takes one sentence with no markup, and cannot tell that a greeting needs no support.
These rules do for it what a language model does unaided. They never apply to a language model.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from votive.answers.semantic.wording import NEGATION
from votive.claims.parts import Part
from votive.claims.passages import table_row, terms
from votive.parsing.languages import languages_of
from votive.parsing.markup import CITATION, split_citations, without_citations
from votive.parsing.refusals import refuses

# Words about the conversation itself, which no passage could bear out.
_FRAME = terms(
    "according based provided given context passage text document excerpt source reference "
    "information state say mention describe suggest explain answer question summary overview "
    "here here's there's that's i'm i'd you're below following follow step note however "
    "additionally therefore overall finally unfortunately sure certainly course okay great good "
    "hello hi thanks thank welcome sorry hope help happy glad let me us know if need like anything "
    "else other further more feel ask please about"
)
# Words that any rewording brings in.
_COMMON = terms(
    "while whereas although though because since until before after during through throughout "
    "among between within around over under up down out off across against both each either some "
    "same such several various different certain specific particular generally typically usually "
    "often rather than instead just only still again once another first second third next last "
    "use used using make made take get keep set include involve require ensure consider depending "
    "due important main worth process method way type well able unable detail related repeat "
    "indicate additional one they're"
)
_ASIDE = re.compile(r"(?i)[();]|,? \b(?:but|however|although|though|so)\b,?")
_OPENING = re.compile(
    r"(?i)\A(?:(?:based on|according to) [^,]{1,50}, |however, |additionally, "
    r"|(?:the )?(?:passages?|context|documents?)(?: \d)? (?:also )?\w+ that )+"
)
_MARKUP = re.compile(
    r"```\w*|\*\*|`|(?<![\w*])[*_]+(?=\w)|(?<=[^\s*_])[*_]++(?!\w)|\A(?i:step) \d+[:.]"
)
_TICKS = str.maketrans({"✅": "Yes", "✔": "Yes", "✓": "Yes", "❌": "No", "✗": "No"})
_CONDITION = re.compile(
    r"(?i)\b(?:(?:if|unless|except|provided that|as long as|only (?:when|for|with)) [^,.;]+"
    r"|(?:(?:more|less|fewer|longer) than|over|under|above|below) \W?\d[\d,.]*)"
)
_STANCE = re.compile(r"(?i)(yes|no)(?:[,.!:;]| [—–-]|\Z)")
_YES_OR_NO = re.compile(
    r"(?i)(?:\A|[.!?] )(can|could|may|will|should|is|are|do|does|did|has|have) "
    r"((?:(?:the|an?|my|our|your|this|that) )?\S+) ([^.!?]+)\?\s*\Z"
)
_FRAGMENT_TERMS = 4


def content(text: str) -> frozenset[str]:
    return terms(text) - _FRAME


def statements(parts: Sequence[Part], question: str) -> Iterator[str]:
    """Yield each part as it would read alone, or an empty string if it states nothing."""
    title = header = ""
    for part in parts:
        text, is_header = plain(part.text), part.kind == "row" and not header
        header = (header or text) if part.kind == "row" else ""
        leads = part.kind == "heading" or is_header or text.endswith((":", "?"))
        if declines(text):
            # "I am not sure, but the fee is 15%" still makes a claim.
            text = " ".join(x.strip() for x in _ASIDE.split(text) if not declines(x))
        wanted, has_figure = content(text), re.search(r"\d", text)
        word, asked = stance(text, question)
        if word and len(wanted) == 1:
            yield asked if word.lower() == "yes" else f"It is false that {asked}"
        elif leads and not has_figure:
            title = text.rstrip(":") if len(wanted) <= _FRAGMENT_TERMS else ""
            yield "" if is_header or len(wanted - terms(question)) <= 2 else text
        elif not wanted or (len(wanted) == 1 and len(terms(text)) > 2 and not has_figure):
            yield ""
        elif header:
            yield table_row(header, text)
        elif part.kind == "item" and title and len(wanted) <= _FRAGMENT_TERMS:
            yield f"{title}: {text}"
        else:
            yield text


def declines(text: str) -> bool:
    """Tell if `text` refuses, or remarks that the sources lack something."""
    return refuses(text) or (is_on_sources(text) and NEGATION.search(text) is not None)


def plain(text: str) -> str:
    """Remove markup, citations and an opening such as "According to the context,"."""
    words = _MARKUP.sub("", without_citations(text)).translate(_TICKS).split()
    return _OPENING.sub("", " ".join(words))


def foreign(parts: Sequence[Part], reads: Callable[[Sequence[str]], bool]) -> list[bool]:
    """Guess which parts are not English, by the tables of words and the classifier's vocabulary."""

    def is_unknown(text: str) -> bool:
        words = (word.strip(".,:;!?") for word in text.split() if not word[0].isupper())
        return not reads([word for word in words if re.fullmatch(r"[^!-@\[-`{-~]{2,}", word)])

    # A short part tells little, so one in plain ASCII goes by the whole reply.
    reply = " ".join(part.text for part in parts if part.kind != "code")
    whole = bool(languages_of(reply)) or is_unknown(reply)
    return [whole or (not part.text.isascii() and is_unknown(part.text)) for part in parts]


def new_words(statement: str, known: frozenset[str]) -> int:
    starts = {word[:5] for word in known}
    wanted = content(split_citations(statement)[0]) - _COMMON
    return sum(word[:5] not in starts for word in wanted)


def is_on_sources(statement: str) -> bool:
    return bool(
        re.search(r"(?i)\b(?:passages?|context|documents?|excerpts?|information)\b", statement)
    )


def stance(text: str, question: str) -> tuple[str, str]:
    """Return the "Yes" or "No" that opens `text`, and the question as a statement, or neither."""
    word, asked = _STANCE.match(plain(text)), _YES_OR_NO.search(question[-300:])
    if not (word and asked):
        return "", ""
    return word[1], f"{asked[2]} {asked[1].lower()} {asked[3]}."


def dropped_condition(statement: str, source: str, reply: frozenset[str]) -> str:
    """Return the condition of a sentence that `statement` repeats, if the whole reply lacks it."""
    for condition in _CONDITION.finditer(source):
        rest = content(source.replace(condition[0], " "))
        repeats = 3 * len(rest & content(statement)) >= 2 * len(rest) > 0
        if repeats and reply.isdisjoint(content(condition[0]) - rest):
            return condition[0]
    return ""


def cited_clauses(text: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the words before each run of citations, with the numbers that it cites."""
    pieces = re.split(rf"((?:[ ,]*(?:{CITATION}))+)", re.sub(r"`[^`]*`", "", text))
    for at in range(1, len(pieces), 2):
        clause = pieces[at - 1] if len(content(pieces[at - 1])) > 1 else pieces[at + 1]
        yield plain(clause).strip(" ,"), split_citations(pieces[at])[1]
