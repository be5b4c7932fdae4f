"""Make one call through the openai SDK, and say why it failed.

There is one client for all threads, and one for each event loop, which is closed with that loop.
"""

from __future__ import annotations

import asyncio
import functools
import os
import ssl
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Mapping
from operator import attrgetter
from typing import Any

import httpx2
import openai
import openai.resources.chat  # else the SDK loads it during the first request

from votive.backends.hosts import DEFAULT_TIMEOUT, Endpoint
from votive.backends.provider import Failure
from votive.errors import BackendError, VotiveError, redaction
from votive.errors.client import ErrorDetails, error_chain, one_line, without_markup
from votive.sample import Usage
from votive.support.threads import in_thread

_CONNECT_TIMEOUT = 10.0
# The SDK will not start without a key.
_NO_KEY = "no-key"
_LONGEST_QUOTE = 300
_ADVICE = {
    "bad_key": "{server} needs a valid API key. Check api_key or {variable}.",
    "no_credit": "The account at {server} has no credit or quota left. Check its billing and "
    "spend limits.",
    "too_long": "The prompt is too long for {model}. Shorten it or its context, or lower "
    "max_tokens.",
    "over_token_limit": "The prompt is too long for the tokens per minute that {server} allows "
    "for {model}. Shorten it, or lower max_tokens.",
    "unknown_model": "{server} does not know the model {model!r}. Check its name.",
    "not_found": "{server} cannot serve this request for the model {model!r}, or has no such API. "
    "Check the name, what the model supports, and base_url, which usually ends in /v1.",
    "filtered": "The content filter of {server} blocked the prompt.",
    "denied": "{server} denied access to {model}. Check what the API key may use.",
}


class Connection:
    """The clients of one endpoint. None of them sends a request twice."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, client: Any = None) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        if client is not None and client.max_retries:
            client = client.with_options(max_retries=0)
        self._given = client
        self.only_blocks = isinstance(client, openai.OpenAI)
        self._lock = threading.Lock()
        self._blocking: dict[int, Any] = {}
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None, None]]] = {}
        in_query = redaction.secrets_among(endpoint.query.items())
        redaction.hide_from_http_logs(in_query | redaction.tokens_in_path(endpoint.url))
        if client is None:
            _certificates()
        else:
            redaction.hide_from_http_logs({client.base_url.password})

    @property
    def secrets(self) -> frozenset[str]:
        """The endpoint's, and the latest keys that a user's provider function gave."""
        if self._given is None:
            return self.endpoint.secrets
        clients = [self._given, *(client for client, _ in list(self._by_loop.values()))]
        return self.endpoint.secrets | {client.api_key for client in clients}

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        """Call a method such as "responses.create", and return its raw response or raise."""
        if isinstance(self._given, openai.AsyncOpenAI):
            work = self.acall(method, arguments)
            return asyncio.run_coroutine_threadsafe(work, _spare_loop(os.getpid())).result()
        return self._call(self.blocking_client(), method, **arguments)

    async def acall(self, method: str, arguments: Mapping[str, Any]) -> Any:
        if self.only_blocks:
            return await in_thread(lambda: self.call(method, arguments))
        return await self._call(await self._loop_client(), method, **arguments)

    def _call(self, client: Any, method: str, seconds_left: float | None, **arguments: Any) -> Any:
        if seconds_left is not None or self._timeout:
            usual = self._timeout or getattr(client.timeout, "read", client.timeout)
            seconds = min(limit for limit in (usual, seconds_left) if limit is not None)
            arguments["timeout"] = openai.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT))
        # The raw response, because the SDK's own models let any shape of reply through.
        return attrgetter(method)(client.with_raw_response)(**arguments)

    def failure(self, error: Exception, model: str, secrets: set[str]) -> Failure:
        """Describe the SDK's error. It may hold the key, so it is not chained.

        `secrets` are those of one question, which must stay out of the message too.
        """
        if isinstance(error, VotiveError):
            raise error
        if isinstance(error, openai.APIStatusError):
            return self.error_response(error.response, model, secrets)
        server, causes = self.endpoint.origin, error_chain(error)
        if isinstance(error, openai.APITimeoutError):
            message = f"{server} did not reply in time."
            return Failure(BackendError(message, retryable=True, cause="timeout"))
        root = next((cause for cause in reversed(causes) if str(cause)), error)
        detail = _quoted(f"{type(root).__name__}: {root}", self.secrets | secrets)
        if isinstance(error, openai.APIConnectionError):
            fatal = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
            message = f"Cannot reach {server}. Check base_url, and that the server is running."
            return Failure(BackendError(f"{message} ({detail})", retryable=not fatal, fatal=fatal))
        # A user's own async HTTP client may still hold a connection of a loop that has ended.
        stale = isinstance(error, RuntimeError) and "loop" in str(error)
        message = f"The request to {server} could not be made. ({detail})"
        return Failure(BackendError(message, retryable=stale))

    def error_response(
        self, response: Any, model: str, secrets: set[str], usage: Usage | None = None
    ) -> Failure:
        """Describe an error that the server sent."""
        details = ErrorDetails.from_response(response, self.secrets | secrets)
        usual = "{server} failed." if details.retryable else "{server} refused the request."
        usual = "{server} is rate limiting." if details.status == 429 else usual
        summary = _ADVICE.get(str(details.cause), usual).format(
            server=self.endpoint.origin, model=model, variable=self.endpoint.key_variable
        )
        if details.retryable and (details.retry_after or 0) > 1:
            summary += f" It asks for a wait of {details.retry_after:.0f} s."
        said = f": {_quoted(details.message)}" if details.message else ""
        message = f"{summary} (HTTP {details.status}{said})"
        return Failure(BackendError(message, usage=usage).classified(details), details)

    def malformed_reply(self, text: str, secrets: set[str], usage: Usage | None) -> Failure:
        """Describe a response with a good status and no usable choice."""
        page = _quoted(without_markup(text), self.secrets | secrets)
        message = f"{self.endpoint.origin} sent no choices ({page}). base_url usually ends in /v1."
        return Failure(BackendError(message, retryable=True, usage=usage))

    def blocking_client(self) -> Any:
        if self._given is not None:
            return self._given
        # A forked process must not read from its parent's sockets.
        if (pid := os.getpid()) not in self._blocking:
            with self._lock:
                if pid not in self._blocking:
                    http = openai.DefaultHttpxClient(verify=_certificates())
                    weakref.finalize(self, http.close)
                    kind = openai.AzureOpenAI if self.endpoint.azure else openai.OpenAI
                    self._blocking[pid] = self._build(kind, http)
        return self._blocking[pid]

    async def _loop_client(self) -> Any:
        given, loop = self._given, asyncio.get_running_loop()
        # Only the SDK's stock HTTP client can be replaced without losing a proxy or the like.
        if given and type(getattr(given, "_client", None)).__name__ != "AsyncHttpxClientWrapper":
            return given
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():
                    self._by_loop.pop(other, None)
            http = openai.DefaultAsyncHttpxClient(verify=_certificates())
            kind = openai.AsyncAzureOpenAI if self.endpoint.azure else openai.AsyncOpenAI
            client = given.with_options(http_client=http) if given else self._build(kind, http)
            closer = _close_with_loop(http, weakref.ref(self), weakref.ref(loop))
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]

    def _build(self, kind: Callable[..., Any], http: Any) -> Any:
        endpoint = self.endpoint
        endpoint.check_key()
        client = kind(
            base_url=endpoint.url,
            api_key=endpoint.key or _NO_KEY,
            default_query=endpoint.query,
            timeout=openai.Timeout(DEFAULT_TIMEOUT, connect=_CONNECT_TIMEOUT),
            max_retries=0,
            http_client=http,
            **({"api_version": endpoint.query.get("api-version")} if endpoint.azure else {}),
        )
        if endpoint.is_other_provider:
            # The SDK has read these from the environment, and has no argument that says not to.
            client.organization, client.project, client._custom_headers = None, None, {}
        return client

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.endpoint, self._timeout)

    def __deepcopy__(self, memo: object) -> Connection:
        # A copy stays in this process, so unlike a pickle it keeps the key.
        return self


def _quoted(text: str, secrets: frozenset[str] = frozenset()) -> str:
    text = one_line(text, secrets)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


async def _close_with_loop(
    http: Any, owner: weakref.ref[Connection], loop: weakref.ref[asyncio.AbstractEventLoop]
) -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but `asyncio.run` closes its open generators in time."""
    try:
        yield
    finally:
        if (connection := owner()) and (ending := loop()):
            connection._by_loop.pop(ending, None)
        await http.aclose()


@functools.cache
def _spare_loop(pid: int) -> asyncio.AbstractEventLoop:
    """A loop on which a user's async client can serve blocking calls."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="votive").start()
    return loop


def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a request, and would stall each new event loop."""
    return _load_certificates(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _load_certificates(*environment: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
