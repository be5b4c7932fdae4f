"""Split English text into sentences, clauses and content words, to compare two answers."""

from __future__ import annotations

import re

from votive.parsing import sentences as splitter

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
