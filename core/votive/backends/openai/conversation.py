"""Write a question's messages, tools and settings as the body of a request."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from votive.backends.base import Request
from votive.backends.openai.endpoint import SET_BY_THE_VOTER, checked_headers
from votive.backends.openai_formats import chat_turn, responses_input, responses_parameters
from votive.backends.parameters import TOKEN_LIMITS, QuestionState
from votive.errors import InputError, redaction
from votive.support.surrogates import encodable


class HttpRequest(NamedTuple):
    """A body for either API, and what one question adds to the endpoint's headers and query."""

    body: dict[str, Any]
    seconds_left: float | None
    headers: dict[str, str]
    query: dict[str, Any]
    response_id: str | None = None
    """The background response to fetch, in place of sending the body again."""


class Conversation(QuestionState):
    """One question to an OpenAI-compatible server. `fields` go into every request's body."""

    def __init__(self, request: Request, model: str, fields: Mapping[str, Any]) -> None:
        super().__init__(request)
        settings = dict(request.provider_settings)
        self.headers = checked_headers(settings.pop("extra_headers", None))
        self.query: dict[str, Any] = dict(settings.pop("extra_query", None) or {})
        self.timeout: float | None = settings.pop("timeout", None)
        settings |= settings.pop("extra_body", None) or {}
        free = ("temperature", "seed") if request.purpose == "plain" else ()
        if taken := [name for name in SET_BY_THE_VOTER if name in settings and name not in free]:
            raise InputError(
                f"provider_settings cannot set {taken[0]!r}, which the Voter decides for each "
                "request. Give samples and temperature to the strategy, and seed to the Voter."
            )
        self.secrets = redaction.secrets_among([*self.headers.items(), *self.query.items()])
        redaction.without_secret_fields(settings, self.secrets)
        self.fields = {"model": model, **fields, **settings}
        self.queued: dict[int, str | None] = {}
        """The id of each background response, by its sample's position, for a retry to poll."""
        self._prompts: dict[tuple[bool, bool], dict[str, Any]] = {}

    def http_request(self, parameters: Mapping[str, Any], timeout: float | None) -> HttpRequest:
        """Build one request, for the API that `parameters` name."""
        fields, chosen = self.fields, dict(parameters)
        form = chosen.pop("api", None) == "responses", bool(chosen.pop("cache_markers", None))
        if form not in self._prompts:
            self._prompts[form] = dict(encodable(self._prompt(*form)))
        if any(name in chosen for name in TOKEN_LIMITS):
            fields = {name: value for name, value in fields.items() if name not in TOKEN_LIMITS}
        if "prompt_cache_key" in fields:
            chosen.pop("prompt_cache_key", None)
        body = {**encodable(fields), **self._prompts[form], **encodable(chosen)}
        body = responses_parameters(body) if form[0] else body
        seconds = min((s for s in (timeout, self.timeout) if s is not None), default=None)
        return HttpRequest(body, seconds, self.headers, self.query)

    def _prompt(self, responses: bool, marked: bool) -> dict[str, Any]:
        """Build the part of the body that is the same for every sample."""
        request, model = self.request, self.fields["model"]
        parts: dict[str, Any] = (
            {"input": responses_input(request.messages, model, marked=marked)}
            if responses
            else {"messages": [chat_turn(turn, marked=marked) for turn in request.messages]}
        )
        if request.tools:
            parts["tools"] = [dict(tool) for tool in request.tools]
            if request.tool_choice in ("auto", "none", "required"):
                parts["tool_choice"] = request.tool_choice
            elif request.tool_choice is not None:
                function = {"name": request.tool_choice}
                parts["tool_choice"] = {"type": "function", "function": function}
        return parts
