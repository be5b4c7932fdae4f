"""Describe a Voter and its parts as JSON, build them again, and compare them with a recording's.

Recordings, saved Voters, requests to the server, flags and question files all come through here.
Only votive's own classes are ever built, from fixed tables, so a description cannot name code to
run. Anything else is stored as `{"type": NAME, "own": true}`, and the user gives it again. Each
class knows its own settings: see `AnswerType.for_recording` and `Backend.for_saving`.
"""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any, Literal

from pydantic import ConfigDict, Field

from votive.answers.base import AnswerType, built_in_type
from votive.backends.base import Backend, Price
from votive.backends.spec import as_backend
from votive.confidence.calibration import Calibration
from votive.engine.claim_check import ClaimCheck
from votive.engine.config import Config, sampling_of
from votive.errors import ConfigError, FileError, MissingExtraError, VotiveError
from votive.sample import Frozen, Usage
from votive.strategies.base import Strategy
from votive.strategies.standard import first_default
from votive.support.files import FilePath, load_json, save_json

FORMAT_VERSION = 1
"""That of a saved Voter's file."""

Spec = dict[str, Any]
Settings = dict[str, Any]

SimpleType = Literal["text", "number", "math", "semantic", "boolean", "date", "items"]
"""The answer types that need no settings, as a user names them."""

# A class is found by its public name, so it may move.
_BACKENDS = {"openai": "OpenAIBackend", "hf": "HuggingFaceBackend"}
_STRATEGIES = (
    "AdaptiveTemperature",
    "BetaPosterior",
    "Cascade",
    "EntropySelection",
    "Lead",
    "MajorityVote",
    "RoutedVote",
    "WeightedVote",
)

JUDGE, VERIFIER, READER = "the judge", "the verifier", "the reader"
_DEFAULTS_VERSION = 2
_TOKENS = 1000
_PROBES = {
    "input": {"input_tokens": _TOKENS},
    "output": {"output_tokens": _TOKENS},
    "cached": {"input_tokens": _TOKENS, "cached_tokens": _TOKENS},
    "cache_write": {"input_tokens": _TOKENS, "cache_write_tokens": _TOKENS},
}


class NotStoredError(Exception):
    """The file has only the name of a part. The message is that name."""


def describe_model(model: Backend[Any] | str) -> Spec:
    backend = as_backend(model)
    spec = backend.for_saving() if _is_one_of(_BACKENDS.values(), backend) else None
    return spec or _own(backend) | {"name": backend.name}


def build_model(spec: Spec) -> Backend[Any]:
    from votive.backends.hosts import with_safe_key
    from votive.backends.huggingface.settings import settings_that_run_code

    kind, settings = _split(spec, _BACKENDS)
    if kind == "hf" and (risky := settings_that_run_code(settings)):
        raise ConfigError(
            f"It sets {', '.join(risky):.120}, which could run code. Build that model yourself, "
            "and pass it to Voter.load."
        )
    if kind == "openai":
        settings = with_safe_key(settings)
    backend: Backend[Any] = _public(_BACKENDS[kind])(**settings)
    return backend


def describe_answer(answer: AnswerType[Any], *, with_judge: bool = False) -> Spec:
    """Describe an answer type. A recording names its judge elsewhere, and never calls it."""
    spec = answer.for_recording()
    if with_judge and answer.judge_model is not None and not spec.get("own"):
        spec["judge"] = describe_model(answer.judge_model)
    return spec


def build_answer(spec: Spec) -> AnswerType[Any]:
    kind = built_in_type(spec["type"])
    if kind is None and not spec.get("own"):
        raise ConfigError(f"The answer type {spec['type']!r:.60} is unknown.")
    answer: AnswerType[Any] | None = None if spec.get("own") else kind.from_recording(spec)
    if answer is None:
        raise NotStoredError(f"your own {spec['type']:.60}")
    if "judge" in spec:
        answer = kind(build_model(spec["judge"]), instruction=answer.instruction)
    return answer


def named_answer(name: str, **settings: Any) -> AnswerType[Any]:
    """Build a type from the name that a user types, such as "multi_choice". None is no setting."""
    kind = "Structured" if name == "object" else name.title().replace("_", "")
    return build_answer({"type": kind} | {k: v for k, v in settings.items() if v is not None})


def recorded_answer(spec: Spec | None) -> AnswerType[Any] | None:
    """Rebuild a recording's answer type, or return None if the user has to give it again."""
    if spec and built_in_type(str(spec["type"])):
        with suppress(NotStoredError):
            # Opening a recording must never build a model.
            return build_answer({key: spec[key] for key in spec if key != "judge"})
    return None


def answer_code(answer: AnswerType[Any], settings: Mapping[str, Any], judge: str = "") -> str:
    """Return a Python expression that creates `answer`, with `...` for what only the user has.

    `settings` are the recording's. They name the judge model, which a rebuilt type lacks, unless
    `judge` gives the code for it.
    """
    named = ascii(spec) if (spec := settings.get("judge_spec")) else settings.get("judge") and "..."
    return answer.as_code(judge=judge or named)


def describe_strategy(strategy: Any) -> Spec:
    """Describe a strategy, or the stop rule within one."""
    if not _is_one_of(_STRATEGIES, strategy):
        return _own(strategy)
    settings = {field.name: getattr(strategy, field.name) for field in fields(strategy)}
    if settings.get("stop") is not None:
        settings["stop"] = describe_strategy(settings["stop"])
    return {"type": type(strategy).__name__, **settings}


def build_strategy(spec: Spec) -> Strategy:
    kind, settings = _split(spec, _STRATEGIES)
    if settings.get("stop") is not None:
        settings["stop"] = build_strategy(settings["stop"])
    strategy: Strategy = _public(kind)(**settings)
    return strategy


def describe_claims(claims: ClaimCheck) -> Spec:
    judge = claims.judge_model
    return claims.for_saving() | ({} if judge is None else {"judge": describe_model(judge)})


def build_claims(spec: Spec) -> ClaimCheck:
    return ClaimCheck.from_saving(spec, build_model(spec["judge"]) if "judge" in spec else None)


def _public(name: str) -> Any:
    return getattr(importlib.import_module("votive"), name)


def _is_one_of(known: Collection[str], part: object) -> bool:
    """Tell if `part` is of one of these classes, and not of a user's subclass or namesake."""
    kind = type(part)
    return kind.__name__ in known and _public(kind.__name__) is kind


def _own(part: object) -> Spec:
    return {"type": type(part).__name__, "own": True}


def _split(spec: Spec, known: Collection[str]) -> tuple[str, Spec]:
    """Return the type that `spec` names, and its other entries."""
    settings = dict(spec)
    kind = settings.pop("type")
    if settings.get("own"):
        named = f" {settings['name']!r:.80}" if "name" in settings else ""
        raise NotStoredError(f"the {kind:.60}{named}")
    if kind not in known:
        raise ConfigError(f"The type {kind!r:.60} is none of {', '.join(known)}.")
    return kind, settings


class _SavedVoter(Frozen):
    # People edit this file, and a misspelt limit must not be dropped without a word.
    model_config = ConfigDict(extra="forbid")

    format: str = Field(default="", exclude=True)
    format_version: int = Field(default=FORMAT_VERSION, exclude=True)
    models: list[Spec] = Field(min_length=1)
    answer: Spec | None = None
    strategy: Spec | None = None
    defaults: list[Literal["answer", "strategy"]] | None = None
    system: str | None = None
    task: str | None = None
    examples: tuple[tuple[str, str], ...] = ()
    reasoning: bool = True
    max_tokens: int | None = None
    seed: int | None = None
    timeout: float | None = None
    token_budget: int | None = None
    max_cost: float | None = None
    reader: Spec | None = None
    claims: Spec | None = None
    verify: Spec | bool | None = None
    min_confidence: float | None = None
    calibration: Calibration | None = None


# How each argument that is no JSON value is described, and how it is built again.
_PARTS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "models": (
        lambda models: list(map(describe_model, models)),
        lambda specs: list(map(build_model, specs)),
    ),
    "answer": (partial(describe_answer, with_judge=True), build_answer),
    "strategy": (describe_strategy, build_strategy),
    "reader": (describe_model, build_model),
    "verify": (
        lambda model: model if isinstance(model, bool) else describe_model(model),
        lambda spec: spec if isinstance(spec, bool) else build_model(spec),
    ),
    "claims": (describe_claims, build_claims),
}


def save_voter(path: FilePath, settings: Mapping[str, Any]) -> None:
    """Write a Voter's `settings`. A part that is the user's own code is stored by name alone."""
    values = {
        name: _PARTS[name][0](value) if name in _PARTS else value
        for name, value in settings.items()
        if name not in ("on_event", "log") and value is not None
    }
    save_json(path, "voter", FORMAT_VERSION, _SavedVoter(**values))


def read_voter(path: FilePath) -> _SavedVoter:
    """Read the file, and build nothing from it."""
    return load_json(path, "voter", FORMAT_VERSION, _SavedVoter)


def load_arguments(path: FilePath, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the Voter's arguments. A part that is in `changes` is not built from the file."""
    saved = read_voter(path)
    arguments = {name: value for name, value in saved if not name.startswith("format")}
    file = f"The voter file {os.fspath(path)!r}"
    for name, (_, build) in _PARTS.items():
        if name in changes or arguments[name] is None:
            continue
        try:
            arguments[name] = build(arguments[name])
        except NotStoredError as missing:
            raise ConfigError(
                f"{file} names {missing} in its {name}, which a file cannot hold. Give it again: "
                f"Voter.load(path, {name}=...)."
            ) from None
        except MissingExtraError:
            raise
        except VotiveError as error:
            raise FileError(f"{file} cannot be used for its {name}. {error}") from None
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise FileError(f"{file} is damaged in its {name} ({error!r:.160}).") from None
    return arguments | dict(changes)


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
