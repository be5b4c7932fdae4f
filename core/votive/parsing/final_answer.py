"""Find the final answer in a reply, in the same way for every answer type.

Reasoning blocks are left out, and the last explicit marker wins. An answer type turns the marked
words into its value, and looks at the rest of the reply only when there is no marker.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from votive.parsing.answer_extent import continuation, joined_boxes, own_turn
from votive.parsing.markers import ENCLOSING, Span, around_answer_line, line_before, spans, verdicts
from votive.parsing.refusals import declines, hedges, refuses, retracts
from votive.parsing.sentences import closing_sentences, sentences
from votive.parsing.thinking import visible

_DOUBTED = r"""(?ix) (?:\b(?:maybe|perhaps|possibly|doubt|thought|at\ first(?:\ glance|\ sight)?)
    | (?:n['’o]t|\b(?:might|may|many|some|people|tempting\ to))\ (?:think|believe|say|mean|assume))
    (?:\ that)?,?\ (?:\w+\ ){1,3}\Z"""
_PLACEHOLDER = r"""(?ix) \W* (?: the\ answer\ in\ a\ few\ words | the\ number\ alone
    | [<\[{(] (?:(?:your|the|final|short|insert)[ _])* (?:answer|letter|number) (?:\ here)? [>\]})]
    ) \W*"""
_NOTHING = r"(?i)\W*+(?:none|null|nil|nothing)?\W*+"
# Matches the start of a hypothetical sentence ("If you meant ..."), up to its verb.
_ANOTHER_CASE = r"""(?ix) (?:\A|[.!?\n]) [^\w\n]{0,6} (?:note\b\W{0,4}(?:that\ )?)?
    (?: (?:if|had|unless|otherwise|in\ case)\b [^.!?\n]*+
      | (?:for|with|without)\b (?=[^.!?\n]*\bwould\ be) [^.!?\n]*+ ) \Z"""
# Most replies end with a number and an optional unit, which need no check for hedging.
FIGURE = r"""(?x) \*{0,2} ( -?[$€£]? [0-9][0-9,.]{0,30}? (?:/[0-9]{1,15})?
    (?:%|\ ?[A-Za-z]{1,20}(?:/[a-z]{1,9})?)? ) \.?\*{0,2}\.?"""


class Marked(NamedTuple):
    """Holds the text after or inside an answer marker, with its markdown and LaTeX."""

    text: str
    marker: str
    """One of label, phrase, boxed, hashes, tag, json and verdict."""
    firm: bool
    """False if the words are missing, tentative, a refusal or taken back."""
    withdrawn: bool
    """True if the surrounding text doubts or retracts the answer."""
    complete: bool
    """True if the following text shows that the answer ended. A cut-off reply needs this."""
    end: int
    """The index in `visible(text)` at which `text` ends."""
    more: str = ""
    """The further lines of an answer that has several, from the line end that follows `text`."""
    unsure: bool = False
    """True if it is not firm only because its words look like a refusal or a hedge."""

    @property
    def whole(self) -> str:
        """Return the answer with all its lines."""
        return self.text + self.more


def final_answer(text: str) -> Marked | None:
    """Return the last marked answer of a reply, or None if the reply has no marker."""
    marked = marked_answers(text, limit=1)
    return marked[0] if marked else None


def marked_answers(
    text: str, *, limit: int = 4, is_verdict: Callable[[str], bool] | None = None
) -> list[Marked]:
    """Return the last `limit` marked answers of a reply, the final one first.

    With `is_verdict`, a judge's label such as `Score:` is a marker too, if its text passes.
    """
    reply = visible(text, boxes=True)
    found = spans(reply)
    end, doubtful = own_turn(reply, found)
    if end < len(reply):
        reply = reply[:end]
        found = spans(reply)
    found = _merge_spans(reply, found)
    if is_verdict and all(span.marker == "phrase" for span in found):
        found = verdicts(reply, found, is_verdict) or found
    marked = [_assess_span(reply, span) for span in reversed(found[-limit:])]
    if doubtful:
        return [each._replace(firm=False, withdrawn=True, unsure=False) for each in marked]
    return marked


def unmarked_reply(text: str) -> str:
    """Return the text to read when a reply has no marker, up to any question that it invents."""
    reply = visible(text)
    return reply[: own_turn(reply, spans(reply))[0]].rstrip()


def is_refusal(text: str) -> bool:
    """Check if a reply without a marker refuses, or opens or closes by doubting that it can answer.

    This is wider than `is_declining`: "I am not sure, but it is 12" is too weak to be read.
    """
    reply = visible(text)
    ends = {*sentences(reply[:600])[:1], *closing_sentences(reply)[-1:]}
    return any(map(refuses, ends)) or declines(reply)


def is_declining(text: str) -> bool:
    """Check if a reply says that it cannot or will not answer, and gives no answer."""
    marked = final_answer(text)
    if marked and marked.marker != "phrase" and not re.fullmatch(_NOTHING, marked.text[:80]):
        return declines(marked.whole)
    return declines(visible(text)) or (marked is not None and declines(marked.text))


def without_answer_line(text: str) -> str:
    """Return the reply without its reasoning blocks and its closing `Answer:` line."""
    reply = visible(text)
    if (around := around_answer_line(reply)) is None:
        return reply
    before, _, label = around
    after = reply[label.end :]
    if not before and (after.strip() or len(label.text.split()) > 12):
        # The label opens the reply, so what it marks is the prose itself.
        return label.text + after
    return f"{before.rstrip()}\n\n{after.strip()}".strip()


def _merge_spans(reply: str, found: list[Span]) -> list[Span]:
    r"""Merge boxes that form one answer, and drop asides that must not replace an answer.

    `\boxed{3} or \boxed{4}` is one answer, and "If you meant Italy, the answer is Rome" an aside.
    """
    joined: list[Span] = []
    box: Span | None = None
    for span in found:
        last = joined[-1] if joined else None
        if last and span.marker == "phrase" and _is_aside(reply, last, span):
            continue
        if box and span.marker == "boxed" and (both := joined_boxes(reply, box, span)):
            joined[joined.index(box) :] = [both]
            box = both
            continue
        box = span if span.marker == "boxed" else box
        joined.append(span)
    return joined


def _is_aside(reply: str, last: Span, phrase: Span) -> bool:
    between = reply[last.end : phrase.start]
    if last.marker == "phrase" or len(between) > 400:
        return False
    if retracts(between) or re.search(r"(?i)\b(?:wait|actually|hmm+|mistake|recheck)", between):
        return False
    if not re.match(r"(?i)answer|option|choice", reply[phrase.start : phrase.start + 6]):
        return True  # in another language, a supposition cannot be told from a conclusion
    verb = re.match(r"[\w ]*+", reply[phrase.start : phrase.start + 20])
    return re.search(_ANOTHER_CASE, between + (verb[0] if verb else "")) is not None


def _assess_span(reply: str, span: Span) -> Marked:
    text = span.text
    if span.marker == "label" and span.end == len(reply) and re.fullmatch(FIGURE, text):
        return Marked(text, span.marker, True, False, span.complete, span.end)
    for _ in range(2):
        inner = spans(text) if span.marker in ENCLOSING else []
        text = inner[-1].text if inner else text
    opening = next(iter(sentences(text[:600])), "")
    before = line_before(reply, span.start)
    after = span.end if span.marker in ENCLOSING else span.start
    withdrawn = retracts(reply[after : after + 600]) or (
        span.marker == "phrase" and re.search(_DOUBTED, before) is not None
    )
    given = bool(text) and not withdrawn and not re.fullmatch(_PLACEHOLDER, text[:80])
    denied = span.marker == "phrase" and re.match(r"(?:not|neither)\b", text) is not None
    unsure = given and (denied or refuses(opening) or hedges(opening))
    more = ""
    if text and span.marker not in ENCLOSING:
        more = continuation(text, reply[span.end - (reply[span.end - 1] == "\n") :])
    firm = given and not unsure
    return Marked(text, span.marker, firm, withdrawn, span.complete, span.end, more, unsure)
