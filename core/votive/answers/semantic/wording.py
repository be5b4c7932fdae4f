"""Compare English answers by their wording: content words, and plain contradictions.

A contradiction keeps two answers apart whatever a judge says. Judges are least reliable on texts
that differ only in a digit, a month or a "not", and those differences matter most. These checks can
separate answers but never merge them. If one answer only says more than another, the judge decides.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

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
        self._quantities = [each for part in sentences(text) for each in quantities(part)]
        self._asserted: set[str] = set()
        self._denied: set[str] = set()
        self._in_denials: set[str] = set()
        for sentence in sentences(text):
            for clause in filter(str.strip, _CLAUSE_END.split(sentence)):
                self._read_polarity(clause)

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
        """Check if each has a number that the other lacks, or one sentence has them swapped."""
        mine, theirs = self._quantities, other._quantities
        if len(self._wording) > 1 and self._wording == other._wording and len(mine) == len(theirs):
            return any(
                a != b and a not in QuantitySet([b]) for a, b in zip(mine, theirs, strict=True)
            )
        return not (has_all(mine, theirs) or has_all(theirs, mine))


def has_all(stated: Sequence[Quantity], wanted: Sequence[Quantity]) -> bool:
    """Check if every one of `wanted` is among `stated`, in any notation or unit."""
    return all(map(QuantitySet(stated).__contains__, wanted))
