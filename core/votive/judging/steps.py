"""The steps with which code that does no I/O asks for a model's reply, or for slow work.

Such code is a generator. It yields a step, and the engine carries that out (blocking or async,
within the deadline and the budgets, counted in `usage`) and sends back the outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from votive.support.images import Image


@dataclass(frozen=True)
class Consult:
    """Asks the engine to send `prompt` to the judge model at temperature 0.

    The engine sends back the reply's text, or None if the request failed, was cut off, or did not
    fit the budgets.
    """

    prompt: str
    reply_tokens: int = 256
    """A generous estimate of the reply's length. The engine adds room for thinking."""
    schema: Mapping[str, Any] | None = None
    """The reply's JSON schema. The prompt must ask for that form too, for other backends."""
    formerly: str | None = None
    """The prompt that an earlier release sent instead. A recorded reply to it still serves."""
    options: tuple[str, ...] = ()
    """Words with which the reply may open. Their probabilities are wanted, where there are any."""
    images: tuple[Image, ...] = ()
    proposal: str | None = None
    """What a verifier is asked about. A recording lacks the whole prompt, and goes by this."""


@dataclass(frozen=True)
class Compute:
    """Asks the engine to run blocking `work` off the event loop.

    The engine sends back its return value, or None if it raised or the deadline passed.
    """

    work: Callable[[], Any]
