"""Describe the settings that a recording is made with, and check them when it resumes."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from votive.backends.base import Backend, Price
from votive.engine.config import Config, sampling_of
from votive.errors import ConfigError
from votive.sample import Usage
from votive.storage.descriptions import build_answer, describe_answer, describe_model
from votive.strategies.standard import first_default
from votive.support.files import FilePath

Settings = dict[str, Any]

JUDGE, VERIFIER, READER = "the judge", "the verifier", "the reader"
_DEFAULTS_VERSION = 2
_TOKENS = 1000
_PROBES = {
    "input": {"input_tokens": _TOKENS},
    "output": {"output_tokens": _TOKENS},
    "cached": {"input_tokens": _TOKENS, "cached_tokens": _TOKENS},
    "cache_write": {"input_tokens": _TOKENS, "cache_write_tokens": _TOKENS},
}


def settings_of(config: Config) -> Settings:
    """Return the settings that affect a sample. The strategy only picks which ones are drawn."""
    judge = _judge_of(config)
    backends = [*zip(config.names, config.models, strict=True), (JUDGE, judge)]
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
    verifier = config.verifier
    billed = {each.name: each for each in (judge, verifier) if each} | named
    prices = {name: asdict(price) for name, each in billed.items() if (price := _price_of(each))}
    return ({"prices": prices} if prices else {}) | {
        **({"verifier": verifier.name, "verifier_spec": _spec_of(verifier)} if verifier else {}),
        "defaults_version": _DEFAULTS_VERSION,
        "specs": [_spec_of(model) for model in config.models],
        "judge_spec": judge and _spec_of(judge),
        "own_server": any(model.for_recording().own_server for model in config.models),
        "prompt_once": [name for name, model in named.items() if model.for_recording().prompt_once],
    }


def as_recorded(config: Config, found: Settings) -> Config:
    """Give the settings that the user left open the values that a recording was made with.

    A default may have changed since then, and the recording's samples must still be the ones used.
    """
    earlier: Settings = {"reasoning": True} if found.get("reasoning") else {}
    if "defaults_version" not in found:
        if found.get("answer") == {"type": "Prose" if config.claims else "Text"}:
            earlier["answer"] = build_answer(found["answer"])
            if config.claims:
                earlier["answer"].as_in_0_2 = True
        if config.calibration is None:  # or else the strategy is the one that it was fitted on
            earlier["strategy"] = first_default(len(config.models), bool(config.claims))
    changes = {name: earlier[name] for name in earlier.keys() & config.defaults}
    return replace(config, **changes) if changes else config


def check_same(
    found: Settings,
    wanted: Settings,
    path: FilePath,
    advice: str = "Use the same settings, or record to a new file (--record FILE).",
) -> None:
    """Refuse settings that would give other samples. Models may be added or left out."""
    pairs = {
        name: (found.get(name), now)
        for name, now in wanted.items()
        if name not in ("sampling", "models")
    }
    # The sampling settings are optional in a file.
    if (old := found.get("sampling")) is not None:
        new, shared = wanted["sampling"], {*found["models"]} & {*wanted["models"]} | {JUDGE}
        pairs |= {name: (old.get(name), new.get(name)) for name in _of(shared, old | new)}
    for name, (was, now) in pairs.items():
        if was != now:
            raise ConfigError(
                f"The recording {path} was made with other settings: {name} was {was!r:.120}, "
                f"and is now {now!r:.120}. {advice}"
            )


def updated(found: Settings, config: Config, path: FilePath) -> Settings:
    """Return a file's settings with the models that it lacks, today's prices, and a verifier."""
    wanted, merged = settings_of(config) | hints_of(config), dict(found)
    if added := [name for name in wanted["models"] if name not in found["models"]]:
        specs = dict(zip(wanted["models"], wanted["specs"], strict=True))
        known = found.get("specs") or [None] * len(found["models"])
        merged |= {
            "models": [*found["models"], *added],
            "specs": [*known, *map(specs.get, added)],
            "own_server": found.get("own_server") or wanted["own_server"],
            "prompt_once": sorted({*found.get("prompt_once", ()), *wanted["prompt_once"]}),
        }
        if found.get("sampling") is not None:
            merged["sampling"] = found["sampling"] | _of(added, wanted["sampling"])
    if "prices" in wanted:
        merged["prices"] = (found.get("prices") or {}) | wanted["prices"]
    was, now = found.get("verifier"), wanted.get("verifier")
    if now and not was:
        merged |= {"verifier": now, "verifier_spec": wanted["verifier_spec"]}
    elif now and now != was:  # it would be given the other's verdicts
        raise ConfigError(
            f"The recording {path} holds the verdicts of {was}, and the verifier is now {now}. Use "
            "the same verifier, or record to a new file."
        )
    return merged


def _of(models: Collection[str], sampling: Mapping[str, Any]) -> Settings:
    """Pick the sampling settings, named as "top_p of MODEL", that belong to `models`."""
    return {name: value for name, value in sampling.items() if name.partition(" of ")[2] in models}


def _judge_of(config: Config) -> Backend[Any] | None:
    return None if config.answer.judge_model is None else config.judge(config.answer)


def _spec_of(model: Backend[Any]) -> str | None:
    """Return the string, such as "openai:NAME", that creates this backend, or None."""
    return None if sampling_of(model) else model.for_recording().spec


def model_code(config: Config) -> dict[str, str]:
    """Return Python that builds each model, by name or role, except for the user's own code."""
    parts = dict(zip(config.names, config.models, strict=True))
    others = {JUDGE: _judge_of(config), VERIFIER: config.verifier, READER: config.reader}
    parts |= {role: model for role, model in others.items() if model is not None}
    saved = {name: describe_model(model) for name, model in parts.items()}
    one_server = len({spec.get("base_url") for spec in saved.values() if "model" in spec}) == 1
    code = {}
    for name, model in parts.items():
        if (spec := _spec_of(model)) and (one_server or "base_url" not in saved[name]):
            code[name] = ascii(spec)
        elif not saved[name].get("own"):
            arguments = (f"{key}={value!a}" for key, value in saved[name].items() if key != "type")
            code[name] = f"{type(model).__name__}({', '.join(arguments)})"
    return code


def _price_of(backend: Backend[Any]) -> Price | None:
    """Find a backend's rates from what it bills for a short request, or None if that is unknown."""
    # A fee per request has no place in a Price, and leaving it out would understate the cost.
    if backend.cost_of(Usage(requests=1)) != 0:
        return None
    rates = {}
    for name, tokens in _PROBES.items():
        if (cost := backend.cost_of(Usage(requests=1, **tokens))) is None:
            return None
        rates[name] = round(max(cost, 0) * 1e6 / _TOKENS, 9)
    return Price(**rates)
