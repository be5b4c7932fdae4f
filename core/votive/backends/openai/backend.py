"""Send requests to an OpenAI-compatible server through the openai SDK, at once or in batches."""

from __future__ import annotations

import asyncio
import io
import itertools
import json
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from votive.backends.base import Backend, BackendDescription, Batch, Draw, Price, Request
from votive.backends.hosts import (
    DEFAULT_TIMEOUT,
    KEY_VARIABLE,
    NAMED_SERVERS,
    OPENAI_URL,
    Endpoint,
    check_free,
    checked_headers,
)
from votive.backends.openai_formats import read_body, responses_parameters, write_prompt
from votive.backends.parameters import TOKEN_LIMITS, ParameterSupport, QuestionState
from votive.backends.provider import Failure, ProviderBackend, adapted, common_options
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.errors import BackendError, ConfigError, InputError, redaction
from votive.errors.client import one_line
from votive.sample import Sample, Usage
from votive.support.checks import encodable, require_extra
from votive.support.threads import compute, spawn

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI


_FIRST_POLL, _LONGEST_POLL = 0.1, 10.0
_CANCEL_TIMEOUT = 5.0
_MOST_WALKED = 1000


class Conversation(QuestionState):
    """One question to an OpenAI-compatible server. `fields` go into every request's body."""

    def __init__(self, request: Request, fields: Mapping[str, Any], headers: Mapping[str, str]):
        super().__init__(request)
        settings = dict(request.provider_settings)
        self._headers = {**headers, **checked_headers(settings.pop("extra_headers", None))}
        self._query: dict[str, Any] = dict(settings.pop("extra_query", None) or {})
        self._timeout: float | None = settings.pop("timeout", None)
        settings |= settings.pop("extra_body", None) or {}
        free = ("temperature", "seed") if request.purpose == "plain" else ()
        check_free((name for name in settings if name not in free), "provider_settings", InputError)
        self.secrets = redaction.secrets_among([*self._headers.items(), *self._query.items()])
        redaction.without_secret_fields(settings, self.secrets)
        self._fields = {**fields, **settings}
        self._prompts: dict[tuple[bool, bool], dict[str, Any]] = {}
        self.queued: dict[int, str] = {}
        """The id of each unfinished background response, by its sample's position."""
        self.closed = False

    def body(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Write one request, for the API that `parameters` name."""
        fields, chosen = self._fields, dict(parameters)
        form = chosen.pop("api", None) == "responses", bool(chosen.pop("cache_markers", None))
        if form not in self._prompts:
            self._prompts[form] = encodable(self._prompt(*form))
        if any(name in chosen for name in TOKEN_LIMITS):
            fields = {name: value for name, value in fields.items() if name not in TOKEN_LIMITS}
        if "prompt_cache_key" in fields:
            chosen.pop("prompt_cache_key", None)
        body = {**encodable(fields), **self._prompts[form], **encodable(chosen)}
        return responses_parameters(body) if form[0] else body

    def _prompt(self, responses: bool, marked: bool) -> dict[str, Any]:
        """Write the part of the body that is the same for every sample."""
        turns, choice = self.request.messages, self.request.tool_choice
        parts = write_prompt(turns, self._fields["model"], responses=responses, marked=marked)
        if self.request.tools:
            parts["tools"] = self.request.tools
            if choice in ("auto", "none", "required"):
                parts["tool_choice"] = choice
            elif choice is not None:
                parts["tool_choice"] = {"type": "function", "function": {"name": choice}}
        return parts

    def arguments(self, timeout: float | None, **others: Any) -> dict[str, Any]:
        """Return the arguments that every call for this question has, and the `others`."""
        seconds = min((s for s in (timeout, self._timeout) if s is not None), default=None)
        others |= {"extra_headers": self._headers, "extra_query": self._query}
        return others | {"seconds_left": seconds}

    def sdk_call(self, body: Mapping[str, Any], draw: Draw) -> tuple[str, dict[str, Any]]:
        """Name the method and arguments that send `body`, or that poll it if it is queued."""
        if id := self.queued.get(draw.position):
            return "responses.retrieve", self.arguments(draw.timeout, response_id=id)
        arguments = self.arguments(draw.timeout, model=body["model"], extra_body=body)
        if "messages" not in body:
            return "responses.create", arguments
        # `extra_body` is what is sent. Tracers read `messages`, but the SDK walks them slowly.
        shown = body["messages"] if len(body["messages"]) <= _MOST_WALKED else []
        return "chat.completions.create", arguments | {"messages": shown}

    def has_ended(self, outcome: Reply | Failure, draw: Draw) -> bool:
        """Note whether the server has queued the response, for the next call or a retry to poll."""
        if isinstance(outcome, Reply) and outcome.queued and outcome.id:
            self.queued[draw.position] = outcome.id
            return False
        if isinstance(outcome, Reply) or outcome.details:  # any other failure was only the poll's
            self.queued.pop(draw.position, None)
        return True


class OpenAIBackend(ProviderBackend[Conversation]):
    """A model behind OpenAI's chat-completions or Responses API, at any compatible server.

    - `base_url`: by default OPENAI_BASE_URL, or else OpenAI. Another server needs no key.
    - `api_key`: by default the environment variable that `api_key_env` names.
    - `client`: your own client from the openai package (Azure, a proxy), in place of those two.
    - `api`: "auto" uses chat completions until the server asks for the Responses API.
    - `reasoning_effort`: such as "none" or "high". Reasoning models need "none" for a temperature.
    - `extra_body`, `extra_headers`: added to every request.
    - `omit`: parameters never to send, for a server that ignores them in silence. Those that it
      refuses are learned from its replies.
    - `concurrency`: the most requests in flight, over all threads and questions; by default 16 for
      each question.
    - `requests_per_minute`, `tokens_per_minute`: rates to stay under. Lower ones are learned.
    - `retries`, `request_timeout`: for each request; by default 5, and 600 seconds.
    - `context_window`: the model's, in tokens, for packing retrieved passages.
    - `name`: what Results call it; by default `model`.
    - `price`: by default the provider's listed price, if it has one.
    - `warm_cache`: send one request with a long prompt first, so that the rest read the cache.
    - `logprobs`: put each reply's mean token log-probability in `Sample.logprob`.

    A pickle holds no key, client or secret header: the other side reads its own environment.
    """

    supports = frozenset({"images", "tools", "schema", "options"})
    context_window: int | None = None

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        api_key_env: str = KEY_VARIABLE,
        client: OpenAI | AsyncOpenAI | None = None,
        api: Literal["auto", "chat", "responses"] = "auto",
        reasoning_effort: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        omit: Iterable[str] = (),
        concurrency: int | None = None,
        retries: int = 5,
        request_timeout: float | None = None,
        context_window: int | None = None,
        name: str | None = None,
        price: Price | None = None,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        warm_cache: bool = True,
        logprobs: bool = False,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ConfigError(f"model must be a name such as 'gpt-5.4-mini', not {model!r:.80}.")
        if not isinstance(api_key_env, str) or not api_key_env.isidentifier():
            raise ConfigError("api_key_env must be a variable's name, such as 'GROQ_API_KEY'.")
        for setting, value in (("name", name), ("reasoning_effort", reasoning_effort)):
            if not isinstance(value, str | None):
                raise ConfigError(f"{setting} must be a string, not {value!r:.80}.")
        require_extra("openai", "OpenAIBackend", "openai")
        if client is None:
            endpoint = Endpoint.of_arguments(
                base_url, api_key, api_key_env, extra_headers, extra_body
            )
            endpoint.check_key()
        elif base_url is not None or api_key is not None:
            raise ConfigError("Give either client, or base_url and api_key: a client has its own.")
        else:
            endpoint = Endpoint.of_client(client, api_key_env, extra_headers, extra_body)
        self.model = model.strip()
        self.name = name or self.model
        self.reasoning_effort = reasoning_effort
        official = endpoint.url == OPENAI_URL
        self.parameter_support = ParameterSupport.for_server(omit, api, official=official)
        self.configure(self.model, endpoint.url, **common_options(locals()))
        arguments = {
            "api": api != "auto" and api,
            "reasoning_effort": reasoning_effort,
            "omit": sorted(self.parameter_support.refused),
            "name": name,
            "price": self.price and asdict(self.price),
        }
        given = self.options | {name: value for name, value in arguments.items() if value}
        self._arguments = given if client is None else None

        # Importing the SDK is slow: it comes after the checks, and before any question's deadline.
        from votive.backends.openai.connection import Connection

        self._connection = Connection(endpoint, self.request_timeout, client)
        if client is None:
            self.request_timeout = self.request_timeout or DEFAULT_TIMEOUT

    @property
    def sampling(self) -> Mapping[str, object]:
        renamed = {"model": self.model} if self.model != self.name else {}
        return {**self._fields, **renamed}

    @property
    def _fields(self) -> dict[str, Any]:
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return self._connection.endpoint.fields | effort

    def for_recording(self) -> BackendDescription:
        endpoint = self._connection.endpoint
        for prefix, server in NAMED_SERVERS.items():
            if endpoint.is_other_provider and endpoint.key_variable in server.key_variables:
                return BackendDescription(f"{prefix}:{self.model}", endpoint.url != server.url)
        return BackendDescription(
            spec=None if endpoint.azure else f"openai:{self.model}",
            own_server=endpoint.url_was_given and endpoint.url != OPENAI_URL,
        )

    def for_saving(self) -> dict[str, Any] | None:
        """Return the arguments that rebuild this backend, as JSON values without secrets.

        Defaults are left out. A backend on the user's own client, or with a token in the path of
        its address, gives None.
        """
        endpoint = self._connection.endpoint
        if self._arguments is None or endpoint.has_secret_url:
            return None
        return {"type": "openai", "model": self.model, **endpoint.arguments(), **self._arguments}

    def open(self, request: Request) -> Conversation:
        fields = {"model": self.model, **self._fields}
        return Conversation(adapted(self, request), fields, self._connection.endpoint.headers)

    def close(self, opened: Conversation) -> None:
        """Cancel the background responses that nobody waits for now, as they would be billed."""
        opened.closed = True
        for id in list(opened.queued.values()):
            arguments = opened.arguments(_CANCEL_TIMEOUT, response_id=id)
            spawn(partial(self._connection.call, "responses.cancel", arguments), daemon=False)

    def send(
        self, state: Conversation, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        body = state.body(parameters)
        for pause in _poll_pauses(draw):
            try:
                response = self._connection.call(*state.sdk_call(body, draw)).http_response
            except Exception as error:
                return self._connection.failure(error, self.model, state.secrets)
            if state.has_ended(outcome := self._read(response, state, parameters), draw):
                return outcome
            if state.closed:  # the question ended before this response's id was known
                self.close(state)
            time.sleep(pause)
        return Failure(BackendError("The response is still queued.", retryable=True))

    async def asend(
        self, state: Conversation, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        body = await compute(lambda: state.body(parameters))
        for pause in _poll_pauses(draw):
            try:
                response = (await self._connection.acall(*state.sdk_call(body, draw))).http_response
            except Exception as error:
                return self._connection.failure(error, self.model, state.secrets)
            if state.has_ended(outcome := self._read(response, state, parameters), draw):
                return outcome
            await asyncio.sleep(pause)
        return Failure(BackendError("The response is still queued.", retryable=True))

    async def astream_sample(self, request: Request) -> AsyncIterator[str | Batch]:
        """Yield one reply's text as it comes, and last the sample. Yield nothing if none came."""
        state, draw = self.open(request), Draw(1, 1.0)
        sent = self.parameter_support.parameters(state, draw)
        if "api" in sent or self._connection.only_blocks:
            return
        body = state.body(sent) | {"stream_options": {"include_usage": True}}
        method, arguments = state.sdk_call(body, draw)
        text, finish_reason, usage = "", None, None
        try:
            response = await self._connection.acall(method, arguments | {"stream": True})
            async with response.parse() as chunks:
                async for chunk in chunks:
                    finish_reason = read_finish_reason(chunk) or finish_reason
                    usage = read_usage(chunk.usage) or usage
                    if piece := nested(chunk, "choices", 0, "delta", "content"):
                        text += piece
                        yield piece
        except Exception as error:
            if text:
                raise self._connection.failure(error, self.model, state.secrets).error from None
        if text:
            yield Batch([make_sample(text, finish_reason)], usage or Usage(requests=1))

    def _read(self, response: Any, state: Conversation, sent: Mapping[str, Any]) -> Reply | Failure:
        connection = self._connection
        body = _as_object(redaction.scrub_reply(response.text, connection.secrets | state.secrets))
        reply = read_body(body, state.request.stop, responses="api" in sent)
        failed = body.get("error") and all(s.finish_reason == "error" for s in reply.samples)
        if failed or not response.is_success:
            return connection.error_response(response, self.model, state.secrets, reply.usage)
        if not reply.samples:
            return connection.malformed_reply(response.text, state.secrets, reply.usage)
        return replace(reply, headers=response.headers)


def _poll_pauses(draw: Draw) -> Iterator[float]:
    """Yield the seconds to wait after each call, for as long as somebody waits for the reply."""
    yield (pause := _FIRST_POLL)
    while not draw.cancelled():
        yield (pause := min(2 * pause, _LONGEST_POLL))


def _as_object(text: str) -> Mapping[str, Any]:
    try:
        value = json.loads(text.lstrip("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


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
