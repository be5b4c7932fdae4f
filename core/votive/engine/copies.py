"""Find the samples that are copies of one reply, and so are the evidence of one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from votive.sample import Sample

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
    draws: dict[Hashable, list[Hashable]] = defaultdict(list)
    for sample in samples:
        draws[sample.temperature, sample.variant].append(_content(sample))
    varies = any(len(set(contents)) > 1 for contents in draws.values())
    # Some servers draw their ids from a small range, so the replies must be the same too.
    seen = [(id, tuple(map(_content, given))) for id, given in responses]
    repeats = Counter(content for _, contents in seen for content in contents)
    repeats.subtract(content for _, contents in set(seen) for content in contents)
    totals = Counter(map(_content, samples))

    def weight(sample: Sample[Any]) -> float:
        is_long = _free_length(sample, json) >= _LONG_REPLY
        if sample.temperature == 0 or (is_long and not varies):
            return 1 / len(draws[sample.temperature, sample.variant])
        return 1 - repeats[content := _content(sample)] / totals[content]

    return list(map(weight, samples))


def _content(sample: Sample[Any]) -> Hashable:
    calls = repr([(call.name, call.arguments) for call in sample.tool_calls])
    return sample.reasoning, sample.text, calls


def _free_length(sample: Sample[Any], json: bool) -> int:
    """Count the characters, thinking included, that the model could have worded otherwise."""
    text = sample.text
    if json and (start := text.find("{")) >= 0:
        # An object has one spelling, however long it is.
        text = text[:start] + text[max(start, text.rfind("}")) :]
    return len(text) + len(sample.reasoning or "")
