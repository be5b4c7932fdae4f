"""The routes of `votive serve`, and the uvicorn server that runs them."""

from __future__ import annotations

import socket
import time
from collections.abc import Mapping
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.responses import Response
from uvicorn.protocols.http.h11_impl import H11Protocol

from votive.errors import ConfigError
from votive.result import Result
from votive.server.bodies import AskRequest, ChatRequest, ResponsesRequest
from votive.server.routes import Answer, Completion, ResponsesReply
from votive.server.transport import Guard, HttpError, ServerSettings, json_response, served_name
from votive.support.version import VERSION
from votive.voter import Voter


def create_app(voters: Mapping[str, Voter], settings: ServerSettings) -> FastAPI:
    """Serve each Voter as the model of its name."""
    app = FastAPI(title="votive", version=VERSION, redoc_url=None)
    app.add_middleware(Guard, settings=settings)
    for kind in (HttpError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    # The Guard checks the key. This only gives the OpenAPI page a place to type it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []
    started = int(time.time())

    def listed(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "votive"}

    @app.post("/v1/chat/completions", dependencies=keyed)
    async def chat_completions(body: ChatRequest) -> Response:
        """Reply by vote. The field `votive` and the `x-votive-*` headers describe the vote."""
        return Completion(body, voters, settings)

    @app.post("/v1/responses", dependencies=keyed)
    async def responses(body: ResponsesRequest) -> Response:
        """Reply by vote, as for a chat completion. Nothing is stored."""
        return ResponsesReply(body, voters, settings)

    @app.post("/v1/ask", dependencies=keyed, responses={200: {"model": Result}})
    async def ask(body: AskRequest) -> Response:
        """Vote on one question, and return the Result with all its samples."""
        return Answer(body, voters, settings)

    @app.get("/v1/models", dependencies=keyed)
    async def models() -> Response:
        """List the Voters."""
        return json_response({"object": "list", "data": list(map(listed, voters))})

    @app.get("/v1/models/{name:path}", dependencies=keyed)
    async def model(name: str) -> Response:
        """Describe one Voter."""
        return json_response(listed(served_name(voters, name)))

    @app.get("/health")
    async def health() -> Response:
        """Say that the server is up. No model is asked."""
        return json_response({"status": "ok"})

    return app


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # Of the faults that a union reports, the deepest is the one that the client meant.
        fault = max(error.errors(), key=lambda each: len(each["loc"]))
        param = None if fault["type"] == "json_invalid" else ".".join(map(str, fault["loc"][1:]))
        message = f"{param or 'The body':.200}: {fault['msg']}."
        error = HttpError(400, "invalid_request", message, param=param or None)
    elif isinstance(error, HTTPException):
        message = f"{error.detail}. The routes are described at /docs."
        error = HttpError(error.status_code, "invalid_request", message, headers=error.headers)
    assert isinstance(error, HttpError)
    return error.response()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    # Connections inherit this. Without it, each response waits 40 ms between its head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Connection(H11Protocol):
    """Ends once it has waited too long for a whole request head.

    uvicorn's own timer starts only after a response, and a single byte stops it.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._end_if_idle)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._end_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _end_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


def create_server(voters: Mapping[str, Voter], settings: ServerSettings) -> uvicorn.Server:
    """At a signal, the server takes no more requests, and stops when its votes have ended."""
    # No access log: a URL may hold a key.
    config = uvicorn.Config(
        create_app(voters, settings),
        access_log=False,
        log_level="warning",
        ws="none",
        http=_Connection,
        timeout_keep_alive=settings.idle_seconds,
    )
    return uvicorn.Server(config)
