"""Send a vote's response: keep a stream alive meanwhile, and cancel if the client leaves."""

from __future__ import annotations

import asyncio
import json
import time
import traceback
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from votive.errors import BackendError, ConfigError, InputError, MissingExtraError
from votive.result import Result
from votive.server.bodies import Json, VoteRequest
from votive.server.guard import HttpError, ServerSettings, json_response, logger
from votive.support.threads import loop_is_shared
from votive.voter import Voter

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
            log(_summary(self.result))
            if stream:
                await self.send_events(vote.result(), self.end_of_stream, more=False)
            else:
                whole = json_response(vote.result()[0], 200, _headers(self.result))
                await whole(scope, receive, send)


def _headers(result: Result[Any] | None) -> dict[str, str]:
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
    return {f"x-votive-{name}": value for name, value in values.items() if value}


def _summary(result: Result[Any] | None) -> str:
    if result is None:
        return "a plain reply"
    parts = [f"confidence {result.confidence:.2f}", f"{len(result.samples)} samples"]
    if result.abstained:
        parts.insert(0, f"abstained ({result.abstain_reason})")
    return ", ".join(parts if result.cost is None else [*parts, f"${result.cost:.4f}"])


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
