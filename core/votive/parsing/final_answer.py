"""Find the final answer in a reply, in the same way for every answer type.

Reasoning blocks are left out, and the last explicit marker wins. An answer type turns the marked
words into its value, and looks at the rest of the reply only when there is no marker.

An answer may reach across boxes and lines, but not into a new question. A box or a line is kept
unless it is clearly a step, a mistake or a comment: keeping too much splits a vote, which lowers
the confidence, while keeping too little merges different answers, which raises it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from votive.parsing.json_objects import parse
from votive.parsing.languages import languages_of, pattern, possible_languages
from votive.parsing.markers import ENCLOSING, Span, around_answer_line, line_before, spans, verdicts
from votive.parsing.markup import plain
from votive.parsing.refusals import declines, hedges, refuses, retracts
from votive.parsing.sentences import closing_sentences, is_pleasantry, sentences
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
_FIGURE = r"""(?x) \*{0,2} ( -?[$€£]? [0-9][0-9,.]{0,30}? (?:/[0-9]{1,15})?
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
    end, doubtful = _own_turn(reply, found)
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
    return reply[: _own_turn(reply, spans(reply))[0]].rstrip()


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
        if box and span.marker == "boxed" and (both := _joined_boxes(reply, box, span)):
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
    if span.marker == "label" and span.end == len(reply) and re.fullmatch(_FIGURE, text):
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
        more = _continuation(text, reply[span.end - (reply[span.end - 1] == "\n") :])
    firm = given and not unsure
    return Marked(text, span.marker, firm, withdrawn, span.complete, span.end, more, unsure)


_DELIMITERS = r"\\[()\[\]]|\\q?quad|\\text\w*|\\[,; \\]|[${}*&]"
_VARIABLE = r"(?:[a-z](?:_\d)? ?= ?)?"
_CONCLUSION = r"""(?ix) \b(?:so|thus|hence|therefore|final(?:ly)?|answer|total|altogether|then|now
    |result|conclusion
    |next|wait|wrong|actually|mistake|instead|simplif\w+|approximately|rounded|gives|get|i\.e)\b
    | \\approx | ≈ | 所以|因此|最终|综上|したがって|よって|따라서"""
_NEXT_PART = r"(?im)^[\s#*]{0,6}(?:\(?[b-f]\)|\(?(?:ii|iii|iv)\)|part \(?(?:[b-f2-6]|ii)\b)"
_MAX_GAP = 300


def _joined_boxes(reply: str, first: Span, second: Span) -> Span | None:
    r"""Return one span for two boxes of one answer, as in `\boxed{2} and \boxed{5}`, or None."""
    between = reply[first.end : second.start]
    if not second.text or not first.text or retracts(between):
        return None
    joint = "; "
    if not re.search(_NEXT_PART, between):
        if len(between) > _MAX_GAP or first.text == second.text:
            return None
        gap = " ".join(re.sub(_DELIMITERS, " ", between).split())
        languages = ("en", *languages_of(gap, reply))
        if re.fullmatch(rf",? ?{pattern('or', languages)} ?{_VARIABLE}", gap):
            joint = " or "
        elif re.fullmatch(rf"[,，、]? ?{pattern('and', languages)}? ?{_VARIABLE}", gap):
            joint = ", "
        elif gap == "=" or (re.search(_CONCLUSION, gap) and not _name_two(reply, first, gap)):
            return None
    return second._replace(text=first.text + joint + second.text, start=first.start)


def _name_two(reply: str, first: Span, gap: str) -> bool:
    r"""Check for the values of two variables, as in `x = \boxed{2}. Then y = \boxed{5}`."""
    lead = re.sub(_DELIMITERS, " ", reply[max(0, first.start - 12) : first.start])
    one, other = (re.search(r"(?<![\w+-])([a-z]) *= *\Z", text) for text in (lead, gap))
    return bool(one and other and one[1] != other[1] and len(gap) < 30)


_ITEM = r"\s*+(?:(?:[-*•]|\d\d?[.)]) |\|)"
_BREAK = r"\s*+(?:(?:[-*_] ?){3,}+\Z|#{2,6} |</\w+>\Z|\[\^?\d\d?\]|\([^()]*+\)\.?\Z|[✅✔✓])"
_REFERS_BACK = r"\W*+(?:It|This|That|These|They|I|We|Because|Since|See|According|Here)\b"
_FIELD = r"[\s*-]*+[^\W\d][\w ]{0,24}\**+: \S"
_MAX_LENGTH = 20_000


def _continuation(first: str, rest: str) -> str:
    """Return the start of `rest` that continues the answer `first`, which it follows directly."""
    if len(rest) > _MAX_LENGTH:
        taken = _continuation(first, rest[:_MAX_LENGTH])
        return rest if len(taken) > _MAX_LENGTH - 1000 else taken
    if first.rstrip("*_").endswith((":", "：")):
        return rest.rstrip()
    depth, fenced = _depth(first), first.count("```") % 2 == 1
    previous, end, after_blank = first.rpartition("\n")[2], 0, False
    for found in re.finditer(r"(?m)^.*+", rest):
        line = found[0].rstrip()
        if not line:
            after_blank = found.start() > 0 or first.endswith("\n")
            continue
        following = rest[found.end() + 1 : found.end() + 400].partition("\n")[0]
        if not (fenced or depth > 0 or _continues(previous, line, after_blank, following)):
            break
        depth += _depth(line)
        fenced ^= line.count("```") % 2 == 1
        previous, end, after_blank = line, found.end(), False
    return rest[:end].rstrip()


def _continues(previous: str, line: str, after_blank: bool, following: str) -> bool:
    if re.match(_BREAK, line) or is_pleasantry(line):
        return False
    if _is_note(line):
        # Among other fields, "reason: late" is one more.
        return not after_blank and re.match(_FIELD, previous) is not None
    if re.match(_ITEM, line):
        # Bullets of whole sentences below a short answer give its reasons.
        return bool(re.match(_ITEM, previous)) or not (after_blank or _is_sentence(line))
    if previous.endswith((",", ":")):
        return True
    if _is_sentence(line):
        if after_blank or _is_sentence(previous):
            return not after_blank
        # "12 Main St." is part of the answer if a line that is no comment follows it.
        is_comment = _is_sentence(following) or _is_note(following) or re.match(_BREAK, following)
        return bool(following.strip()) and not is_comment and not re.match(_REFERS_BACK, line)
    return not (after_blank and previous.endswith("```"))


def _is_note(line: str) -> bool:
    return re.match(rf"[\W_]*+{pattern('note')}[*_ ]*+(?:[:：]|\Z)", line) is not None


def _is_sentence(line: str) -> bool:
    line = re.sub(_ITEM, "", line[:300], count=1).strip("*_ ") + line[300:][-3:]
    if line.endswith(("。", "！", "।", "۔")):
        return True
    words = len(re.findall(r"(?<!\S)[^\s\d=+*/<>(){}_.-]{2,}+", line))
    if re.match(_REFERS_BACK, line) and words > 1:
        return True
    ended = re.search(r"[.!?][\"”)*]{0,2}\Z", line) is not None
    return not line[:1].islower() and words >= 2 and ended


def _depth(text: str) -> int:
    """Count the brackets that `text` opens at the end of a line, less those that it closes."""
    opened = len(re.findall(r"(?m)[{\[(] *+$|\\begin\{|^\{(?!.*\})", text))
    return opened - len(re.findall(r"(?m)^\s*+\\?[}\])]|\\end\{|^[^{\n]++\}$", text))


_INTRODUCTION = r"""(?isx) .*[:：]\W*+
    | \W*+(?:\w++[,!]\ )?(?:let|sure|ok|okay|here|first|we|I|to|the\ (?:user|question))\b.*"""
_RECONSIDERS = r"""(?ix) \b(?: wait|hmm+|actually|mistake|misread|oops|re-?check|double-check|verify
    | (?:is|was)\ (?:that|this|it)\ (?:really\ )?(?:right|correct) | but\ (?:what|is|does)
    | (?:am|did)\ I )\b"""


def _own_turn(reply: str, found: Sequence[Span]) -> tuple[int, bool]:
    """Return where the reply to the user's question ends, and whether that is in doubt.

    `found` are the reply's answer markers. A question that comes before all of them may repeat the
    user's, or be a step of the reasoning.
    """
    if (start := _between_answers(reply, found)) is not None:
        return start, False
    if "\n" not in reply:
        return len(reply), False
    label = pattern("question", ("en", *possible_languages(reply)))
    asks = re.compile(rf"(?m)^[#*> \[]{{0,6}}+{label}(?: ?\d{{1,3}})?[*\]]{{0,2}} ?[:：]")
    first = asks.search(reply)
    if first is None or (found and _is_final(reply, found[-1]) and not _is_final(reply, found[0])):
        return len(reply), False
    if found and found[0].start < first.start():
        return first.start(), bool(re.search(_RECONSIDERS, reply[first.end() : found[-1].start]))
    before = reply[: first.start()].strip()
    if not before or before.startswith("#") or re.fullmatch(_INTRODUCTION, before[-300:]):
        following = asks.search(reply, found[0].end) if found else None
        return len(reply), following is not None and following.start() < found[-1].start
    is_bare = re.fullmatch(r"\W*+(?:\d[\d.,/]*+|[A-Z])\W*+", before)
    if is_bare or re.search(r"(?m)^(?:A|Assistant|AI):", reply[first.end() :]):
        return first.start(), False
    asked = re.search(r"[?？]", reply[first.end() :].partition("\n\n")[0])
    return len(reply), asked is not None and reply[: first.start()].endswith("\n\n")


def _between_answers(reply: str, found: Sequence[Span]) -> int | None:
    """Find a question with a vague label or none, between the first answer and a second like it."""
    if len(found) < 2 or _is_final(reply, found[-1]) or found[0].marker == "phrase":
        return None
    first = found[0]
    second = next((span for span in found[1:] if span.marker == first.marker), None)
    # A reply that asks and answers from its start may be working through steps.
    if second is None or re.search(r"[?？]", reply[: first.start]):
        return None
    label = f"(?:{pattern('question', ('en',))}|{pattern('exercise')})"
    asks = re.compile(
        rf"(?m)^[#*> ]{{0,6}}+(?:{label}(?: ?\d{{1,3}}[.):]|\**:)|.{{10,400}}[?？]\**+$)"
        r"|(?<=\S )Q(?:uestion)?:"
    ).search(reply, first.start, second.start)
    if asks is None or asks.start() <= first.start:
        return None
    return None if re.search(_RECONSIDERS, reply[first.start : second.start]) else asks.start()


def _is_final(reply: str, span: Span) -> bool:
    return re.search(r"(?i)\bfinal[ _]\Z", line_before(reply, span.start)) is not None


_BULLET = r"\A\s*+(?:[-*•+]|\d{1,3}[.)]) ++"
# A separator inside brackets or quotes, or among a number's digits, separates nothing.
_PROTECTED = r"""\([^()]*+\)|\[[^\[\]]*+\]|"[^"]*+"|“[^“”]*+”|«[^«»]*+»|《[^《》]*+》|「[^「」]*+」
    |(?<![\w*])\*[^*]++\*(?![\w*])|\d,(?=\d{3}(?!\d))"""


def list_text(text: str) -> str | None:
    """Return the part of a reply that holds its list, or None if it gives no firm answer.

    Without a marker, that is the whole reply, less a line that introduces it and a pleasantry.
    """
    if marked := final_answer(text):
        words = marked.whole if marked.firm else ""
    else:
        words = "" if is_refusal(text) or retracts(text) else visible(text)
    lines = words.split("\n")
    while lines and (not lines[-1].strip() or is_pleasantry(lines[-1])):
        lines.pop()
    if lines and lines[0].rstrip("*_ ").endswith((":", "：")):
        denied = re.search(rf"n't\b|{pattern('negation')}|\bexcept\b", lines[0][:300])
        lines = [] if denied else lines[1:]
    words = "\n".join(lines).strip()
    return words if 0 < len(words) <= _MAX_LENGTH else None


def is_empty_list(words: str) -> bool:
    """Check if the words say that the list has no members, perhaps with a reason."""
    opening = re.split(r"(?:\.|,? because| [-–—]) | \(", words, maxsplit=1)[0]
    excepts = re.search(r"(?i)\b(?:except|but|only|besides|other than|apart from)\b", words)
    return not excepts and re.fullmatch(rf"{pattern('none')}|∅", plain(opening)) is not None


def json_entries(words: str) -> list[str] | None:
    """Read a JSON array of plain values, which may be an object's only field."""
    value = parse(plain(words)) if plain(words).startswith(("[", "{")) else None
    if isinstance(value, dict) and len(value) == 1:
        (value,) = value.values()
    if not isinstance(value, list) or not all(isinstance(v, str | int | float) for v in value):
        return None
    return [entry if isinstance(entry, str) else json.dumps(entry) for entry in value]


def line_entries(words: str) -> list[str] | None:
    """Read one entry from each line. Return None if the list has levels, or prose within it."""
    lines = [line for line in words.split("\n") if line.strip()]
    bullets = [re.match(_BULLET, line) for line in lines]
    indents = {len(line) - len(line.lstrip()) for line in lines[1:]}
    if any(bullets) != all(bullets) or len(indents) > 1:
        return None
    entries = (re.sub(_BULLET, "", line).strip().rstrip(",;") for line in lines)
    # In "**Paris**: the capital", only the name is the entry.
    return [re.sub(r"\A\*\*([^*]+?)(?::\*\*|\*\*(?::| [-–—])) .*", r"\1", e) for e in entries]


def split_at(words: str, separators: str) -> list[str]:
    """Split at any of the characters in `separators`, outside brackets, quotes and numbers."""
    words = re.sub(r"\A\[([^\[\]]*+)\]\Z|\A\\?\{([^{}]*?)\\?\}\Z", r"\1\2", words)
    found = re.finditer(rf"(?x){_PROTECTED}|(?P<cut>[{separators}])", words)
    cuts = [match.start() for match in found if match["cut"]]
    parts = (words[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, None], strict=True))
    return [part for part in parts if part]
