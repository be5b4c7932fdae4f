"""Deliver one vote's events to the user's callback and to the logger."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable
from typing import Any

from votive.engine.tracing import VoteTrace
from votive.events import BackendPaused, Event, RequestSent, RoundCounted, VoteEnded

logger = logging.getLogger("votive")

_vote_ids = itertools.count(1)

_PAUSES = {
    "rate_limit": "%s is rate limited. Waiting %.0f s.",
    "retry_after": "%s failed, and asks for a pause. Waiting %.0f s.",
    "outage": "%s has been failing for %.0f s. The job is paused, and goes on when it answers.",
}


class Emitter:
    def __init__(self, on_event: Callable[[Event], object] | None, question_id: str | None) -> None:
        self._on_event = on_event
        self._ids = (next(_vote_ids), question_id)
        self.trace = VoteTrace()

    def paused(self, model: str, reason: str, seconds: float) -> None:
        logger.warning(_PAUSES[reason], model, seconds)
        self.emit(BackendPaused, model=model, reason=reason, seconds=seconds)

    def emit(self, kind: type[Event], **fields: Any) -> None:
        if kind is VoteEnded:
            self.trace.end(fields)
        level = logging.DEBUG if kind in (RequestSent, RoundCounted) else logging.INFO
        if self._on_event is None and not logger.isEnabledFor(level):
            return
        event = kind(*self._ids, **fields)
        logger.log(level, "%r", event, extra={"event": event})
        if self._on_event is not None:
            try:
                self._on_event(event)
            except Exception:  # a faulty callback must not lose the samples that were paid for
                logger.exception("on_event raised an exception; the vote goes on.")
