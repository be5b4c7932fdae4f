"""The events that a vote sends to `Voter(on_event=...)` and to the logger `votive`.

An event holds counts, names and codes. It never holds a key, a prompt, a reply or a provider's
error message, which may quote the prompt. So events are safe to log.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from votive.sample import Usage


@dataclass(frozen=True)
class Event:
    """The base class. All events of one vote share `vote_id`, which is unique in the process."""

    vote_id: int
    question_id: str | None


@dataclass(frozen=True)
class RequestSent(Event):
    """A request for `samples` replies has started. `attempt` is 0 unless it is a retry."""

    model: str
    purpose: Literal["vote", "judge", "plain"]
    samples: int
    temperature: float
    attempt: int


@dataclass(frozen=True)
class RequestFailed(Event):
    """A request has failed. The last three fields are those of its `BackendError`."""

    model: str
    attempt: int
    status: int | None
    retryable: bool
    fatal: bool


@dataclass(frozen=True)
class RetryScheduled(Event):
    """A failed request will be sent again after `delay` seconds."""

    model: str
    attempt: int
    delay: float


@dataclass(frozen=True)
class BackendPaused(Event):
    """Requests are held back. `seconds` is the wait asked for, or how long an outage has lasted."""

    model: str
    reason: Literal["rate_limit", "retry_after", "outage"]
    seconds: float


@dataclass(frozen=True)
class RoundCounted(Event):
    """A round's samples have been read. `votes` has each candidate's total, largest first."""

    round: int
    samples: int
    votes: tuple[int, ...]
    margin: float


@dataclass(frozen=True)
class VoteEnded(Event):
    """A vote is over. If it gave no Result, `error` is the name of the exception's class."""

    seconds: float
    usage: Usage
    error: str | None = None
    stop_reason: str | None = None
    abstain_reason: str | None = None
    confidence: float | None = None
    warnings: tuple[str, ...] = ()
    cost: float | None = None
    calibrated: bool | None = None
    kind: str | None = None


__all__ = ["Event", *(kind.__name__ for kind in Event.__subclasses__())]
