"""Define the answer type for mathematics: find a reply's expression, and group by value."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from functools import partial
from itertools import chain
from types import EllipsisType
from typing import Any

from votive.answers.base import AnswerType, Grouping, Steps
from votive.answers.math import process
from votive.answers.math.notation import Formula, formula, is_formula, spelling
from votive.answers.number import Number
from votive.judging import Compute
from votive.parsing.final_answer import Marked, is_refusal, marked_answers, unmarked_reply
from votive.parsing.local_numbers import NO_VALUE, as_in_sources
from votive.parsing.markup import without_wrappers
from votive.parsing.numerals import states_two
from votive.parsing.refusals import hedges
from votive.parsing.sentences import closing_sentences, sentences
from votive.parsing.units import unit_at
from votive.support.checks import check_number, require_extra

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
