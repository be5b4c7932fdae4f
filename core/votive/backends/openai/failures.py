"""What a failed request means: whether to try again, and what to tell the user."""

from __future__ import annotations

import json
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from votive.backends.openai.endpoint import Endpoint
from votive.errors import BackendError, client
from votive.errors.redaction import scrub
from votive.sample import Usage

_LONGEST_READ = 4000
_LONGEST_QUOTE = 300

# Providers disagree on the status for each of these, so the words count too.
_BAD_KEY = re.compile(
    r"(invalid|incorrect|wrong|missing)[ _-](x-)?api[ _-]?key|api[ _]key.{0,12}(not valid|invalid)"
    r"|valid api key|authentication_error",
    re.I,
)
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|balance|credit|funds)|credit balance is too low|billing_hard_limit",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|(prompt|input|messages?) (is |are )?too (long|large)"
    r"|request[ _]too[ _]large|maximum (model|prompt) length|max_model_len"
    r"|input token count.{0,40}exceeds|reduce the length|`inputs` (tokens|must have less)",
    re.I,
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|(unknown|invalid|no such|not a valid)[ _]model"
    r"|\bmodel\b.{0,120}(not found|not exist|decommissioned)|models/\S+ is not found",
    re.I,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|moderation", re.I)


@dataclass(frozen=True)
class Complaint:
    """A server's error, whatever its shape. `message` holds no secret."""

    status: int
    message: str
    code: str = ""
    parameter: str | None = None
    retry_after: float | None = None

    @classmethod
    def of_response(cls, response: Any, secrets: Iterable[str]) -> Complaint:
        try:
            body = json.loads(response.content)
        except (ValueError, RecursionError):
            body = _without_markup(response.text)
        status = response.status_code
        error = _innermost(body)
        if status < 300:
            code = error.get("code")
            status = code if isinstance(code, int) and 400 <= code < 600 else 502
        said = next((error[k] for k in ("message", "msg", "detail") if error.get(k)), "")
        match error:
            case {"param": str(parameter)} | {"loc": ["body", str(parameter), *_]}:
                pass
            case {"metadata": {"raw": str(upstream)}}:
                parameter, said = "", f"{said}: {upstream}"
            case _:
                parameter = ""
        return cls(
            status,
            _one_line(str(said), secrets),
            " ".join(str(error[k]) for k in ("code", "type", "status") if error.get(k)),
            parameter or None,
            client.retry_after(response.headers),
        )

    @property
    def transient(self) -> bool:
        return client.is_transient(self.status)

    def diagnosis(self, model: str, endpoint: Endpoint) -> str | None:
        """A plain message, if this is a fault that no retry and no other parameter can mend."""
        words, server = f"{self.code} {self.message}", endpoint.origin
        if self.status == 401 or (not self.transient and _BAD_KEY.search(words)):
            wrong = "rejected the API key" if endpoint.key else "needs a valid API key"
            return f"{server} {wrong}. Check api_key or {endpoint.key_variable}."
        if self.status == 402 or _NO_CREDIT.search(words):
            return f"The account at {server} has no credit or quota left. Check its billing."
        if self.status == 413 or _TOO_LONG.search(words):
            return (
                f"The prompt is too long for {model}. Shorten it or its context, or lower "
                "max_tokens."
            )
        if _UNKNOWN_MODEL.search(words) and self.status != 503:
            return f"{server} does not know the model {model!r}. Check its name."
        if self.status == 404 and self.parameter is None:
            return (
                f"{server} does not know the model {model!r}, or has no chat API at this path. "
                "Check the name, and base_url, which usually ends in /v1."
            )
        if _FILTERED.search(words) and not self.transient:
            return f"The content filter of {server} blocked the prompt."
        if self.status == 403:
            return f"{server} denied access to {model}. Check what the API key may use."
        return None

    def error(self, model: str, endpoint: Endpoint, usage: Usage | None = None) -> BackendError:
        summary = self.diagnosis(model, endpoint)
        retryable = summary is None and self.transient
        if summary is None:
            verb = "failed" if retryable else "refused the request"
            summary = f"{endpoint.origin} {'is rate limiting' if self.status == 429 else verb}."
        if retryable and (self.retry_after or 0) > 1:
            summary += f" It asks for a wait of {self.retry_after:.0f} s."
        said = f": {_shortened(self.message)}" if self.message else ""
        return BackendError(
            f"{summary} (HTTP {self.status}{said})",
            retryable=retryable,
            retry_after=self.retry_after,
            fatal=not retryable,
            usage=usage,
            status=self.status,
        )


def of_exception(error: Exception, endpoint: Endpoint) -> BackendError:
    """A request that got no response. The cause is not chained, as it may hold the key."""
    import openai

    causes = client.chain(error)
    root = next((cause for cause in reversed(causes) if str(cause)), error)
    detail = _shortened(_one_line(f"{type(root).__name__}: {root}", endpoint.secrets))
    if isinstance(error, openai.APITimeoutError):
        return BackendError(f"{endpoint.origin} did not reply in time.", retryable=True)
    if isinstance(error, openai.APIConnectionError):
        lasting = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
        return BackendError(
            f"Cannot reach {endpoint.origin}. Check base_url, and that the server is running. "
            f"({detail})",
            retryable=not lasting,
            fatal=lasting,
        )
    # A user's own async HTTP client may still hold a connection of a loop that has ended.
    stale = isinstance(error, RuntimeError) and "loop" in str(error)
    return BackendError(
        f"The request to {endpoint.origin} could not be made. ({detail})", retryable=stale
    )


def of_odd_reply(response: Any, endpoint: Endpoint, usage: Usage | None) -> BackendError:
    """A response with a good status and no usable choice."""
    if response.text.lstrip()[:1] == "{":
        what = "a reply with no choices"
    else:
        page = _shortened(_one_line(_without_markup(response.text), endpoint.secrets))
        what = f"a page that is no chat completion ({page!r}). base_url usually ends in /v1"
    return BackendError(f"{endpoint.origin} sent {what}.", retryable=True, usage=usage)


def _innermost(body: Any) -> Mapping[str, Any]:
    """The error object, out of the lists and wrappers that servers put around it."""
    for _ in range(8):
        match body:
            case (
                [inner, *_]
                | {"error": dict(inner) | list(inner)}
                | {"detail": dict(inner) | list(inner)}
                | {"message": dict(inner)}
            ):
                body = inner
            case {"error": str(text)}:
                return {"message": text, **body}
    return body if isinstance(body, Mapping) else {"message": body}


def _without_markup(page: str) -> str:
    return re.sub(r"<[a-zA-Z/!][^<>]*>", " ", page[: 25 * _LONGEST_READ])


def _one_line(text: str, secrets: Iterable[str]) -> str:
    # Scrubbed before it is cut, so that no key is left in part.
    text = scrub(text, secrets)[:_LONGEST_READ]
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
