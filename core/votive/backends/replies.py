"""Build samples and usage from any provider's reply. Nothing about its shape is trusted.

Only a listed finish reason counts as an ordinary stop. Any other, such as "repetition" or one that
a provider adds later, marks the reply as cut off, so that it never votes as a finished answer.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal

from votive.sample import Sample, Usage

FinishKind = Literal["stop", "token_limit", "refused", "failed", "unknown"]

# Reasons are compared without case or separators: MAX_TOKENS, max_tokens and maxTokens are one.
_REASONS: dict[FinishKind, str] = {
    "stop": """
        stop stopped stop_sequence stop_sequences stop_word stop_token stop_criterion end end_turn
        end_of_turn end_of_text end_of_sequence eos eos_token eot complete completed finish finished
        done normal success tool_calls tool_call tool_use function_call function_calls""",
    "token_limit": """
        length limit max_tokens max_token max_output_tokens max_new_tokens max_completion_tokens
        max_length token_limit model_length context_length context_length_exceeded
        model_context_window_exceeded error_limit""",
    "refused": """
        refusal refused content_filter content_filtered content_moderation filtered safety
        image_safety recitation image_recitation blocked blocklist blacklist prohibited_content
        image_prohibited_content spii language sensitive guardrail guardrail_intervened model_armor
        error_toxic""",
    "failed": """
        error network_error server_error engine_error abort aborted cancelled canceled failed
        timeout insufficient_system_resource""",
}


def _key(reason: str) -> str:
    return re.sub(r"[\s_-]", "", reason.rpartition(".")[2].lower())


_KINDS = {_key(reason): kind for kind, reasons in _REASONS.items() for reason in reasons.split()}


def finish_kind(reason: str | None) -> FinishKind:
    """Classify a finish reason. A provider that gives none is taken to have stopped normally."""
    return _KINDS.get(_key(reason), "unknown") if reason else "stop"


def is_token_limit(reason: str | None) -> bool:
    """Return whether a cut-off reply hit a token or context limit. None counts as one."""
    return reason is None or finish_kind(reason) == "token_limit"


# Where providers and frameworks say why a reply ended. The provider's own word comes first.
_FINISH_REASON_PATHS = (
    ("prompt_feedback", "block_reason"),
    ("incomplete_details", "reason"),
    ("choices", 0, "finish_reason"),
    ("finish_reason",),
    ("finishReason",),
    ("done_reason",),
    ("stop_reason",),
    ("stopReason",),
    ("normalized_finish_reason",),
)
_UNFINISHED_STATUSES = ("incomplete", "failed", "cancelled")
_INPUT_TOKENS = ("prompt_tokens", "input_tokens", "prompt_token_count")
_OUTPUT_TOKENS = ("completion_tokens", "output_tokens", "candidates_token_count")
_TOTAL_TOKENS = ("total_tokens", "total_token_count")
# LangChain puts the service tier before the name of each detail.
_TIERS = ("", "flex_", "priority_")
_CACHED_TOKENS = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cached_content_token_count",
    *(f"input_token_details.{tier}cache_read" for tier in _TIERS),
)
_CACHE_WRITE_TOKENS = (
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.created_cache_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
    *(f"input_token_details.{tier}cache_creation" for tier in _TIERS),
)
_BY_LIFETIME = [[f"input_token_details.ephemeral_{ttl}_input_tokens"] for ttl in ("5m", "1h")]
_ONE_HOUR_TOKENS = ("cache_creation.ephemeral_1h_input_tokens", *_BY_LIFETIME[1])
_REASONING_TOKENS = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "thoughts_token_count",
    *(f"output_token_details.{tier}reasoning" for tier in _TIERS),
)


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
    headers: Mapping[str, str] | None = None
    """The response's HTTP headers, for their rate limits."""
    model: str | None = None
    id: str | None = None
    service_tier: str | None = None
    speed: str | None = None
    """These four are as the provider reports them."""
    queued: bool = False
    """The provider works on it in the background. It must be polled by `id`, and not sent again."""

    def described_by(self, raw: object) -> Reply:
        """Return a copy with what a raw reply or its metadata says of itself, such as its id."""
        return replace(
            self,
            model=as_text(nested(raw, "model")) or as_text(nested(raw, "model_name")) or None,
            id=as_text(nested(raw, "id")) or None,
            service_tier=as_text(nested(raw, "service_tier")) or None,
            speed=as_text(nested(raw, "usage", "speed")) or None,
            queued=nested(raw, "status") in ("queued", "in_progress"),
        )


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

    def count(names: Iterable[str]) -> int:
        return next(filter(None, (as_count(nested(counts, *n.split("."))) for n in names)), 0)

    prompt, output, thinking = map(count, (_INPUT_TOKENS, _OUTPUT_TOKENS, _REASONING_TOKENS))
    if not count(["prompt_tokens"]):
        # Anthropic's own `input_tokens` leaves out what went through the cache.
        prompt += count(["cache_read_input_tokens"]) + count(["cache_creation_input_tokens"])
    # Some providers bill thinking, yet show it in the total alone.
    hidden = max(count(_TOTAL_TOKENS) - prompt - output, 0) if prompt else 0
    if not prompt + output:
        return None
    cached = min(count(_CACHED_TOKENS), prompt)
    return Usage(
        requests=1,
        input_tokens=prompt,
        output_tokens=output + hidden,
        cached_tokens=cached,
        cache_write_tokens=min(
            count(_CACHE_WRITE_TOKENS) or sum(map(count, _BY_LIFETIME)), prompt - cached
        ),
        cache_write_1h_tokens=count(_ONE_HOUR_TOKENS),
        reasoning_tokens=min(thinking or hidden, output + hidden),
    )


def token_counts(usage: Usage) -> dict[str, int]:
    """Give a Usage the names of chat completions, under which LlamaIndex looks for it too."""
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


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


def as_objects(value: object) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    """Read a count that may be a float or a string. Anything else is 0."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0


# What may come before the label without changing the question that the model is answering.
_LEAD_IN = re.compile(r"\W*(?:(?:the )?(?:final |correct )?(?:answer|option)(?: is)?\W*)?", re.I)
_DECORATION = " \t\r\n*_`\"'()[].:▁Ġ"
# Below this the model is mostly saying something else, and the labels' order means little.
_LEAST_MASS = 0.5
# OpenAI's value for a token outside its top 20.
_PLACEHOLDER = -9999


def positions(logprobs: object) -> list[Mapping[str, Any]]:
    """List the tokens that come with alternatives, from a chat completion's `logprobs`."""
    return [token for token in as_objects(nested(logprobs, "content")) if token.get("top_logprobs")]


def mean_logprob(logprobs: object) -> float | None:
    """Average the log-probabilities of a reply's own tokens, or return None if none are given."""
    given = (token.get("logprob") for token in as_objects(nested(logprobs, "content")))
    values = [min(v, 0.0) for v in given if isinstance(v, int | float) and v > _PLACEHOLDER]
    return sum(values) / len(values) if values else None


def label_probabilities(logprobs: object, labels: Sequence[str]) -> dict[str, float] | None:
    """Return the probabilities at the label's position, or None if the reply has no label."""
    before = ""
    for position in positions(logprobs):
        if _LEAD_IN.fullmatch(before):
            found = _at(position, labels)
            if sum(found.values()) >= _LEAST_MASS:
                return found
        before += str(position.get("token"))
    return None


def _at(position: Mapping[str, Any], labels: Sequence[str]) -> dict[str, float]:
    found = dict.fromkeys(labels, 0.0)
    for alternative in as_objects(position["top_logprobs"]):
        match alternative:
            case {"token": str(token), "logprob": int(value) | float(value)} if value < 1e-3:
                if (label := token.strip(_DECORATION)) in found:
                    found[label] += math.exp(max(value, -700))
    # Rounded logprobs can add up to a little over 1.
    total = max(1.0, sum(found.values()))
    return {label: probability / total for label, probability in found.items()}
