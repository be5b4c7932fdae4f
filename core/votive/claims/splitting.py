"""Split a reply into statements: its sentences, list items and table rows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from votive.claims import wording
from votive.claims.citations import CITATION, cited_numbers, without_citations
from votive.claims.passages import terms
from votive.claims.sentences import Span, sentence_spans, trimmed

CODE_BLOCK = re.compile(r"(?ms)^[ \t]*(`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t]*\1|\Z)")
MARKER = re.compile(
    r"[ \t>]*+(?:(?P<heading>#{1,6} )|(?P<item>(?:[-*+–] |[•・]|\(?\d{1,2}[.)] |\d{1,2}[、．）]"
    r"|[a-z]\) )[ \t]*(?:\[[ xX]\] )?))?"
)
"""Matches what stands before the text of a line: a bullet, a number or the mark of a heading."""

# A line that starts in lower case goes on with the one before, unless that one had ended.
_LINE = re.compile(r"(?:[^\n]|(?<![.:!?|\n])\n(?=[ \t]*[a-z][^)]))++")
_RULE = re.compile(r"[ \t|:]*+-[-|: \t\r]*+")
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_.!。]{1,60}\1:?\s*")
_REFERENCE = re.compile(rf"(?:{CITATION}):? ")
_REFERENCES = re.compile(r"(?i)\W*(?:sources?|references?|citations?)\W*")
_REFERENCE_LINE = re.compile(
    rf"(?i)\W*(?:sources?|references?)[*_]*:[*_ ]*(?:{CITATION}|\S+\.\w+\W*\Z)"
)
_GENDERS = {"he": "he", "his": "he", "she": "she", "her": "she"}
_FRAGMENT_TERMS = 3
_LONGEST_QUESTION = 300


@dataclass(frozen=True)
class Statement:
    """A claim before it is scored. `text` stands at `start:end` of the reply."""

    text: str
    start: int
    end: int
    meaning: str
    """The claim as it would read alone: without markup or citations, and with its context."""
    cited: tuple[int, ...] = ()
    antecedent: int | None = None
    """The index of the statement that its opening pronoun refers to."""


def split(reply: str, question: str = "") -> list[Statement]:
    """Return the statements of a markdown reply. `question` is the context of a bare "Yes."."""
    statements = _Statements(reply, question)
    outline, header, in_references = _Outline(), list[str](), False
    lines = list(_lines(reply))
    for (start, end), following in zip(lines, [*lines[1:], (0, 0)], strict=False):
        line, next_line = reply[start:end], reply[slice(*following)]
        marker = MARKER.match(line)
        assert marker is not None
        body = line[marker.end() :]
        if _RULE.fullmatch(line):
            continue
        if "|" in line and "|" in next_line and _RULE.fullmatch(next_line):
            header = _cells(line)
        elif "|" in line and (header or body.startswith("|")):
            for span in trimmed(reply, start, end):
                statements.add(*span, meaning=_row(header, _cells(line)))
        elif not (in_references and (marker["item"] or _REFERENCE.match(body))):
            header, in_references = [], bool(_REFERENCES.fullmatch(body))
            if not _REFERENCE_LINE.match(body):
                _add_line(statements, outline, marker, reply, (start, end), next_line)
    return statements.found


@dataclass
class _Outline:
    """Tracks the lines that the current line stands under, and which give it context."""

    title: str = ""
    lead: str = ""
    """The line, ending in a colon, that opened the current list."""
    parent: str = ""
    """The item that the current items are nested in."""
    parent_indent: int = 0


def _add_line(
    statements: _Statements,
    outline: _Outline,
    marker: re.Match[str],
    reply: str,
    line: Span,
    next_line: str,
) -> None:
    body = marker.string[marker.end() :]
    is_title = bool(marker["heading"] or (_BOLD_LINE.fullmatch(body) and next_line))
    indent = _indent(marker.string)
    if not marker["item"] or indent <= outline.parent_indent:
        outline.parent = ""
    if not marker["item"]:
        outline.lead = ""
    opens_items = bool(marker["item"]) and _is_item(next_line) and _indent(next_line) > indent
    spans = list(sentence_spans(reply, line[0] + marker.end(), line[1]))
    for span in spans:
        words = _plain(reply[slice(*span)])
        is_label = opens_items and len(spans) == 1 and not wording.is_sentence(words)
        leads = span == spans[-1] and bool(next_line) and (is_label or words.endswith((":", "：")))
        says = wording.is_sentence(words) if is_title else wording.has_own_clause(words)
        if not (is_title or leads) or says or _has_figure(words):
            # Under a title, only an item or a line such as "Price: $10" needs its context.
            under_title = not is_title and (marker["item"] or words[-1:].isalnum())
            lead = outline.parent or outline.lead or (outline.title if under_title else "")
            statements.add(*span, lead=lead)
        context = wording.as_lead(words)
        if is_title:
            outline.title = context
        elif leads and marker["item"]:
            outline.parent = ": ".join(filter(None, (outline.parent, context)))
            outline.parent_indent = indent
        elif leads:
            outline.lead = context


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_item(line: str) -> bool:
    marker = MARKER.match(line)
    return bool(marker and marker["item"])


def as_statements(claims: Sequence[str]) -> list[Statement]:
    """Take claims that are already split. Offsets are into the claims joined by spaces."""
    statements, start = _Statements(" ".join(claims), ""), 0
    for claim in claims:
        statements.add(start, start + len(claim), always=True)
        start += len(claim) + 1
    return statements.found


class _Statements:
    """Collects statements in order, and remembers what a pronoun would refer to."""

    def __init__(self, reply: str, question: str) -> None:
        self._reply = reply
        self._question = " ".join(question.split()) if len(question) <= _LONGEST_QUESTION else ""
        self._subject: tuple[int, str] | None = None
        self._name: tuple[int, str] | None = None
        self._gender: str | None = None
        self.found: list[Statement] = []

    def add(
        self, start: int, end: int, *, meaning: str = "", lead: str = "", always: bool = False
    ) -> None:
        text, antecedent = self._reply[start:end], None
        if not meaning:
            meaning = (wording.without_frame if always else wording.stated_part)(_plain(text))
            if not (meaning or always):
                return
            pronoun = wording.opening_pronoun(meaning)
            if not pronoun:
                subject = wording.subject_of(meaning)
                self._subject = (len(self.found), subject) if subject else None
                if subject and wording.is_name(subject):
                    self._name, self._gender = self._subject, None
                meaning = self._in_context(meaning, lead)
            elif known := self._referent(pronoun):
                antecedent, subject = known
                meaning = wording.with_subject(meaning, subject)
        self.found.append(Statement(text, start, end, meaning, cited_numbers(text), antecedent))

    def _referent(self, pronoun: str) -> tuple[int, str] | None:
        if pronoun not in _GENDERS or self._name is None:
            return self._subject
        # After "she" has stood for a name, "he" is someone else.
        self._gender = self._gender or _GENDERS[pronoun]
        return self._name if self._gender == _GENDERS[pronoun] else None

    def _in_context(self, meaning: str, lead: str) -> str:
        """Complete a fragment with the line that leads its list, or else with the question."""
        is_short = len(terms(meaning)) <= _FRAGMENT_TERMS
        if lead and wording.completes(lead, meaning):
            return f"{lead}: {meaning}"
        answers = not self.found or meaning[-1:].isalnum()
        if is_short and answers and self._question.endswith(("?", "？", "؟")):
            stands_alone = wording.is_sentence(meaning) and self._subject is not None
            return meaning if stands_alone else f"{self._question} {meaning}"
        return meaning


def _lines(reply: str) -> Iterator[tuple[int, int]]:
    """Yield the lines that hold text, outside blocks of code."""
    edges = [0, *(edge for block in CODE_BLOCK.finditer(reply) for edge in block.span())]
    for start, end in zip(edges[::2], [*edges[1::2], len(reply)], strict=True):
        yield from (line.span() for line in _LINE.finditer(reply, start, end) if line[0].strip())


def _plain(text: str) -> str:
    text = re.sub(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,500}\)", r"\1", without_citations(text))
    return " ".join(re.sub(r"\*\*|`|(?<!\w)[*_]+(?=\w)|(?<=\S)[*_]+(?!\w)", "", text).split())


def _has_figure(title: str) -> bool:
    """Check if a heading holds a number other than its own, as "A 15% fee" does."""
    own = r"(?i)\A(?:(?:step|part|option|phase) )?\d+[.:)]|\b\d+ (?:\w+ )?(?:steps|points|ways)\b"
    return re.search(r"\d", re.sub(own, "", title)) is not None


def _cells(row: str) -> list[str]:
    return [_plain(cell) for cell in re.split(r"(?<!\\)\|", row.strip().strip("|"))]


def _row(header: Sequence[str], cells: Sequence[str]) -> str:
    names = [*header, *[""] * len(cells)]
    parts = (f"{name}: {c}" if name else c for name, c in zip(names, cells, strict=False) if c)
    return ", ".join(parts) + "."
