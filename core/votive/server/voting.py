"""Send a vote's response: keep a stream alive meanwhile, and cancel if the client leaves."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from votive.result import Result
from votive.server.errors import HttpError, as_http_error, json_response, logger
from votive.support.threads import loop_is_shared

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


@dataclass(frozen=True)
class Voted:
    result: Result[Any] | None
    """None for a plain reply, in shadow mode."""
    bodies: Sequence[Any]
    """The JSON body, or the events of a stream."""


class VoteResponse(Response):
    """Runs `vote` while it is being sent. With `keep_alive`, in seconds, it is an event stream.

    A stream starts only when the vote has ended or `keep_alive` has passed. So a quick vote still
    has its confidence in the headers, and a quick failure its HTTP status. `typed` events are
    named by their `type`, as in the Responses API.
    """

    def __init__(
        self,
        model: str,
        vote: Callable[[], Awaitable[Voted]],
        keep_alive: float | None = None,
        *,
        typed: bool = False,
    ) -> None:
        super().__init__()
        self._model, self._vote, self._keep_alive, self._typed = model, vote, keep_alive, typed
        self._started = False

    async def send_early(self, event: Any) -> None:
        """Send an event while `vote` still runs."""
        await self._send_more(_events([event]))

    async def _send_more(self, text: str) -> None:
        async with self._sending:
            if not self._started:
                await _start_stream(self._send, {})
                self._started = True
            await _write(self._send, text, more=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, self._send, self._sending = time.monotonic(), send, asyncio.Lock()
        vote = asyncio.create_task(self._outcome())
        # The body has been read, so the next message says that the client has left.
        left = asyncio.ensure_future(receive())
        try:
            while True:
                await asyncio.wait(
                    (vote, left), timeout=self._keep_alive, return_when=asyncio.FIRST_COMPLETED
                )
                if vote.done() or left.done():
                    break
                await self._send_more(": voting\n\n")
            outcome = vote.result() if vote.done() else None
        finally:
            vote.cancel()
            left.cancel()
            await asyncio.wait((vote, left))
        logger.info("%s: %s, %.2f s", self._model, _summary(outcome), time.monotonic() - start)
        if isinstance(outcome, HttpError):
            if self._started:
                # Some clients read the fields of this event, and others only its `error`.
                typed = outcome.body["error"] | {"type": "error", "sequence_number": 0}
                await _write(send, _events([outcome.body | (typed if self._typed else {})]))
            else:
                await outcome.response()(scope, receive, send)
        elif outcome is not None and self._keep_alive is None:
            await json_response(outcome.bodies[0], 200, _headers(outcome.result))(
                scope, receive, send
            )
        elif outcome is not None:
            if not self._started:
                await _start_stream(send, _headers(outcome.result))
            await _write(
                send, _events(outcome.bodies) + ("" if self._typed else "data: [DONE]\n\n")
            )

    async def _outcome(self) -> Voted | HttpError:
        loop_is_shared.set(True)
        try:
            return await self._vote()
        except Exception as error:
            return as_http_error(error)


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


def _summary(outcome: Voted | HttpError | None) -> str:
    if outcome is None:
        return "cancelled, as the client left"
    if isinstance(outcome, HttpError):
        return f"{outcome.status} {outcome.code}"
    if (result := outcome.result) is None:
        return "a plain reply"
    parts = [f"confidence {result.confidence:.2f}", f"{len(result.samples)} samples"]
    if result.abstained:
        parts.insert(0, f"abstained ({result.abstain_reason})")
    return ", ".join(parts if result.cost is None else [*parts, f"${result.cost:.4f}"])


def _events(bodies: Sequence[Any]) -> str:
    return "".join(
        (f"event: {body['type']}\n" if "type" in body else "") + f"data: {json.dumps(body)}\n\n"
        for body in bodies
    )


async def _start_stream(send: Send, headers: dict[str, str]) -> None:
    encoded = [(n.encode(), value.encode()) for n, value in (_STREAM_HEADERS | headers).items()]
    await send({"type": "http.response.start", "status": 200, "headers": encoded})


async def _write(send: Send, text: str, *, more: bool = False) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": more})
