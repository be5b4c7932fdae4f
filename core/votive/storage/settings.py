"""Describe the settings that a recording is made with, and check them when it resumes."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from votive.backends.base import Backend
from votive.engine.config import Config
from votive.errors import ConfigError
from votive.storage.answer_spec import describe_answer
from votive.storage.contents import FilePath
from votive.storage.model_spec import sampling_of, spec_of
from votive.storage.prices import describe_prices

Settings = dict[str, Any]

_JUDGE = "the judge"


def settings_of(config: Config) -> Settings:
    """Return the settings that affect a sample. The strategy only picks which ones are drawn."""
    judge = _judge_of(config)
    backends = [*zip(config.names, config.models, strict=True), (_JUDGE, judge)]
    chosen = {
        "models": list(config.names),
        "reasoning": config.reasoning,
        "max_tokens": config.max_tokens,
        "seed": config.seed,
        "answer": describe_answer(config.answer),
        "judge": judge and judge.name,
        "instruction": config.answer.instruct(reasoning=config.reasoning, grounded=False),
        "system": config.system or None,
        "task": config.task or None,
        "examples": config.examples or None,
        "sampling": {
            f"{setting} of {name}": value
            for name, backend in backends
            if backend is not None
            for setting, value in sampling_of(backend).items()
        },
    }
    return dict(json.loads(json.dumps(chosen, default=str)))


def hints_of(config: Config) -> Settings:
    """Return details for replay costs and recommended code. They may change between runs."""
    judge, named = _judge_of(config), dict(zip(config.names, config.models, strict=True))
    prices = describe_prices(({judge.name: judge} if judge else {}) | named)
    return ({"prices": prices} if prices else {}) | {
        "specs": [spec_of(model) for model in config.models],
        "judge_spec": judge and spec_of(judge),
        "own_server": any(model.for_recording().own_server for model in config.models),
        "prompt_once": [name for name, model in named.items() if model.for_recording().prompt_once],
    }


def check_same(
    found: Settings,
    wanted: Settings,
    path: FilePath | None,
    advice: str = "Use the same settings, or record to a new file.",
) -> None:
    """Refuse settings that would give other samples. Models may be added or left out."""
    pairs = {
        name: (found.get(name), now)
        for name, now in wanted.items()
        if name not in ("sampling", "models")
    }
    # The sampling settings are optional in a file.
    if (old := found.get("sampling")) is not None:
        new, shared = wanted["sampling"], {*found["models"]} & {*wanted["models"]} | {_JUDGE}
        pairs |= {name: (old.get(name), new.get(name)) for name in _of(shared, old | new)}
    for name, (was, now) in pairs.items():
        if was != now:
            raise ConfigError(
                f"The recording {path} was made with other settings: {name} was {was!r:.120}, "
                f"and is now {now!r:.120}. {advice}"
            )


def with_new_models(found: Settings, wanted: Settings) -> Settings | None:
    """Return a file's settings with the models that it lacks, or None if it has them all."""
    added = [name for name in wanted["models"] if name not in found["models"]]
    if not added:
        return None
    specs = dict(zip(wanted["models"], wanted["specs"], strict=True))
    merged = found | {
        "models": [*found["models"], *added],
        "specs": [*(found.get("specs") or [None] * len(found["models"])), *map(specs.get, added)],
        "own_server": found.get("own_server") or wanted["own_server"],
        "prompt_once": sorted({*found.get("prompt_once", ()), *wanted["prompt_once"]}),
    }
    if found.get("sampling") is not None:
        merged["sampling"] = found["sampling"] | _of(added, wanted["sampling"])
    return merged


def with_new_prices(found: Settings, hints: Settings) -> Settings | None:
    """Return a file's settings with today's prices, or None if none has changed."""
    known = found.get("prices") or {}
    prices = known | hints.get("prices", {})
    return None if prices == known else found | {"prices": prices}


def _of(models: Collection[str], sampling: Mapping[str, Any]) -> Settings:
    """Pick the sampling settings, named as "top_p of MODEL", that belong to `models`."""
    return {name: value for name, value in sampling.items() if name.partition(" of ")[2] in models}


def _judge_of(config: Config) -> Backend[Any] | None:
    return None if config.answer.judge_model is None else config.judge(config.answer)
