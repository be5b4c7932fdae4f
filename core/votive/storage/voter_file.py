"""Write a Voter's arguments to a file, and read them back."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from pydantic import ConfigDict, Field

from votive.confidence.calibration import Calibration
from votive.errors import ConfigError, FileError, MissingExtraError, VotiveError
from votive.sample import Frozen
from votive.storage import descriptions
from votive.storage.descriptions import Spec
from votive.support.files import FilePath, load_json, save_json

FORMAT_VERSION = 1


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
        lambda models: list(map(descriptions.describe_model, models)),
        lambda specs: list(map(descriptions.build_model, specs)),
    ),
    "answer": (partial(descriptions.describe_answer, with_judge=True), descriptions.build_answer),
    "strategy": (descriptions.describe_strategy, descriptions.build_strategy),
    "reader": (descriptions.describe_model, descriptions.build_model),
    "verify": (
        lambda model: model if isinstance(model, bool) else descriptions.describe_model(model),
        lambda spec: spec if isinstance(spec, bool) else descriptions.build_model(spec),
    ),
    "claims": (descriptions.describe_claims, descriptions.build_claims),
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
        except descriptions.NotStoredError as missing:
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
