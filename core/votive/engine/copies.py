"""Find the samples that are copies of one reply, and so are the evidence of one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from votive.sample import Caveat, Sample

Samples = Sequence[Sample[Any]]

# Independent samples often share a short reply, but hardly ever all share one this long.
_LONG_REPLY = 100


def weights_of(
    samples: Samples, responses: Sequence[tuple[str, Samples]] = (), *, json: bool
) -> list[float]:
    """Weigh the samples of one model, so that the k copies of a reply weigh 1 / k each.

    Copies are the samples at temperature 0, those of a response whose id has come before, and long
    replies of a model that never varied them. Each order of rotated options is another prompt.
    `json` says that the replies were held to a schema.
    """
    contents = list(map(_content, samples))
    draws: dict[Hashable, list[Hashable]] = defaultdict(list)
    for sample, content in zip(samples, contents, strict=True):
        draws[sample.temperature, sample.variant].append(content)
    varies = any(len(set(drawn)) > 1 for drawn in draws.values())
    # Some servers reuse ids, so the words of a response must match too.
    distinct = {(id, *map(_content, replies)) for id, replies in responses}
    repeats = Counter(_content(reply) for _, replies in responses for reply in replies)
    repeats.subtract(content for _, *replies in distinct for content in replies)
    totals = Counter(contents)

    def weight(sample: Sample[Any], content: Hashable) -> float:
        if sample.temperature == 0 or (not varies and _free_length(sample, json) >= _LONG_REPLY):
            return 1 / len(draws[sample.temperature, sample.variant])
        return 1 - repeats[content] / totals[content]

    return list(map(weight, samples, contents))


def sampling_warnings(
    name: str, samples: Samples, weights: Sequence[float], given: Sequence[Caveat] = ()
) -> Iterator[Caveat]:
    """Warn if one model's samples were not drawn as meant. `given` are its backend's warnings."""
    explained = any(warning.code == "temperature_ignored" for warning in given)
    if not explained and any(sample.temperature is None for sample in samples):
        yield Caveat(
            code="temperature_ignored",
            message=f"{name} did not take the temperature, so it sampled at its own and "
            "temperature adaptation was off.",
        )
    if (distinct := round(sum(weights))) < len(samples):
        yield Caveat(
            code="identical_samples",
            message=f"The {len(samples)} samples of {name} count as {distinct}, since the "
            "rest are copies. Temperature 0, a cache or a fixed seed makes copies.",
        )


def _content(sample: Sample[Any]) -> Hashable:
    calls = sample.tool_calls and repr([(call.name, call.arguments) for call in sample.tool_calls])
    return sample.reasoning, sample.text, calls


def _free_length(sample: Sample[Any], json: bool) -> int:
    """Count the characters, thinking included, that the model could have worded otherwise."""
    text = sample.text
    if json and (start := text.find("{")) >= 0:
        # An object has one spelling, however long it is.
        text = text[:start] + text[max(start, text.rfind("}")) :]
    return len(text) + len(sample.reasoning or "")
