"""Build the warnings about what weakened a vote."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from votive.answers.typical import unshared_details
from votive.backends.replies import is_token_limit
from votive.engine.model_state import ModelState
from votive.parsing.thinking import visible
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
