"""Tell an outage from a few failed requests, and space the requests that test for its end."""

from __future__ import annotations

_FAILURES_IN_AN_OUTAGE = 5
_FIRST_PROBE = 0.25
_LONGEST_PROBE = 5.0
_STALE_AFTER = 30.0
_PATIENCE = 600.0
_SHORT_PATIENCE = 60.0
# Fewer questions may be failing for a reason of their own.
_QUESTIONS_IN_AN_OUTAGE = 3
_QUESTIONS_TO_GIVE_UP = 10


class Health:
    """Tracks the temporary failures, other than rate limits, since a backend's last reply."""

    def __init__(self) -> None:
        self.answers = 0
        self.rejected = False
        """True if, since the last reply, the key or the model's name was rejected."""
        self._clear()

    def _clear(self) -> None:
        self.since = self._last_failure = self._next_probe = 0.0
        self._failures = self._probes = 0
        self._reached = False
        self._questions: set[int] = set()

    @property
    def failing(self) -> bool:
        return self._failures >= _FAILURES_IN_AN_OUTAGE

    def answered(self) -> None:
        self.answers += 1
        self.rejected = False
        if self._failures:
            self._clear()

    def failed(self, question: int, now: float, *, reached: bool, wait: float | None) -> None:
        """Note a failure. `reached` says that the server responded, perhaps asking for a `wait`."""
        if now - self._next_probe > _STALE_AFTER and now - self._last_failure > _STALE_AFTER:
            self._clear()
        if not self._failures:
            self.since = now
        self._failures += 1
        self._last_failure = now
        self._reached |= reached
        if len(self._questions) < _QUESTIONS_TO_GIVE_UP:
            self._questions.add(question)
        if self.failing:
            self._next_probe = max(self._next_probe, now + max(wait or 0, _FIRST_PROBE))

    def may_recover(self, now: float) -> bool:
        """Tell if the failures are recent enough for a bulk job to wait for their end."""
        return self._failures > 0 and now - self.since < self._patience()

    def hopeless(self, now: float) -> bool:
        """Tell if so many questions have failed, for so long, that a bulk job should stop."""
        needed = _QUESTIONS_IN_AN_OUTAGE if self._patience() else _QUESTIONS_TO_GIVE_UP
        return len(self._questions) >= needed and not self.may_recover(now)

    def paused(self, question: int, now: float) -> bool:
        """Tell if a bulk job's question should wait. One that fails alone holds up no other."""
        affected = question in self._questions or len(self._questions) >= _QUESTIONS_IN_AN_OUTAGE
        return self.failing and affected and self.may_recover(now)

    def claim_probe(self, now: float) -> float:
        """Return 0 to the one request that may go now, and to others the seconds to wait."""
        if now < self._next_probe:
            return self._next_probe - now
        self._probes += 1
        self._next_probe = now + min(_FIRST_PROBE * 2 ** min(self._probes, 16), _LONGEST_PROBE)
        return 0.0

    def _patience(self) -> float:
        if self.answers and len(self._questions) >= _QUESTIONS_IN_AN_OUTAGE:
            return _PATIENCE
        # A server that has never responded is more likely a wrong address than an outage.
        return _SHORT_PATIENCE if self.answers or self._reached else 0.0
