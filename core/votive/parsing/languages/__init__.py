"""Load each language's words from the tables beside this file, and apply them to a text.

A table is one TOML file, named for its language, and is model-written. A field is a list of phrases
parted by commas; `en.toml` says what each field means. In a phrase, `(a|b)` is either, `(a|)` is
optional, `*` is any ending of a word, and `…` is a few more words of the same clause.

A lookup covers every table, unless it names languages. A text's languages are guessed from the
words that the tables list. The guess only selects the tables to apply: it spares English replies
the cost of the others, and keeps "of" from being read as the Dutch for "or".
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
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


def language_of(locale: str) -> str:
    return locale.partition("_")[0]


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


_SCRIPTS = {
    r"[\u3040-\u30ff]": ("ja",),
    r"[\u3400-\u9fff]": ("zh", "ja"),
    r"[\uac00-\ud7af]": ("ko",),
    r"[\u0900-\u097f]": ("hi",),
    r"[\u0980-\u09ff]": ("bn",),
}
_WORD = rf"{LETTER}++\$?"
# The instruction asks for this label in every language, so it is no sign of English.
_LABELS = frozenset({"answer", "final"})
_STEM_LENGTHS = range(4, 12)


def languages_of(text: str, context: str = "") -> tuple[str, ...]:
    """Return the likeliest languages of `text`, or nothing if it is English or unknown.

    `context` is the text around it, which settles doubtful cases.
    """
    own, around = _scores(_ends(text)), _scores(_ends(context))
    scores = own + around if text.isascii() else own + Counter(dict.fromkeys(around, 0.5))
    best = max((score for code, score in scores.items() if code != "en"), default=0)
    # A few foreign words count even after reasoning in English.
    if scores["en"] > best and (own["en"] or len(own) == 0 or len(text) > 60):
        return ()
    return tuple(code for code, score in scores.items() if score == best and code != "en")


def possible_languages(text: str) -> tuple[str, ...]:
    """Return every language other than English of which `text` has a word near either end."""
    return tuple(sorted(_scores(_ends(text)).keys() - {"en"}))


def is_english(text: str) -> bool:
    """Check if `text` has several English words, and more than of any other language."""
    scores = _scores(_ends(text))
    return scores["en"] >= 2 and scores["en"] == max(scores.values())


def _ends(text: str) -> str:
    return text if len(text) <= 900 else f"{text[:300]} {text[-600:]}"


@lru_cache(maxsize=64)
def _scores(text: str) -> Counter[str]:
    scores: Counter[str] = Counter()
    if not text.isascii():
        for script, codes in _SCRIPTS.items():
            if re.search(script, text):
                scores.update(dict.fromkeys(codes, 2))
    # One or two capitals are an option's letter, a variable or an abbreviation.
    found = {
        word.lower()
        for word in re.findall(_WORD, text)
        if len(word) > 2 or not word.isupper() or word == "R$"
    }
    scores.update([code for word in found - _LABELS for code in _languages_with(word)])
    return scores


@lru_cache(maxsize=4096)
def _languages_with(word: str) -> tuple[str, ...]:
    vocabulary = _vocabulary()
    if len(word) == 1 and word.isascii():
        return ()
    if word in words("homographs"):
        return ("en",) if word in ("of", "in", "to", "is", "by", "at") else ()
    forms = (word, *(f"{word[:length]}*" for length in _STEM_LENGTHS if length <= len(word)))
    codes = {code for form in forms for code in vocabulary.get(form, ())}
    return ("en",) if "en" in codes else tuple(sorted(codes))


@cache
def _vocabulary() -> Mapping[str, set[str]]:
    """Map each word of the tables, or its stem and `*`, to the languages that list it."""
    vocabulary: dict[str, set[str]] = {}
    for code, table in tables().items():
        for field, listed in table.items():
            if isinstance(listed, str) and field != "homographs":
                for word in re.findall(rf"{_WORD}\*?", " ".join(phrases(listed)).lower()):
                    for form in (word, word.rstrip("*")):
                        vocabulary.setdefault(form, set()).add(code)
    return vocabulary


NEGATED = "NEGATED"
"""Stands for a negation, or for a word such as "partly"."""
ALTERED = "ALTERED"
"""Stands for a word that makes a number a bound or a part of a calculation."""

_ENGLISH = {
    "bound": ALTERED,
    "arithmetic": ALTERED,
    "negation": NEGATED,
    "partly": NEGATED,
    "maybe": ", maybe",
    "because": "because",
    "or": "or",
    "and": "and",
    "is": "is",
    "about": "",
    "option": "",
}
# These single letters show no language by themselves, but between two values they are conjunctions.
_LETTER_JOINT = r"(?<=[A-Z\d)]) (?:(?P<or>[ou])|[yei]) (?=\(?(?:[A-Z]\b|\d))"


def translated(text: str, languages: tuple[str, ...]) -> str:
    """Return `text` with the tabled words of `languages` in English, so one analysis serves all.

    Word order differs between languages. So a word that negates, bounds or weakens a value is not
    translated but replaced by a flag, and a reader gives up on any clause that holds one.
    """
    text = re.sub(_LETTER_JOINT, lambda joint: " or " if joint["or"] else " and ", text)
    if not languages:
        return text
    text = re.sub(rf"(?<=[{UNSPACED}]),|,(?=[{UNSPACED}])|、", ", ", text)
    text = re.sub(rf"(?<=[{UNSPACED}])(?=[A-Za-z])|(?<=[A-Za-z])(?=[{UNSPACED}])", " ", text)
    english, phrases = _phrases(languages)

    def replace(found: re.Match[str]) -> str:
        is_letter = len(found[0]) == 1 and found[0].isascii() and found[0].isupper()
        return found[0] if is_letter else f" {english[(found.lastindex or 1) - 1]} "

    text = re.sub(r" +(?= |,)", "", phrases.sub(replace, text))
    return re.sub(rf"(?<= is ){pattern('yes', languages)}", "correct", text)


@lru_cache(maxsize=64)
def _phrases(languages: tuple[str, ...]) -> tuple[list[str], re.Pattern[str]]:
    """Return the replacements, and a pattern whose nth group matches the words for the nth."""
    # Longer phrases go first, so that "de" does not hide "de plus".
    classes = [
        (english, [phrase for phrase in words(field, languages) if (len(phrase) > 3) == long])
        for long in (True, False)
        for field, english in _ENGLISH.items()
    ]
    groups = "|".join(f"({any_of(listed)})" for _, listed in classes)
    return [english for english, _ in classes], re.compile(groups)
