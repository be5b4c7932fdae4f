"""Define the answer type for a question of yes or no."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import MappingProxyType

from votive.answers.base import AnswerType
from votive.parsing.final_answer import is_refusal, marked_answers, unmarked_reply
from votive.parsing.languages import pattern, tables, yes_or_no
from votive.parsing.markup import normal_forms, plain
from votive.parsing.refusals import hedges, retracts
from votive.parsing.sentences import closing_sentences, sentences

_CLAUSE_END = r"[,.!:;、،।۔—()]| - | (?=(?:because|since|it|they|he|she|there)\b)"
_CONCLUSION = r"""(?ix) \A (?:(?:so|thus|hence|therefore|in\ short|overall)[,:]?\ )?
    (?:(?:the|this|that)\ (?:statement|claim|assertion)\ is
        \ (?=\W*+(?:true|false|(?:in)?correct)))?"""
# A yes that agrees to help, or one that the same sentence limits, answers nothing.
_NOT_A_VERDICT = r"""(?ix) \b(?:let\ me|let's|I\ can\ (?:help|answer|explain)|sometimes|except
    |(?:but|(?:al)?though)\ (?:only|not)|depend\w*|in\ some\ (?:cases|ways)
    |not\ (?:always|necessarily|sure))\b"""
_MAX_LENGTH = 2000


class Boolean(AnswerType[bool]):
    """Reads yes or no, or true or false, in any tabled language. The answer is a `bool`.

    A yes or no with a condition or a doubt, such as "Yes, if it is unused", is unreadable.
    """

    wanted = "Yes or No"
    option_count = 2
    labels = MappingProxyType({"Yes": True, "No": False})

    def gold_texts(self, golds: Sequence[str]) -> Sequence[str]:
        return [{"1": "Yes", "0": "No"}.get(gold, gold) for gold in golds]

    def read(self, text: str) -> bool | None:
        for marked in marked_answers(text, limit=1, is_verdict=_is_verdict):
            said = sentences(marked.whole[:_MAX_LENGTH]) if marked.firm else []
            limited = said[1:] and re.match(r"(?:But )?(?:[Oo]nly if|[Uu]nless) ", said[1])
            return None if limited else _unless_contradicted(said[:1], said)
        reply = unmarked_reply(text)
        closing = closing_sentences(reply)
        opening = sentences(reply[:_MAX_LENGTH])
        if not closing or is_refusal(reply) or retracts(reply):
            return None
        # "Is 7 even? No." answers a question along the way.
        asks = len(closing) > 1 and closing[-2].endswith(("?", "？"))
        return _unless_contradicted([*opening[:1], *([] if asks else closing[-1:])], opening)


def _is_verdict(text: str) -> bool:
    return yes_or_no(_clauses(text[:_MAX_LENGTH])[0]) is not None


def _unless_contradicted(places: Sequence[str], said: Sequence[str]) -> bool | None:
    """Return the verdict given in one of `places`, unless any sentence gives the opposite."""
    verdicts = {_verdict(sentence) for sentence in places} - {None}
    others = {yes_or_no(clause) for sentence in said for clause in _clauses(sentence)} - {None}
    return verdicts.pop() if len(verdicts) == 1 and others <= verdicts else None


def _clauses(sentence: str) -> list[str]:
    bare = re.sub(_CONCLUSION, "", plain(normal_forms(sentence)).lstrip("¡([ "))
    return [plain(clause) for clause in re.split(_CLAUSE_END, bare.rstrip("]"))]


def _verdict(sentence: str) -> bool | None:
    head, *rest = _clauses(sentence)
    verdict, reason = yes_or_no(head), ", ".join(rest)
    if verdict is None or not reason.strip(", "):
        return verdict
    if sentence.endswith(("?", "？")) or hedges(sentence) or re.search(_NOT_A_VERDICT, reason):
        return None
    # "Yes, it is false" agrees with a denial, so it could stand for either value.
    repeated = re.fullmatch(r"\W*+(?:it|that|this)(?: is|'s) (\w++)\W*+", reason)
    if repeated and yes_or_no(repeated[1]) is (not verdict):
        return None
    # The word for yes or no shows the language, whose own words are then looked for.
    field = "yes" if verdict else "no"
    languages = tuple(code for code in tables() if re.match(pattern(field, (code,)), head))
    doubt = "|".join(pattern(name, languages) for name in ("if", "maybe"))
    limit = "|".join(pattern(name, languages) for name in ("partly", "or"))
    limited = re.search(doubt, reason) or re.match(rf"\W*+(?:{limit})", reason)
    return None if limited else verdict
