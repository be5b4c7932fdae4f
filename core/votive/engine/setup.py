"""Describe the setup of a vote, and decide whether the Voter's calibration holds for it.

Equal counts mean other things under another model, prompt or answer type. So every Result names its
setup, and a calibration keeps the setups of the Results that it was fitted on. Prompts and options
are kept as hashes, as they may be secret.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from votive.answers.base import AnswerType
from votive.backends.base import Backend
from votive.confidence.settle import Policy
from votive.engine.config import Config
from votive.errors import ConfigError
from votive.errors.redaction import without_secret_fields
from votive.question import Question, prior_of
from votive.sample import Caveat

_NONE = "none"
_OPTIONS = ("options", "descriptions", "schema", "model")
_REUSE = (
    'To use it all the same, pass calibration.for_any_setup(), or set "on_mismatch" to "apply" in '
    "its file."
)


class MismatchError(ConfigError):
    """A Voter's calibration does not hold for it."""


def setup_of(config: Config, question: Question) -> dict[str, str]:
    """Name what shapes a vote besides its models and its strategy, as `Result.setup` holds it."""
    answer = question.answer or config.answer
    described = _answer_setup(config, answer)
    brought = answer is not config.answer and described != _answer_setup(config, config.answer)
    tools = sorted(str(tool.get("function", tool).get("name")) for tool in question.tools)
    is_checked = config.claims and prior_of(question).reply is not None and question.sources
    return {
        **_voter_setup(config),
        **described,
        "answer type from": "the question" if brought else "the Voter",
        "tools": hashed(tools),
        "system message": hashed(question.system),
        "passages": "given" if question.has_context else _NONE,
        "reply to check": "given" if is_checked else _NONE,
    }


def _voter_setup(config: Config) -> dict[str, str]:
    prompt = [config.system or "", config.task or "", *config.examples]
    sampling = zip(config.names, map(sampling_of, config.models), strict=True)
    checker = _NONE
    if (claims := config.claims) is not None:
        is_local = claims.judge_model is None and claims.judge is not None
        checker = type(claims.judge).__name__ if is_local else config.judge(claims).name
    return {
        "reasoning": "on" if config.reasoning else "off",
        "system, task or examples": hashed(prompt if any(prompt) else None),
        "sampling settings": hashed({name: each for name, each in sampling if each}),
        "claim check": checker,
        "verifier": config.verifier.name if config.verifier else _NONE,
    }


def _answer_setup(config: Config, answer: AnswerType[Any]) -> dict[str, str]:
    spec = answer.for_recording()
    options = {name: spec.pop(name) for name in _OPTIONS if name in spec}
    if "model" in options:  # a pydantic class is described by its name alone
        options = {"schema": answer.schema}
    return {
        "answer type": spec.pop("type"),
        "options or schema": hashed(options),
        "answer type's settings": hashed(spec),
        "judge": _NONE if answer.judge_model is None else config.judge(answer).name,
    }


def sampling_of(model: Backend[Any]) -> dict[str, Any]:
    """Return the backend's settings that affect a sample, by name.

    API keys are left out, as they may be rotated. Other text is hashed, as it may be secret too.
    """
    from votive.engine.traffic import unwrapped  # which would slow the import of Voter

    return {
        name: value if isinstance(value, int | float) else _hash(value)
        for name, value in without_secret_fields(unwrapped(model).sampling, set()).items()
        if value not in (None, {}, [])
    }


def hashed(value: object) -> str:
    return _hash(value) if value else _NONE


def _hash(value: object) -> str:
    """Hash a JSON value. A hash stays as it is, since a replay has only that of the original."""
    if isinstance(value, str) and re.fullmatch(r"hash [0-9a-f]{8}", value):
        return value
    text = json.dumps(value, sort_keys=True, default=lambda other: type(other).__name__)
    return f"hash {hashlib.sha256(text.encode()).hexdigest()[:8]}"


def check_calibration(config: Config) -> None:
    """Refuse a Voter to none of whose questions its calibration would apply."""
    if (calibration := config.calibration) is None or calibration.on_mismatch != "refuse":
        return
    if calibration.is_default:
        if config.min_confidence and (found := _unmeasured(config)):
            raise MismatchError(
                f"The default calibration was not measured on {' or '.join(found)}, so no answer "
                f"could pass min_confidence. Use Calibration.fit, or no calibration. {_REUSE}"
            )
        return
    setup = _voter_setup(config)
    seen = calibration.setup
    # A drop-in sets its own answer type only after its Voter has been built.
    is_drop_in = "answer" in config.defaults and seen.get("answer type") == ("WholeReply",)
    if seen.get("answer type from") == ("the Voter",) and not is_drop_in:
        setup |= _answer_setup(config, config.answer)
    # Without an answer type, each question may bring one that suits the calibration.
    other = [] if "answer" in config.defaults else _other_kind(config, config.answer)
    if found := _differences(config, setup) + other:
        raise MismatchError(
            f"The calibration was fitted on another setup: {'; '.join(found)}. Use that setup, or "
            f"fit again. {_REUSE}"
        )


def policy_for(
    config: Config, question: Question, setup: dict[str, str], lacks_models: bool
) -> tuple[Policy, tuple[Caveat, ...]]:
    """Return the policy of one vote, without a calibration that does not hold for it, and why."""
    if (calibration := config.calibration) is None:
        return config.policy, ()
    applied = calibration.on_mismatch == "apply"
    if calibration.is_default:
        found = _unmeasured(config, question)
        cause = f"The default calibration was not measured on {' or '.join(found)}."
    else:
        found = _differences(config, setup)
        found += ["not every model answered"] * lacks_models
        if not calibration.setup:
            found += _beyond_old_file(config, question, setup)
        cause = f"The calibration may not hold for this vote: {'; '.join(found)}."
    if not found:
        return config.policy, ()
    message = f"{cause} {'It was applied all the same' if applied else 'It was not applied'}."
    note = Caveat(
        code="calibration_unmeasured" if calibration.is_default else "calibration_mismatch",
        message=message,
    )
    uncovered = replace(config.policy, calibration=None, uncovered=True)
    return config.policy if applied else uncovered, (note,)


def _differences(config: Config, setup: dict[str, str]) -> list[str]:
    assert config.calibration is not None
    in_order = config.strategy.asks_in_order
    return config.calibration.differences(
        config.names, config.description, setup, in_order=in_order
    )


def _beyond_old_file(config: Config, question: Question, setup: dict[str, str]) -> list[str]:
    """List what a calibration that holds no setup, as before format 3, cannot vouch for.

    It is taken to be for the Voter's answer type. If the Voter names none, it is for the short
    answers that questions ask for.
    """
    answer = question.answer or config.answer
    is_expected = "answer" in config.defaults and answer.schema is None
    if question.tools or (setup["answer type from"] == "the question" and not is_expected):
        return ["its file is too old to say which answer type or tools it saw, so fit it again"]
    return _other_kind(config, answer)


def _other_kind(config: Config, answer: AnswerType[Any]) -> list[str]:
    """Compare an answer type with the one thing that an old calibration may show of its own."""
    assert config.calibration is not None
    seen = None if config.calibration.setup else config.calibration.saw_options
    if seen in (None, bool(answer.option_count)):
        return []
    return [f"the labelled questions had {'options' if seen else 'open answers'}"]


_OPEN_ANSWERS = ("Math", "Number")
_LOWEST_TEMPERATURE = 0.4
_FEWEST_BILLIONS = 4
# Open models state their size in their name, as in Qwen3-32B or llama3.1:8b. Hosted ones do not, so
# the families that were measured are listed.
_BILLIONS = re.compile(r"(?i)(?<![a-z\d.])(?:\d+x)?(\d+(?:\.\d+)?)b(?![a-z])")
_HOSTED = re.compile(
    r"(?i)(?<![a-z])(?:gpt-?[3-9]|claude|gemini|mistral-large|command-r)(?!.*(?:nano|lite))"
)


def _unmeasured(config: Config, question: Question | None = None) -> list[str]:
    """List what puts a Voter, or its question, outside the scope of the default calibration."""
    temperature = getattr(config.strategy, "temperature", None)
    is_cold = isinstance(temperature, int | float) and temperature < _LOWEST_TEMPERATURE
    name = config.names[0]
    sizes = list(map(float, _BILLIONS.findall(name)))
    is_capable = max(sizes) >= _FEWEST_BILLIONS if sizes else _HOSTED.search(name)
    differences = {
        "replies without reasoning": not config.reasoning,
        "option probabilities": getattr(config.strategy, "probabilities", False),
        f"a temperature under {_LOWEST_TEMPERATURE}": is_cold,
        "verified answers": config.verify,
        "several models": len(config.models) > 1,
        f"{name}, whose name does not show it to be a large model": not is_capable,
    }
    if question is not None:
        answer = question.answer or config.answer
        kind = type(answer).__name__
        differences |= {
            "tool calls": question.tools,
            f"{kind} answers": not (question.tools or answer.option_count or kind in _OPEN_ANSWERS),
            "answers from passages": question.has_context,
            "images": question.images,
        }
    return [words for words, differs in differences.items() if differs]
