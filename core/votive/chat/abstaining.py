"""The sentences that tell a user or an agent that a vote abstained."""

from __future__ import annotations

from votive.result import AbstainReason

ABSTAIN_MESSAGE = "I cannot give a reliable answer to that."
"""The default reply to a user when a vote abstains, whatever the reason."""

_REASONS: dict[AbstainReason, str] = {
    "unreadable": "no reply gave a readable answer",
    "low_confidence": "the replies disagree too much",
    "not_in_context": "the documents do not say",
    "no_sources": "no documents were found",
    "declined": "the model declined to answer",
    "unsupported": "the reply makes claims that nothing supports",
}


def abstain_sentence(reason: AbstainReason) -> str:
    """Say that there is no reliable answer, and why. An agent's tool returns this sentence."""
    return f"No reliable answer: {_REASONS[reason]}."
