"""The routes of `votive serve`, and the uvicorn server that runs them."""

from __future__ import annotations

import json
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

from votive.backends.openai.backend import stream_source
from votive.chat.call import ChatCall, vote_on
from votive.chat.replies import ShownReply
from votive.chat.shadow import ShadowCall
from votive.errors import ConfigError
from votive.result import Result
from votive.server.bodies import AskRequest, ChatRequest, Chunks, completion
from votive.server.chat_calls import asked_question, chat_call
from votive.server.errors import HttpError, json_response
from votive.server.guard import Guard, ServerSettings
from votive.server.responses import ResponsesRequest, as_chat, events, response
from votive.server.voting import Voted, VoteResponse
from votive.support.threads import compute
from votive.support.version import VERSION
from votive.voter import Voter

_ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"description": "An error in OpenAI's shape."} for status in ("4XX", 502)
}


def create_app(voters: Mapping[str, Voter], settings: ServerSettings) -> FastAPI:
    """Serve each Voter as the model of its name."""
    app = FastAPI(title="votive", version=VERSION, redoc_url=None, responses=_ERRORS)
    app.add_middleware(Guard, settings=settings)
    for kind in (HttpError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    # The Guard checks the key. This only gives the OpenAPI page a place to type it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if settings.api_key else []
    started = int(time.time())

    def voted(shown: ShownReply) -> Result[Any] | None:
        return shown.result if settings.shadow is None else None

    def listed(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "votive"}

    @app.post("/v1/chat/completions", dependencies=keyed)
    async def chat_completions(body: ChatRequest) -> Response:
        """Reply by vote. The field `votive` and the `x-votive-*` headers describe the vote."""
        name = _served_name(voters, body.model)

        async def vote() -> Voted:
            call = await compute(lambda: chat_call(voters[name], body, settings))
            if body.stream and isinstance(call, ShadowCall) and call.is_text:
                async for piece in call.astream(stream_source(call.voter.models[0])):
                    if isinstance(piece, str):
                        await sending.send_early(chunks.text(piece))
                    else:
                        shown = piece
            else:
                shown = await call.aask()
            if not body.stream:
                return Voted(voted(shown), [completion(name, call, shown)])
            usage = bool(body.stream_options and body.stream_options.include_usage)
            return Voted(voted(shown), chunks.rest(call, shown, usage=usage))

        chunks = Chunks(name)
        sending = VoteResponse(name, vote, settings.keep_alive if body.stream else None)
        return sending

    @app.post("/v1/responses", dependencies=keyed)
    async def responses(body: ResponsesRequest) -> Response:
        """Reply by vote, as for a chat completion. Nothing is stored."""
        name = _served_name(voters, body.model)

        def build() -> ChatCall:
            chat, extras = as_chat(body)
            return chat_call(voters[name], chat, settings, extras)

        async def vote() -> Voted:
            call = await compute(build)
            shown = await call.aask()
            whole = response(body, completion(name, call, shown), shown)
            return Voted(voted(shown), events(whole) if body.stream else [whole])

        return VoteResponse(name, vote, settings.keep_alive if body.stream else None, typed=True)

    @app.post("/v1/ask", dependencies=keyed, responses={200: {"model": Result}})
    async def ask(body: AskRequest) -> Response:
        """Vote on one question, and return the Result with all its samples."""
        name = _served_name(voters, body.model)

        async def vote() -> Voted:
            question = await compute(lambda: asked_question(body, settings))
            result = await vote_on(voters[name], question)
            prose = await compute(lambda: result.prose)
            return Voted(result, [json.loads(result.model_dump_json()) | {"prose": prose}])

        return VoteResponse(name, vote)

    @app.get("/v1/models", dependencies=keyed)
    async def models() -> Response:
        """List the Voters."""
        return json_response({"object": "list", "data": list(map(listed, voters))})

    @app.get("/v1/models/{name:path}", dependencies=keyed)
    async def model(name: str) -> Response:
        """Describe one Voter."""
        return json_response(listed(_served_name(voters, name)))

    @app.get("/health")
    async def health() -> Response:
        """Say that the server is up. No model is asked."""
        return json_response({"status": "ok"})

    return app


def _served_name(voters: Mapping[str, Voter], asked: str | None) -> str:
    """Find the Voter that a request means. A lone one also answers to its models' names."""
    if asked is not None and asked in voters:
        return asked
    (name, voter), *others = voters.items()
    if not others and (asked is None or any(model.name == asked for model in voter.models)):
        return name
    problem = "No model was named" if asked is None else f"The model {asked!r:.80} is not served"
    message = f"{problem}. Choose from: {', '.join(voters)}."
    raise HttpError(404, "model_not_found", message, param="model")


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
