r"""Find the explicit answer markers in a reply, and the text that each one marks.

label   Answer: 5        phrase  the answer is 5       boxed  \boxed{5}
hashes  #### 5           tag     <answer>5</answer>    json   {"answer": 5}
verdict Score: 4, which counts only in a reply that has no marker but phrases
"""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from votive.parsing.json_objects import closing_brace
from votive.parsing.languages import pattern, possible_languages


class Span(NamedTuple):
    marker: str
    text: str
    start: int
    end: int
    complete: bool


_MARKER = r"""(?ix) (?=[aoc\\\#<]) (?:
      (?P<json> (?<=["'_ l]) answer ["'] \s{0,9} : \s{0,40} (?=[-"'\\\d\[{tfn]) )
    | (?P<tag> <(?:final[_-]?)?answer> )
    | (?P<label> (?<![^\W_]) (?:answer|ans(?=:)) (?:\ final)?
        (?: [*_]{0,3}\ ?(?:[:：]|=(?!>)|[-–—]{1,2}>?\ |→|=>) | \}: | \ ?(?=\(["'])
          | (?=[*_]{0,3}\ *+\n) ) )
    | (?P<phrase> \b (?:answer (?:\ (?:choice|option))? | option | choice)
        (?:\ (?:to|for)\ (?:the|this|your|that)\ (?:\w++\ )?(?:question|problem|puzzle|riddle)
           (?:\ ["“][^"”\n]{1,200}["”])? | \ here | ,\ (?:then|therefore),)?
        [*_]{0,3} \ (?:is|(?:would|should|must|will|has\ to|seems\ to|appears\ to)\ be) \b
        (?:,?\ (?:therefore|thus|then|clearly|indeed|actually|simply|definitely)\b,?)?
        (?:[*_]{0,3}\ ?[:：])? )
    | (?P<boxed> \\(?:boxed|fbox) (?:\ ?\{|\ (?=\w)) )
    | (?P<hashes> (?<!\#) \#{4} (?!\#) ) )"""
_QUALIFIER = (
    r"(?:final|correct|right|best|closest|nearest|true|exact|short|most \w+|likely|numerical)"
)
_NOT_A_LABEL = r"""(?ix) \b(?:
    (?:check\w*|verif\w+|confirm\w*|find|explain\w*|justify|derive|calculate|determine|compute|for
      |of|behind|to\ get(?:\ to)?|to\ reach)\ (?:the|this|that|our|my|your)(?:\ final|\ correct)?
    |wrong|incorrect|previous|initial|your)\ \Z"""
_HYPOTHETICAL = r"""(?ix) \b(?:if|whether|unless|suppose|assum\w+|(?:check|verify|ensure)\ that
    |(?:student|candidate|response|reply|assistant|submission)\ (?:sa(?:ys|id)|claims|states)
        (?:\ that)?
    |hope(?:\ that)?|context\ does\ not\ say,)\ \Z"""
# After "the answer is", these words begin a remark about the answer.
_REMARK = r"""(?ix) \W*+ (?:
      (?:correct|right|valid|reasonable|consistent|plausible|clear|simple|straightforward|obvious
        |accurate|unique|helpful|complicated|nuanced|well.known)\b
        (?:[.!,:]|\ (?:because|since|as|with|and|given)\b)
    | (?:based|derived|supported|verified|confirmed|obtained|calculated|found|stated|given|taken
        |mentioned|expressed|rounded)\ (?:on|from|by|in|to|as|above|using)\b
    | in\ the\ (?:\w+\ )?(?:context|passage|text|paragraph|sentence|document|form)\b )"""
# "See above" refers to the whole reply, so it does not count as a marked answer.
_SEE_ABOVE = r"""(?ix) \W*+ (?: (?:see|as(?:\ \w+)?|shown|given|stated)\ (?:the\ )?above ) \W*+"""
_OR_ANOTHER = r"(?:\$|\\\))?,? or \$?(-?\d[\d./]*(?<!\.)|[A-Z])\b"
_LINE_LEAD = (
    r"(?i)(?:^[ \t>#*_`-]*|(?<=[.!?。*_)\"]) +[*_]*|(?<=。))(?:(?:the |my )?(?:final|short) )?\Z"
)
# These limits keep parsing time linear. Only the last few markers can affect the answer.
_MAX_MARKERS = 32
_MAX_SPAN_LENGTH = 8000


def spans(reply: str) -> list[Span]:
    """Return the spans of a reply's last markers, in order, skipping nested markers."""
    found: list[Span] = []
    matches = list(deque(re.finditer(_MARKER, reply), maxlen=_MAX_MARKERS))
    if languages := possible_languages(reply):
        matches += deque(_foreign_marker(languages).finditer(reply), maxlen=_MAX_MARKERS)
    for match in sorted(matches, key=re.Match.start):
        if found and found[-1].marker in ENCLOSING and match.start() < found[-1].end:
            continue
        if span := _READERS[match.lastgroup or ""](reply, match):
            found.append(span)
    return found


@lru_cache(maxsize=64)
def _foreign_marker(languages: tuple[str, ...]) -> re.Pattern[str]:
    label, phrase = (pattern(field, languages) for field in ("answer", "answer_is"))
    colon = r"[*_]{0,3} ?[:：]"
    return re.compile(
        rf"(?P<foreign_label>(?:{label}|{phrase}){colon}|{label}(?: [-–—] |(?=[*_]{{0,3}} *+\n)))"
        rf"|(?P<foreign_phrase>{phrase})"
    )


def line_before(reply: str, position: int) -> str:
    """Return up to 80 characters of the line before `position`."""
    return reply[max(0, position - 80) : position].rpartition("\n")[2]


def around_answer_line(reply: str) -> tuple[str, str, Span] | None:
    """Return the prose before a reply's closing `Answer:` line, the line's lead, and its span."""
    label = next((span for span in reversed(spans(reply)) if span.marker == "label"), None)
    if label is None:
        return None
    before = reply[: label.start]
    lead = re.search(_LINE_LEAD, line_before(reply, label.start))
    in_code = before.count("```") % 2
    # A label with much text after it is a part of the prose, as in a list of questions.
    in_prose = before.strip("*_#> ") and reply[label.end :].strip().count("\n") > 2
    if lead is None or in_code or in_prose:
        return None
    before = before[: len(before) - len(lead[0])].rstrip()
    return before[:-8] + re.sub(r"\n(?:-{3,5}|\*{3}|_{3})\Z", "", before[-8:]), lead[0], label


def _label(reply: str, match: re.Match[str]) -> Span | None:
    before = line_before(reply, match.start())
    if before and re.search(_NOT_A_LABEL, before):
        return None
    if before[-1:] in ("'", '"', "`") and reply.startswith(before[-1], match.end()):
        return None  # the instruction, quoted
    if reply.startswith("(", match.end()) and match[0].rstrip()[-1].isalpha():
        call = re.match(
            r"""\((["'])(.*?)\1\)""", reply[match.end() : match.end() + _MAX_SPAN_LENGTH]
        )
        return call and Span("label", call[2], match.start(), match.end() + call.end(), True)
    heading = not before or re.fullmatch(rf"(?i)[\W_]*+(?:the )?(?:{_QUALIFIER} )?", before)
    if not heading and match[0][-1] not in ":：" and match[0].isascii():
        return None
    span = _rest_of_line("label", reply, match)
    is_code = match[0] in ("answer =", "answer=") and span.end < len(reply)
    return None if is_code or re.fullmatch(_SEE_ABOVE, span.text[:40]) else span


def _phrase(reply: str, match: re.Match[str]) -> Span | None:
    before = line_before(reply, match.start()).replace("*", "")
    if match[0][0] in "aA":
        lead = r"(?:\b(?:the|my|our|so|thus|hence|therefore),? |(?:^|[.:,])\W*)"
        lead += rf"(?:{_QUALIFIER} ){{0,2}}"
    else:
        lead = rf"\b{_QUALIFIER} "
    introduced = re.search(rf"(?i){lead}\Z", before)
    if not introduced or re.search(_HYPOTHETICAL, before[: introduced.start()]):
        return None
    span = _rest_of_line("phrase", reply, match)
    words = span.text[:200]
    return None if re.match(_REMARK, words) or re.fullmatch(_SEE_ABOVE, words) else span


def _foreign_label(reply: str, match: re.Match[str]) -> Span | None:
    # Without a colon, it takes a line of its own, or a dash after words such as "correct answer".
    is_clear = match[0][-1] in ":：" or len(match[0].split()) > 2
    if not is_clear and re.search(r"\w", line_before(reply, match.start())):
        return None
    return _rest_of_line("label", reply, match)


def _rest_of_line(marker: str, reply: str, match: re.Match[str]) -> Span:
    """Read the rest of the marker's line or, if that is empty, the block or list below it."""
    position, before = match.end(), line_before(reply, match.start())
    closers = [f"</{name}>" for name in re.findall(r"<(\w+)>", before)] if "<" in before else []
    position += next((len(tag) for tag in closers if reply.startswith(tag, position)), 0)
    opened = before and re.search(r"(?<![*_])([*_]{1,3})(?:\w+,? ){0,6}\Z", before)
    bold = opened[1] if opened and opened[1] not in match[0] else ""
    if bold and reply.startswith(bold, position):
        position, bold = position + len(bold), ""
    body = r"""(?x) [*_]{0,3}+(?=\s*\n)\s*+ (?P<below> ```(?s:.*?)``` | \$\$(?s:.*?)\$\$
            | \\\[(?s:.*?)\\\] | (?:(?:[-*•]|(?:\d+|[A-Z])[.)])\ .*+\n?)++ | .*+ )
        | [ \t]*+ (?P<beside> \$\$(?s:.*?)\$\$.*+ | \\\[(?s:.*?)\\\].*+ | .*+ )"""
    found = re.compile(body).match(reply, position)
    assert found is not None
    text, end = found[found.lastgroup or 0].strip(), found.end()
    if found["below"] and "\n" not in text:
        text = re.sub(r"\A[-*•>] ", "", text)
    if bold and text.count(bold) % 2:
        text = "".join(text.rsplit(bold, 1))
    for tag in closers:
        text = text.removesuffix(tag).strip()
    if text.endswith(("✅", "✔", "✓", "✔\ufe0f")):
        text = text.rstrip("✅✔✓\ufe0f ") or text
    if "{" in before and re.search(r"\\\w+\{[^{}]*\Z", before):
        text = re.sub(r"\A([^{}]*+)\}", r"\1", text).removesuffix("$").removesuffix("\\]").strip()
    return Span(marker, text, match.start(), end, _has_ended(found[0], reply[end : end + 1]))


def _has_ended(taken: str, following: str) -> bool:
    if taken.endswith("\n"):  # a list, which only a blank line ends
        return following == "\n"
    if following:
        return not re.fullmatch(r"\$\$|\\\[|```\w*", taken.strip())
    return re.search(r"(?:\w\w|\d)[.!] ++[A-Z]", taken) is not None


def _boxed(reply: str, match: re.Match[str]) -> Span | None:
    start = match.end()
    end = closing_brace(reply, r"\\.", start, start + _MAX_SPAN_LENGTH)
    if end is None:
        return Span("boxed", "", match.start(), start, False)
    text = reply[start : end - 1].strip()
    if alternative := re.match(_OR_ANOTHER, reply[end : end + 40]):
        text = f"{text} or {alternative[1]}"
    return Span("boxed", text, match.start(), end, True) if text else None


def _hashes(reply: str, match: re.Match[str]) -> Span | None:
    span = _rest_of_line("hashes", reply, match)
    # Four hashes also open a markdown heading, which has words in it and text below it.
    bare = re.fullmatch(r"[^\w\n]{0,4}(?:\d[\d,./]*+|[A-Z])[^\w\n]{0,4}", span.text)
    return span if bare or span.end == len(reply) else None


def _tag(reply: str, match: re.Match[str]) -> Span | None:
    if reply[match.start() - 1 : match.start()] == "`":
        return None
    close = re.compile(r"(?i)</?(?:final[_-]?)?answer>").search(reply, match.end())
    if close and "/" not in close[0]:
        return None
    text = reply[match.end() : close.start() if close else None].strip()
    return Span("tag", text, match.start(), close.end() if close else len(reply), bool(close))


def _json(reply: str, match: re.Match[str]) -> Span | None:
    before = reply[max(0, match.start() - 12) : match.start()]
    is_key = re.search(r"""(?i)["'](?:(?:final|correct)[_ ]?)?\Z""", before)
    return _json_value(reply, match) if is_key else None


def _json_value(reply: str, match: re.Match[str]) -> Span:
    """Read the value of the JSON field whose key and colon `match` found."""
    # Models break JSON's escapes and leave quotes in strings, so the value is matched by a regex.
    value = re.compile(
        r"""(?sx) (["'])(?P<string>(?:\\.|[^\\])*?)\1(?=\s{0,40}(?:[,}`]|\Z)|[ \t]*+\n)
        | (?P<bare>\[[^\[\]]*+\]|\{[^{}]*+\}|(?:[^"',}\n]|,(?=\d{3}))++)"""
    ).match(reply, match.end(), match.end() + _MAX_SPAN_LENGTH)
    if value is None:
        return Span("json", "", match.start(), match.end(), False)
    text = _unescaped(value["string"]) if value[1] else value["bare"].strip()
    stop = value.end()
    end = closing_brace(reply, r'(?s)"(?:[^"\\]|\\.)*+"?', stop, stop + _MAX_SPAN_LENGTH) or stop
    text = "" if value["bare"] == "null" else text.strip()
    return Span("json", text, match.start(), end, bool(value[1]) or stop < len(reply))


def _unescaped(string: str) -> str:
    r"""Decode a JSON string's escapes, but leave LaTeX such as `\frac` and `\times` as it is."""
    escape = r'(?:\\u[0-9a-fA-F]{4})++|\\["\\/]|\\[nt](?![a-z])'
    return re.sub(escape, lambda found: str(json.loads(f'"{found[0]}"')), string)


ENCLOSING = frozenset({"boxed", "tag", "json"})
_READERS: dict[str, Callable[[str, re.Match[str]], Span | None]] = {
    "label": _label,
    "phrase": _phrase,
    "foreign_label": _foreign_label,
    "foreign_phrase": partial(_rest_of_line, "phrase"),
    "boxed": _boxed,
    "hashes": _hashes,
    "tag": _tag,
    "json": _json,
}


_SCALE = r"(?<=[\d*\]]) ?(?:/ ?|out of )(?:[3-7]|10|20|100)\b(?![./]\d)"
_IN_A_SENTENCE = r"""(?ix: \b(?:I|we)(?:'d|\ would|\ will)?\ (?:rate|score|grade|give)
    \ (?:it|th(?:is|e)(?:\ [a-z]{3,12}+)??)\ (?:as\ )?(?:an?\ )?(?:(?:score|rating)\ of\ )?
    (?=\W{0,2}\d) | \[RESULT\]:? | \A(?:The|My)\ (?:score|rating)\ is\ )"""
# After these labels, 3/4 is a fraction and not a score out of four.
_A_VALUE = r"(?i)\A(?!points|mark|qual|relev|correct|faith|help|coher|fluen|ground)"
_CONCLUDES = r"(?i)(?:\A|\. |\b(?:so|thus|hence|therefore),? )the (?:final )?\Z"
_MAX_LABELS = 16


def verdicts(reply: str, phrases: Sequence[Span], fits: Callable[[str], bool]) -> list[Span]:
    """Return the span of the verdict, if the reply has one whose text `fits` the answer type.

    It outranks `phrases` such as "the answer is", with which a judge quotes what it judges. Labels
    that disagree give an empty span, unless one is called final or overall.
    """
    found: list[tuple[re.Match[str], Span]] = []
    labels = _labels(("en", *possible_languages(reply)))
    for match in deque(labels.finditer(reply), maxlen=_MAX_LABELS):
        read = _json_value(reply, match) if match["key"] else _rest_of_line("verdict", reply, match)
        text = re.sub(r"</\w+>.*", "", read.text[:1000])
        is_value = match["result"] and re.search(_A_VALUE, match["result"])
        span = read._replace(text=text if is_value else re.sub(_SCALE, "", text, count=1))
        if fits(span.text) and not _is_a_step(reply, span, phrases, bool(match["result"])):
            found.append((match, span))
    overall = [pair for pair in found if re.search(r"(?i)final|overall|total", pair[0][0])]
    kept = [span for _, span in overall[-1:] or found]
    if len({span.text.strip("*. ").lower() for span in kept}) > 1:
        return [kept[-1]._replace(text="")]
    return kept[-1:]


def _is_a_step(reply: str, span: Span, phrases: Sequence[Span], is_result: bool) -> bool:
    """Check if working goes on after a `Result:` line, or a `Score:` in a problem about scores."""
    rest = reply[span.end : span.end + 2000]
    later = [line_before(reply, phrase.start) for phrase in phrases if phrase.start > span.start]
    if is_result:
        goes_on = r"(?i)=|\b(?:so|then|now|next|thus|therefore|gives|total|result)\b"
        return bool(later or re.search(goes_on, rest) or (span.start > 0 and rest.strip()))
    concludes = any(re.search(_CONCLUDES, lead) for lead in later)
    adds_up = span.start > 0 and re.search(r"\d ?= ?\W?\d", rest)
    return bool(re.search(r"\d", span.text) and (concludes or adds_up))


@lru_cache(maxsize=64)
def _labels(languages: tuple[str, ...]) -> re.Pattern[str]:
    verdict, result = pattern("verdict", languages), pattern("result", languages)
    return re.compile(
        rf"""(?m)(?P<key>["'](?:(?:final|overall)_)?(?:{verdict}|{result})["'] ?: ?)"""
        rf"|(?:^|(?<=[.。] ))[#*_> -]{{0,6}}+"
        rf"(?:(?:[A-Za-z]{{3,20}} (?=[Ss]core|[Rr]ating))?{verdict}|(?P<result>{result}))"
        r"(?: \([^()\n]{1,20}\))?(?:[*_]{0,3} ?[:：=](?:\*\*(?= ))?| [-–—] |(?=[*_]{0,3}\n))"
        rf"|<{verdict}>|{_IN_A_SENTENCE}"
    )
