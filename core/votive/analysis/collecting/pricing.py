"""Estimate the dollars that an evaluation's missing samples will cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from votive.engine.config import Config
from votive.sample import Usage
from votive.storage.contents import Contents, RecordedSample, SampleKey

# Nothing tells a reply's length in advance. These are typical with and without reasoning.
_REASONED_TOKENS, _BARE_TOKENS, _OBJECT_TOKENS = 200, 10, 80


def assumed_reply_tokens(config: Config, reasoning: bool) -> int:
    tokens = _OBJECT_TOKENS if config.answer.schema else _BARE_TOKENS
    tokens += _REASONED_TOKENS if reasoning else 0
    return min(tokens, config.max_tokens or tokens)


class Estimator:
    """Prices samples by the lengths of those that are recorded, or else by assumed lengths."""

    def __init__(self, recording: Contents, config: Config) -> None:
        self._config = config
        self._models = models = dict(zip(config.names, config.models, strict=True))
        self._prices = {name: recording.price(name) for name in models}
        self._once = recording.settings.get("prompt_once", ())
        records: dict[tuple[str, bool], list[RecordedSample]] = defaultdict(list)
        for runs in recording.runs.values():
            for key, run in runs.items():
                if not key.scored:
                    records[key.model, key.reasoning] += run.values()
        self._lengths = {
            pair: (
                fmean(record.request.prompt.input_tokens for record in own),
                fmean(record.output_tokens for record in own),
            )
            for pair, own in records.items()
            if own
        }
        self._assumed: set[int] = set()

    @property
    def priced(self) -> bool:
        return None not in self._prices.values()

    def notes(self) -> list[str]:
        """Say what the estimates so far have assumed."""
        if not (self._assumed and self.priced):
            return []
        lengths = " or ".join(map(str, sorted(self._assumed)))
        return [
            f"The cost assumes replies of {lengths} tokens, and no images. A model that thinks "
            "may write far more: record a few questions first, and their lengths are used."
        ]

    def cost(
        self, key: SampleKey, samples: int, prompt_tokens: Callable[[], int], rounds: int = 1
    ) -> float:
        """Return the dollars of `samples` of one question, without any discount for caching."""
        price = self._prices[key.model]
        if price is None or not samples or not (price.input or price.output):
            return 0.0
        prompt, reply = self._lengths.get((key.model, key.reasoning), (0, 0))
        if key.scored:
            reply = 1
        elif not reply:
            self._assumed.add(reply := assumed_reply_tokens(self._config, key.reasoning))
        requests = max(-(-samples // (self._models[key.model].max_n or samples)), rounds)
        prompts = 1 if key.model in self._once else min(requests, samples)
        usage = Usage(
            input_tokens=round((prompt or prompt_tokens()) * prompts),
            output_tokens=round(reply * samples),
        )
        return price.cost_of(usage)
