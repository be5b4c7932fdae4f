"""Describe a model, an answer type or a strategy as JSON, and build it from that description.

Recordings, saved Voters, requests to the server, flags and question files all come through here.
Only votive's own classes are ever built, from fixed tables, so a description cannot name code to
run. Anything else is stored as `{"type": NAME, "own": true}`, and the user gives it again. Each
class knows its own settings: see `AnswerType.for_recording` and `Backend.for_saving`.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal

from votive.answers.base import AnswerType, built_in_type
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.engine.claim_check import ClaimCheck
from votive.errors import ConfigError
from votive.strategies.base import Strategy

Spec = dict[str, Any]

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
    settings = {field.name: getattr(strategy, field.name) for field in dataclasses.fields(strategy)}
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
