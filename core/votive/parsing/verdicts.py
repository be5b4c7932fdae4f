"""Find a judge's score or verdict in a reply that has no `Answer:` line."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

from votive.parsing.languages import pattern, possible_languages
from votive.parsing.markers import Span, json_value, line_before, rest_of_line

_SCALE = r"(?<=[\d*\]]) ?(?:/ ?|out of )(?:[3-7]|10|20|100)\b(?![./]\d)"
_IN_A_SENTENCE = r"""(?ix: \b(?:I|we)(?:'d|\ would|\ will)?\ (?:rate|score|grade|give)
    \ (?:it|th(?:is|e)(?:\ [a-z]{3,12}+)??)\ (?:as\ )?(?:an?\ )?(?:(?:score|rating)\ of\ )?
    (?=\W{0,2}\d) | \[RESULT\]:? | \A(?:The|My)\ (?:score|rating)\ is\ )"""
# After these labels, 3/4 is a fraction and not a score out of four.
_A_VALUE = r"(?i)\A(?!points|mark|qual|relev|correct|faith|help|coher|fluen|ground)"
_MAX_LABELS = 16


def verdicts(reply: str, phrases: Sequence[Span], fits: Callable[[str], bool]) -> list[Span]:
    """Return the span of the verdict, if the reply has one whose text `fits` the answer type.

    It outranks `phrases` such as "the answer is", with which a judge quotes what it judges. Labels
    that disagree give an empty span, unless one is called final or overall.
    """
    found: list[tuple[re.Match[str], Span]] = []
    labels = _labels(("en", *possible_languages(reply)))
    for match in deque(labels.finditer(reply), maxlen=_MAX_LABELS):
        read = json_value(reply, match) if match["key"] else rest_of_line("verdict", reply, match)
        text = re.sub(r"</\w+>.*", "", read.text[:1000])
        is_value = match["result"] and re.search(_A_VALUE, match["result"])
        span = read._replace(text=text if is_value else re.sub(_SCALE, "", text, count=1))
        is_a_step = _is_a_step if match["result"] else _is_worked_on
        if fits(span.text) and not is_a_step(reply, span, phrases):
            found.append((match, span))
    overall = [pair for pair in found if re.search(r"(?i)final|overall|total", pair[0][0])]
    kept = [span for _, span in overall[-1:] or found]
    if len({span.text.strip("*. ").lower() for span in kept}) > 1:
        return [kept[-1]._replace(text="")]
    return kept[-1:]


def _is_a_step(reply: str, span: Span, phrases: Sequence[Span]) -> bool:
    """Check if the working goes on after a `Result:` line."""
    rest = reply[span.end : span.end + 2000]
    if phrases and phrases[-1].start > span.start:
        return True
    goes_on = r"(?i)=|\b(?:so|then|now|next|thus|therefore|gives|total|result)\b"
    return bool(rest.strip()) and (span.start > 0 or re.search(goes_on, rest) is not None)


def _is_worked_on(reply: str, span: Span, phrases: Sequence[Span]) -> bool:
    """Check if a `Score:` line is a figure in a problem about scores, and no judge's verdict."""
    if not re.search(r"\d", span.text):
        return False
    later = [line_before(reply, phrase.start) for phrase in phrases if phrase.start > span.start]
    if any(
        re.search(r"(?i)(?:\A|\. |\b(?:so|thus|hence|therefore),? )the (?:final )?\Z", x)
        for x in later
    ):
        return True
    return (
        span.start > 0 and re.search(r"\d ?= ?\W?\d", reply[span.end : span.end + 2000]) is not None
    )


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
