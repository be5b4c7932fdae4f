"""Build the warnings about what weakened a vote."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from votive.answers.typical import unshared_details
from votive.backends.replies import is_token_limit
from votive.engine.config import Config
from votive.engine.model_state import ModelState
from votive.parsing.thinking import visible
from votive.question import Question
from votive.result import Evidence
from votive.sample import TIMED_OUT, Caveat, Sample
from votive.strategies.base import Ballot

_DETAILS_NAMED = 5

_LIMITS = {
    "deadline": "The deadline passed; this is the vote so far.",
    "token_budget": "The token budget ran out; this is the vote so far.",
    "max_cost": "The next samples would pass max_cost; this is the vote so far.",
}


def of_limit(reached: str | None) -> Iterator[Caveat]:
    if reached is not None:
        yield Caveat(code=reached, message=_LIMITS[reached])


def of_model(state: ModelState, lost: int) -> Iterator[Caveat]:
    yield from state.warnings
    if state.down:
        yield Caveat(code="model_down", message=f"{state.name} dropped out. {state.error}")
    elif lost and state.error is not None:
        message = f"{state.name} lost {lost} of {state.position} samples. {state.error}"
        yield Caveat(code="samples_lost", message=message)


def of_sampling(
    name: str,
    samples: Sequence[Sample[Any]],
    weights: Sequence[float],
    given: Sequence[Caveat] = (),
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


def of_reading(samples: Sequence[Sample[Any]], ballots: Sequence[Ballot]) -> Iterator[Caveat]:
    unread = [s for s, ballot in zip(samples, ballots, strict=True) if ballot.choice is None]
    of_all = f"of {len(samples)} replies"
    stopped = Counter(
        sample.finish_reason
        for sample in samples
        if sample.finish_reason and not is_token_limit(sample.finish_reason)
    )
    for reason, count in stopped.items():
        if reason == TIMED_OUT:
            message = f"{count} {of_all} did not come in time, and count as unreadable."
            yield Caveat(code="samples_lost", message=message)
            continue
        message = f"{count} {of_all} were stopped by the provider, for the reason {reason!r:.60}."
        yield Caveat(code="stopped_by_provider", message=message)
    unread = [sample for sample in unread if sample.finish_reason not in stopped]
    if cut := sum(sample.cut_off for sample in unread):
        message = f"{cut} {of_all} were cut off before their answer. Raise max_tokens."
        yield Caveat(code="cut_off", message=message)
    if len(unread) > cut:
        message = f"{len(unread) - cut} {of_all} gave no readable answer.{_why_unread(unread)}"
        yield Caveat(code="unreadable_samples", message=message)


def _why_unread(unread: Sequence[Sample[Any]]) -> str:
    """Name the cause, where all the unread replies share one that the user can fix."""
    finished = [sample for sample in unread if not sample.cut_off]
    if all(sample.tool_calls or "unreadable_tool_calls" in sample.extra for sample in finished):
        return " Their tool calls were malformed, or did not fit the tools' schemas."
    if any(visible(sample.text) for sample in finished):
        return ""
    if all(sample.reasoning or sample.text.strip() for sample in finished):
        return (
            " They came only as thinking (reasoning_content), which is never read for an answer."
            " Check the server's reasoning parser, or turn thinking off."
        )
    return " They were empty."


def of_details(shown: str, others: Sequence[str], known: str) -> Iterator[Caveat]:
    """Warn of numbers, names and citations in the reply shown that no other sample has."""
    if others and shown not in others and (lone := unshared_details(shown, [*others, known])):
        listed = ", ".join(f"{detail!r:.60}" for detail in lone[:_DETAILS_NAMED])
        more = f" and {len(lone) - _DETAILS_NAMED} more" if len(lone) > _DETAILS_NAMED else ""
        yield Caveat(
            code="unshared_details",
            message=f"No other sample says {listed}{more}, so the confidence does not cover that.",
        )


def of_tie(evidence: Evidence) -> Iterator[Caveat]:
    if evidence.votes == evidence.runner_up > 0:
        yield Caveat(code="tie", message="Another answer has as many votes as the winner.")


_OPEN_ANSWERS = ("Math", "Number")
# Open models state their size in their name, as in SmolLM2-360M or llama3.2:1b.
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([mb])(?![a-z])|t5-(?:small|base|large)", re.I)
_SMALLEST_MEASURED = 4e9
_LOWEST_TEMPERATURE = 0.4


def of_calibration(config: Config, question: Question) -> Iterator[Caveat]:
    """Warn where a calibration is used on another setup than it was measured on."""
    if (calibration := config.calibration) is None:
        return
    if calibration.is_default:
        yield from _unmeasured(config, question)
        return
    yield from calibration.mismatches(config.names, config.description)
    if question.tools or (question.answer and repr(question.answer) != repr(config.answer)):
        yield Caveat(
            code="calibration_mismatch",
            message="The question has tools or an answer type of its own. Unless the calibration "
            "was fitted on such questions, the confidence may be off, and its promise does not "
            "hold.",
        )


def _unmeasured(config: Config, question: Question) -> Iterator[Caveat]:
    answer = question.answer or config.answer
    kind = type(answer).__name__
    temperature = getattr(config.strategy, "temperature", None)
    is_cold = isinstance(temperature, int | float) and temperature < _LOWEST_TEMPERATURE
    differences = {
        "tool calls": bool(question.tools),
        f"{kind} answers": not (question.tools or answer.option_count or kind in _OPEN_ANSWERS),
        "answers from passages": question.has_context,
        "replies without reasoning": not config.reasoning,
        "option probabilities": getattr(config.strategy, "probabilities", False),
        f"a temperature under {_LOWEST_TEMPERATURE}": is_cold,
        "several models": len(config.models) > 1,
        "models this small": any(map(_is_small, config.names)),
    }
    if found := [name for name, differs in differences.items() if differs]:
        message = (
            f"The default calibration was not measured on {' or '.join(found)}, and its confidence "
            "may be far too high. Label 30 or more questions, and use Calibration.fit."
        )
        yield Caveat(code="calibration_unmeasured", message=message)


def _is_small(name: str) -> bool:
    sizes = [
        float(number or 0) * (1e9 if unit.lower() == "b" else 1e6)
        for number, unit in _SIZE.findall(name)
    ]
    return bool(sizes) and max(sizes) < _SMALLEST_MEASURED
