"""Rewrite the numbers of any language in the plain digits that `numerals` reads.

It covers digits, separators, scale words, signs, halves and number words. A number that can be read
in two ways is replaced by one that has no value. Separators and scale words come from Unicode's
CLDR, through Babel, which loads a locale only when a reply needs it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache

from votive.parsing.languages import (
    LETTER,
    UNSPACED,
    is_english,
    language_of,
    languages_of,
    pattern,
    phrases,
    tables,
    words,
)
from votive.parsing.markup import ascii_digits, normal_forms
from votive.parsing.numerals import SCALES, parse_decimal
from votive.parsing.units import unit_at

NO_VALUE = "0/0"
_DIGITS = r"(?<![\d.,^])(?:\d{1,3}(?:[ ']\d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,]\d++)*+)"
_DOUBTFUL = r"([1-9]\d{0,2})([.,])(\d{3})"
_NOT_ENGLISH = r"[¿à-öø-ɏ\u0400-\u04ff]|[α-ω]{3}"
_MAX_DIGITS = 60
_HAN_DIGITS = dict(zip("〇零一二两兩三四五六七八九", "0012223456789", strict=True))
_HAN_NUMBER = r"[负負]?[〇零一二两兩三四五六七八九十][〇零一二两兩三四五六七八九十百千万萬亿億点]*+"
_WORD_END = rf"(?!{LETTER}|[\u0980-\u0dff])"
# A word that is built like "million" and that no table lists must not be dropped as a unit.
_LIKE_A_SCALE = r"""(?ix) (?:mi|bi|tri|quadri)l++[ijyh]?(?:[oóõ][neo]|ão|a++rd|un)
    | тыс|тис|м[иі]л+ь?[иій]|трил|млн|млрд|ملي|ملاي|ألف|آلاف|लाख|करोड़|हज़ार|হাজার|কোটি"""
_ABOUT_UNITS = r"(?i)kelvin|temperature|\bmol|concentration|solution|byte|tesla|magnetic"
_ENGLISH_FORM = r"(?i)(?![mb]il|tril)(?:[a-z]{4,}+(?<=s)|[a-z]{2,}(?:ed|ing)|people)\Z"
# Without a locale, scale words are looked for in these languages. Loading all would take seconds.
_LATIN = "de es fr id it nl pl pt pt_PT tr vi sv da nb fi cs sk hu ro ms fil hr sl lt lv et ca az"
_OTHER_SCRIPTS = "zh zh_Hant ja ko ru uk bg sr kk el ar fa ur he hi mr ne bn gu pa ta te kn ml th"


def in_plain_digits(text: str, locale: str | None, languages: tuple[str, ...]) -> str:
    """Rewrite the numbers of `text`, which is in one of `languages` or else in English."""
    if not text.isascii():
        text = _han_in_digits(ascii_digits(text).replace("\u061c", "").replace("٪", "%"))
        text = re.sub(r"百分之 ?(-?[\d.]++)", r"\1%", text)
        text = re.sub(r"(?<!\d)(\d++) ?(?:分之|分の|분의) ?(\d++)", r"\2/\1", text)
        # "3成" is three tenths, "8折" a discount, and "30多" more than thirty.
        text = re.sub(r"(?<!\d)\d++(?=[万萬亿億千百]?[多几]|[成折打]|여)", NO_VALUE, text)
    text = _word_in_digits(text, languages)
    text = re.sub(_DIGITS, lambda found: _without_separators(found, locale, languages), text)
    own = (locale, *languages) if locale else languages
    if own:
        codes = tuple(map(language_of, own))
        noun = rf" ?(?:(?:{LETTER}{{2,12}}+ )|[{UNSPACED}]{{1,3}}? ?)??"
        half = rf"(?<![\d./])(\d++)({noun}){pattern('half', codes)}(?![径徑分])"
        text = re.sub(half, r"\1.5\2", text)
        # The "moins" of "au moins" is no sign.
        sign = rf"(?P<minus>(?<!\d )(?<!\d){pattern('minus', codes)} ?(?=\d))"
        words_or_sign = rf"{pattern('bound', codes)}|{sign}"
        text = re.sub(words_or_sign, lambda found: " -" if found["minus"] else found[0], text)
    return _without_scales(text, own, given=locale)


def as_in_sources(text: str, sources: Sequence[str]) -> str:
    """Settle each number such as 12.500 by the `sources`: a question, and then its passages.

    One that is copied from a source means what it does in that source's language. Any other has no
    value if the question's language has a decimal comma, since a model may keep to English there.
    """

    def settled(found: re.Match[str]) -> str:
        doubtful = re.fullmatch(_DOUBTFUL, found[0])
        if doubtful is None or re.match(r"[eE][-+]?\d", text[found.end() : found.end() + 3]):
            return found[0]
        whole, mark, rest = doubtful.groups()
        # A source that shows no language, such as a table, is taken to be in that of the others.
        main = next(filter(_shows_language, sources), "")
        holders = [each if _shows_language(each) else main for each in sources if found[0] in each]
        commas = set(map(_has_decimal_comma, holders or [main]))
        if commas == {False}:
            return found[0]
        if commas == {True} and not holders and any(f"{whole},{rest}" in each for each in sources):
            return f"{whole}.{rest}0"  # a source's decimal comma, written as a point
        if commas != {True} or not holders:
            return NO_VALUE
        return whole + rest if mark == "." else f"{whole}.{rest}0"

    return re.sub(_DIGITS, settled, text) if sources else text


def _shows_language(text: str) -> bool:
    return is_english(text) or bool(languages_of(text) or re.search(_NOT_ENGLISH, text))


def _has_decimal_comma(text: str) -> bool | None:
    """Tell by a text's language. None means that it is not English, and could be either kind."""
    if is_english(text) or not _shows_language(text):
        return False
    commas = {_separators(code)[1] == "," for code in languages_of(text)}
    return commas.pop() if len(commas) == 1 else None


def may_be_scaled(written: str, after: str, reply: str) -> bool:
    """Check if the letters after a number may be a scale as well as a unit, as in 26K or 280 M."""
    if re.fullmatch(r"-?[1-9][\d.,]*+(?:K| k| ?[MBT]|[A-Z]+Cr)\W*+", written + after):
        return not re.search(_ABOUT_UNITS, reply[-2000:])
    found = re.fullmatch(r" ([A-Za-z]{1,3})\W*+", after)
    if found is None or is_english(reply):
        return False
    # CLDR joins a scale's abbreviation to its number by a no-break space.
    is_joined = f"\u00a0{found[1]}" in reply
    return is_joined and _listed_scale(found[1], ("en", *of_script(found[1][0])))[1] > 0


def _without_separators(
    found: re.Match[str], locale: str | None, languages: tuple[str, ...]
) -> str:
    """Settle a number such as 12.500. The form of any other shows what its separators mean."""
    doubtful = re.fullmatch(_DOUBTFUL, found[0])
    if doubtful is None:
        return found[0]
    whole, mark, rest = doubtful.groups()
    if locale:
        group, point = _separators(locale)
        return {group: whole + rest, point: f"{whole}.{rest}"}.get(mark, NO_VALUE)
    around = found.string[max(0, found.start() - 2) : found.end() + 2]
    in_euros = mark == "." and "€" in around
    if in_euros or any(_separators(code)[1] == "," for code in languages):
        return NO_VALUE
    return found[0]


def _without_scales(text: str, own: tuple[str, ...], *, given: str | None) -> str:
    """Multiply out the scale words, also in a sum such as 2億5千万 or "1 millón 200 mil"."""
    pieces, position = [], 0
    for start in re.finditer(_DIGITS, text):
        if start.start() < position or re.search(r"[A-Za-z_]\Z", text[: start.start()][-1:]):
            continue
        terms: list[tuple[str, list[int | None]]] = []
        digits: re.Match[str] | None = start
        end = start.end()
        while digits and len(terms) < 12:
            powers, stop = _scales_at(text, digits.end(), own, given)
            if powers or terms:
                terms.append((digits[0], powers))
                end = stop
            following = re.compile(rf" ?{_DIGITS}").match(text, stop) if powers else None
            digits = following and re.compile(_DIGITS).search(text, stop, following.end())
        if terms:
            is_part = text[: start.start()].endswith("/")
            pieces += [text[position : start.start()], NO_VALUE if is_part else _sum(terms, given)]
            pieces.append(" " if re.match(r"\w", text[end : end + 1]) else "")
            position = end
    return "".join(pieces) + text[position:]


def _scales_at(
    text: str, position: int, own: tuple[str, ...], given: str | None
) -> tuple[list[int | None], int]:
    """Return the powers of ten that follow a number, and where they end. None is a doubtful one."""
    powers: list[int | None] = []
    while len(powers) < 3:
        start = position + (text[position : position + 1] == " ")
        power, length = _scale(text[start : start + 32], own, given)
        if not length:
            break
        powers.append(power)
        position = start + length
        # The full stop of an abbreviation does not end the sentence, if a currency or noun follows.
        position += length <= 4 and re.match(r"\. \w", text[position : position + 3]) is not None
    return powers, position


def _scale(text: str, own: tuple[str, ...], given: str | None) -> tuple[int | None, int]:
    """Return the power of ten that `text` starts with and its length, which is 0 for none."""
    first = re.match(rf"(?:{LETTER}|[^\W\d_])++", text)
    if first is None or re.match(_ENGLISH_FORM, first[0]):
        return None, 0
    word = first[0].lower()
    in_english = word.removesuffix("s") in SCALES or word in ("k", "m", "b", "t", "bn", "mn", "tn")
    power, length = _listed_scale(text, own)
    if in_english:
        if word.removesuffix("s") in SCALES:
            same = power is None or 10**power == SCALES[word.removesuffix("s")]
            # English says "2 billion", and a French "2 billions" is a thousand times as much.
            if power is None and word in ("billions", "trillions"):
                return None, len(word)
            return (None, 0) if same else (power if given else None, length)
        if not given or word == "k":
            return None, 0
    elif not length or (len(word) == 1 and word.isascii() and not given):
        if word.isascii() and (len(word) == 1 or word in words("common", ("en",))):
            return None, 0
        if word in words("homographs") or (word != "mil" and unit_at(text)[1] >= len(word)):
            return (None, len(word)) if word in ("bin", "bill") else (None, 0)
        power, length = _listed_scale(text, ("en", *of_script(word[0])))
        if length == 1 and not re.match(f"[{UNSPACED}]", word):
            return None, 0
        if not length and re.match(_LIKE_A_SCALE, word):
            return None, len(word)
        if word == "mil" and length == len(word):  # a thousand, a million or a mile
            return None, length
    unit_length = unit_at(text, own)[1] if length and word != "mil" else 0
    if unit_length > length:  # 千米 is a kilometre
        return None, 0
    return (None if unit_length == length else power), length


def _listed_scale(text: str, locales: tuple[str, ...]) -> tuple[int | None, int]:
    lowered, touches = text.lower(), re.match(f"[{UNSPACED}]", text)
    for end in range(len(lowered) if locales else 0, 0, -1):
        if touches or re.match(_WORD_END, lowered[end:]):
            powers = {p for locale in locales for p in _scale_words(locale).get(lowered[:end], ())}
            if powers:
                return (min(powers) if len(powers) == 1 else None), end
    return None, 0


def _sum(terms: list[tuple[str, list[int | None]]], given: str | None) -> str:
    """Add up digits with their scales. A scale also multiplies the smaller terms before it."""
    added: list[tuple[Fraction, int]] = []
    for digits, powers in terms:
        # In "1.234 Mrd." the point may group thousands, and "3万5" may be short for 35000.
        doubtful = not given and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits) and len(terms) == 1
        doubtful = doubtful and powers[0] not in (4, 8)
        shortened = added and not powers and len(digits) == 1 and added[-1][1] > 1
        if doubtful or shortened or len(digits) > _MAX_DIGITS:
            return NO_VALUE
        try:
            value, size = parse_decimal(digits), 0
        except ValueError:
            return NO_VALUE
        for power in powers:
            if power is None or power < size // 2:
                return NO_VALUE
            while added and added[-1][1] < power:
                value += added.pop()[0]
            value, size = value * 10**power, size + power
        if added and value >= 10 ** added[-1][1]:
            return NO_VALUE
        added.append((value, size))
    total = sum((value for value, _ in added), Fraction(0))
    if total.denominator == 1:
        return str(total.numerator)
    return f"{Decimal(total.numerator) / total.denominator:f}"


def _han_in_digits(text: str) -> str:
    """Write 两千五百 as 2千5百, if it is the whole answer apart from a short unit."""
    if parts := re.fullmatch(r"([一二三四五六七八九])分[之の]([一二三四五六七八九])\W*+", text):
        return f"{_HAN_DIGITS[parts[2]]}/{_HAN_DIGITS[parts[1]]}"
    found = re.fullmatch(
        rf"(\W*+)({_HAN_NUMBER})((?:[个個人元円歳岁天年米本只次]|です)?\W*+)", text
    )
    if found is None:
        return text
    number = re.sub(r"(?<![一二两兩三四五六七八九])十", "一十", found[2])
    digits = "".join(_HAN_DIGITS.get(sign, sign) for sign in number).replace("点", ".")
    # "三四" is "three or four".
    is_range = re.search(r"(?<![\d.])[1-9]{2}(?!\d)", digits) or digits.endswith(".")
    return found[1] + (NO_VALUE if is_range else digits) + found[3]


def _word_in_digits(text: str, languages: tuple[str, ...]) -> str:
    """Write a number word in digits, if it is the whole answer."""
    word = text.strip(" .!*\"'").lower()
    values = {
        listed.index(word)
        for code in languages
        if word in (listed := phrases(tables()[code].get("numbers", "")))
    }
    return str(values.pop()) if len(values) == 1 else text


def of_script(letter: str) -> tuple[str, ...]:
    """Return the locales in which to look up a word that starts with `letter`."""
    return tuple((_LATIN if ord(letter) < 0x370 else _OTHER_SCRIPTS).split())


@cache
def _separators(locale: str) -> tuple[str, str]:
    """Return a locale's thousands separator and decimal point."""
    from babel.numbers import get_decimal_symbol, get_group_symbol

    return normal_forms(get_group_symbol(locale)), normal_forms(get_decimal_symbol(locale))


@cache
def _scale_words(locale: str) -> Mapping[str, set[int]]:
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
