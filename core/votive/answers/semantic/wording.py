"""Compare English answers by their wording: content words, and plain contradictions.

A contradiction keeps two answers apart whatever a judge says. Judges are least reliable on texts
that differ only in a digit, a month or a "not", and those differences matter most. These checks can
separate answers but never merge them. If one answer only says more than another, the judge decides.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

from votive.parsing import sentences as splitter
from votive.parsing.details import Quantity, QuantitySet, quantities
from votive.parsing.numerals import without_latex

_CLAUSE_END = re.compile(
    r"[;:()—]|,(?!\d)|\b(?:and|but|while|whereas|although|though|because|which)\b"
)
_STANCE = re.compile(
    r"(?i)\W*(?:(yes|true|correct)|no|false|incorrect)"
    r"(?:\s*(?:$|[,.;:!—–]|- )| (?=(?:it|they|he|she|you|there)\b))"
)
NEGATION = re.compile(
    r"(?i)\b(?:not(?! only| just)|no(?!\.? ?\d| (?:more|less|fewer|later) than)|never|none|nobody"
    r"|nothing|nowhere|neither|nor|without|cannot|lack(?:s|ed)?|(?:fail(?:s|ed)?|unable) to)\b"
    r"|\b\w+n['’]t\b|\bnon-"
)
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_ENDING = re.compile(r"(?<=\w{3})(?:'s|ing|ied|ies|ed|es|(?<!s)s|e|y)$")

_FUNCTION_WORDS = re.compile(
    r"a|an|the|this|that|these|those|it|its|it's|he|him|his|she|her|they|them|their|we|our|you|your"
    r"|i|my|is|are|was|were|be|been|being|am|do|does|did|has|have|had|will|would|can|could|shall"
    r"|should|may|might|must|of|in|on|at|to|by|for|from|with|as|into|and|or|but|so|then|there|also"
    r"|any|yet|ever|even|very|longer|who|whom|whose|what|which|when|where|why|how|many|much"
)


def sentences(text: str) -> list[str]:
    """Split `text` into sentences, keeping an initial or a list number with the words after it."""
    return splitter.sentences(text, initials=True) or [text]


def split_stance(text: str) -> tuple[bool | None, str]:
    """Split off an opening yes (True) or no (False). Return it, or None, and the remaining text."""
    stance = _STANCE.match(text)
    return (bool(stance[1]), text[stance.end() :].strip()) if stance else (None, text)


def clauses(sentence: str) -> list[str]:
    return [clause for clause in _CLAUSE_END.split(sentence) if clause.strip()]


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold().replace("’", "'"))


def stems(text: str) -> list[str]:
    """Return the content words in order, without endings, so that "opens" matches "opened"."""
    return [_ENDING.sub("", word) for word in words(text) if not _FUNCTION_WORDS.fullmatch(word)]


_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
# Within each of these, two different words cannot both be the answer. Group 1 tells them apart.
_EXCLUSIVE = (
    re.compile(
        r"\b(?=(\w{3}))(?:(?i:jan(?:uary)?|feb(?:ruary)?|march|apr(?:il)?|june|july|aug(?:ust)?"
        r"|sept?|september|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)|Mar|May|Jun|Jul"
        r"|(?<=\d )may|(?<=in )may|may(?= \d)|^may$)\b"
    ),
    re.compile(r"(?i)\b(mon|tues|wednes|thurs|fri|satur|sun)days?\b"),
    re.compile(r"\b(?:(B)\.?C\.?E?|(?:A\.?D|C\.?E)())\b"),
    re.compile(r"(?i)\b(?:(b)efore|after()) \d"),
    re.compile(r"(?i)\bat (?:(l)east|most()) \W?\d"),
    re.compile(r"(?i)(?<!no )(?<!not )\b(?:(m)ore|(?:less|fewer)()) than \W?\d"),
)
# With one of these before it, a name is another name: Virginia is not West Virginia.
_NAME = re.compile(
    r"\b(?:(New|North|South|East|West|Upper|Lower|Vice|Deputy)(?:ern)?[ -])?([A-Z][a-z]+)\b"
)
_SENTENCE_WORDS = 4
# A clause with one of these denies something without a "not", so it is no plain assertion.
_DENIAL = re.compile(
    r"(?i)\b(?:ban(?:s|ned)?\b|prohibit|forbid|exclud|exempt|avoid|refus|den[yi]|optional)"
)
_OPPOSITE = re.compile(
    r"(?:un|non)(\w{4,})|dis((?:agree|allow|approv|connect|honest|lik)\w*)"
    r"|i[lmnr](\w{2,}(?:ble|al|ent|ant|ive|ate|ect|id|ar|ure|ete))"
)


@dataclass(frozen=True)
class _NumberRole:
    """Describes the role of a number in an answer."""

    year: bool
    leading: bool
    """True if the number is in the first sentence."""
    topic: frozenset[str]
    """The content words of its sentence."""


class Facts:
    """Holds the numbers, dates, names and negations of one answer, for exact comparison."""

    def __init__(self, answer: str) -> None:
        text = without_latex(answer).replace("**", "")
        text = _ISO_DATE.sub(lambda day: f"{day[3]} {_MONTHS[int(day[2]) - 1]} {day[1]}", text)
        self._exclusive = [
            {(found[1] or "").lower() for found in kind.finditer(text)} for kind in _EXCLUSIVE
        ]
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        for qualifier, name in _NAME.findall(text):
            self._names[name].add(qualifier)
        self._stance, text = split_stance(text)
        self._words = re.findall(r"\w+", text)
        self._wording = [stem for stem in stems(text) if not stem[0].isdigit()]
        self._quantities: list[Quantity] = []
        self._roles: list[_NumberRole] = []
        self._asserted: set[str] = set()
        self._denied: set[str] = set()
        self._in_denials: set[str] = set()
        for place, sentence in enumerate(sentences(text)):
            self._read_numbers(sentence, leading=place == 0)
            for clause in clauses(sentence):
                self._read_polarity(clause)
        self._stated = QuantitySet(self._quantities)

    def conflicts_with(self, other: Facts) -> bool:
        return (
            {self._stance, other._stance} == {True, False}
            or any(a - b and b - a for a, b in zip(self._exclusive, other._exclusive, strict=True))
            or any(q.isdisjoint(other._names.get(name, q)) for name, q in self._names.items())
            or self._swaps_a_name(other)
            or self._denies(other)
            or other._denies(self)
            or self._numbers_differ(other)
        )

    def _read_numbers(self, sentence: str, *, leading: bool) -> None:
        topic = frozenset(stem for stem in stems(sentence) if not stem[0].isdigit())
        for quantity in quantities(sentence):
            self._quantities.append(quantity)
            self._roles.append(_NumberRole(quantity.dimension == "year", leading, topic))

    def _read_polarity(self, clause: str) -> None:
        negations = list(NEGATION.finditer(clause))
        for negation in negations:
            after = [s for s in words(clause[negation.end() :]) if not s.endswith("ly")]
            self._denied.update(
                stems(" ".join(after))[:1] or stems(clause[: negation.start()])[-1:]
            )
        if negations or _DENIAL.search(clause):
            self._in_denials.update(stems(clause))
            return
        self._asserted.update(stems(clause))
        for opposite in filter(None, map(_OPPOSITE.fullmatch, words(clause))):
            self._denied.update(stems(opposite[opposite.lastindex or 0]))

    def _swaps_a_name(self, other: Facts) -> bool:
        """Check if the two answers are the same sentences word for word, except for a name."""
        if len(self._words) != len(other._words) or len(self._wording) < _SENTENCE_WORDS:
            return False
        changed = [(a, b) for a, b in zip(self._words, other._words, strict=True) if a != b]
        return 0 < len(changed) <= 2 and all(
            name in facts._names and stems(name) and name != facts._words[0]
            for pair in changed
            for name, facts in zip(pair, (self, other), strict=True)
        )

    def _denies(self, other: Facts) -> bool:
        only_asserted = other._asserted - other._in_denials - other._denied
        return bool((self._denied - self._asserted) & only_asserted)

    def _numbers_differ(self, other: Facts) -> bool:
        mine, theirs = self._quantities, other._quantities
        if len(self._wording) > 1 and self._wording == other._wording and len(mine) == len(theirs):
            return any(
                a != b and a not in QuantitySet([b]) for a, b in zip(mine, theirs, strict=True)
            )
        only_mine, only_theirs = self._unmatched(other), other._unmatched(self)
        share_one = len(only_mine) < len(mine)
        pairs = product(set(only_mine), set(only_theirs))
        return any(_same_role(a, b, share_one) for a, b in pairs)

    def _unmatched(self, other: Facts) -> list[_NumberRole]:
        """Return the role of each number in this answer that `other` lacks."""
        pairs = zip(self._quantities, self._roles, strict=True)
        return [place for quantity, place in pairs if quantity not in other._stated]


def _same_role(a: _NumberRole, b: _NumberRole, share_one: bool) -> bool:
    """Check if two different numbers have the same role, rather than being unrelated details."""
    alike = a.year == b.year
    leading = a.leading and b.leading
    if share_one:
        return alike and (leading or bool(a.topic & b.topic))
    return alike or leading
