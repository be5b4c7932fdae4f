"""Find the numbers, names and citations in a reply, which other replies can confirm or lack."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from votive.parsing.languages import UNSPACED
from votive.parsing.markup import normal_forms
from votive.parsing.tokens import NUMBER, WORD, number_key, tokens

_SOURCE_WORDS = ("source", "document", "doc", "passage", "context", "ref")
_SOURCE = rf"(?i:{'|'.join(_SOURCE_WORDS)})s?[ :#]{{0,2}}"
_CITED = r"\d{1,3}(?:(?:[,;-] ?| and )\d{1,3}){0,20}+"
_CITATION = rf"(?:[\[【]\^?(?:{_SOURCE})?|\b{_SOURCE})({_CITED})(?!\d|[.,]\d)(?:[\]】]|(?<=\d)\b)"
_ADDRESS = r"(?:https?://|www\.)[^\s<>()\[\]]++|(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++"
_NUMBERING = r"(?m)^[ \t>#*_-]*+(?:(?i:step) \d\d?\b|\(?\d\d?[.)](?=[ *]))|\(\d\)|\b[Ss]tep \d\b"
# Headings and labels have capitals whether or not they are names.
_TITLE = r"(?m)^[ \t>-]*+(?:#.*+|[*_ ]*+[^\n:.,]{1,40}:|\*\*[^\n*]++\*\*:?$)|\bAnswer\b"
_GERMAN = r"\b(?:der|das|und|ist|nicht|eine[mnr]?|wird|werden|von|Sie|für|können)\b"
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_SMALL = f"{_UNITS} fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_SPELLED = (
    {word: value for value, word in enumerate(_SMALL.split())}
    | {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
    | {word: value for value, word in enumerate(_ORDINALS.split(), 1)}
    | {"once": 1, "twice": 2, "dozen": 12, "hundred": 100, "thousand": 1000}
)
# Checking the first three letters spares most words the long list.
_STARTS = "".join(f"[{''.join(sorted({word[at] for word in _SPELLED}))}]" for at in range(3))
_ONES = "|".join(_UNITS.split()[1:10])
_IN_WORDS = rf"(?i)\b(?={_STARTS})({'|'.join(_SPELLED)})(?:(?<=ty)[ -]({_ONES}))?\b"
_UNIT_AFTER = r" (?:percent|per cent|dollar|euro|pound|(?:business )?day|week|month|year|hour)"


class Detail(NamedTuple):
    kind: Literal["number", "citation", "name"]
    text: str
    keys: frozenset[str]
    """Another text confirms the detail if `mentioned` gives any of these for it."""


def details(text: str) -> list[Detail]:
    """List a text's distinct details. The numbering of a list or of steps is not one."""
    text = re.sub(_NUMBERING, "", normal_forms(text))
    rest = _without_citations(re.sub(_ADDRESS, "link", text) if _may_link(text) else text)
    found = [*_numbers(rest), *_citations(text), *_addresses(text), *_names(rest)]
    return list({detail.keys: detail for detail in reversed(found)}.values())[::-1]


def mentioned(text: str) -> set[str]:
    """Return the keys of all that a text mentions, in any case, ending or spelling."""
    text = re.sub(_NUMBERING, "", normal_forms(text))
    rest = _without_citations(text)
    keys = {key for token in set(tokens(rest)) for key in _stems(token)}
    keys.update(_spelled(match) for match in re.finditer(_IN_WORDS, rest))
    keys.update(_initials(run) for run in _capitalised(rest) if len(run) > 1)
    keys.update(a.replace(".", "").lower() for a in re.findall(r"\b(?:[A-Z]\.){2,6}", rest))
    return keys.union(*(detail.keys for detail in (*_citations(text), *_addresses(text))))


def _may_cite(text: str) -> bool:
    """Rule out most texts by a substring search, which is far quicker than the pattern."""
    folded = text.casefold()
    return any(sign in folded for sign in ("[", "【", *_SOURCE_WORDS))


def _may_link(text: str) -> bool:
    return "@" in text or "://" in text or "www." in text


def _without_citations(text: str) -> str:
    return re.sub(_CITATION, " ", text) if _may_cite(text) else text


def _numbers(text: str) -> Iterator[Detail]:
    for match in re.finditer(rf"(?=[$€£¥\d-])[$€£¥]?({NUMBER})(?::00)?%?", text):
        yield Detail("number", match[0], frozenset({number_key(match[1])}))
    for match in re.finditer(_IN_WORDS, text):
        # "Two things matter" and "first" are ways of writing, but "two weeks" is a fact.
        counted = re.match(_UNIT_AFTER, text[match.end() : match.end() + 16])
        if (counted and match[1].lower() not in _ORDINALS) or 12 < int(_spelled(match)) < 100:
            yield Detail("number", match[0], frozenset({_spelled(match)}))


def _spelled(match: re.Match[str]) -> str:
    return str(sum(_SPELLED.get(word.casefold(), 0) for word in match.groups() if word))


def _citations(text: str) -> Iterator[Detail]:
    for match in re.finditer(_CITATION, text) if _may_cite(text) else ():
        for first, last in re.findall(r"(\d+)(?:- ?(\d+))?", match[1]):
            for number in range(int(first), min(int(last or first), int(first) + 20) + 1):
                yield Detail("citation", f"[{number}]", frozenset({f"[{number}]"}))


def _addresses(text: str) -> Iterator[Detail]:
    for match in re.finditer(_ADDRESS, text) if _may_link(text) else ():
        address = match[0].rstrip(".,;:!?*_\"'/")
        key = re.sub(r"\A(?:https?://)?(?:www\.)?", "", address.lower())
        yield Detail("citation", address, frozenset({key}))


def _names(text: str) -> Iterator[Detail]:
    # German gives every noun a capital, so one capitalised word is no sign of a name.
    least = 2 if len(set(re.findall(_GERMAN, text))) > 1 else 1
    for run in _capitalised(re.sub(_TITLE, "\n", text), openers=False):
        whole = {_initials(run)} if len(run) > 1 else set()
        for word in run:
            if len(word) > 1 and (len(run) >= least or not word.istitle()):
                yield Detail("name", word, frozenset(_stems(word.casefold()) | whole))


def _capitalised(text: str, *, openers: bool = True) -> Iterator[list[str]]:
    """Yield each run of capitalised words, with or without a sentence's first word."""
    run: list[str] = []
    end = 0
    for match in re.finditer(WORD, text):
        word = match[0]
        capital = word[0].isupper()
        gap = text[end : match.start()] if capital else ""
        if capital and not openers and word.istitle():
            opens = not end or re.search(r"[.!?:\n|\"(—]| - ", gap)
            capital = not opens or re.search(rf"[{UNSPACED}] ?\Z", gap[-2:]) is not None
        if run and (gap != " " or not capital):
            yield run
            run = []
        if capital and word != "The":
            run.append(word)
        end = match.end()
    if run:
        yield run


def _initials(run: list[str]) -> str:
    return "".join(word[0] for word in run).casefold()


def _stems(word: str) -> set[str]:
    """Drop up to two letters of an ending, so that "Europe" meets "European"."""
    if word[-1].isdecimal():
        return {word}
    return {
        word,
        word.removesuffix("s") or word,
        *(s for s in (word[:-1], word[:-2]) if len(s) > 4),
    }
