"""Read answers that are a single number."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from fractions import Fraction
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType, Grouping, is_readable
from votive.parsing.final_answer import Marked, is_refusal, marked_answers, unmarked_reply
from votive.parsing.languages import (
    LETTER,
    check_locale,
    foreign,
    is_english,
    language_of,
    languages_of,
    translated,
)
from votive.parsing.local_numbers import as_in_sources, in_plain_digits, may_be_scaled, of_script
from votive.parsing.numerals import (
    Stated,
    has_unknown_words,
    is_a_share,
    numerals,
    stated_number,
    states_two,
    without_latex,
)
from votive.parsing.refusals import hedges, is_open_ended, refuses, retracts
from votive.parsing.sentences import closing_sentences, sentences
from votive.parsing.thinking import visible
from votive.parsing.units import Unit, unit_around, with_unit, without_unit
from votive.sample import Sample
from votive.support.checks import check_number

_CLOSING_NOTE = r"(?i)\W*+(?:(?:to |double-)?check|(?:to )?verif\w+|note|confidence)\b"
_OPENING_FIGURE = r"\W{0,4}(?:[^\d\n:：]{2,30}[:：]\W{0,4})?(\d{1,6})(?:/\d{1,3})?\**+(?:\.?\n|\. )"
_WORKING = r"(?im)=|\b(?:so|thus|hence|therefore|total|altogether|in all|now|left)\b|^2[.)] "
_A_STEP = r"(?i)\W*+(?:(?:step )?\d+[.):] |(?:first|next|let|if|please)\b)"


class Number(AnswerType[int | float]):
    """Reads one number, as an int if it is whole and as a float otherwise.

    It reads separators, currencies, fractions, exponents, scale words and LaTeX. An expression, a
    range or a bound is unreadable. Units are not converted, and different units are different
    answers. `locale`, such as "de", settles whether 12.500 has a decimal point, and without
    one the question's language does. Numbers that differ by at most `tolerance` are one answer.
    """

    wanted = "the number alone"
    _setting_names = ("locale", "tolerance")
    _language_sources: tuple[str, ...] = ()

    def __init__(
        self,
        *,
        locale: str | None = None,
        tolerance: float = 0,
        instruction: str | EllipsisType | None = ...,
    ) -> None:
        super().__init__(instruction=instruction)
        self.locale = check_locale(locale)
        self.tolerance = check_number("tolerance", tolerance)

    def read(self, text: str) -> int | float | None:
        number: int | float | None = without_unit(self._read_with_unit(text))
        return number

    def read_sample(self, sample: Sample[Any]) -> int | float | None:
        """Read a sample for the vote. The number also carries its unit, for `grouping`."""
        if type(self).read is not Number.read:
            return super().read_sample(sample)
        return self._read_with_unit(sample.text) if is_readable(sample) else None

    def _read_with_unit(self, text: str) -> int | float | None:
        marked = marked_answers(text, is_verdict=_has_number)
        for answer in marked:
            if not answer.firm:
                return None
            if re.fullmatch(r"-?[0-9]{1,15}", answer.whole):
                return int(answer.text)
            # "The answer is in dollars" remarks on an earlier answer and does not replace it.
            if answer.marker != "phrase" or _has_number(answer.text) or answer is marked[-1]:
                return self._read_marked(answer, visible(text))
        return self._read_unmarked(unmarked_reply(text))

    def key(self, answer: int | float) -> Hashable:
        unit = getattr(answer, "unit", None)
        # Twelve digits absorb float error (0.1 + 0.2) but keep deliberately rounded values apart.
        if isinstance(answer, float) and not answer.is_integer() and abs(answer) < 1e6:
            answer = float(f"{answer:.12g}")
        return answer if unit is None else (answer, unit)

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        """Keep the point of a gold answer such as 3.142 a decimal point, whatever the locale."""
        return [re.sub(r"\A-?\d++\.\d{3}\Z", r"\g<0>0", g) if self.locale else g for g in golds]

    def grouping(self, question: str) -> Grouping[int | float]:
        return Grouping(self.key, self._agree)

    def _agree(self, first: int | float, second: int | float) -> bool:
        """Check for equal or near values. A number without a unit agrees with any unit."""
        one, other = (getattr(each, "unit", Unit()) for each in (first, second))
        if one.shared_with(other) is None:
            return False
        if self.tolerance and abs(_exact(first) - _exact(second)) <= _exact(self.tolerance):
            return True
        return self.key(without_unit(first)) == self.key(without_unit(second))

    def _read_marked(self, answer: Marked, reply: str) -> int | float | None:
        if re.match(r"\d[.)] .*\n\d[.)] ", answer.whole[:1000]):
            return None  # a list of answers
        words = without_latex(answer.text[:1000].replace("\n", " "))
        languages = self._languages(words, reply)
        words = self._in_english(words, languages)
        first = next(iter(sentences(words)), "")
        if re.match(r"\W*+[Oo]r\b", words[len(first) :]) or (languages and hedges(first)):
            return None
        if states_two(words, marked=True):
            return None
        stated = stated_number(first, marked=True)
        lines = answer.whole[:1000].splitlines()
        for line in lines if len(lines) > 1 else ():
            other = stated_number(self._in_english(without_latex(line), languages), marked=True)
            if stated and other and other.value != stated.value:
                return None  # an answer in several parts
        return _value(stated, languages, reply)

    def _read_unmarked(self, reply: str) -> int | float | None:
        """Read a number that is alone on the first line, or else stated in the last sentence."""
        closing = closing_sentences(reply)
        if not closing or is_refusal(reply) or refuses("".join(closing[-2:-1])):
            return None
        while len(closing) > 1 and re.match(_CLOSING_NOTE, closing[-1]):
            closing.pop()
        opening = without_latex(reply[:200].partition("\n")[0]).strip("* .")
        found = numerals(opening)
        if len(closing) > 1 and found and (found[0].start, found[0].end) == (0, len(opening)):
            if re.fullmatch(r"[\W\d]+", closing[-1]) or retracts(reply):
                return None
            if re.fullmatch(r"\d++ ?/ ?(?:5|10|100)", opening) and not is_a_share(reply[:2000]):
                return None  # it may be a score out of ten
            closing.append(opening)
        last = without_latex(closing[-1])
        if states_two(last, marked=False) or _opens_with_another(reply, closing):
            return None
        languages = self._languages(last, reply)
        last = self._in_english(last, languages)
        if hedges(last) or is_open_ended(last) or (re.match(_A_STEP, last) and "=" not in last):
            return None
        return _value(stated_number(last, marked=False), languages, reply)

    def _languages(self, words: str, reply: str) -> tuple[str, ...]:
        found = languages_of(words, reply)
        if self.locale and not found and not is_english(reply):
            return tuple({language_of(self.locale)} & set(foreign()))
        return found

    def _in_english(self, words: str, languages: tuple[str, ...]) -> str:
        words = words if self.locale else as_in_sources(words, self._language_sources)
        return translated(in_plain_digits(words, self.locale, languages), languages).strip()


def _value(stated: Stated | None, languages: tuple[str, ...], reply: str) -> int | float | None:
    """Return a stated number with its unit, unless words that no table explains are left over."""
    if stated is None or may_be_scaled(stated.written, stated.after, reply):
        return None
    if has_unknown_words(stated, languages, reply):
        return None
    unit = unit_around(stated.before, stated.written, stated.after, languages)
    if (
        not any(unit)
        and (word := re.match(rf" ?({LETTER})", stated.after))
        and not is_english(reply)
    ):
        # A unit's name may be the only sign of the language.
        codes = tuple(code for code in foreign() if code in of_script(word[1]))
        unit = unit_around(stated.before, stated.written, stated.after, codes)
    value = stated.value
    return with_unit(int(value) if value.denominator == 1 else float(value), unit)


def _opens_with_another(reply: str, closing: list[str]) -> bool:
    """Check if a short reply opens with a number, as a judge does, and only comments on it."""
    found = re.match(_OPENING_FIGURE, reply)
    if found is None or len(closing) < 2 or re.search(rf"(?<![\d.]){found[1]}\b", closing[-1]):
        return False
    return not re.search(_WORKING, reply[found.end() : found.end() + 2000])


def _has_number(text: str) -> bool:
    first = "".join(sentences(without_latex(text[:1000].replace("\n", " ")))[:1])
    return bool(numerals(first))


def _exact(number: float) -> Fraction:
    """Take a float as it is written, so that 1.1 is within 0.1 of 1."""
    return Fraction(str(number))
