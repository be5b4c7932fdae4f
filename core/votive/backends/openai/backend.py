"""Send requests to an OpenAI-compatible server through the openai SDK."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from votive.backends.base import BackendDescription, Batch, Draw, Request
from votive.backends.hosts import NAMED_SERVERS
from votive.backends.openai import failures
from votive.backends.openai.conversation import Conversation
from votive.backends.openai.endpoint import KEY_VARIABLE, OPENAI_URL, Endpoint
from votive.backends.openai_formats import read_chat_completion, read_response
from votive.backends.parameters import CACHE_PARAMETERS, ParameterSupport
from votive.backends.prices import Price
from votive.backends.provider import Failure, ProviderBackend, adapted
from votive.backends.replies import Reply, make_sample, nested, read_finish_reason, read_usage
from votive.backends.server_errors import Route
from votive.errors import BackendError, ConfigError, VotiveError
from votive.errors.client import ErrorDetails
from votive.errors.redaction import scrub_reply
from votive.sample import Usage
from votive.support.checks import check_count, check_number, require_extra
from votive.support.threads import compute

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

_DEFAULT_TIMEOUT = 600.0
_FIRST_POLL, _LONGEST_POLL = 0.05, 10.0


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
        if not isinstance(name, str | None):
            raise ConfigError(f"name must be a string, not {name!r:.80}.")
        if reasoning_effort is not None and not (
            isinstance(reasoning_effort, str) and reasoning_effort.isalpha()
        ):
            raise ConfigError(
                "reasoning_effort must be a level such as 'none', 'low' or 'high', "
                f"not {reasoning_effort!r:.80}."
            )
        if concurrency is not None:
            concurrency = check_count("concurrency", concurrency)
        retries = check_count("retries", retries, least=0)
        if request_timeout is not None:
            request_timeout = check_number(
                "request_timeout, in seconds,", request_timeout, least=0.001
            )
        if context_window is not None:
            context_window = check_count("context_window", context_window)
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
        self.concurrency = concurrency
        self.retries = retries
        self.request_timeout = request_timeout or (_DEFAULT_TIMEOUT if client is None else None)
        self.reasoning_effort = reasoning_effort
        self._context_window = context_window
        support = ParameterSupport.without(omit, official=endpoint.url == OPENAI_URL)
        self.parameter_support = replace(
            support, route=Route.of(api), cache_parameters=CACHE_PARAMETERS
        )
        arguments = {
            "api": None if api == "auto" else api,
            "reasoning_effort": reasoning_effort,
            "omit": sorted(support.refused) or None,
            "concurrency": concurrency,
            "retries": None if retries == type(self).retries else retries,
            "request_timeout": request_timeout,
            "context_window": context_window,
            "name": name,
        }
        given = {name: value for name, value in arguments.items() if value is not None}
        self._arguments = given if client is None else None
        self.configure(
            self.model,
            endpoint.url,
            price=price,
            requests_per_minute=requests_per_minute,
            tokens_per_minute=tokens_per_minute,
            warm_cache=warm_cache,
            logprobs=logprobs,
        )

        # Importing the SDK is slow: it comes after the checks, and before any question's deadline.
        from votive.backends.openai.connection import Connection

        self._connection = Connection(endpoint, request_timeout, client)

    @property
    def context_window(self) -> int | None:
        return self._context_window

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
        if self._arguments is None or self._connection.endpoint.has_secret_url:
            return None
        endpoint = self._connection.endpoint.arguments()
        given = {**endpoint, **self._arguments, **self.options.arguments()}
        return {"type": "openai", "model": self.model, **given}

    def open(self, request: Request) -> Conversation:
        return Conversation(adapted(self, request), self.model, self._fields)

    def send(
        self, state: Conversation, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        poll = _Poll(state, parameters, draw)
        while True:
            try:
                response = self._connection.post(poll.request)
            except Exception as error:
                return self._failure(error, state)
            if ended := poll.ended(self._read(response, state, parameters)):
                return ended
            time.sleep(poll.pause)

    async def asend(
        self, state: Conversation, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        poll = await compute(lambda: _Poll(state, parameters, draw))
        while True:
            try:
                response = await self._connection.apost(poll.request)
            except Exception as error:
                return self._failure(error, state)
            if ended := poll.ended(self._read(response, state, parameters)):
                return ended
            await asyncio.sleep(poll.pause)

    async def _astream(self, request: Request) -> AsyncIterator[str | Batch]:
        """Yield one reply's text as it comes, and last the sample. Yield nothing if none came."""
        state = self.open(request)
        sent = self.parameter_support.parameters(state, Draw(1, 1.0))
        text, finish_reason, usage = "", None, None
        if "api" in sent:
            return
        try:
            async for chunk in self._connection.astream(state.http_request(sent, None)):
                finish_reason = read_finish_reason(chunk) or finish_reason
                usage = read_usage(chunk.get("usage")) or usage
                if piece := nested(chunk, "choices", 0, "delta", "content"):
                    text += piece
                    yield piece
        except Exception as error:
            if text:
                raise self._failure(error, state).error from None
        if text:
            yield Batch([make_sample(text, finish_reason)], usage or Usage(requests=1))

    def _read(self, response: Any, state: Conversation, sent: Mapping[str, Any]) -> Reply | Failure:
        body = _as_object(scrub_reply(response.text, self._connection.secrets | state.secrets))
        read = read_response if "api" in sent else read_chat_completion
        reply = read(body, state.request.stop)
        if body.get("error") and all(s.finish_reason == "error" for s in reply.samples):
            return self._error_response(response, state, reply.usage)
        if not reply.samples:
            return Failure(
                failures.of_malformed_reply(response, self._endpoint(state), reply.usage)
            )
        return replace(reply, headers=response.headers)

    def _failure(self, error: Exception, state: Conversation) -> Failure:
        import openai

        if isinstance(error, VotiveError):
            raise error
        if isinstance(error, openai.APIStatusError):
            return self._error_response(error.response, state, None)
        return Failure(failures.of_exception(error, self._endpoint(state)))

    def _error_response(self, response: Any, state: Conversation, usage: Usage | None) -> Failure:
        details = ErrorDetails.from_response(response, self._connection.secrets | state.secrets)
        endpoint = self._connection.endpoint
        return Failure(failures.of_error_response(details, self.model, endpoint, usage), details)

    def _endpoint(self, state: Conversation) -> Endpoint:
        """Return the endpoint with one question's secrets too, to keep them out of a message."""
        endpoint = self._connection.endpoint
        return replace(endpoint, passwords=endpoint.passwords | state.secrets)


def stream_source(model: object) -> Callable[[Request], AsyncIterator[str | Batch]] | None:
    """Return a function that streams a sample from `model`, or None if it cannot stream."""
    return model._astream if isinstance(model, OpenAIBackend) else None


class _Poll:
    """Turns a request that the server has queued into requests for that response."""

    def __init__(self, state: Conversation, parameters: Mapping[str, Any], draw: Draw) -> None:
        self._queued, self._draw, self.pause = state.queued, draw, _FIRST_POLL
        request = state.http_request(parameters, draw.timeout)
        self.request = request._replace(response_id=state.queued.get(draw.position))

    def ended(self, reply: Reply | Failure) -> Reply | Failure | None:
        """Return the outcome, or None if `request` is to be made after `pause`."""
        if isinstance(reply, Failure) and reply.details:  # the job itself has failed
            self._queued.pop(self._draw.position, None)
        if isinstance(reply, Failure) or not (reply.queued and reply.id):
            return reply
        self._queued[self._draw.position] = reply.id
        self.request = self.request._replace(response_id=reply.id)
        self.pause = min(2 * self.pause, _LONGEST_POLL)
        if self._draw.cancelled():
            return Failure(BackendError("The response is still queued.", retryable=True))
        return None


def _as_object(text: str) -> Mapping[str, Any]:
    try:
        value = json.loads(text.lstrip("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
