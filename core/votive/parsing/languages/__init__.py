"""Load the words that readers need in each language, from the tables beside this file.

A table is one TOML file, named for its language, and is model-written. A field is a list of phrases
parted by commas; `en.toml` says what each field means. In a phrase, `(a|b)` is either, `(a|)` is
optional, `*` is any ending of a word, and `…` is a few more words of the same clause.

A lookup covers every table, unless it names languages.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from votive.errors import ConfigError

UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""The ranges of scripts in which words, or words and their endings, touch."""
# \w would take in those scripts, and leave out the vowel signs of Indic ones.
LETTER = (
    r"[A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ\u0370-\u052f\u05d0-\u05ea\u0620-\u065f\u066e-\u06d3"
    r"\u0900-\u0963\u0970-\u09e5]"
)
"""Matches a letter of a script that parts its words by spaces."""

_NOTATION = {
    "(": "(?:",
    ")": ")",
    "|": "|",
    "*": r"[^\s\d,.;:!?]{0,12}",
    "…": r"[^.,;!?。，；\n]{0,40}?",
    "'": "['’]",
}


@cache
def tables() -> Mapping[str, Mapping[str, Any]]:
    """Return each language's table, by the language's code."""
    import tomllib

    paths = sorted(Path(__file__).parent.glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}


def foreign() -> tuple[str, ...]:
    """Return the codes of the tabled languages other than English."""
    return tuple(code for code in tables() if code != "en")


@cache
def words(field: str, languages: tuple[str, ...] | None = None) -> tuple[str, ...]:
    """Return the phrases of a field, such as "yes", "no", "negation", "and" or "or"."""
    chosen = (table for code, table in tables().items() if languages is None or code in languages)
    return tuple(dict.fromkeys(p for table in chosen for p in phrases(table.get(field, ""))))


def phrases(listed: str) -> list[str]:
    """Split one of a table's lists into its phrases."""
    parts = unicodedata.normalize("NFC", listed).split(",")
    return [" ".join(part.split()) for part in parts if part.strip()]


@cache
def pattern(field: str, languages: tuple[str, ...] | None = None) -> str:
    """Return a regular expression, without groups, for any phrase of a field as whole words."""
    return any_of(words(field, languages))


def any_of(listed: Iterable[str]) -> str:
    """Return a regular expression for any of some phrases, which ignores case."""
    spaced: list[str] = []
    touching: list[str] = []
    for phrase in sorted(listed, key=len, reverse=True):
        written = "".join(_NOTATION.get(sign) or re.escape(sign) for sign in phrase)
        (touching if re.search(f"[{UNSPACED}]", phrase) else spaced).append(written)
    whole = [f"(?<!{LETTER})(?i:{'|'.join(spaced)})(?!{LETTER})"] if spaced else []
    return f"(?:{'|'.join(whole + touching) or '(?!)'})"


def yes_or_no(text: str) -> bool | None:
    """Read a text that is nothing but a word for yes or no, in any tabled language."""
    word = text.strip(" \t\n.!¡。！।*_\"'`")[:40]
    yes, no = (re.fullmatch(pattern(field), word) is not None for field in ("yes", "no"))
    return None if yes == no else yes


def latin_letter(letter: str) -> str:
    """Return the A, B, C or D that a letter of another alphabet stands for in a list, or ""."""
    listed = (phrases(table.get("letters", "")) for table in tables().values())
    return next((chr(ord("A") + each.index(letter)) for each in listed if letter in each), "")


def check_locale(locale: object) -> str | None:
    """Return a locale's name as Babel spells it ("pt-br" is "pt_BR"), or raise ConfigError."""
    if locale is None:
        return None
    from babel import Locale, UnknownLocaleError

    if isinstance(locale, str | Locale):
        try:
            return str(Locale.parse(str(locale).replace("-", "_")))
        except (ValueError, UnknownLocaleError):
            pass
    raise ConfigError(f'locale must be a name such as "de" or "pt_BR", not {locale!r:.80}.')
