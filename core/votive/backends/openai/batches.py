"""Speak OpenAI's Batch API through the SDK: write a request as a line, and read a line's result."""

from __future__ import annotations

import io
import itertools
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from votive.backends.base import Backend, Batch, Draw
from votive.backends.openai.backend import Conversation, OpenAIBackend
from votive.backends.openai.endpoint import DEFAULT_TIMEOUT
from votive.errors import ConfigError
from votive.errors.client import one_line
from votive.sample import Sample, Usage

MOST_LINES = 50_000
MOST_BYTES = 200_000_000

_ENDED = ("completed", "failed", "expired", "cancelled")
_ATTEMPTS = 6


class Unsent(Exception):
    """Carries a request that has no result yet out of `draw`, to be put into a batch."""

    def __init__(self, body: dict[str, Any], parameters: dict[str, Any]) -> None:
        self.body = body
        self.url = "/v1/chat/completions" if "messages" in body else "/v1/responses"
        # To read the result, it matters only that these two were sent.
        unique = ("seed", "prompt_cache_key")
        self.parameters = {k: 0 if k in unique else value for k, value in parameters.items()}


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
            raise Unsent(state.body(chosen), chosen)
        status, body, sent = self.result
        outcome = backend._read(httpx2.Response(status, text=body), state, sent)
        batch = backend._batch(state, self, sent, outcome)
        return replace(batch, usage=batch.usage + Usage(batch_requests=batch.usage.requests))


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

        self._connection = backend._connection
        self._sdk = self._connection.blocking_client()
        if isinstance(self._sdk, openai.AsyncOpenAI):
            raise ConfigError(f"batch=True needs a blocking client, and {backend.name}'s is async.")

    def upload(self, lines: IO[bytes]) -> tuple[str, int]:
        """Return the new file's id, and the server's time."""
        lines.seek(0)
        content = "votive.jsonl", lines.read()
        file = self._call(self._sdk.files.create, file=content, purpose="batch")
        return file.id, file.created_at

    def start(self, file: str, url: str) -> str:
        # If the reply is lost, the batch may exist all the same, so this is never sent again.
        given = {"input_file_id": file, "endpoint": url, "completion_window": "24h"}
        return str(self._call(self._sdk.batches.create, attempts=1, **given).id)

    def find(self, file: str, uploaded: int) -> str | None:
        """Return the id of the batch that was started from a file, if one was."""

        def search(**options: Any) -> str | None:
            listed = self._sdk.batches.list(limit=100, **options)  # the newest come first
            since = itertools.takewhile(lambda batch: batch.created_at >= uploaded, listed)
            return next((batch.id for batch in since if batch.input_file_id == file), None)

        found: str | None = self._call(search)
        return found

    def status(self, id: str) -> Status:
        if (batch := self._call(self._sdk.batches.retrieve, id)) is None:
            return Status(ended=True)
        counts, errors = batch.request_counts, batch.errors and batch.errors.data
        said = " ".join(f"{error.code}: {error.message}" for error in (errors or ())[:3])
        done, total = (counts.completed + counts.failed, counts.total) if counts else (0, 0)
        files = tuple(filter(None, (batch.output_file_id, batch.error_file_id)))
        problem = one_line(said, self._connection.secrets)
        return Status(batch.status in _ENDED, batch.status, done, total, files, problem)

    def results(self, file: str) -> Iterator[tuple[str, int, str]]:
        """Yield the id, status and body of each line, but for those that are worth asking again."""
        found = self._call(self._sdk.files.content, file)
        lines = filter(bytes.strip, io.BytesIO(found.content if found else b""))
        for line in map(json.loads, lines):
            response = line.get("response") or {}
            if (status := response.get("status_code") or 500) < 500 and status not in (408, 429):
                yield line["custom_id"], status, json.dumps(response.get("body"))

    def _call(self, method: Any, *id: str, attempts: int = _ATTEMPTS, **given: Any) -> Any:
        """Call the SDK. Return None if the server no longer has `id`: files last 30 days."""
        import openai

        endpoint = self._connection.endpoint
        for attempt in range(attempts):
            time.sleep((2**attempt - 1) / 2)
            try:
                return method(*id, **given, extra_headers=endpoint.headers, timeout=DEFAULT_TIMEOUT)
            except openai.OpenAIError as error:
                failure = self._connection.failure(error, "a batch", set()).error
            if failure.status == 404 and id:
                return None
            if failure.status in (404, 405, 501):
                raise ConfigError(f"{endpoint.origin} has no Batch API. Run without batch.")
            if not failure.retryable:
                break
        raise failure
