"""Build samples and usage from any provider's reply. Nothing about its shape is trusted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from votive.backends.finish_reasons import finish_kind
from votive.sample import Sample, Usage

# Where providers and frameworks say why a reply ended. The provider's own word comes first.
_FINISH_REASON_PATHS = (
    ("prompt_feedback", "block_reason"),
    ("choices", 0, "finish_reason"),
    ("finish_reason",),
    ("finishReason",),
    ("done_reason",),
    ("stop_reason",),
    ("stopReason",),
    ("incomplete_details", "reason"),
    ("normalized_finish_reason",),
)
_UNFINISHED_STATUSES = ("incomplete", "failed", "cancelled")
_INPUT_TOKENS = ("prompt_tokens", "input_tokens", "prompt_token_count")
_OUTPUT_TOKENS = ("completion_tokens", "output_tokens", "candidates_token_count")
_TOTAL_TOKENS = ("total_tokens", "total_token_count")


@dataclass(frozen=True)
class Reply:
    """What a provider answered to one request."""

    samples: Sequence[Sample[Any]]
    """One for each choice, from `make_sample`, even if its generation broke down."""
    usage: Usage | None
    """None if the provider reported none."""
    logprobs: object = None
    """The first choice's `logprobs`, in chat-completions form."""
    ignored: frozenset[str] = frozenset()
    """The parameters that the client had no way to send."""


def make_sample(
    text: str,
    finish_reason: str | None = None,
    *,
    stop: Sequence[str] = (),
    refusal: str | None = None,
    **fields: Any,
) -> Sample[Any]:
    """Make a Sample that ends at the first stop sequence and is marked by its finish reason.

    `refusal` is the provider's refusal message, if any. `fields` are further fields of Sample.
    """
    kind = finish_kind(finish_reason)
    # The server may have refused the stop sequences, or ignored them.
    if ends := [at for sequence in stop if sequence and (at := text.find(sequence)) >= 0]:
        text = text[: min(ends)]
        if kind in ("token_limit", "unknown"):
            kind = "stop"  # what went wrong came after the reply's end
    if refusal and kind != "refused":
        kind, finish_reason = "refused", "refusal"
    return Sample(
        text=refusal or text,
        cut_off=kind not in ("stop", "refused"),
        refused=kind == "refused",
        finish_reason=None if kind == "stop" else finish_reason,
        **fields,
    )


def read_finish_reason(raw: object) -> str | None:
    """Find the finish reason in a raw reply or its metadata, under any of the usual names."""
    for path in _FINISH_REASON_PATHS:
        reason = nested(raw, *path)
        if isinstance(reason, Enum):
            reason = reason.value if isinstance(reason.value, str) else reason.name
        # Google's client reports a prompt that was not blocked with this placeholder.
        if isinstance(reason, str) and reason and not reason.endswith("ED_REASON_UNSPECIFIED"):
            return reason
    status = nested(raw, "status")
    return status if isinstance(status, str) and status in _UNFINISHED_STATUSES else None


def read_usage(counts: object) -> Usage | None:
    """Read one request's token counts from a dict or an object. Return None if it has none."""
    prompt, output, total = (
        next(filter(None, (as_count(nested(counts, name)) for name in names)), 0)
        for names in (_INPUT_TOKENS, _OUTPUT_TOKENS, _TOTAL_TOKENS)
    )
    # Some providers bill thinking, yet show it in the total alone.
    if prompt:
        output = max(output, total - prompt)
    return Usage(requests=1, input_tokens=prompt, output_tokens=output) if prompt + output else None


def estimated_tokens(texts: Iterable[str]) -> int:
    """Estimate the tokens of texts that no server has counted, at four characters each."""
    return -(-sum(map(len, texts)) // 4)


def nested(value: Any, *path: str | int) -> Any:
    """Return a nested value of a raw reply, made of dicts or of objects, or None if absent."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and len(value) > step else None
        else:
            value = value.get(step) if isinstance(value, Mapping) else getattr(value, step, None)
    return value


def as_count(value: object) -> int:
    """Read a count that may be a float or a string. Anything else is 0."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0
