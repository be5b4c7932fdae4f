"""Write errors in the shape that OpenAI's clients expect."""

from __future__ import annotations

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from votive.errors import BackendError, ConfigError, InputError, MissingExtraError

logger = logging.getLogger("votive.server")

# The provider refused the request itself, such as for a prompt that is too long.
_CLIENT_FAULTS = (400, 413, 422)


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


def as_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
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


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # ASCII, because a lone surrogate in a client's text cannot be encoded as UTF-8.
    return Response(json.dumps(body), status, headers, "application/json")
