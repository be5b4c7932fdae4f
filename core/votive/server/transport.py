"""The HTTP around a vote: refuse a bad request, send the response, cancel if the client leaves."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import json
import logging
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from votive.chat.arguments import check_passages_from
from votive.chat.replies import ReplyPolicy
from votive.errors import BackendError, ConfigError, InputError, MissingExtraError
from votive.result import Result
from votive.server.bodies import Json, VoteRequest
from votive.support.checks import check_count, check_number
from votive.support.threads import in_thread, loop_is_shared
from votive.voter import Voter

logger = logging.getLogger("votive.server")

_WITHOUT_KEY = ("/health", "/docs", "/openapi.json")
_BODY_SECONDS = 60
MAX_ENTRIES, MAX_DEPTH, MAX_VALUES = 10_000, 100, 200_000
# A million tokens of text hold fewer. They bound the parser's work before it starts.
_MAX_SEPARATORS = 1_000_000


@dataclass(frozen=True)
class ServerSettings:
    """The operator's limits."""

    host: str = "127.0.0.1"
    api_key: str | None = field(default=None, repr=False)
    max_body_mb: float = 20
    max_queue: int = 256
    """Limits the votes that run or wait at once."""
    image_urls: bool = False
    passages_from: str | list[str] | None = None
    policy: ReplyPolicy = field(default_factory=ReplyPolicy)
    shadow: float | None = None
    keep_alive: float = 10
    """The seconds of silence after which a stream gets a comment."""
    idle_seconds: int = 75
    """How long a connection may wait for a request: longer than clients keep one in a pool."""

    def __post_init__(self) -> None:
        if not self.api_key and not _is_loopback(self.host):
            raise ConfigError(
                f"Anyone who reaches {self.host!r:.60} could spend through this server. Set a key "
                "in VOTIVE_API_KEY, or listen on 127.0.0.1."
            )
        check_number("--max-body-mb", self.max_body_mb, least=0.001)
        check_count("--max-queue", self.max_queue)
        if self.passages_from is not None:
            check_passages_from(self.passages_from)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


class HttpError(Exception):
    """A refused or failed request. Only one with `retry_after` invites the client to retry."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        retry_after: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}
        # An SDK would otherwise repeat a failed vote twice, and pay for each.
        retry = {"retry-after": str(retry_after)} if retry_after else {"x-should-retry": "false"}
        self.headers = {**(headers or {}), **retry}

    def response(self) -> Response:
        return json_response(self.body, self.status, self.headers)


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, because a lone surrogate in a client's text cannot be encoded as UTF-8.
    return Response(json.dumps(body), status, headers, "application/json")


class Guard:
    """ASGI middleware. A POST holds a place in the queue until its response has ended."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings = app, settings
        self._queued = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_caller(scope["path"], headers)
            if scope["method"] != "POST":
                return await self._app(scope, receive, send)
            self._check_post(headers)
            self._queued += 1
            try:
                await self._app(scope, await self._with_body(receive), send)
            finally:
                self._queued -= 1
        except HttpError as error:
            logger.info("Refused a request: %d %s", error.status, error.code)
            await error.response()(scope, receive, send)

    def _check_caller(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if key := self._settings.api_key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            fits = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
            if not (path in _WITHOUT_KEY or (fits and scheme.lower() == "bearer")):
                message = "Send the server's key in the header Authorization: Bearer KEY."
                challenge = {"www-authenticate": "Bearer"}
                raise HttpError(401, "invalid_api_key", message, headers=challenge)
        # A web page can reach loopback directly, or by pointing its own host name at it.
        elif not _is_loopback(_host_name(host)) or origin not in (None, f"http://{host}"):
            raise HttpError(
                403,
                "forbidden_origin",
                "Without a key, this server takes requests only for localhost, and none from "
                "web pages. Start it with VOTIVE_API_KEY set.",
            )

    def _check_post(self, headers: Headers) -> None:
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "not_json", "Send JSON, with Content-Type: application/json.")
        self._check_size(int(headers.get("content-length", 0)))
        if self._queued >= self._settings.max_queue:
            message = f"The queue of {self._settings.max_queue} votes is full. Nothing was spent."
            raise HttpError(429, "queue_full", message, retry_after=1)

    def _check_size(self, size: int) -> None:
        if size > (mb := self._settings.max_body_mb) * 1e6:
            raise HttpError(413, "request_too_large", f"The body is over the limit of {mb:g} MB.")

    async def _with_body(self, receive: Receive) -> Receive:
        """Read the body within its limits, and return a `receive` that gives it again."""
        body = bytearray()
        message: Message = {"more_body": True}
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while message.get("more_body"):
                    message = await receive()
                    body += message.get("body", b"")
                    self._check_size(len(body))
        except TimeoutError:
            raise HttpError(408, "slow_body", f"The body took over {_BODY_SECONDS} s.") from None
        await in_thread(lambda: _check_shape(body))
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return again


def _check_shape(body: bytearray) -> None:
    """Refuse JSON with more parts than can be read without holding up other requests."""

    def refusal(problem: str, limit: int) -> HttpError:
        return HttpError(400, "request_too_complex", f"{problem}. The limit is {limit:,}.")

    if sum(map(body.count, b",[{")) > _MAX_SEPARATORS:
        raise refusal("The body has too many commas and brackets", _MAX_SEPARATORS)
    try:
        level, values = [json.loads(body)], 0
    except (ValueError, RecursionError):
        return  # the route says what is wrong
    for _ in range(MAX_DEPTH):
        holders = [value for value in level if isinstance(value, dict | list)]
        if (most := max(map(len, holders), default=0)) > MAX_ENTRIES:
            raise refusal(f"A list or object in the body has {most:,} entries", MAX_ENTRIES)
        if (values := values + sum(map(len, holders))) > MAX_VALUES:
            raise refusal("The body has too many values", MAX_VALUES)
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise refusal("The body is nested too deeply", MAX_DEPTH)


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


Body = TypeVar("Body", bound=VoteRequest)

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
# The provider refused the request itself, such as for a prompt that is too long.
_CLIENT_FAULTS = (400, 413, 422)


def served_name(voters: Mapping[str, Voter], asked: str | None) -> str:
    """Find the Voter that a request means. A lone one also answers to its models' names."""
    if asked is not None and asked in voters:
        return asked
    (name, voter), *others = voters.items()
    if not others and (asked is None or any(model.name == asked for model in voter.models)):
        return name
    problem = "No model was named" if asked is None else f"The model {asked!r:.80} is not served"
    message = f"{problem}. Choose from: {', '.join(voters)}."
    raise HttpError(404, "model_not_found", message, param="model")


class VoteResponse(Response, Generic[Body]):
    """Runs `vote` while it is being sent.

    A stream starts only when the vote has ended or `keep_alive` has passed. So a quick vote still
    has its confidence in the headers, and a quick failure its HTTP status.
    """

    end_of_stream = ""

    def __init__(self, asked: Body, voters: Mapping[str, Voter], server: ServerSettings) -> None:
        super().__init__()
        self.asked, self.server, self.model = asked, server, served_name(voters, asked.model)
        self.voter = voters[self.model]
        self.result: Result[Any] | None = None
        """Set by `vote`, except for a plain reply in shadow mode."""
        self._started, self._sending = False, asyncio.Lock()

    async def vote(self) -> list[Json]:
        """Return the JSON body, or the events of a stream that `send_events` has not sent."""
        raise NotImplementedError

    def error_event(self, error: HttpError) -> Json:
        return error.body

    async def send_events(self, events: list[Json], end: str = "", *, more: bool = True) -> None:
        text = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        async with self._sending:
            if not self._started:
                self._started, headers = True, _STREAM_HEADERS | _headers(self.result)
                encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
                await self._send({"type": "http.response.start", "status": 200, "headers": encoded})
            body = (text + end).encode()
            await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, self._send = time.monotonic(), send
        stream = getattr(self.asked, "stream", None)
        keep_alive = self.server.keep_alive if stream else None
        loop_is_shared.set(True)
        # The body has been read, so the next message says that the client has left.
        vote, left = asyncio.create_task(self.vote()), asyncio.ensure_future(receive())
        try:
            while True:
                await asyncio.wait((vote, left), timeout=keep_alive, return_when="FIRST_COMPLETED")
                if vote.done() or left.done():
                    break
                await self.send_events([], ": voting\n\n")
        finally:
            vote.cancel()
            left.cancel()
            await asyncio.wait((vote, left))

        def log(outcome: str) -> None:
            logger.info("%s: %s, %.2f s", self.model, outcome, time.monotonic() - start)

        if vote.cancelled():
            log("cancelled, as the client left")
        elif failure := vote.exception():
            error = _as_http_error(failure)
            log(f"{error.status} {error.code}")
            if self._started:
                await self.send_events([self.error_event(error)], more=False)
            else:
                await error.response()(scope, receive, send)
        else:
            said = (f"{name} {value}" for name, value in _headers(self.result, "").items())
            log(", ".join(said) or "a plain reply")
            if stream:
                await self.send_events(vote.result(), self.end_of_stream, more=False)
            else:
                whole = json_response(vote.result()[0], 200, _headers(self.result))
                await whole(scope, receive, send)


def _headers(result: Result[Any] | None, prefix: str = "x-votive-") -> dict[str, str]:
    """Describe the vote in numbers and codes. No text of a user or a model goes in a header."""
    if result is None:
        return {}
    passed = sum(claim.passed for claim in result.claims)
    values = {
        "confidence": f"{result.confidence:.4f}",
        "calibrated": json.dumps(result.calibrated),
        "abstained": json.dumps(result.abstained),
        "abstain-reason": result.abstain_reason,
        "samples": str(len(result.samples)),
        "cost": None if result.cost is None else f"{result.cost:.8f}",
        "claims": str(len(result.claims)) if result.claims else None,
        "claims-supported": str(passed) if result.claims else None,
        "warnings": ",".join(dict.fromkeys(warning.code for warning in result.warnings)),
    }
    return {prefix + name: value for name, value in values.items() if value}


def _as_http_error(error: BaseException) -> HttpError:
    match error:
        case InputError() | ConfigError() | MissingExtraError():
            return HttpError(400, "invalid_request", str(error))
        case RecursionError():
            return HttpError(400, "invalid_request", "The request is nested too deeply.")
        case BackendError() if error.cause == "too_long":
            return HttpError(400, "context_length_exceeded", str(error))
        case BackendError() if error.status in _CLIENT_FAULTS and error.cause is None:
            return HttpError(400, "refused_by_model", str(error))
        case BackendError():
            return HttpError(502, "vote_failed", str(error))
    # An exception's message may quote a prompt, so only its class and its place are logged.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
    return HttpError(500, "internal_error", f"The server failed with {type(error).__name__}.")
