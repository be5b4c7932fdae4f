"""Pick the number that a sentence states as its result, among the others that it mentions."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

from votive.parsing.languages import ALTERED, LETTER, NEGATED, is_english, pattern
from votive.parsing.numerals import Numeral, numerals
from votive.parsing.units import unit_at

_EXPLANATION = r"""(?ix) \b(?:because|since|given\ that)\b
    | (?:,\ |\ \()(?:as|which|where|with|not|i\.e)\b
    | ;(?!\ \W?[\d.,]++\Z) | \ -\ [a-z]{2} | — | \bto\ \w+\ (?:decimal|significant|[ds]\.?[pf]\b)"""
_VERB = r"""(?ix) \b(?:is|are|was|were|be|ha[sd]|have|equals?|totals?|total\ of|to|gets?|got|gives?
    |makes?|made|needs?|holds?|costs?|takes?|took|pays?|paid|spen[dt]s?|earns?|earned|keeps?|leaves
    |contains?|weighs?|saves?|saved|buys?|bought|sells?|sold|receives?|uses?|eats?|travels?)\b:?
    \ (?:(?:about|approximately|roughly|around|exactly|only|just|still|now)\ )?\W{0,3}\Z"""
_PREPOSITION = r"(?i)\b(?:in|for|after|over|per|on|of|from|with|at|by|all|each|every|the|step) \Z"
# Next to these patterns, a number is a bound, is negated or is part of an expression.
_BEFORE = r"""(?ix) (?: [+×÷^√±<>≤≥≠/▲△≧≦⩾⩽] | [\w)]\ ?\*(?!\*) | [\d)]\ ?- | \b[a-z]\ ?- | \d:
    | \\[a-z]++[{\[(]?
    | \b(?:sqrt|log|ln|sin|cos|tan|exp)\(? | \}\{ | root\ of
    | (?:\bnot|n't(?:\ be)?|\bthan|\bat\ least|\bat\ most|\bbetween|\bm(?:in|ax)\.)
    | (?:\A\W*+|\b(?:is|are|was|were)\ )(?:just\ |well\ )?(?:over|under|above|below|up\ to)
    | \b(?:twice|(?:half|multiple|none)\ of(?:\ the)?|divisible\ by) | \d\*\* ) \ ?\Z"""
_AFTER = r"""(?x) \ ?(?: [+×÷^√π±] | \*\ ?[\d(] | -\ ?[\d(\\] | [:/]\ ?[\d(\\√π] | \\[a-z]
    | (?:pi|sqrt|squared|cubed)\b | or\ (?:more|less|fewer)\b | -\ [a-z]\b )
    | [a-fijnp-rw-z]\b | \( | !\S | \??\? | \)\^ | \.\\ | h\d | %\ of\ \W?\d | \ in\ \d{1,3}\W*+\Z
    | \ (?i:(?:degrees\ )?below\ zero|(?:ten|hundred|thousand)ths?\b
        |milli(?:on|ard)|millon|mio\b)
    | \ (?i:(?:(?:divided|multiplied)\ by|(?:raised\ )?to\ the\ power|mod(?:ulo)?|choose)\b
        |(?:over|by)\ \d{1,3}\W*+\Z)"""
# "3 out of 4" is 3 as a count, and may be 0.75 as one of these.
_SHARE = r"(?i)\b(?:probability|chances?|odds|fraction|ratio|proportion)\b"
_ALTERNATIVE_GAP = (
    r"(?i)(?:[^\s\d]++ ?| ){0,4}?(?:\bor|\band|\bto|[,;&-])(?: about| maybe| even)?\W*"
)
_IS_A_NUMBER = r"\b(?:is|are|equals|ha[sd]) \W{0,3}\d"
_FOLLOWS_FROM = r"""(?ix) \b(?:so|thus|hence|therefore|then|total|all|(?:al)?together|sum
    |because|since|as|which|where|when|if|given|giv(?:es|ing)|answer)\b"""
_NOT_KNOWN = (
    r"(?i)\b(?:no|not|never|unknown|unavailable|cut-?off|my (?:training|knowledge))\b|n't\b"
)
_COMPOUND = r" ?(?:(?:hours?|hr?|feet|ft|minutes?|min|years?|dollars?|pounds?|lbs?) )?"


class Stated(NamedTuple):
    """Holds a number, as it is written, and the text on either side of it."""

    value: Fraction
    before: str
    written: str
    after: str


def stated_number(sentence: str, *, marked: bool) -> Stated | None:
    """Return the one number that a sentence states as its result, or None."""
    sentence = re.sub(r"\A\W*+(?:Since|Because)\b[^,]*+, ", "", sentence)
    head = re.split(_EXPLANATION, sentence, maxsplit=1)[0]
    sentence = head if numerals(head) else sentence
    if not marked and numerals(conclusion := sentence.rpartition(", so ")[2]):
        sentence = conclusion
    # An aside in brackets explains the number, unless it offers another.
    aside = re.sub(r"(?<=[\w%°*]) \((?!or\b)[^()]*+\)", "", sentence)
    sentence = aside if numerals(aside) else sentence
    if NEGATED in sentence or ALTERED in sentence:
        return None
    sides = re.split(r"(?<![<>!])=|≈", sentence)
    # "x = 2 or x = 3" is two equations, not a chain. Unmarked, "and" also joins steps.
    joint = r"\b(?:or|and)\b|, " if marked else r"\bor\b"
    if any(re.search(joint, side) for side in sides[1:-1]):
        return None
    # "13 = 6 + 7" states its result first.
    for side in (sides[-1], *(sides[:1] if marked and len(sides) == 2 else ())):
        found = [numeral for numeral in numerals(side) if _is_quantity(side, numeral)]
        leading = marked or len(sides) > 1
        in_digits = [numeral for numeral in found if not numeral.spelled]
        if chosen := _main_numeral(side, found, leading) or _main_numeral(side, in_digits, leading):
            before, after = side[: chosen.start][-30:], side[chosen.end :]
            if after.startswith(" out of ") and is_a_share(sentence):
                return None
            if not _is_altered(before, after):
                if chosen.value is None or _has_alternative(side, chosen):
                    return None
                written = side[chosen.start : chosen.end]
                if not leading and _is_a_topic(side[: chosen.start], written, after):
                    return None
                return Stated(chosen.value, side[: chosen.start], written, after)
    return None


def states_two(text: str, *, marked: bool) -> bool:
    """Check for two results of equal rank, as in "the width is 3 and the length is 8"."""
    # Without a marker, a comma or a full stop more often leads from a step to its result.
    joint = r"\b(?:and|while|whereas)\b" + (r"|[,;] |\. The " if marked else "")
    text = re.sub(r"\([^()]*+\)", "", text)
    found = re.search(rf"{_IS_A_NUMBER}.{{0,40}}?(?:{joint})[^.]{{0,60}}?{_IS_A_NUMBER}", text)
    return found is not None and not re.search(_FOLLOWS_FROM, text[: found.end() + 30])


def _is_altered(before: str, after: str) -> bool:
    """Check if the words around a number negate it, bound it or make it part of an expression."""
    bound = pattern("bound", ("en",))
    return bool(
        re.search(_BEFORE, before)
        or re.match(_AFTER, after)
        or re.search(rf"{bound} \W?\Z", before)
        or re.match(
            rf"%?(?: [a-z]++){{0,2}}? {bound}\W*+\Z|%? (?:minimum|maximum|plus)\W*+\Z", after
        )
    )


def is_a_share(text: str) -> bool:
    """Check if a text speaks of a probability or a fraction."""
    return re.search(_SHARE, text) is not None


def _follows_verb(before: str) -> bool:
    """Check if the text before a number ends with an English verb that states a quantity."""
    return re.search(_VERB, before[-40:]) is not None


def _is_a_topic(before: str, written: str, after: str) -> bool:
    """Check if a year is what a sentence is about, as in "2031 has not happened yet"."""
    if not re.fullmatch(r"(?:19|20)\d\d", written):
        return False
    if _follows_verb(before):
        return re.search(r"(?i)\bmy (?:training|knowledge)", before) is not None
    if re.search(_NOT_KNOWN, before + after):
        return True
    return len(after.split()) > 3 and not re.search(r"(?i)\b(?:in|on|by) \W{0,2}\Z|\d", before)


def _is_quantity(sentence: str, numeral: Numeral) -> bool:
    """Check if a number word is a quantity, unlike the "one" of "no one" or "one of them"."""
    word = sentence[numeral.start : numeral.end].lower()
    if word != "one" and not re.fullmatch(r"a (?:third|fourth|fifth|\w+th)", word):
        return True
    before, after = sentence[: numeral.start], sentence[numeral.end :]
    stated = not re.search(r"\w", before) or _follows_verb(before)
    return bool(stated) and not re.match(r" (?:of|way|can|could|must|should|might|thing)\b", after)


def _main_numeral(sentence: str, found: list[Numeral], leading: bool) -> Numeral | None:
    if len({numeral.value for numeral in found}) <= 1:
        return found[0] if found else None
    before = {numeral: sentence[: numeral.start][-40:] for numeral in found}
    bold = [n for n in found if sentence.count("**", 0, n.start) % 2]
    if len(bold) == 1:
        return bold[0]
    main = [n for n in found if not re.search(_PREPOSITION, before[n])]
    main = [n for n in main if not _is_rate(sentence, n)] or main
    stated = [n for n in found if _follows_verb(before[n])]
    if leading and not re.search(r"\w", before[found[0]]):
        if main == found[:1]:
            return found[0]
        # "7 crates hold 84" is one statement; "5 and the rest is 2" is two.
        if re.search(r"\b(?:and|but|while)\b|, ", sentence[found[0].end : found[-1].start]):
            return None
    if stated:
        return stated[-1]
    # In "Apollo 11 landed in 1969" the year may well be the answer.
    dated = re.search(r"\b[Ii]n (?:1\d|20)\d\d\b", sentence)
    return main[0] if len(main) == 1 and not dated else None


def _is_rate(sentence: str, numeral: Numeral) -> bool:
    return re.match(r"(?: \w+)? (?:per|each|apiece)\b", sentence[numeral.end :]) is not None


def _has_alternative(sentence: str, chosen: Numeral) -> bool:
    """Check for a second number next to it: "12 or 13", "3 to 5", "2 hours 30 minutes"."""
    found = numerals(sentence)
    at = found.index(chosen)
    for other in found[max(0, at - 1) : at + 2]:
        left, right = sorted((chosen, other), key=lambda numeral: numeral.start)
        gap = sentence[left.end : right.start]
        if other.value == chosen.value or (gap.endswith(", ") and _is_rate(sentence, other)):
            continue
        if len(gap) < 60 and (re.fullmatch(_ALTERNATIVE_GAP, gap) or re.fullmatch(_COMPOUND, gap)):
            return True
    return False


_UNTABLED_SCRIPT = r"[\u0370-\u03ff\u0530-\u05ff\u0a00-\u0eff\u1000-\u139f\u1780-\u17ff]{3}"
_ENGLISH_ENDING = r"\b[a-z]{2,}(?:[^isu\W]s|ed|ing|ly|tion|ment)\b"


def has_unknown_words(stated: Stated, languages: tuple[str, ...], reply: str) -> bool:
    """Check a number's sentence. `languages` are the tabled ones that it was found to be in."""
    around = f"{stated.before[-200:]} {stated.after[:200]}"
    if re.search(_UNTABLED_SCRIPT, around):
        return True
    if languages or not (_has_lead(stated) or _has_tail(stated.after)):
        return False
    known = "|".join(pattern(field, ("en",)) for field in ("about", "common", "is", "because"))
    return not (re.search(f"{known}|{_ENGLISH_ENDING}", around) or is_english(reply))


def _has_lead(stated: Stated) -> bool:
    """Check for a word right before the number, such as the Swedish "minst" (at least)."""
    before, is_a_year = stated.before, re.fullmatch(r"(?:1[5-9]|20)\d\d", stated.written)
    word = re.search(rf"{LETTER}+\Z", before.rstrip(" *")[-40:])
    if word is None or _follows_verb(before):
        return False
    # A capital shows a name, a month or a currency, unless it only opens the sentence.
    opens = word[0].istitle() and len(word[0]) > 2 and len(before.split()) == 1 and not is_a_year
    return opens or word[0].islower() or not before.isascii()


def _has_tail(after: str) -> bool:
    """Check for more words after the number than a noun, such as "eller mer" (or more)."""
    tail = re.match(rf"(?: {LETTER}++){{2,}}", after)
    return bool(tail and len(tail[0]) > 6 and tail[0].islower() and unit_at(tail[0][1:])[1] < 2)
