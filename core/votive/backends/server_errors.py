"""Read what a server's error means: a refused parameter, the wrong API, or a model's sample.

A provider may answer a malformed generation or a filtered one with an HTTP error. Retrying those,
or leaving them out, would count only the good samples and make the confidence too high.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from votive.backends.base import Batch, Request
from votive.backends.replies import make_sample
from votive.errors import BackendError, ConfigError
from votive.errors.client import ErrorDetails
from votive.sample import Caveat, Sample, Usage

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
        "response_format": r"response[_ ]?(format|schema|mime)|json[ _](schema|object|mode)|grammar"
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

_NO_SUCH_PARAMETER = (
    r"(unsupported|unknown|unrecogni[sz]ed|unexpected)[ _](\w+ )?(param|arg|field|name|key)"
    r"|extra[ _](input|field|forbidden)|n[o']t support (the )?(parameter|['`\"]?({name}))"
    r"|({name})['`\"]?( parameter| field| sequences?)?( is| are)?"
    r" (not (currently |yet )?supported|unsupported|deprecated)"
)


def lacks_parameter(error: ErrorDetails, name: str, value: object) -> bool:
    """Tell if the server has no parameter `name` at all, as against refusing this `value` of it."""
    lacks = re.compile(_NO_SUCH_PARAMETER.format(name=MENTIONS[name].pattern), re.I)
    # An error may quote the value, and a value may read like an error.
    return bool(lacks.search(f"{error.code} {error.message}")) and not lacks.search(str(value))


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


_NEEDS_RESPONSES = re.compile(
    r"/responses\b|responses (api|endpoint)|not a chat model|unsupported_api_for_model"
    r"|chatCompletion operation does not work|requested operation is unsupported"
    r"|not (supported|accessible|available).{0,80}chat/completions",
    re.I,
)


@dataclass(frozen=True)
class Route:
    """Says which requests go to the Responses API. The others go to chat completions."""

    may_change: bool = False
    for_all: bool = False
    for_tools: bool = False

    @classmethod
    def of(cls, api: object) -> Route:
        """Start from a backend's `api` argument."""
        if api not in ("auto", "chat", "responses"):
            raise ConfigError(f"api must be 'auto', 'chat' or 'responses', not {api!r:.80}.")
        return cls(may_change=api == "auto", for_all=api == "responses")

    def uses_responses(self, request: Request) -> bool:
        return self.for_all or (self.for_tools and bool(request.tools))

    def after(self, error: ErrorDetails, request: Request) -> Route | None:
        """Return the route to try after chat completions gave `error`, if it points to one."""
        words = f"{error.code} {error.message}"
        refused = error.status in (400, 404, 405, 422) and error.says(_NEEDS_RESPONSES)
        if not (self.may_change and refused):
            return None
        if request.tools and "tool" in words.lower():
            return replace(self, for_tools=True)
        return replace(self, for_all=True)


# Groq's three codes, and the words of Ollama and llama.cpp.
_MALFORMED = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|error parsing tool call"
    r"|failed to parse input at pos|model produced output that does not match",
    re.I,
)
_FILTERED = re.compile(
    r"usage polic|data_?inspection_?failed|content exists risk|ResponsibleAIPolicy"
    r"|content filter being triggered",
    re.I,
)
_FILTER_CLASSES = {"ContentFilterFinishReasonError", "OpenAIRefusalError"}
_BAD_PARAMETER = re.compile(
    r"(unknown|unrecognized|unsupported|invalid)[ _](\w+ )?(param|arg)", re.I
)
_BLOCKED_PROMPT = re.compile(r"prompt|\binput\b", re.I)
_TOOL_CHOICE = re.compile("tool_?choice", re.I)
_NO_ENDPOINT = re.compile(r"no endpoints? (found )?(that )?(supports?|can handle)", re.I)


def as_samples(
    name: str, request: Request, sent: Mapping[str, Any], error: ErrorDetails, usage: Usage | None
) -> Batch | None:
    """Return the samples that `error` stands for, or None if the request simply failed."""
    words = f"{error.code} {error.parameter or ''} {error.message}"
    temperature, usage = sent.get("temperature"), usage or Usage(failed_requests=1)
    if found := error.says(_MALFORMED):
        extra: dict[str, Any] = {"unreadable_tool_calls": []} if request.tools else {}
        message = (
            f"The server of {name} rejected a malformed generation ({found[0]}). Each counts as "
            "an unreadable sample."
        )
        warning = Caveat(code="malformed_generation", message=message)
        return Batch([Sample(text="", temperature=temperature, extra=extra)], usage, [warning])
    if _is_filtered(error, words):
        # A blocked prompt holds for every choice. A blocked reply shows the fate of one.
        count = sent.get("n", 1) if _BLOCKED_PROMPT.search(words) else 1
        return Batch([make_sample("", "content_filter", temperature=temperature)] * count, usage)
    return None


def refuses_forced_call(error: ErrorDetails) -> bool:
    """Tell if the model takes no `tool_choice` that forces a call, as when it always thinks."""
    named = error.parameter == "tool_choice" or error.says(_TOOL_CHOICE)
    in_kind = UNSUPPORTED.search(error.message) or "thinking" in error.message.lower()
    return bool(error.status in (400, 422) and named and in_kind)


def missing_feature(name: str, error: ErrorDetails) -> BackendError | None:
    """Explain OpenRouter's 404 for a model that exists, but whose hosts all lack a feature."""
    if not _NO_ENDPOINT.search(error.message):
        return None
    feature = "tool calls" if "tool" in error.message.lower() else "this kind of request"
    return BackendError(
        f"No host of {name} supports {feature}. Choose another model, or allow more hosts. "
        f"(HTTP {error.status}: {error.message:.300})",
        fatal=True,
        status=error.status,
    )


def _is_filtered(error: ErrorDetails, words: str) -> bool:
    if _FILTER_CLASSES.intersection(error.class_names):
        return True
    # A 403 that cites a policy is about the account.
    by_words = error.cause is None and not error.transient and error.says(_FILTERED)
    return bool((error.cause == "filtered" or by_words) and not _BAD_PARAMETER.search(words))
