"""Look up separators, scale words and units in Unicode's CLDR, as Babel ships it.

Babel is imported on first use, and a locale's data is loaded only when a reply needs it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from votive.parsing.languages import phrases, tables
from votive.parsing.markup import normal_forms

# Without a locale, scale words are looked for in these languages. Loading all would take seconds.
_LATIN_SCRIPT = tuple(
    phrases("""de, es, fr, id, it, nl, pl, pt, pt_PT, tr, vi, sv, da, nb, fi, cs, sk, hu, ro, ms,
    fil, hr, sl, lt, lv, et, ca, az""")
)
_OTHER_SCRIPTS = tuple(
    phrases("""zh, zh_Hant, ja, ko, ru, uk, bg, sr, kk, el, ar, fa, ur, he, hi, mr, ne, bn, gu, pa,
    ta, te, kn, ml, th""")
)


def of_script(letter: str) -> tuple[str, ...]:
    """Return the locales in which to look up a word that starts with `letter`."""
    return _LATIN_SCRIPT if ord(letter) < 0x370 else _OTHER_SCRIPTS


def language_of(locale: str) -> str:
    return locale.partition("_")[0]


@cache
def separators(locale: str) -> tuple[str, str]:
    """Return a locale's thousands separator and decimal point."""
    from babel.numbers import get_decimal_symbol, get_group_symbol

    return normal_forms(get_group_symbol(locale)), normal_forms(get_decimal_symbol(locale))


@cache
def scale_words(locale: str) -> Mapping[str, set[int]]:
    """Map a locale's words and abbreviations for large numbers, in lower case, to powers of ten."""
    from babel import Locale

    found: dict[str, set[int]] = {}
    for by_plural in Locale.parse(locale).compact_decimal_formats.values():
        for by_size in by_plural.values():
            for size, written in by_size.items():
                form = written.pattern.partition(";")[0]
                word = " ".join(normal_forms(re.sub(r"[0']", "", form)).lower().split())
                if "0" in form and word.strip("."):
                    found.setdefault(word.rstrip("."), set()).add(len(size) - form.count("0"))
    listed = tables().get(language_of(locale), {}).get("scales", {})
    return found | {word: {power} for word, power in listed.items()}


@cache
def unit_names(locale: str) -> Mapping[str, set[str]]:
    """Map each spelling of a unit in a locale to the units that it can mean, such as "meter"."""
    from babel import Locale

    found: dict[str, set[str]] = {}
    # Babel has no public way to list the units.
    for unit, by_length in Locale.parse(locale)._data["unit_patterns"].items():
        name = unit.partition("-")[2].removesuffix("-person")
        for length in ("long", "short"):
            for count, form in by_length.get(length, {}).items():
                if count != "per" and isinstance(form, str) and form.startswith("{0}"):
                    found.setdefault(normal_forms(form[3:]).strip(" ."), set()).add(name)
    for unit, listed in tables().get(language_of(locale), {}).get("units", {}).items():
        for spelling in phrases(listed):
            found.setdefault(spelling, set()).add(unit.partition("-")[2] or unit)
    found.pop("", None)
    return found
