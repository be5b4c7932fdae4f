"""Recognise the errors that are really a model's sample, and those about a missing feature.

A provider may answer a malformed generation or a filtered one with an HTTP error. Retrying those,
or leaving them out, would count only the good samples and make the confidence too high.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from votive.backends.base import Batch, Request
from votive.backends.replies import make_sample
from votive.errors import BackendError
from votive.errors.client import ErrorDetails
from votive.sample import Caveat, Sample, Usage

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
_NO_ENDPOINT = re.compile(r"no endpoints? (found )?(that )?(supports?|can handle)", re.I)


def as_samples(
    name: str, request: Request, sent: Mapping[str, Any], error: ErrorDetails, usage: Usage | None
) -> Batch | None:
    """Return the samples that `error` stands for, or None if the request simply failed."""
    words = f"{error.code} {error.parameter or ''} {error.message}"
    temperature, usage = sent.get("temperature"), usage or Usage(failed_requests=1)
    if found := _MALFORMED.search(words):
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
    by_words = error.cause is None and not error.transient and _FILTERED.search(words)
    return bool((error.cause == "filtered" or by_words) and not _BAD_PARAMETER.search(words))
