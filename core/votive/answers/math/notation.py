"""Rewrite the many notations for a formula as LaTeX that the parser reads correctly.

The parser drops what it does not understand and guesses at the rest: it reads `101_2` as 101, `2 3`
as 5, and `Paris` as a product equal to `Pairs`. Such answers are rewritten here, or are compared by
spelling and never parsed.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from votive.parsing.local_numbers import in_plain_digits
from votive.parsing.markup import normal_forms, without_wrappers
from votive.parsing.text_keys import text_key

_FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|sqrt|pi"
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": "/"}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm ", "∪": r"\cup ", "∈": r"\in "}
    | {"√": r"\sqrt ", "∅": r"\emptyset ", "≈": r"\approx ", "θ": r"\theta ", "°": r"^\circ "}
)
_GROUP = r"\(((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+)\)"
_REWRITES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\\(?:left|right)\b\.?|\\displaystyle|\\!|\\?\$", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"(?<=\d)\{,\}(?=\d)(?!\d{3}(?!\d))|(?<=(?<![\d.,}])0)\{,\}", "."),
    (r"\A(-?0),(?=\d++\Z)", r"\1."),
    (r"\{,\}", ","),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\*\*", "^"),
    (r"<=|\\leq(?:slant)?", r"\\le "),
    (r">=|\\geq(?:slant)?", r"\\ge "),
    (r"(?i) ?(?:\\?%|\bper ?cent\b)", r"\\%"),
    (r"(?i)(?<!\\)\binf(?:inity)?\b", r"\\infty "),
    (rf"(?<![\\A-Za-z])({_FUNCTIONS})(?![A-Za-z])", r"\\\1"),
    *[(rf"(\\sqrt|\^) ?{_GROUP}", r"\1{\2}")] * 3,
    (r"\\log_(\d) ", r"\\log_{\1}"),
    (r"\\sqrt (\d++(?:\.\d++)?)", r"\\sqrt{\1}"),
    (r"\^ ?([-+]?\d++(?:\.\d++)?)", r"^{\1}"),
    (r"(?<![\d.,])(\d{1,3})((?: \d{3})++)(?![\d/])", lambda found: found[0].replace(" ", "")),
    (r"(?<![\w.])(\d++(?:\.\d++)?)[eE]([-+]?\d++)\Z", r"\1\\times 10^{\2}"),
    (r"(?<![\w.^])(\d++) (\d++)/(\d++)", r"(\1+\\frac{\2}{\3})"),
    (r"(?<![\w.^])(\d++) ?\\frac ?(\{\d++\}|\d) ?(\{\d++\}|\d)", r"(\1+\\frac\2\3)"),
    # Left side by side, the 2 and 3 of 2(3) would be added up as a mixed number.
    (r"((?<![\w.^])\d++|\(-?\d++\)) ?(?=\( ?[\d\\]|\\frac|\\binom|(?<=\))\d)", r"\1\\cdot "),
    # Drop a rounded value that follows an exact one. On its own, a rounded value is the answer.
    (r"\A(?:[A-Za-z] ?)?\\approx", ""),
    (r"\A((?:[-+*/^\d (){}]|\\(?:frac|sqrt|pi|cdot))++)\\approx *+-?[\d.]++\Z", r"\1"),
    (r"\s+", " "),
)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_TEXT = r"\\(?:text\w*|mathrm|mbox) ?\{"
_UNIT = re.compile(
    rf"(?<=[\w}})\]!])(?:(?:\s|\\[,;: ]|~)*+{_TEXT}(?P<set>[^{{}}\d]+(?:\^\d)?)\}}"
    r"| (?P<spoken>[A-Za-z]{2,}(?:[ /][A-Za-z]+){0,2}))(?P<power>\^\{?\d\}?|[²³])?\Z"
)
_SHORT_UNITS = r"[cmk]m|[mk]g|m[lL]|ft|in|yd|mi|lb|oz|hr|sq|ms|Hz"
_NOT_A_UNIT = rf"""(?ix) \b(?: or|and|not|to|is|than|plus|minus|over|squared|cubed|root|{_FUNCTIONS}
    | dozens? | (?:ten|hundred|thousand)ths? | (?-i:k) )\b"""
_DEGREES = r"\^ ?\{? ?\\circ ?\}?|\\degree"
_UNIT_NAMES = {
    "centimeter": "cm", "centimetre": "cm", "millimeter": "mm", "millimetre": "mm", "meter": "m",
    "metre": "m", "kilometer": "km", "kilometre": "km", "feet": "ft", "foot": "ft", "inch": "in",
    "inche": "in", "kilogram": "kg", "gram": "g", "second": "s", "sec": "s", "minute": "min",
    "hour": "h", "hr": "h", "deg": "degree",
}  # fmt: skip
_MISREAD = re.compile(
    r"\d\}?\)?_|['\"]|\\prime|\\[lc]?dots|\.\.|\d ?: ?\d\d\b|:.*:|\d \d|\.\d++\.|\\approx|\\p?mod"
    r"|\\(?:sin|cos|tan|cot|sec|csc).*\\circ|\([^()]*\d,\d{3}\b|!!|\^\{?(?:T\b|\\top)"
    r"|\.\d*+ ?\\(?:overline|bar|dot)"
    # The parser takes a decimal comma, and the parts of an answer, for a set in any order.
    r"|\A-?\d++,(?!\d{3}\Z)\d++\Z|\A(?![(\[\]]|\\\{).*;"
)
_COMMAND = re.compile(r"\\(?:begin|end|operatorname)\{\w+\*?\}|\\[A-Za-z]+")


class Formula(NamedTuple):
    latex: str | None
    """None if the answer can be compared by its spelling alone."""
    unit: str | None

    @property
    def decimal(self) -> Fraction | None:
        """Return the value of a plain decimal that is too short to be a rounded one, else None."""
        if re.fullmatch(r"[-+]?(?:\d+(?:\.\d{1,5})?|\.\d{1,5})", self.latex or ""):
            return Fraction(self.latex or "")
        return None

    @property
    def is_cheap(self) -> bool:
        """Check if this is short arithmetic without powers, which is always quick to compare."""
        pattern = r"(?:[-+*/.,\d (){}]|\\(?:frac|sqrt|pi|cdot|times|%)){1,40}"
        return re.fullmatch(pattern, self.latex or "") is not None


def formula(answer: str) -> Formula:
    latex, unit = _normalised(answer)
    words = _has_words(latex) or re.fullmatch(r"[A-Za-z ]{3,}|[A-Z]{2}", latex)
    if words or _MISREAD.search(latex):
        return Formula(None, unit)
    return Formula(latex, unit)


def spelling(answer: str) -> tuple[str, str | None]:
    """Return a key that is equal for answers that differ only in spacing, sizing and fonts."""
    latex, unit = _normalised(answer)
    if _has_words(latex) and not re.search(r"[\\^=+]", latex):
        return text_key(latex), unit
    return re.sub(r"(?<!\d) | (?!\d)", "", latex), unit


def is_formula(text: str) -> bool:
    """Check if `text` is mathematics, with an optional unit and no prose."""
    latex, _ = _normalised(text)
    return bool(latex) and not _has_words(latex)


def _has_words(latex: str) -> bool:
    letters = _COMMAND.sub(" ", latex)
    short = r"(?i:\b(?:is|are|the|not|no|yes|so|we|to|of|it|if|let|for|odd|one|two|six|ten)\b)"
    # Capitals in a row name the points of a figure.
    return re.search(rf"[^\W\d_][^\W\dA-Z_]{{3}}|{short}|[\u3040-\u9fff]", letters) is not None


def _normalised(answer: str) -> tuple[str, str | None]:
    text, unit = _without_unit(" ".join(answer.split()))
    text = without_wrappers(normal_forms(text)).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if degrees := re.fullmatch(rf"([-+\d. ]+?) ?(?:{_DEGREES}) ?", text):
        text, unit = degrees[1], unit or "degree"
    # The parser takes both words for a comma, so they are told apart as units are.
    if re.search(r"[<>]|\\[lg]e\b", text) and (joint := re.search(r"\b(?:and|or)\b", text)):
        unit = joint[0]
    return text, unit


def _without_unit(text: str) -> tuple[str, str | None]:
    found = _UNIT.search(text)
    if found is None or not re.search(r"\d|\\pi", text[: found.start()]):
        return text, None
    value, name = text[: found.start()], (found["set"] or found["spoken"]).strip(" ~.")
    variables = len(name) < 3 and found["spoken"] and not re.fullmatch(_SHORT_UNITS, name)
    constant = name in ("i", "e") or re.search(r"\\(?!pi|circ)[a-z]+\Z", value)
    if variables or constant or re.search(_NOT_A_UNIT, name):
        return text, None
    if in_plain_digits(f"1 {name}", None, ()) != f"1 {name}":
        return text, None  # a scale word of another language
    names = name.lower().split()
    if names and names[0] in _SCALES:
        value = rf"({value})\times 10^{{{_SCALES[names.pop(0)]}}}"
    if names and names[0] in ("percent", "%", r"\%"):
        return value + r"\%", None
    power = "".join(re.findall(r"\d", normal_forms(found["power"] or "")))
    if names and names[0] in ("square", "sq", "cubic"):
        power = "3" if names.pop(0) == "cubic" else "2"
    singular = [word.removesuffix("s") if len(word) > 2 else word for word in names]
    unit = " ".join(_UNIT_NAMES.get(word, word) for word in singular)
    return value, unit.replace("^", "") + power or None
