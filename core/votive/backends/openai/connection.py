"""The SDK's clients: one for all threads, and one for each event loop, closed with that loop."""

from __future__ import annotations

import asyncio
import functools
import os
import ssl
import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Any

import httpx2
import openai
import openai.resources.chat  # else the SDK loads it during the first request

from votive.backends.openai.conversation import HttpRequest
from votive.backends.openai.endpoint import Endpoint
from votive.errors import redaction
from votive.support.threads import in_thread

_MOST_WALKED = 1000
_CONNECT_TIMEOUT = 10.0
_DEFAULT_TIMEOUT = 600.0
# The SDK will not start without a key.
_NO_KEY = "no-key"


class Connection:
    """Posts a body once, and gives the HTTP response or raises the SDK's error."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, client: Any = None) -> None:
        self.endpoint = endpoint
        self._timeout = timeout
        if client is not None and client.max_retries:
            client = client.with_options(max_retries=0)
        self._given = client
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

    def post(self, request: HttpRequest) -> Any:
        if isinstance(self._given, openai.AsyncOpenAI):
            work = self.apost(request)
            return asyncio.run_coroutine_threadsafe(work, _spare_loop(os.getpid())).result()
        return self._create(self._blocking_client(), request).http_response

    async def apost(self, request: HttpRequest) -> Any:
        if isinstance(self._given, openai.OpenAI):
            return await in_thread(lambda: self.post(request))
        return (await self._create(await self._loop_client(), request)).http_response

    async def astream(self, request: HttpRequest) -> AsyncIterator[Mapping[str, Any]]:
        """Yield the chunks of a chat completion. A blocking client of the user's yields none."""
        if isinstance(self._given, openai.OpenAI):
            return
        body = request.body | {"stream": True, "stream_options": {"include_usage": True}}
        async with await (await self._loop_client()).chat.completions.create(
            model=body["model"],
            messages=[],
            stream=True,
            extra_body=body,
            extra_headers=self.endpoint.headers | request.headers,
            extra_query=request.query,
        ) as chunks:
            async for chunk in chunks:
                yield chunk.to_dict(warnings=False)

    def _blocking_client(self) -> Any:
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
        if given is not None and not _has_stock_transport(given):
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
            timeout=openai.Timeout(_DEFAULT_TIMEOUT, connect=_CONNECT_TIMEOUT),
            max_retries=0,
            http_client=http,
            **({"api_version": endpoint.query.get("api-version")} if endpoint.azure else {}),
        )
        if endpoint.is_other_provider:
            # The SDK has read these from the environment, and has no argument that says not to.
            client.organization, client.project, client._custom_headers = None, None, {}
        return client

    def _create(self, client: Any, request: HttpRequest) -> Any:
        body, seconds_left = request.body, request.seconds_left
        options: dict[str, Any] = {
            "extra_headers": self.endpoint.headers | request.headers,
            "extra_query": request.query,
        }
        usual = self._timeout or getattr(client.timeout, "read", client.timeout)
        if seconds_left is not None or self._timeout:
            seconds = min(limit for limit in (usual, seconds_left) if limit is not None)
            options["timeout"] = openai.Timeout(seconds, connect=min(seconds, _CONNECT_TIMEOUT))
        # The raw response, because the SDK's own models let any shape of reply through.
        if request.response_id is not None:
            return client.responses.with_raw_response.retrieve(request.response_id, **options)
        options |= {"model": body["model"], "extra_body": body}
        if "messages" not in body:
            return client.responses.with_raw_response.create(**options)
        # `extra_body` is what is sent. Tracers read `messages`, but the SDK walks them slowly.
        shown = body["messages"] if len(body["messages"]) <= _MOST_WALKED else []
        return client.chat.completions.with_raw_response.create(messages=shown, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.endpoint, self._timeout)

    def __deepcopy__(self, memo: object) -> Connection:
        # A copy stays in this process, so unlike a pickle it keeps the key.
        return self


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


def _has_stock_transport(client: Any) -> bool:
    """Whether a new HTTP client can stand in for this one's without losing a proxy or the like."""
    return type(getattr(client, "_client", None)).__name__ == "AsyncHttpxClientWrapper"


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
