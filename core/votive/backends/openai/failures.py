"""Turn a failed request into a BackendError that says what to do, and whether to retry."""

from __future__ import annotations

import ssl
from typing import Any

from votive.backends.openai.endpoint import Endpoint
from votive.errors import BackendError
from votive.errors.client import ErrorDetails, error_chain, one_line, without_markup
from votive.sample import Usage

_LONGEST_QUOTE = 300

_ADVICE = {
    "bad_key": "{server} {problem}. Check api_key or {variable}.",
    "no_credit": "The account at {server} has no credit or quota left. Check its billing and "
    "spend limits.",
    "too_long": "The prompt is too long for {model}. Shorten it or its context, or lower "
    "max_tokens.",
    "over_token_limit": "The prompt is too long for the tokens per minute that {server} allows "
    "for {model}. Shorten it, or lower max_tokens.",
    "unknown_model": "{server} does not know the model {model!r}. Check its name.",
    "not_found": "{server} does not know the model {model!r}, or has no such API at this path. "
    "Check the name, and base_url, which usually ends in /v1.",
    "filtered": "The content filter of {server} blocked the prompt.",
    "denied": "{server} denied access to {model}. Check what the API key may use.",
}


def of_error_response(
    details: ErrorDetails, model: str, endpoint: Endpoint, usage: Usage | None
) -> BackendError:
    """Describe an error that the server sent."""
    if details.cause in _ADVICE:
        summary = _ADVICE[details.cause].format(
            server=endpoint.origin,
            model=model,
            problem="rejected the API key" if endpoint.key else "needs a valid API key",
            variable=endpoint.key_variable,
        )
    else:
        verb = "failed" if details.retryable else "refused the request"
        summary = f"{endpoint.origin} {'is rate limiting' if details.status == 429 else verb}."
    if details.retryable and (details.retry_after or 0) > 1:
        summary += f" It asks for a wait of {details.retry_after:.0f} s."
    said = f": {_shortened(details.message)}" if details.message else ""
    return BackendError.from_details(f"{summary} (HTTP {details.status}{said})", details, usage)


def of_exception(error: Exception, endpoint: Endpoint) -> BackendError:
    """Describe a request that got no response. The cause may hold the key, so is not chained."""
    import openai

    causes = error_chain(error)
    root = next((cause for cause in reversed(causes) if str(cause)), error)
    detail = _shortened(one_line(f"{type(root).__name__}: {root}", endpoint.secrets))
    if isinstance(error, openai.APITimeoutError):
        return BackendError(
            f"{endpoint.origin} did not reply in time.", retryable=True, cause="timeout"
        )
    if isinstance(error, openai.APIConnectionError):
        permanent = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        return BackendError(
            f"Cannot reach {endpoint.origin}. Check base_url, and that the server is running. "
            f"({detail})",
            retryable=not permanent,
            fatal=permanent,
        )
    # A user's own async HTTP client may still hold a connection of a loop that has ended.
    stale = isinstance(error, RuntimeError) and "loop" in str(error)
    return BackendError(
        f"The request to {endpoint.origin} could not be made. ({detail})", retryable=stale
    )


def of_malformed_reply(response: Any, endpoint: Endpoint, usage: Usage | None) -> BackendError:
    """Describe a response with a good status and no usable choice."""
    if response.text.lstrip()[:1] == "{":
        what = "a reply with no choices"
    else:
        page = _shortened(one_line(without_markup(response.text), endpoint.secrets))
        what = f"a page that is no chat completion ({page!r}). base_url usually ends in /v1"
    return BackendError(f"{endpoint.origin} sent {what}.", retryable=True, usage=usage)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
