"""Read answers that are a single number."""

from __future__ import annotations

import re
from collections.abc import Hashable
from fractions import Fraction

from votive.answers.base import AnswerType
from votive.parsing.final_answer import FIGURE, is_refusal, marked_answers
from votive.parsing.markup import closing_sentences, sentences
from votive.parsing.numerals import Numeral, numerals, without_latex
from votive.parsing.refusals import hedges, is_open_ended, refuses, retracts
from votive.parsing.thinking import visible

_EXPLANATION = r"""(?ix) \b(?:because|since|given\ that)\b
    | (?:,\ |\ \()(?:as|which|where|with|not|i\.e)\b
    | ;(?!\ \W?[\d.,]++\Z) | \ -\ [a-z]{2} | — | \bto\ \w+\ (?:decimal|significant|[ds]\.?[pf]\b)"""
_CLOSING_NOTE = r"(?i)\W*+(?:(?:to |double-)?check|(?:to )?verif\w+|note|confidence)\b"
_VERB = r"""(?ix) \b(?:is|are|was|were|be|ha[sd]|have|equals?|totals?|total\ of|to|gets?|got|gives?
    |makes?|made|needs?|holds?|costs?|takes?|took|pays?|paid|spen[dt]s?|earns?|earned|keeps?|leaves
    |contains?|weighs?|saves?|saved|buys?|bought|sells?|sold|receives?|uses?|eats?|travels?)\b:?
    \ (?:(?:about|approximately|roughly|around|exactly|only|just|still|now)\ )?\W{0,3}\Z"""
_PREPOSITION = r"(?i)\b(?:in|for|after|over|per|on|of|from|with|at|by|all|each|every|the|step) \Z"
# Next to these patterns, a number is a bound, is negated or is part of an expression.
_BEFORE = r"""(?ix) (?: [+×÷^√±<>≤≥≠/] | [\w)]\ ?\*(?!\*) | [\d)]\ ?- | \b[a-z]\ ?- | \d:
    | \\[a-z]++[{\[(]?
    | \b(?:sqrt|log|ln|sin|cos|tan|exp)\(? | \}\{ | root\ of
    | (?:\bnot|n't(?:\ be)?|\bthan|\bat\ least|\bat\ most|\bbetween)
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
_A_STEP = r"(?i)\W*+(?:(?:step )?\d+[.):] |(?:first|next|let|if|please)\b)"
_ALTERNATIVE_GAP = (
    r"(?i)(?:[^\s\d]++ ?| ){0,4}?(?:\bor|\band|\bto|[,;&-])(?: about| maybe| even)?\W*"
)
_COMPOUND = r" ?(?:(?:hours?|hr?|feet|ft|minutes?|min|years?|dollars?|pounds?|lbs?) )?"


class Number(AnswerType[int | float]):
    """Reads one number, as an int if it is whole and as a float otherwise.

    It reads separators, currencies, fractions, exponents, number words and LaTeX. Units and a
    percent sign are dropped, not converted. An expression, a range or two numbers are unreadable.
    """

    wanted = "the number alone"

    def read(self, text: str) -> int | float | None:
        value = _find(text)
        if value is None:
            return None
        return int(value) if value.denominator == 1 else float(value)

    def key(self, answer: int | float) -> Hashable:
        # Twelve digits absorb float error (0.1 + 0.2) but keep deliberately rounded values apart.
        if isinstance(answer, float) and not answer.is_integer():
            return float(f"{answer:.12g}") if abs(answer) < 1e6 else answer
        return answer


def _find(text: str) -> Fraction | None:
    marked = marked_answers(text)
    for answer in marked:
        if not answer.firm:
            return None
        if re.fullmatch(r"-?[0-9]{1,15}", answer.text):
            return Fraction(int(answer.text))
        # A bare number with an optional unit can skip the sentence analysis below.
        figure = re.fullmatch(FIGURE, answer.text)
        if figure and len(found := numerals(figure[1])) == 1:
            return None if re.match(_AFTER, figure[1][found[0].end :]) else found[0].value
        if re.match(r"\d[.)] .*\n\d[.)] ", answer.text):  # a list of answers
            return None
        words = without_latex(answer.text[:1000].replace("\n", " "))
        first = next(iter(sentences(words)), "")
        # "The answer is in dollars" remarks on an earlier answer and does not replace it.
        if answer.marker != "phrase" or numerals(first):
            alternative = re.match(r"\W*+Or\b", words[len(first) :])
            return None if alternative else _stated_number(first, marked=True)
    return None if marked else _read_unmarked(visible(text))


def _read_unmarked(reply: str) -> Fraction | None:
    """Read a number that is alone on the first line, or else stated in the last sentence."""
    closing = closing_sentences(reply)
    if not closing or is_refusal(reply) or refuses("".join(closing[-2:-1])):
        return None
    while len(closing) > 1 and re.match(_CLOSING_NOTE, closing[-1]):
        closing.pop()
    opening = without_latex(reply[:200].partition("\n")[0]).strip("* .")
    found = numerals(opening)
    if len(closing) > 1 and found and (found[0].start, found[0].end) == (0, len(opening)):
        listed = re.fullmatch(r"[\W\d]+", closing[-1])
        return None if listed or retracts(reply) else found[0].value
    last = without_latex(closing[-1])
    if hedges(last) or is_open_ended(last) or (re.match(_A_STEP, last) and "=" not in last):
        return None
    return _stated_number(last, marked=False)


def _stated_number(sentence: str, *, marked: bool) -> Fraction | None:
    """Return the one number that a sentence states as its result, or None."""
    sentence = re.sub(r"\A\W*+(?:Since|Because)\b[^,]*+, ", "", sentence)
    head = re.split(_EXPLANATION, sentence, maxsplit=1)[0]
    sentence = head if numerals(head) else sentence
    # An aside in brackets explains the number, unless it offers another.
    aside = re.sub(r"(?<=[\w%°*]) \((?!or\b)[^()]*+\)", "", sentence)
    sentence = aside if numerals(aside) else sentence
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
            if after.startswith(" out of ") and re.search(_SHARE, sentence):
                return None
            if not re.search(_BEFORE, before) and not re.match(_AFTER, after):
                return None if _has_alternative(side, chosen) else chosen.value
    return None


def _is_quantity(sentence: str, numeral: Numeral) -> bool:
    """Check if a number word is a quantity, unlike the "one" of "no one" or "one of them"."""
    word = sentence[numeral.start : numeral.end].lower()
    if word != "one" and not re.fullmatch(r"a (?:third|fourth|fifth|\w+th)", word):
        return True
    before, after = sentence[: numeral.start], sentence[numeral.end :]
    stated = not re.search(r"\w", before) or re.search(_VERB, before[-40:])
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
    stated = [n for n in found if re.search(_VERB, before[n])]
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
