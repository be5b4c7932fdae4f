"""Defines the flags that several commands share, and builds objects from them."""

from __future__ import annotations

import dataclasses
import importlib
import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import votive
from votive.answers.base import AnswerType
from votive.backends.base import Backend
from votive.backends.spec import as_backend
from votive.errors import ConfigError
from votive.strategies.base import Strategy
from votive.strategies.stopping import StopRule


class AnswerName(StrEnum):
    text = "text"
    number = "number"
    math = "math"
    semantic = "semantic"


class StrategyName(StrEnum):
    adaptive = "adaptive"
    majority = "majority"
    entropy = "entropy"
    cascade = "cascade"
    weighted = "weighted"


Models = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="SPEC", help="openai:NAME or hf:NAME_OR_FOLDER. Repeatable."),
]
BaseUrl = Annotated[
    str | None, Option("--base-url", metavar="URL", help="Server URL for openai: models.")
]
Answer = Annotated[AnswerName | None, Option("--answer", help="The answer type; text by default.")]
Choices = Annotated[
    list[str] | None,
    Option("--choice", metavar="TEXT", help="An answer to choose from. Give two or more."),
]
Schema = Annotated[
    str | None,
    Option("--schema", metavar="MODULE:CLASS", help="Vote on objects of this pydantic model."),
]
Judge = Annotated[
    str | None,
    Option("--judge", metavar="SPEC", help="For --answer semantic: a model, or 'entailment'."),
]
Samples = Annotated[int | None, Option("--samples", "-n", help="Maximum samples per model.")]
Temperature = Annotated[
    float | None,
    Option("--temperature", help="Sampling temperature; for adaptive, the initial one."),
]
Stop = Annotated[
    str | None, Option("--stop", metavar="RULE", help="Stop early: lead:K, beta:LEVEL or none.")
]
Weights = Annotated[
    Path | None, Option("--weights", metavar="FILE", help="Weights file for --strategy weighted.")
]
MaxTokens = Annotated[int | None, Option("--max-tokens", help="Maximum tokens per reply.")]
Seed = Annotated[int | None, Option("--seed", help="Random seed, for a repeatable run.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]


def make_models(specs: Sequence[str] | None, base_url: str | None) -> list[Backend[Any]]:
    if not specs:
        raise ConfigError("No model was given. Add --model openai:NAME or --model hf:NAME.")
    return [as_backend(spec, base_url=base_url) for spec in specs]


def make_answer(
    name: str | None,
    choices: Sequence[str] | None = None,
    *,
    schema: str | None = None,
    judge: str | None = None,
    base_url: str | None = None,
) -> AnswerType[Any]:
    if sum(map(bool, (name, choices, schema))) > 1:
        raise ConfigError("Give only one of --answer, --choice and --schema.")
    if judge and name != "semantic":
        raise ConfigError("--judge goes with --answer semantic.")
    if choices:
        return votive.Choice(list(choices))
    if schema:
        return votive.Structured(_import_class(schema))
    match name:
        case "number":
            return votive.Number()
        case "math":
            return votive.Math()
        case "semantic" if judge == "entailment":
            return votive.Semantic(votive.EntailmentJudge())
        case "semantic":
            return votive.Semantic(as_backend(judge, base_url=base_url) if judge else None)
    return votive.Text()


def make_stop(rule: str) -> StopRule | None:
    try:
        match rule.lower().split(":"):
            case ["none"]:
                return None
            case ["lead", k]:
                return votive.Lead(int(k))
            case ["beta"]:
                return votive.BetaPosterior()
            case ["beta", level]:
                return votive.BetaPosterior(float(level))
    except ValueError:
        pass
    raise ConfigError(f"Unknown stop rule {rule!r}. Write lead:4, beta:0.95 or none.")


def make_strategy(
    name: str | None,
    models: int,
    *,
    samples: int | None = None,
    temperature: float | None = None,
    stop: str | None = None,
    weights: Path | None = None,
    probabilities: bool = False,
) -> Strategy:
    """Build the named strategy, or else the Voter's default, with the given settings."""
    given: dict[str, Any] = {"samples": samples, "temperature": temperature}
    settings = {key: value for key, value in given.items() if value is not None}
    if stop is not None:
        settings["stop"] = make_stop(stop)
    if name is None and weights:
        name = "weighted"
    elif name is None and (models > 1 or probabilities):
        name = "entropy"
    elif name is None:
        name, settings = "adaptive", {"stop": votive.Lead(4)} | settings
    if bool(weights) != (name == "weighted"):
        raise ConfigError("--strategy weighted and --weights FILE go together.")
    if probabilities and name != "entropy":
        raise ConfigError("--probabilities goes with --strategy entropy.")
    match name:
        case "adaptive":
            if "temperature" in settings:
                settings["start"] = settings.pop("temperature")
            return votive.AdaptiveTemperature(**settings)
        case "majority":
            return votive.MajorityVote(**settings)
        case "entropy":
            return votive.EntropySelection(**settings, probabilities=probabilities)
        case "cascade":
            return votive.Cascade(**settings)
        case "weighted" if weights:
            return dataclasses.replace(votive.WeightedVote.load(weights), **settings)
    raise ConfigError(f"Unknown strategy {name!r}. Choose from {', '.join(StrategyName)}.")


def _import_class(spec: str) -> Any:
    module, _, name = spec.partition(":")
    sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except Exception as error:
        raise ConfigError(f"Cannot import --schema {spec!r} as MODULE:CLASS: {error}.") from None
