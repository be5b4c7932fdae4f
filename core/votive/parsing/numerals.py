"""Parse a sentence's numbers, in digits, words or LaTeX, and pick the one that is its result."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from votive.parsing.languages import ALTERED, LETTER, NEGATED, is_english, pattern
from votive.parsing.markup import normal_forms, without_citation, without_html, without_wrappers
from votive.parsing.units import unit_at


class Numeral(NamedTuple):
    value: Fraction | None
    """None for what looks like a number and is not one: 1.2.3, 5/0, 1e9999."""
    start: int
    end: int
    spelled: bool


_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
RANKS = {word: rank for rank, word in enumerate(_ORDINALS.split(), 1)}
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6}
SCALES |= {"crore": 10**7, "billion": 10**9, "trillion": 10**12, "quadrillion": 10**15}
_SUFFIXES = {"k": 10**3, "b": 10**9, "bn": 10**9, "t": 10**12, "tn": 10**12}
_SUFFIXES |= dict.fromkeys(("m", "mm", "mn", "mil"), 10**6)
_SUFFIXES |= {"千": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6}
_PARTS |= {"seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10, "hundredth": 100}

_WORD, _SCALE, _PART = (f"(?:{'|'.join(names)})" for names in (_WORDS, SCALES, _PARTS))
_DIGITS = r"(?:\d{1,3}(?:[ '_]\d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,]\d++)*+|\.\d++)"
# Checking the first three letters spares most words the long lists.
_OPENINGS = (*_WORDS, "minus", "negative", "half", "usd", "eur", "gbp")
_STARTS = "".join(f"[{''.join(sorted({word[at] for word in _OPENINGS}))}]" for at in range(3))
_NUMERAL = rf"""(?x) (?<![A-Za-z\d_^.]) (?=[-$€£¥₹.\d]|(?ai:{_STARTS}|an?\ )|Rs)
    (?P<sign> (?<![)%]) - | (?i:minus|negative)\  )?
    (?P<currency> (?:[$€£¥₹]|USD|EUR|GBP|Rs\.?)\ ? )? (?P<late_sign> - )?
    (?: (?: (?P<whole>\d++) \ (?:and\ )? (?=\d++/\d) )? (?P<digits>{_DIGITS})
        (?: \ ?/\ ? (?P<below>-?{_DIGITS})
          | [eE] (?P<e>[-+]?\d++)
          | \ ?[x×*·]\ ?10\^ \(? (?P<ten>[-+]?\d++) \)?
          | \^ \(? (?P<power>[-+]?\d++(?![.^/]\d)) \)? )?
        (?P<suffix> (?(currency) (?:\ ?(?:[KMB]|[bBmt]n|MM|mil)|[kmbT]) | (?:[kKMmB]|\ ?[bm]n) )\b
          | [千万亿億] )?
      | (?P<words> (?ai: (?:{_WORD}|an?(?=\ (?:{_SCALE}|{_PART})\b)|half(?=\ an?\ {_SCALE})
                |\Ahalf(?=\W*+\Z))\b
            (?:[ -](?:{_WORD}|{_SCALE}|point(?=\ {_WORD}))\b
              | (?:(?<=hundred)|(?<=thousand)|(?<=illion)),?(?:\ and)?\ {_WORD}\b){{0,30}}+
            (?:[ -]{_PART}s?\b)? ) ) )
    (?P<half> (?<!dozen)(?<!hundred)(?<!thousand)(?<!illion) \ and\ a\ half\b )?
    (?P<scales> (?ai:[ -](?:a\ )?{_SCALE}s?\b){{0,3}} )"""
_MAX_DIGITS = 300
_MAX_BITS = (10**_MAX_DIGITS).bit_length()


_LATEX = (
    (r"<<[^<>=]{0,80}=[^<>]{0,40}>>", ""),  # a calculator's working
    (r"(?<!\w)_++|_++(?!\w)|<<|>>", ""),
    (r"\A(?:\+|(-)) ?(?=\$?\d)", r"\1"),
    (r"(?<=[\[(])(-?\d++),(?=-?\d\d?[\])])", r"\1, "),  # a pair, not a decimal comma
    (r"\\mu\b ?", "µ"),
    (r"\{([,.])\}", r"\1"),
    (r"\\!|\\left|\\right|\\displaystyle|\\[()\[\]]|`", ""),
    (r"\\[,;: ]|\\q?quad|~(?=\D)", " "),
    (r"\^ ?\{? ?\\circ ?\}?|\\degree", "°"),
    (r"(?<!\\)\$(?=\d)([^$]{1,200}+)(?<=[^\s\\])\$(?!\d)", r"\1"),  # maths, not dollars
    (r"\\([$%])", r"\1"),
    (r"\\times|\\cdot", "×"),
    (r"\\approx", "≈"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),  # a mixed number
    (r"\\[dtc]?frac ?(?:\{ ?(-?[\d.,]+) ?\}|(\d)) ?(?:\{ ?(-?[\d.,]+) ?\}|(\d))", r"\1\2/\3\4"),
    (r"\^\{ ?([-+]?\d+) ?\}", r"^\1"),
    (r"\$(?! ?-?\.?\d)|(?<=[\d=])\$", ""),
    (r"[ \t]+", " "),
)


def without_latex(text: str) -> str:
    """Rewrite the LaTeX numbers in `text` in plain characters."""
    text = without_citation(without_html(without_wrappers(normal_forms(text))))
    for latex, replacement in _LATEX:
        text = re.sub(latex, replacement, text)
    return text


def numerals(text: str) -> list[Numeral]:
    """Find the numbers in plain `text`, skipping digits in a name (H2O) or a unit (m^2)."""
    has_power = "^" in text
    return [
        Numeral(_value(match), *match.span(), match["words"] is not None)
        for match in re.finditer(_NUMERAL, text)
        if not (has_power and text.endswith(("^-", "^("), 0, match.start()))
    ]


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > _MAX_DIGITS:
        return None
    if (digits := match[0].lstrip("$")).isdecimal():  # the usual case
        return parse_decimal(digits)
    try:
        value = _parse_words(match["words"].lower()) if match["words"] else _parse_digits(match)
    except (ValueError, ZeroDivisionError):
        return None
    if match["half"]:
        value += Fraction(1, 2)
    for scale in re.findall(_SCALE, match["scales"].lower()) if match["scales"] else ():
        value *= SCALES[scale]
    if match["suffix"]:
        if (multiple := _suffix_multiplier(match)) is None:
            return None
        value *= multiple
    if abs(value.numerator.bit_length() - value.denominator.bit_length()) > _MAX_BITS:
        return None
    return -value if match["sign"] or match["late_sign"] else value


def _suffix_multiplier(match: re.Match[str]) -> int | None:
    """Return the multiplier for a suffix such as "k", or None if it could also be a unit."""
    suffix, following = match["suffix"].strip(), match.string[match.end() : match.end() + 20]
    counted = suffix.isupper() and re.match(r" (?:[a-z]{2,}s|people)\b", following)
    if match["currency"] or counted or suffix not in ("m", "K", "M", "B"):
        return _SUFFIXES[suffix.lower()]
    # 5m is metres, 300K kelvin and 2M HCl molar, but 2M alone may be millions.
    return 1 if suffix in "mK" or re.match(r" (?:[A-Z]|solution)", following) else None


def _parse_digits(match: re.Match[str]) -> Fraction:
    value = parse_decimal(match["digits"])
    if match["below"]:
        return int(match["whole"] or 0) + value / parse_decimal(match["below"])
    if not (written := match["e"] or match["ten"] or match["power"]):
        return value
    exponent = int(written)
    if abs(exponent) > _MAX_DIGITS:
        raise ValueError(exponent)
    return value**exponent if match["power"] else value * Fraction(10) ** exponent


@lru_cache(maxsize=1024)  # replies repeat their numbers, and a Fraction is slow to build
def parse_decimal(digits: str) -> Fraction:
    """Parse digits with separators.

    A comma separates thousands where it can (1,234 and 1,23,456); otherwise it is a decimal point.
    """
    if digits.isdecimal():
        return Fraction(int(digits))
    digits = re.sub(r"[ '_]", "", digits)
    if re.fullmatch(r"-?(?!0)\d{1,3}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?", digits):
        return Fraction(digits.replace(",", ""))
    if re.fullmatch(r"-?\d{1,3}(?:(?:\.\d{3})+,\d+|(?:\.\d{3}){2,})", digits):
        digits = digits.replace(".", "")
    return Fraction(digits.replace(",", "."))


def _parse_words(words: str) -> Fraction:
    total, group = Fraction(0), Fraction(0)
    for word in re.findall(r"\w+", words):
        if word in _WORDS:
            # "twenty one" adds up; "one two" and "nineteen eighty" do not.
            if group % (10 if _WORDS[word] < 10 else 100) or 10 <= group % 100 < 20:
                raise ValueError(words)
            group += _WORDS[word]
        elif word in ("a", "an") or word == words == "half":
            group = Fraction(1, 2 if word == "half" else 1)
        elif word in ("hundred", "dozen"):
            group *= SCALES[word]
        elif word in SCALES and not 0 < total < SCALES[word]:
            total, group = total + group * SCALES[word], Fraction(0)
        elif word.removesuffix("s") in _PARTS and 0 < group < 20:
            group /= _PARTS[word.removesuffix("s")]
        elif word != "and":  # as in "twenty-fifth", "two thousand million" and "one point five"
            raise ValueError(words)
    return total + group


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
    | -(?:first|second)\b | \ and\ (?:first|second|third|[a-z]++(?<=th))\W*+\Z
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
    """Check if a year may be what a sentence is about, as in "2031 has not happened yet"."""
    if not re.fullmatch(r"(?:19|20)\d\d", written):
        return False
    is_placed = _follows_verb(before) or re.search(r"(?i)\b(?:in|on|by) \W{0,2}\Z|\d", before)
    return bool(re.search(_NOT_KNOWN, before + after)) or (len(after.split()) > 3 and not is_placed)


def _is_quantity(sentence: str, numeral: Numeral) -> bool:
    """Check if a number word is a quantity, unlike the "one" of "no one" or "one of them"."""
    word = sentence[numeral.start : numeral.end].lower()
    if not re.fullmatch(r"one|a (?:third|\w+th)", word):
        return True
    before, after = sentence[: numeral.start], sentence[numeral.end :]
    stated = not re.search(r"\w", before) or _follows_verb(before)
    return stated and not re.match(r" (?:of|way|can|could|must|should|might|thing)\b", after)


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
    # A word before it may be the Swedish "minst" (at least), unless it is like CHF or Rp.
    lead = re.search(rf"{LETTER}\Z(?<![A-Z])(?<![A-Z][a-z])", stated.before.rstrip(" *")[-40:])
    # More words after it than a noun may be "eller mer" (or more).
    words = re.match(rf"(?: {LETTER}++){{2,}}", stated.after)
    tail = words and len(words[0]) > 6 and words[0].islower() and unit_at(words[0][1:])[1] < 2
    if languages or not (tail or (lead and not _follows_verb(stated.before))):
        return False
    known = "|".join(pattern(field, ("en",)) for field in ("about", "common", "is", "because"))
    return not (re.search(f"{known}|{_ENGLISH_ENDING}", around) or is_english(reply))
