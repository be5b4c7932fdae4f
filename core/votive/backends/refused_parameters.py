"""Read which parameter a server's error refuses, and what limit it states."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from votive.errors.client import ErrorDetails

MENTIONS = {
    name: re.compile(pattern, re.I)
    for name, pattern in {
        "n": r"(?<![\w\\/-])n(?![\w/-])|\bn_cmpl\b|candidate_?count|multiple (candidates|choices"
        r"|completions)|completion choice|best_of|number of (choices|completions|candidates)",
        "temperature": r"temperature",
        "seed": r"(\b|_)seed\b",
        "stop": r"\bstop(_?sequences?)?\b",
        "max_tokens": r"\bmax_(output_)?tokens\b",
        "max_completion_tokens": r"\bmax_(completion|output)_tokens\b",
        "response_format": r"response_?(format|schema)|json[ _](schema|object|mode)|grammar"
        r"|structured output|guided|output[_ ](config\.)?format|text\.format|invalid format",
        "top_logprobs": r"top_logprobs|logprobs of \d",
        "logprobs": r"logprobs|log probabilities",
        "prompt_cache_key": r"prompt_cache_key",
        "cache_markers": r"cache_control|prompt_cache_breakpoint|cache_?point",
    }.items()
}
UNSUPPORTED = re.compile(
    r"unsupported|not (currently |yet )?(support|allow|permit|enabl|implement|accept|recogni|avail)"
    r"|n't support|unknown|unrecogni|unexpected|extra[ _](input|field|forbidden)|deprecated"
    r"|\bonly\b|instead",
    re.I,
)
_LOCATION = re.compile(r"""loc['"]: [(\[]['"]body['"], ['"](\w+)""")
_STATED_LIMIT = re.compile(
    r"(?:<=|≤|at most|or equal to|up to|exceeds?|(?:greater|more|larger|higher) than(?! or)"
    r"|max(?:imum)?(?: allowed| value)?(?: is| of)?|limit(?:ed to| is| of)?|between \d+ and"
    r"|\[\d+,|from \d+ to)[\s:=(]*(\d{1,6})\b",
    re.I,
)
OUT_OF_RANGE = re.compile(
    r"(greater|larger|more|less|fewer) than|too (many|large|long|high|big|small)|exceed|maximum"
    r"|range|between|at (most|least)|up to|[<>]=? ?\d",
    re.I,
)


def named_parameter(error: ErrorDetails, sent: Mapping[str, Any]) -> str | None:
    """Find the parameter that the server points to, or else the first that its message mentions."""
    located = _LOCATION.search(error.message)
    pointed = located[1] if located else re.split(r"[.\[]", error.parameter or "")[0]
    if pointed in sent:
        return pointed
    if "cache_markers" in sent and MENTIONS["cache_markers"].search(
        f"{error.parameter}{error.message}"
    ):
        return "cache_markers"
    if pointed in ("messages", "input", "tools", "tool_choice") and "response_format" not in sent:
        return None
    found = [
        (match.start(), order, name)
        for order, (name, pattern) in enumerate(MENTIONS.items())
        if name in sent and (match := pattern.search(error.message))
    ]
    return min(found)[2] if found else None


def stated_limit(message: str, value: int) -> int | None:
    """Find the upper limit that a message states for a parameter whose `value` was refused."""
    limits = [int(number) for number in _STATED_LIMIT.findall(message)]
    return max((limit for limit in limits if 1 <= limit < value), default=None)
