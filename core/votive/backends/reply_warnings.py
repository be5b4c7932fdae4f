"""Warn of what a provider did not do as it was asked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from votive.backends.base import Draw, Request
from votive.backends.parameters import TOKEN_LIMITS, QuestionState
from votive.sample import Caveat, Sample, Usage

# A server counts the chat template too, so a whole prompt is never this far under `_fewest_tokens`.
_TRUNCATED_BELOW = 0.8
# No server has a context this small.
_SHORTEST_TRUNCATED = 512
_NOT_A_LETTER = re.compile(r"[\W_]+")

_TEMPERATURE_ADVICE = {
    "deepseek": "DeepSeek ignores it while the model thinks. To restore it, set "
    'extra_body={"thinking": {"type": "disabled"}}.',
    "anthropic": "Claude takes one only with thinking off. On a model that always thinks, nothing "
    "restores it.",
    "gcp": "Gemini's newer models have a fixed temperature, and nothing restores it.",
}


def of_parameters(
    name: str, request: Request, draw: Draw, applied: Mapping[str, Any]
) -> Iterator[Caveat]:
    temperature = applied.get("temperature", draw.temperature)
    for code, holds, words in (
        (
            "temperature_limited",
            temperature != draw.temperature and request.purpose == "vote",
            f"refused the temperature that was asked for, and sampled at {temperature:g}",
        ),
        (
            "seed_ignored",
            draw.seed is not None and "seed" not in applied,
            "does not take a seed, so this run will not repeat",
        ),
        (
            "max_tokens_ignored",
            request.max_tokens is not None and applied.keys().isdisjoint(TOKEN_LIMITS),
            "does not take a token limit, so its replies may be longer than max_tokens",
        ),
    ):
        if holds:
            yield Caveat(code=code, message=f"{name} {words}.")


def of_temperature(name: str, provider: str | None, effort: object) -> Caveat:
    """Say that the temperature was not applied, and what restores it. `effort` is the user's."""
    if effort == "none":
        advice = "Its reasoning is off already, so nothing restores it."
    else:
        advice = _TEMPERATURE_ADVICE.get(
            str(provider).partition(".")[0],
            'A reasoning model takes one only with reasoning_effort="none". If the model has no '
            "such setting, nothing restores it.",
        )
    return Caveat(
        code="temperature_ignored",
        message=f"{name} did not take the temperature, so it sampled at its own and temperature "
        f"adaptation was off. {advice}",
    )


def of_usage(name: str, state: QuestionState, usage: Usage | None) -> Iterator[Caveat]:
    if usage is None:
        message = f"{name} did not report its tokens, so usage leaves them out."
        yield Caveat(code="usage_missing", message=message)
        return
    # Some servers leave cached tokens out of the count, so only the first reply is judged.
    if state.prompt_checked or not usage.input_tokens:
        return
    state.prompt_checked = True
    least = _fewest_tokens(state.request)
    if least >= _SHORTEST_TRUNCATED and usage.input_tokens < _TRUNCATED_BELOW * least:
        yield Caveat(
            code="prompt_truncated",
            message=f"{name} counted far fewer tokens than the {least:,} or more that were sent, "
            "so its server probably cut the prompt, and the samples may agree without having seen "
            "it. Raise the server's context length (in Ollama, num_ctx or OLLAMA_CONTEXT_LENGTH).",
        )


def of_logprobs(name: str, samples: Sequence[Sample[Any]]) -> Iterator[Caveat]:
    if any(s.logprob is None and s.text and not s.refused for s in samples):
        message = f"{name} gave no token log-probabilities, so Sample.logprob is None."
        yield Caveat(code="logprobs_missing", message=message)


def _fewest_tokens(request: Request) -> int:
    """Bound a prompt's tokens from below: one for each word, or for ten bytes of letters."""
    text = " ".join(message.content for message in request.messages)
    # In pieces, as no other thread can run while a pattern is applied.
    pieces = [text[start : start + 100_000] for start in range(0, len(text), 100_000)]
    words = sum(len(piece.split()) for piece in pieces)
    return max(words, sum(len(_NOT_A_LETTER.sub("", piece).encode()) for piece in pieces) // 10)
