"""Speak OpenAI's Batch API through the SDK: write a request as a line, and read a line's result."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from votive.backends.base import Backend, Batch, Draw
from votive.backends.openai import failures
from votive.backends.openai.backend import OpenAIBackend
from votive.backends.openai.conversation import Conversation
from votive.errors import ConfigError
from votive.errors.client import ErrorDetails, one_line
from votive.sample import Sample, Usage

MOST_LINES = 50_000
MOST_BYTES = 200_000_000

_ENDED = ("completed", "failed", "expired", "cancelled")
_RETRIES = 5
_TIMEOUT = 3600.0


class Unsent(Exception):
    """Carries a request that has no result yet out of `draw`, to be put into a batch."""

    def __init__(self, body: dict[str, Any], parameters: dict[str, Any]) -> None:
        self.body = body
        self.url = "/v1/chat/completions" if "messages" in body else "/v1/responses"
        # To read the result, it matters only that these two were sent.
        self.parameters = parameters | dict.fromkeys(
            {"seed", "prompt_cache_key"} & {*parameters}, 0
        )


class LineResult(NamedTuple):
    status: int
    body: str
    parameters: Mapping[str, Any]
    """What was sent, which this process may not have learned to choose."""


@dataclass(frozen=True)
class BatchedDraw(Draw):
    """A draw that makes no request. It reads its `result`, or raises Unsent if it has none."""

    result: LineResult | None = None

    def read(self, backend: Backend[Any], state: Conversation) -> Batch:
        """Take the place of `backend.draw`."""
        import httpx2

        assert isinstance(backend, OpenAIBackend)
        if self.result is None:
            if (chosen := backend._parameters(state, self)) is None:
                return Batch([Sample(text="")], Usage())
            raise Unsent(state.http_request(chosen, None).body, chosen)
        status, body, sent = self.result
        response = httpx2.Response(status, text=body)
        if status != 200:
            return backend._batch(state, self, sent, backend._error_response(response, state, None))
        batch = backend._batch(state, self, sent, backend._read(response, state, sent))
        usage = batch.usage + Usage(batch_requests=batch.usage.requests)
        return Batch(**vars(batch) | {"usage": usage})


class Status(NamedTuple):
    ended: bool
    state: str = "gone"
    done: int = 0
    total: int = 0
    files: tuple[str, ...] = ()
    problem: str = ""
    """Why the whole batch was refused."""


class BatchClient:
    """Uploads, starts and fetches the batches of one backend. Each failure is a BackendError."""

    def __init__(self, backend: OpenAIBackend) -> None:
        import openai

        self._backend, connection = backend, backend._connection
        client = connection._blocking_client()
        if isinstance(client, openai.AsyncOpenAI):
            raise ConfigError(f"batch=True needs a blocking client, and {backend.name}'s is async.")
        self._client = client.with_options(
            max_retries=_RETRIES, timeout=_TIMEOUT, default_headers=connection.endpoint.headers
        )

    def upload(self, lines: IO[bytes]) -> tuple[str, int]:
        """Return the new file's id, and the server's time."""
        with self._explained():
            file = self._client.files.create(file=("votive.jsonl", lines), purpose="batch")
        return file.id, file.created_at

    def start(self, file: str, url: str) -> str:
        # If the reply is lost, the batch may exist all the same, so this is never sent again.
        batches = self._client.with_options(max_retries=0).batches
        with self._explained():
            return str(batches.create(input_file_id=file, endpoint=url, completion_window="24h").id)

    def find(self, file: str, uploaded: int) -> str | None:
        """Return the id of the batch that was started from a file, if one was."""
        with self._explained():
            for batch in self._client.batches.list(limit=100):  # the newest come first
                if batch.input_file_id == file:
                    return str(batch.id)
                if batch.created_at < uploaded:
                    break
        return None

    def status(self, id: str) -> Status:
        import openai

        with self._explained(), suppress(openai.NotFoundError):
            batch = self._client.batches.retrieve(id)
            counts, errors = batch.request_counts, batch.errors and batch.errors.data
            said = " ".join(f"{error.code}: {error.message}" for error in (errors or ())[:3])
            return Status(
                batch.status in _ENDED,
                batch.status,
                *((counts.completed + counts.failed, counts.total) if counts else (0, 0)),
                tuple(filter(None, (batch.output_file_id, batch.error_file_id))),
                one_line(said, self._backend._connection.secrets),
            )
        return Status(ended=True)

    def results(self, file: str) -> Iterator[tuple[str, int, str]]:
        """Yield the id, status and body of each line, but for those that are worth asking again."""
        import openai

        content = b""
        with self._explained(), suppress(openai.NotFoundError):  # files are kept for 30 days
            content = self._client.files.content(file).content
        for line in map(json.loads, filter(bytes.strip, content.split(b"\n"))):
            response = line.get("response") or {}
            if (status := response.get("status_code") or 500) < 500 and status not in (408, 429):
                yield line["custom_id"], status, json.dumps(response.get("body"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import openai

        connection = self._backend._connection
        try:
            yield
            return
        except openai.APIStatusError as error:
            details = ErrorDetails.from_response(error.response, connection.secrets)
            failure = failures.of_error_response(details, "a batch", connection.endpoint, None)
        except openai.OpenAIError as error:
            failure = failures.of_exception(error, connection.endpoint)
        if failure.status in (404, 405, 501):
            raise ConfigError(f"{connection.endpoint.origin} has no Batch API. Run without batch.")
        raise failure
