"""Learn which of OpenAI's two APIs serves a request, from the server's refusal of the other."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from votive.backends.base import Request
from votive.errors import ConfigError
from votive.errors.client import ErrorDetails

_NEEDS_RESPONSES = re.compile(
    r"/responses\b|responses (api|endpoint)|not a chat model|unsupported_api_for_model"
    r"|chatCompletion operation does not work|requested operation is unsupported"
    r"|not (supported|accessible|available).{0,80}chat/completions",
    re.I,
)


@dataclass(frozen=True)
class Route:
    """Says which requests go to the Responses API. The others go to chat completions."""

    may_change: bool = False
    for_all: bool = False
    for_tools: bool = False

    @classmethod
    def of(cls, api: object) -> Route:
        """Start from a backend's `api` argument."""
        if api not in ("auto", "chat", "responses"):
            raise ConfigError(f"api must be 'auto', 'chat' or 'responses', not {api!r:.80}.")
        return cls(may_change=api == "auto", for_all=api == "responses")

    def uses_responses(self, request: Request) -> bool:
        return self.for_all or (self.for_tools and bool(request.tools))

    def after(self, error: ErrorDetails, request: Request) -> Route | None:
        """Return the route to try after chat completions gave `error`, if it points to one."""
        words = f"{error.code} {error.message}"
        refused = error.status in (400, 404, 405, 422) and _NEEDS_RESPONSES.search(words)
        if not (self.may_change and refused):
            return None
        if request.tools and "tool" in words.lower():
            return replace(self, for_tools=True)
        return replace(self, for_all=True)
