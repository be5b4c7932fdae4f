"""Decide by default which strings are free text, and which lists have no order.

Each decision rests on the schema and on one value, never on other samples, so the order in which
samples arrive changes nothing. In doubt a value is compared: a needless split only lowers the
confidence, while a false merge raises it.
"""

from __future__ import annotations

import re
from functools import lru_cache

from votive.answers.fields.schema import Schema


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The last word of a field's name says what it holds: `search_query`, but `reason_code`.
_EXPLANATIONS = _set(
    "reason reasoning rationale justification explanation why thought thinking analysis summary"
)
_REMARKS = _EXPLANATIONS | _set("description note comment remark feedback")
_FREE_TEXT = _REMARKS | _set("query queries q question message msg body prompt")
_OFTEN_FREE_TEXT = _set("subject text content headline caption detail reply task instruction")
_EXACT = _set(
    "id uuid key token password secret name path file filename dir directory folder url uri link "
    "email address addresses street phone date time due deadline when amount account pattern args "
    "argv filter answer result value output verdict decision label category quote"
)
_UNORDERED = _set(
    "tag label category categories keyword topic theme genre flag id sku email recipient to cc bcc "
    "attendee participant guest invitee assignee reviewer member user people person name entity "
    "entities organization organisation company companies country countries language skill role "
    "permission scope feature amenities ingredient topping allergen symptom color colour item "
    "product source citation attachment filter set type intent issue"
)
_ORDERED = (
    r"(?i)\b(?:ordered|(?:in|the) (?:\w+ )?order|order (?:of|matters)|sort\w*|rank\w*|sequence"
    r"|steps?|route|path|moves?|actions?|plan|priorit\w+|prefer\w*|top|first|chronolog\w+|queue)\b"
)
_ANY_ORDER = r"(?i)\b(?:any order|no particular order|unordered|order does(?: not|n't) matter)"
_ABOUT_TEXT = (
    r"(?i)\bfree[ -]?(?:text|form)\b|\bown words\b"
    r"|\A(?:an? |the )?(?:(?:brief|short|one-\w+) )?(?:summary|explanation|reason|why)\b(?! code)"
)
_ABOUT_CODE = (
    r"(?i)\b(?:\w*sql\w*|postgres\w*|cypher|sparql|graphql|promql|[jkg]ql|lucene|xpath|jq|regexp?"
    r"|shell|bash|powershell|terminal|commands?|cmd|scripts?|code|python|javascript|expression"
    r"|exec|eval|patch|diff)\b"
)
# Statements and commands are compared in any field. Remarks may mention code, as in "x = 1".
_STATEMENT = r"""(?mx)
      ``` | \$\( | && | \A\#!
    | ^[ \t]*+(?:sudo|rm|mv|cp|ls|cd|chmod|chown|mkdir|rmdir|curl|wget|ssh|scp|git|grep|sed|awk
        |kubectl|docker|pip|npm|apt|apt-get|systemctl|terraform|bash|sh)\s
    | (?is:^[ \t]*+(?:select\s+[\d*@]|(?-i:select)\s.{1,400}?\bfrom\s|insert\s+into\s
        |delete\s+from\s|update\s+\S+\s+set\s|with\s+\S+\s+as\s*\(|merge\s+into\s|truncate\s
        |(?:create|drop|alter|show|describe)\s+(?:table|database|schema|index|view)s?\b))
    | \b(?:SELECT|INSERT|UPDATE|DELETE|DROP|ALTER|GRANT|REVOKE)\s(?s:.{0,200}?)
        \b(?:FROM|INTO|SET|TABLE|ON)\b"""
_CODE = r"""(?mx)
      [{}] | \|\| | \s\|\s | == | != | => | :: | </?[A-Za-z]\w*+[^<>\n]{0,200}> | ;\s*+\Z
    | [\w\])]\s?[<>]?=\s?\S | (?<!\w)[A-Za-z_]\w*+\((?!e?s\)) | (?:^|\s)--?[A-Za-z] | \s>>?\s?[/~.]
    | (?<!\S)[a-z_]++:(?!//)[\w"*] | \bMATCH\s?\( | ^import\s[\w.]++(?:$|,|\sas\s)
    | \A(?:echo|cat|kill|shutdown|reboot|python3?|node)\s++\S*[\d/.$"']
    | (?is:\A\s*+(?:select\s.{1,400}?\bfrom|(?:grant|revoke)\s.{1,80}\son|drop\s+user)\s)"""
_ADDRESS = r"""(?x) \w://\S | \S@\w | \A[~.]{0,2}/\w | \A[A-Za-z]:\\ | \A\\\\ | \w/[\w.-]++/\w
    | \w\w\.[a-z][a-z\d]{1,5}(?:/|\Z)"""
_UNSPACED = r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
_SENTENCE_WORDS = 6


def holds_free_text(name: str, schema: Schema, owner: str) -> bool:
    """Check if a field is meant for free text, whatever its value. `owner` describes its tool."""
    return _fewest_words(name, schema, owner) == 1


def is_free_text(text: str, name: str, schema: Schema, owner: str) -> bool:
    """Check if `text`, as the value of the field `name`, is wording that a vote should ignore."""
    if (fewest := _fewest_words(name, schema, owner)) is None:
        return False
    words = text.split()
    if len(words) == 1 and re.search(r"[A-Za-z\d]", text) and not re.search(_UNSPACED, text):
        # A lone token is an id, a number or an address, unless it is a plain word.
        return fewest == 1 and text.strip(" \n.!?").replace("-", "").isalpha()
    if _holds_code(text, _words(name)):
        return False
    unspaced = len(re.findall(_UNSPACED, text)) // 2
    if fewest < _SENTENCE_WORDS:
        return len(words) + unspaced >= fewest
    # Long names, titles and postal addresses have mostly capitalised words and numbers.
    plain = unspaced + sum(word[0].isalpha() and not word[0].isupper() for word in words)
    return len(words) + unspaced >= fewest and plain >= 2 * len(words) / 3


def addresses_in(text: str, name: str) -> frozenset[str]:
    """Find the URLs, email addresses and paths in free text. They must agree though it need not.

    An explanation only mentions them, so there they are part of the wording.
    """
    if _ends_in(_words(name), _EXPLANATIONS):
        return frozenset()
    words = (word.lstrip("(<[\"'`").rstrip(".,;:!?)>]\"'`") for word in text.split())
    return frozenset(word for word in words if re.search(_ADDRESS, word))


def is_unordered(name: str, schema: Schema) -> bool:
    """Check if the order of the list in the field `name` means nothing."""
    if re.search(_ANY_ORDER, schema.description):
        return True
    words = _words(name)
    if schema.has("prefixItems") or re.search(_ORDERED, f"{' '.join(words)} {schema.description}"):
        return False
    choices = bool(words) and schema.items.has("enum")
    return True in schema.get("uniqueItems") or choices or _ends_in(words, _UNORDERED)


def _holds_code(text: str, name: list[str]) -> bool:
    if _ends_in(name, _EXPLANATIONS):  # it may quote code, but not be code
        return bool(re.match(_STATEMENT, text.lstrip()))
    return bool(
        re.search(_STATEMENT, text) or (not _ends_in(name, _REMARKS) and re.search(_CODE, text))
    )


def _fewest_words(name: str, schema: Schema, owner: str) -> int | None:
    """Return how many words make a value of this field free text, or None if no number does."""
    if schema.has("enum", "const", "format", "pattern", "contentMediaType", "contentEncoding"):
        return None
    if schema.types and schema.types.isdisjoint(("string", "array")):
        return None
    return _fewest_by_name(name, schema.description, owner)


@lru_cache(maxsize=1024)
def _fewest_by_name(name: str, description: str, owner: str) -> int | None:
    words = _words(name)
    if _ends_in(words, _REMARKS):
        return 1
    if re.search(_ABOUT_CODE, " ".join([*words, description, *_words(owner)])):
        return None
    if _ends_in(words, _EXACT):
        return None
    if _ends_in(words, _FREE_TEXT) or re.search(_ABOUT_TEXT, description):
        return 1
    return 2 if _ends_in(words, _OFTEN_FREE_TEXT) else _SENTENCE_WORDS


def _words(name: str) -> list[str]:
    """Split a name in snake case or camel case. `reason_for_refund` is a reason."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return words[:1] if words[1:2] in (["for"], ["of"]) and words[0] in _REMARKS else words


def _ends_in(words: list[str], known: frozenset[str]) -> bool:
    return bool(words) and (words[-1] in known or words[-1].removesuffix("s") in known)
