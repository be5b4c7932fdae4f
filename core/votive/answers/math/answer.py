"""Define the answer type for mathematics, and find the expression in a reply."""

from __future__ import annotations

import re
from collections.abc import Hashable
from types import EllipsisType

from votive.answers.base import AnswerType
from votive.answers.grouping import Grouping
from votive.answers.math.grouping import ValueGrouping
from votive.answers.math.notation import is_formula, spelling
from votive.answers.number import Number
from votive.parsing.final_answer import Marked, is_refusal, marked_answers, unmarked_reply
from votive.parsing.markup import closing_sentences, sentences, without_wrappers
from votive.parsing.refusals import hedges
from votive.parsing.stated_numbers import states_two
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

    def __init__(self, *, timeout: float = 5, instruction: str | EllipsisType | None = ...) -> None:
        super().__init__(instruction=instruction)
        self.timeout = check_number("timeout, in seconds,", timeout, least=0.1, most=3600)
        require_extra("math", "Math", "math_verify")

    def _arguments(self) -> list[str]:
        return [] if self.timeout == 5 else [f"timeout={self.timeout:g}"]

    def read(self, text: str) -> str | None:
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

    def key(self, answer: str) -> Hashable:
        return spelling(answer)

    def grouping(self, question: str) -> Grouping[str]:
        return ValueGrouping(self.timeout)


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
    lines = (
        _strip_delimiters(" ".join(line.split())).rstrip(",;")
        for line in _DELIMITED.sub(lambda found: " ".join(found[0].split()), answer.whole).split(
            "\n"
        )
    )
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
    if not _UNSURE.search(_DELIMITED.sub(" ", sentence)):
        candidates = [_COPULA.split(sentence)[-1]]
        if not _COPULA.search(sentence) and (first := _DELIMITED.search(sentence)):
            candidates.append(sentence[first.start() :])
        for candidate in map(_strip_delimiters, candidates):
            if is_formula(candidate):
                return _if_definite(candidate)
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
