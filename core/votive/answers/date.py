"""Define the answer type for a calendar date."""

from __future__ import annotations

import re
from datetime import date
from types import EllipsisType

from votive.answers.base import AnswerType
from votive.parsing.dates import find_dates, weekday_pattern
from votive.parsing.final_answer import final_answer, is_refusal, unmarked_reply
from votive.parsing.languages import check_locale, pattern, tables
from votive.parsing.markup import normal_forms, without_citation, without_wrappers
from votive.parsing.refusals import retracts
from votive.parsing.sentences import is_pleasantry, sentences

# Each date is replaced by this word, so that its full stops cannot end a sentence.
_DATE = "Xdatex"
_ENGLISH = r"(?i)\b(?:the|is|it|that|this|on|was on)\b"
_CONCLUDES = r"(?i)\W*+(?:so|thus|hence|therefore)\b"
_MAX_LENGTH = 2000


class Date(AnswerType[date]):
    """Reads one full date, written in any tabled language. The answer is a `datetime.date`.

    `locale`, such as "en_GB", settles the order of day and month in 03/04/2020, which is unreadable
    without one. It also adds the month names of its language.
    """

    wanted = "the date as YYYY-MM-DD"
    _setting_names = ("locale",)

    def __init__(
        self, *, locale: str | None = None, instruction: str | EllipsisType | None = ...
    ) -> None:
        super().__init__(instruction=instruction)
        self.locale = check_locale(locale)

    def read(self, text: str) -> date | None:
        if marked := final_answer(text):
            said = self._sentences(marked.whole[:_MAX_LENGTH]) if marked.firm else []
            if not said or any(self._offers_another(*each) for each in said[1:]):
                return None
            return self._stated(*said[0])
        reply = unmarked_reply(text)
        if is_refusal(reply) or retracts(reply):
            return None
        said = self._sentences(reply[-_MAX_LENGTH:])
        if not said:
            return None
        if len(said) == 1 or re.match(_CONCLUDES, said[-1][0]):
            return self._stated(*said[-1])
        # In a longer reply, a date within a sentence may be only a step towards the answer.
        alone = [each for each in said if self._is_bare(each[0])]
        at_an_end = len(alone) == 1 and alone[0] in (said[0], said[-1])
        others = any(self._offers_another(*each) for each in said if each not in alone)
        return self._stated(*alone[0]) if at_an_end and not others else None

    def _sentences(self, text: str) -> list[tuple[str, list[date | None]]]:
        """Split a text into sentences, each with the dates that were taken out of it."""
        text = re.sub(r"[*`$]|\\[()\[\]]", "", without_wrappers(normal_forms(text)))
        text = without_citation(text.replace(_DATE, "x"))
        found = find_dates(text, self.locale)
        for each in reversed(found):
            text = f"{text[: each.start]} {_DATE} {text[each.end :]}"
        text = re.sub(rf"{weekday_pattern(self.locale)}\.?", " ", text)
        values = (each.value for each in found)
        return [
            (" ".join(sentence.split()), [next(values) for _ in range(sentence.count(_DATE))])
            for sentence in sentences(text)
            if not is_pleasantry(sentence) or _DATE in sentence
        ]

    def _is_bare(self, sentence: str) -> bool:
        rest = re.sub(pattern("on"), "", sentence.replace(_DATE, ""))
        return _DATE in sentence and not re.search(r"[^\s.,،:;!()\[\]\"'_।-]", rest)

    def _offers_another(self, sentence: str, dates: list[date | None]) -> bool:
        opens = re.match(rf"\W*+(?:{pattern('or', ('en',))}|{pattern('maybe')})", sentence)
        return bool(dates) and (bool(opens) or self._is_bare(sentence))

    def _stated(self, sentence: str, dates: list[date | None]) -> date | None:
        """Return a sentence's one date, unless its other words could change that."""
        if len(set(dates)) != 1:
            return None
        if self._is_bare(sentence):
            return dates[0]
        english = re.search(_ENGLISH, sentence) is not None
        # The words of a language without a table cannot be checked.
        known = english or (self.locale or "en").partition("_")[0] in tables()
        fields = ("negation", "or", "maybe", "if", "until")
        doubt = "|".join(pattern(field, ("en",) if english else None) for field in fields)
        if not known or re.search(rf"[\d?~<>≈]|n't\b|{doubt}", sentence):
            return None
        before, _, after = sentence.partition(_DATE)
        link = f"(?:{pattern('on')}|{pattern('is')})"
        introduced = re.search(rf"(?:\A|{link}|\bbe|:)\W*+\Z", before[-40:])
        return dates[0] if introduced or re.match(rf"[ ']*+{link}", after) else None
