"""Describe one request that is to be made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from votive.backends.base import Batch
from votive.engine.model_state import ModelState
from votive.errors import BackendError
from votive.sample import Sample


@dataclass(frozen=True, eq=False)
class Call:
    """A request to make, after `delay` seconds."""

    state: ModelState
    position: int
    n: int
    temperature: float
    delay: float = 0.0
    attempt: int = 0
    corrections: int = 0
    refusals: int = 0
    """How often it has met a rate limit, which `attempt` leaves out."""
    answers_seen: int | None = None
    """How many requests the backend had answered when this one last failed."""

    @property
    def opened(self) -> Any:
        return self.state.opened[self.state.variant_at(self.position) or 0]

    def checked(self, batch: object) -> Batch:
        """Return `batch`, or raise if the backend has broken its contract."""
        if isinstance(batch, Batch) and all(isinstance(s, Sample) for s in batch.samples):
            return batch
        raise BackendError(
            f"{type(self.state.backend).__name__}.draw must return a Batch of Samples, such as "
            "Batch([Sample(text=...)]).",
            fatal=True,
        )


Outcome = Batch | Exception | None
"""The outcome of a Call. None means that it was never sent, or that nobody waited for its end."""
