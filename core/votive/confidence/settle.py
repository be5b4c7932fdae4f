"""Finish a Result: set its confidence, and decide whether it abstains.

Every entry point ends in `settle`, and nothing changes a Result after it. So a safety rule that is
added here holds for all of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from votive.confidence.evidence import verified_share
from votive.result import AbstainReason, Evidence, Result
from votive.sample import Caveat, Sample

if TYPE_CHECKING:
    from votive.confidence.calibration import Calibration


def agreement(evidence: Evidence) -> float:
    """Return the vote share by Laplace's rule, so 4 of 4 gives 0.83 and 20 of 20 gives 0.95.

    Where the claims of the prose were checked, the result is no higher than their score.
    """
    share = verified_share(evidence)
    if evidence.claims is None:
        return share
    # Without samples the share is 1/2, or less if a verifier objected.
    return min(share, evidence.claims) if evidence.samples else min(1, 2 * share) * evidence.claims


@dataclass(frozen=True)
class Policy:
    """The settings that `settle` applies to one question."""

    calibration: Calibration | None = None
    min_confidence: float | None = None
    claims_must_pass: bool = False
    """Withholds a reply that still holds a claim which did not pass."""
    ceiling: float = 1.0
    """The confidence of the least sure earlier answer that this one builds on."""
    always_replies: bool = False
    """Gives a reply, as a plain call would, where the vote could read too few."""
    streamed: bool = False
    """The user has already seen the first sample."""
    uncovered: bool = False
    """`min_confidence` is a threshold on a calibration that does not hold for this question."""

    def confidence(self, evidence: Evidence) -> float:
        support = evidence.votes if evidence.claims is None else evidence.claims
        if evidence.verified == 0 or support == 0:
            return 0.0
        if self.calibration is None:
            return agreement(evidence)
        return self.calibration.probability(evidence)

    def confident(
        self, votes: float, runner_up: float, samples: float, options: int | None = None
    ) -> bool:
        """Check counts against `min_confidence`, in the form that `Votes.confident` promises."""
        evidence = Evidence(votes=votes, runner_up=runner_up, samples=samples, options=options)
        return self.confidence(evidence) >= (self.min_confidence or 0)


def settle(draft: Result[Any], policy: Policy) -> Result[Any]:
    """Return the finished Result for a `draft`, which holds all that the vote and the check found.

    A draft's `answer` is what the user would get. It is None if there is no such answer, or if the
    reply that the user has already seen lost the vote.
    """
    cut_short = is_cut_short(draft.warnings, policy)
    if policy.always_replies and (not draft.candidates or _outnumbering_noise(draft, policy)):
        draft, policy = _as_plain_call(draft, policy)
    confidence, warnings = policy.confidence(draft.evidence), draft.warnings
    calibrated = policy.calibration is not None and draft.stop_reason != "no_sources"
    changes: dict[str, Any] = {}
    if noise := _outnumbering_noise(draft, policy):
        message = (
            f"{noise} of {len(draft.samples)} replies gave no readable answer, so the few that "
            "did are not taken as the model's answer."
        )
        warnings += (Caveat(code="mostly_unreadable", message=message),)
        changes |= {"text": "", "edited_text": None, "claims": (), "field_agreement": {}}
    reason = "unreadable" if noise else _reason_to_abstain(draft, policy)
    if cut_short:
        reason = "prompt_truncated"
    if reason is None and policy.ceiling < confidence:
        message = (
            f"The confidence was lowered from {confidence:.2f} to {policy.ceiling:.2f}, that of an "
            "earlier answer which this one builds on."
        )
        warnings += (Caveat(code="sub_answer_unsure", message=message),)
        confidence, calibrated = policy.ceiling, False
    if reason is None and (draft.kind == "answer" or draft.claims) and policy.min_confidence:
        if policy.uncovered:
            reason = "uncalibrated"
        elif confidence < policy.min_confidence:
            reason = "low_confidence"
    if reason is not None:
        changes |= {"answer": None, "abstained": True, "abstain_reason": reason}
    changes |= {"confidence": confidence, "calibrated": calibrated, "warnings": warnings}
    return draft.model_copy(update=changes)


def may_answer(draft: Result[Any], policy: Policy, *checks: str) -> bool:
    """Tell if `draft` would be answered once it passes `checks`, which name fields of Evidence."""
    best = draft.evidence.model_copy(update=dict.fromkeys(checks, 1.0))
    return not settle(draft.model_copy(update={"evidence": best}), policy).abstained


def is_cut_short(warnings: Iterable[Caveat], policy: Policy) -> bool:
    """Tell if a server cut the prompt. Samples that did not see it all may agree on anything."""
    return policy.min_confidence != 0 and any(w.code == "prompt_truncated" for w in warnings)


def _as_plain_call(draft: Result[Any], policy: Policy) -> tuple[Result[Any], Policy]:
    """Answer with a sample that has words, if there is one, as a plain call would.

    It is the one that was streamed, or else one like most of them, such as one that was cut off.
    """
    worded = [s for s in draft.samples if s.text.strip() and not s.tool_calls]
    first = min(worded, key=lambda s: not policy.streamed and s.candidate is not None, default=None)
    if first is None or (first.candidate is not None and first.answer is None):
        return draft, policy
    if first.candidate is not None and not (policy.streamed or draft.stop_reason == "deadline"):
        return draft, policy  # most plain calls would have been empty, or have timed out
    votes = 0 if first.candidate is None else draft.candidates[first.candidate].votes
    weight = min(1, draft.evidence.samples / len(draft.samples))  # copies count once
    evidence = draft.evidence.model_copy(update={"votes": votes * weight, "replies": ()})
    shown = dict.fromkeys(("answer", "text", "edited_text"), first.text)
    changes = shown | {"model": first.model, "kind": "answer", "evidence": evidence}
    return draft.model_copy(update=changes), replace(policy, min_confidence=0, calibration=None)


def _reason_to_abstain(draft: Result[Any], policy: Policy) -> AbstainReason | None:
    """Find a reason that holds whatever the confidence is."""
    if draft.stop_reason == "no_sources":
        return "no_sources"
    if policy.claims_must_pass and any(c.start < c.end and not c.passed for c in draft.claims):
        return "unsupported"
    if draft.answer is None:
        if not draft.candidates:
            return "unreadable"
        if (leader := draft.candidates[0]).declined or leader.not_in_context:
            return "declined" if leader.declined else "not_in_context"
        return "low_confidence"
    return None


def _outnumbering_noise(draft: Result[Any], policy: Policy) -> int:
    """Count the replies that gave no answer, if some are unreadable and they outnumber the leader.

    Only the models that back the leader count, so a weak model cannot silence a good one. With
    tools, the leader is the action, as its samples may differ in their arguments.
    """
    only_compared = policy.streamed and not draft.evidence.samples
    if policy.min_confidence == 0 or only_compared or not draft.candidates:
        return 0
    if all(sample.candidate is not None for sample in draft.samples):
        return 0
    tools = _tools(draft.winner)
    backing = [s for s in draft.samples if s.candidate == 0 or (tools and _tools(s) == tools)]
    models = {sample.model for sample in backing or draft.samples}
    places = [sample.candidate for sample in draft.samples if sample.model in models]
    declining = {
        i for i, c in enumerate(draft.candidates) if i and (c.declined or c.not_in_context)
    }
    noise = sum(place is None or place in declining for place in places)
    # A set of labels has the votes of its closest label, whether or not a sample gave all of it.
    votes = len(backing) if tools else max(len(backing), draft.evidence.votes)
    return noise if None in places and noise > votes else 0


def _tools(sample: Sample[Any] | None) -> list[str]:
    if sample is None or sample.candidate is None:
        return []
    return sorted(call.name for call in sample.tool_calls)
