r"""Join the boxes of a reply that gives its answer in several, as in `\boxed{2} and \boxed{5}`.

Reading only the last would merge answers that differ in the others. So boxes are joined unless the
text between them shows that the earlier one was a step or a mistake.
"""

from __future__ import annotations

import re

from votive.parsing.languages import pattern
from votive.parsing.languages.detection import languages_of
from votive.parsing.markers import Span
from votive.parsing.refusals import retracts

_DELIMITERS = r"\\[()\[\]]|\\q?quad|\\text\w*|\\[,; \\]|[${}*&]"
_VARIABLE = r"(?:[a-z](?:_\d)? ?= ?)?"
_CONCLUSION = r"""(?ix) \b(?:so|thus|hence|therefore|final(?:ly)?|answer|total|altogether|then|now
    |result|conclusion
    |next|wait|wrong|actually|mistake|instead|simplif\w+|approximately|rounded|gives|get|i\.e)\b
    | \\approx | ≈ | 所以|因此|最终|综上|したがって|よって|따라서"""
_NEXT_PART = r"(?im)^[\s#*]{0,6}(?:\(?[b-f]\)|\(?(?:ii|iii|iv)\)|part \(?(?:[b-f2-6]|ii)\b)"
_MAX_GAP = 300


def joined_boxes(reply: str, first: Span, second: Span) -> Span | None:
    """Return one span for two boxes that belong to one answer, or None."""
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
