"""Define the answer type for mathematics: find a reply's expression, and group by value.

The parser drops what it does not understand and guesses at the rest: it reads `101_2` as 101, `2 3`
as 5, and `Paris` as a product equal to `Pairs`. Such answers are first rewritten as LaTeX that it
reads correctly, or are compared by spelling and never parsed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from fractions import Fraction
from functools import partial
from itertools import chain
from types import EllipsisType
from typing import Any, NamedTuple

from votive.answers.base import AnswerType, Grouping, Steps
from votive.answers.math import process
from votive.answers.number import Number
from votive.judging import Compute
from votive.parsing.final_answer import Marked, is_refusal, marked_answers, unmarked_reply
from votive.parsing.local_numbers import NO_VALUE, as_in_sources, in_plain_digits
from votive.parsing.markup import normal_forms, without_wrappers
from votive.parsing.numerals import states_two
from votive.parsing.refusals import hedges
from votive.parsing.sentences import closing_sentences, sentences
from votive.parsing.text_keys import text_key
from votive.parsing.units import unit_at
from votive.support.checks import check_number, require_extra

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
    return Formula(None if words or _MISREAD.search(latex) else latex, unit)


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


_MAX_CHARACTERS = 1000
_DELIMITED = re.compile(
    r"(?s)\$\$(.+?)\$\$|(?<!\\)\$((?:\\.|[^$\\])+)\$(?!\d)|(?<!\\)\\\((.+?)\\\)|(?<!\\)\\\[(.+?)\\\]"
)
_EXPLANATION = re.compile(
    r"(?i),? \(?(?:because|since|which|where|when|i\.e)\b| \([a-z]{3,} [^()]*\)"
)
_COPULA = re.compile(r"(?i)\b(?:is|are|be|equals|equal to|get|gives|obtain|simplifies to)\b:? ")
_UNSURE = re.compile(r"(?i)\b(?:not|might|could|may|either|if|than|least|most|between)\b|n't\b|\?")
_UNFINISHED = re.compile(r"[-+*/^=,:(\[{\\]\Z")


class Math(AnswerType[str]):
    """Reads an expression, equation, set or matrix, in LaTeX or plain text. Needs `votive[math]`.

    The answer is the expression as the model wrote it. Those of equal value are one candidate.
    `timeout` limits the seconds that one question spends on expressions that are slow to compare.
    """

    wanted = r"the result alone, in \boxed{}"
    _language_sources: tuple[str, ...] = ()

    def __init__(self, *, timeout: float = 5, instruction: str | EllipsisType | None = ...) -> None:
        super().__init__(instruction=instruction)
        self.timeout = check_number("timeout, in seconds,", timeout, least=0.1, most=3600)
        require_extra("math", "Math", "math_verify")

    def _arguments(self) -> list[str]:
        return [] if self.timeout == 5 else [f"timeout={self.timeout:g}"]

    def read(self, text: str) -> str | None:
        expression = _read(text)
        if expression is None:
            return None
        written = re.sub(r"(?<=\d)\{([.,])\}(?=\d)", r"\1", expression)
        settled = as_in_sources(written, self._language_sources)
        # In brackets, the comma of [1,100] may part two numbers.
        is_pair = re.search(r"(?:[(\[\]]|\\\{).*\d,\d{3}", written)
        if settled == written or (is_pair and "." not in written):
            return expression
        # A fourth decimal of 0 is only how `as_in_sources` marks a decimal point.
        return None if is_pair or NO_VALUE in settled else re.sub(r"(\.\d{3})0\b", r"\1", settled)

    def key(self, answer: str) -> Hashable:
        return spelling(answer)

    def grouping(self, question: str) -> Grouping[str]:
        return _ValueGrouping(self.timeout)


def _read(text: str) -> str | None:
    marked = marked_answers(text)
    for answer in marked:
        if not answer.firm or len(answer.whole) > _MAX_CHARACTERS:
            return None
        found = _read_marked(answer)
        # "The answer is in lowest terms" remarks on an earlier answer and does not replace it.
        remark = found and answer.marker == "phrase" and not is_formula(found)
        if not remark or answer is marked[-1]:
            return found
    return _read_unmarked(unmarked_reply(text))


def _read_marked(answer: Marked) -> str | None:
    if parts := _parts(answer):
        return "; ".join(parts)
    words = " ".join(answer.text.split())
    if answer.marker != "boxed":
        if _states_two(words, marked=True):
            return _if_definite(_strip_delimiters(words))
        words = _EXPLANATION.split(_first_sentence(words), maxsplit=1)[0]
    whole = _strip_delimiters(words)
    if answer.marker == "boxed" or is_formula(whole):
        return _if_definite(whole)
    if re.search(r"[\d$\\]", without_wrappers(whole)):
        return _stated_expression(words)
    return _if_definite(whole)


def _parts(answer: Marked) -> list[str]:
    """Return the lines of an answer that has mathematics on several, or nothing."""
    is_list = re.match(r"(?:\d[.)]|[-*•]) .*\n", answer.text)
    is_block = answer.marker == "tag" and not re.search(r"\\begin|\\\\", answer.text)
    if not (answer.more or is_list or is_block) or answer.text.rstrip("*_").endswith(":"):
        return []
    text = _DELIMITED.sub(lambda found: " ".join(found[0].split()), answer.whole)
    lines = (_strip_delimiters(" ".join(line.split())).rstrip(",;") for line in text.split("\n"))
    parts = [line for line in lines if re.search(r"[\d=\\]", line)]
    return parts if len(parts) > 1 else []


def _states_two(text: str, *, marked: bool) -> bool:
    return states_two(_DELIMITED.sub("0", text), marked=marked)


def _read_unmarked(reply: str) -> str | None:
    """Read a reply that is only an expression, or whose last sentence states one."""
    if is_refusal(reply):
        return None
    if len(reply) <= _MAX_CHARACTERS:
        whole = _strip_delimiters(" ".join(reply.split()))
        one_line = "\n" not in reply or _DELIMITED.fullmatch(reply) or reply.startswith(r"\begin")
        if one_line and (is_formula(whole) or re.fullmatch(r"\w+|\\text\w*\{[^{}]*\}", whole)):
            return _if_definite(whole)
    # A displayed formula stands on lines of its own, but belongs to the sentence before it.
    tail = re.sub(r"\s*(\\\[|\\\]|\$\$)\s*?(\n|\Z)", r" \1 ", reply[-_MAX_CHARACTERS:].strip())
    last = "".join(closing_sentences(tail)[-1:])
    if hedges(last) or re.match(r"(?i)\W*+(?:step \d|\d+[.)] |first|next|let\b|suppose)", last):
        return None
    return None if _states_two(last, marked=False) else _stated_expression(last)


def _stated_expression(sentence: str) -> str | None:
    """Return the expression at the end of a sentence of prose, or None."""
    stated = _strip_delimiters(_COPULA.split(sentence)[-1])
    if not _UNSURE.search(_DELIMITED.sub(" ", sentence)) and is_formula(stated):
        return _if_definite(stated)
    number = Number().read(sentence)
    if number is None:
        return None
    after = sentence.rpartition(f"{number} ")[2] if f"{number} " in sentence else ""
    return f"{number} {after[: unit_at(after)[1]]}".strip()


def _first_sentence(words: str) -> str:
    """Return the first sentence. A factorial or a full stop inside a formula does not end it."""
    masked = _DELIMITED.sub(lambda formula: "0" * len(formula[0]), words).replace("!", "0")
    first = next(iter(sentences(masked)), masked)
    return words[: masked.index(first) + len(first)]


def _strip_delimiters(words: str) -> str:
    """Strip maths delimiters, emphasis and the final full stop."""
    words = _DELIMITED.sub(lambda formula: formula[formula.lastindex or 0].strip(), words)
    words = (
        re.sub(r"(?<![\w)}])\*\*(?=\S)(.+?)\*\*(?![\w(])", r"\1", words).replace("`", "").strip()
    )
    words = re.sub(r"(?<!\.)(?<!\\right)\.\Z", "", words).strip()
    return re.sub(r"\A(?:\*\*|[*_\"])(.+?)(?:\*\*|[*_\"])\Z", r"\1", words)


def _if_definite(expression: str) -> str | None:
    """Return `expression`, or None if it is empty, unfinished or a choice such as "3 or 4".

    "x = 3 or 4" is a set of solutions, so it is kept.
    """
    text = without_wrappers(expression).strip()
    braces = re.sub(r"\\.", "", text)
    if not re.search(r"[^\W_]|[∞∅]", text) or braces.count("{") != braces.count("}"):
        return None
    if _UNFINISHED.search(text) or text.endswith("?"):
        return None
    relation = re.search(r"[=<>≤≥]|\\(?:[lg]eq?|in)\b", text)
    return None if re.search(r"\bor\b", text) and not relation else expression


# Comparisons faster than this do not count towards the timeout, however many there are.
_FREE_SECONDS = 0.5


class _ValueGrouping(Grouping[Any]):
    """Puts an answer in the first class in which it equals every member.

    One member is not enough, as equality here is not transitive: 3 equals both x = 3 and y = 3.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__(spelling)
        self._timeout = self._seconds_left = timeout
        self._worker_usable = True

    def _classify(self, fresh: Mapping[Hashable, str]) -> Steps[None]:
        for key, answer in fresh.items():
            new = formula(answer)
            equal = yield from self._equal_to(new)
            self._join(key, new, self._agreeing(equal.__contains__))

    def _equal_to(self, new: Formula) -> Steps[set[Formula]]:
        equal, undecided = set(), []
        for other in chain.from_iterable(self._members):
            if not (new.latex and other.latex) or len({new.unit, other.unit} - {None}) > 1:
                continue
            if other.latex != new.latex and None in (new.decimal, other.decimal):
                undecided.append(other)
            elif other.decimal == new.decimal:
                equal.add(other)
        if self._seconds_left > 0:
            equal |= yield from self._compare_in_worker(new, undecided, self._seconds_left)
        # Once the time is spent, nothing that could hang is tried again.
        if self._seconds_left <= 0 and new.is_cheap:
            cheap = [other for other in undecided if other.is_cheap]
            equal |= yield from self._compare_in_worker(new, cheap, max(self._timeout, 5))
        return equal

    def _compare_in_worker(
        self, new: Formula, others: list[Formula], seconds: float
    ) -> Steps[set[Formula]]:
        if not others or not self._worker_usable:
            return set()
        latexes = [other.latex or "" for other in others]
        report = yield Compute(partial(process.compare, new.latex or "", latexes, seconds))
        if not isinstance(report, process.Report):
            self._worker_usable = False
            self._warn("math_failed", report or "The comparison did not finish in time")
            return set()
        if report.equal is None:
            self._worker_usable = self._seconds_left > 0
            self._seconds_left = 0
        elif report.seconds > _FREE_SECONDS:
            self._seconds_left -= report.seconds
        if self._seconds_left <= 0:
            self._warn("math_timeout", f"Comparing the answers took over {self._timeout:g} seconds")
        if report.too_large:
            self._warn("math_too_large", "An answer was too large to evaluate")
        return {others[at] for at in report.equal or ()}

    def _warn(self, code: str, what: str) -> None:
        super()._warn(code, f"{what}, so equal answers may have been counted apart.")
