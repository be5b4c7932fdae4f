"""The backend itself: one draw is one request."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from votive.backends.base import Backend, BackendDescription, Batch, Draw, Request
from votive.backends.openai import failures, logprobs, replies
from votive.backends.openai.dialect import TOKEN_LIMITS, Dialect
from votive.backends.openai.endpoint import KEY_VARIABLE, OPENAI_URL, Endpoint
from votive.backends.openai.exchange import Exchange
from votive.errors import VotiveError
from votive.errors.redaction import scrub_reply
from votive.sample import Caveat, Sample, Usage
from votive.support.checks import check_count, check_number, require_extra

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

# OpenAI's own limit, and more than most other servers give.
_MOST_CHOICES = 128


class OpenAIBackend(Backend[Exchange]):
    """A model behind OpenAI's chat-completions API, at OpenAI or any compatible server.

    - `base_url`: by default OPENAI_BASE_URL, or else OpenAI. Another server needs no key.
    - `api_key`: by default the environment variable that `api_key_env` names.
    - `client`: your own client from the openai package (Azure, a proxy), in place of those two.
    - `extra_body`, `extra_headers`: added to every request.
    - `omit`: parameters never to send, for a server that ignores them in silence. Those that it
      refuses are learned from its replies.
    - `concurrency`: the most requests in flight, over all threads and questions.
    - `retries`, `request_timeout`: for each request; by default 5, and 600 seconds.
    - `context_window`: the model's, in tokens, for packing retrieved passages.
    - `name`: what Results call it; by default `model`.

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
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        omit: Iterable[str] = (),
        concurrency: int = 16,
        retries: int = 5,
        request_timeout: float | None = None,
        context_window: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise VotiveError(f"model must be a name such as 'gpt-4.1-mini', not {model!r:.80}.")
        if not isinstance(api_key_env, str) or not api_key_env.isidentifier():
            raise VotiveError("api_key_env must be a variable's name, such as 'GROQ_API_KEY'.")
        if not isinstance(name, str | None):
            raise VotiveError(f"name must be a string, not {name!r:.80}.")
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
            raise VotiveError("Give either client, or base_url and api_key: a client has its own.")
        else:
            endpoint = Endpoint.of_client(client, api_key_env, extra_headers, extra_body)
        self.model = model.strip()
        self.name = name or self.model
        self.concurrency = concurrency
        self.retries = retries
        self._context_window = context_window
        self._dialect = Dialect.without(omit, official=endpoint.url == OPENAI_URL)

        # Importing the SDK is slow: it comes after the checks, and before any question's deadline.
        from votive.backends.openai.connection import Connection

        self._connection = Connection(endpoint, request_timeout, client)

    @property
    def max_n(self) -> int:
        return self._dialect.max_n or _MOST_CHOICES

    @max_n.setter
    def max_n(self, value: int | None) -> None:
        self._dialect.max_n = value

    @property
    def context_window(self) -> int | None:
        return self._context_window

    @property
    def sampling(self) -> Mapping[str, object]:
        renamed = {"model": self.model} if self.model != self.name else {}
        return {**self._connection.endpoint.fields, **renamed}

    def for_recording(self) -> BackendDescription:
        endpoint = self._connection.endpoint
        return BackendDescription(
            spec=None if endpoint.azure else f"openai:{self.model}",
            own_server=endpoint.url_was_given and endpoint.url != OPENAI_URL,
        )

    def open(self, request: Request) -> Exchange:
        return Exchange(request)

    def draw(self, opened: Exchange, draw: Draw) -> Batch:
        if self._cannot_score(opened.request):
            return Batch([Sample(text="")], Usage())
        sent = self._dialect.parameters(opened, draw)
        try:
            outcome = self._connection.post(self._body(opened, sent), draw.timeout)
        except Exception as error:
            outcome = error
        return self._settle(opened, draw, sent, outcome)

    async def adraw(self, opened: Exchange, draw: Draw) -> Batch:
        if self._cannot_score(opened.request):
            return Batch([Sample(text="")], Usage())
        sent = self._dialect.parameters(opened, draw)
        try:
            outcome = await self._connection.apost(self._body(opened, sent), draw.timeout)
        except Exception as error:
            outcome = error
        return self._settle(opened, draw, sent, outcome)

    def _cannot_score(self, request: Request) -> bool:
        return bool(request.options) and (
            "logprobs" in self._dialect.refused or not logprobs.can_score(request.options)
        )

    def _body(self, exchange: Exchange, sent: Mapping[str, Any]) -> dict[str, Any]:
        fields = self._connection.endpoint.fields
        if any(name in sent for name in TOKEN_LIMITS):
            fields = {name: value for name, value in fields.items() if name not in TOKEN_LIMITS}
        return {"model": self.model, **fields, **exchange.conversation, **sent}

    def _settle(self, exchange: Exchange, draw: Draw, sent: dict[str, Any], outcome: Any) -> Batch:
        """Errors are raised here, outside `except`, so that none is chained to the SDK's."""
        import openai

        endpoint = self._connection.endpoint
        if isinstance(outcome, VotiveError):
            raise outcome
        if isinstance(outcome, openai.APIStatusError):
            return self._refused(exchange, sent, outcome.response, None)
        if isinstance(outcome, Exception):
            raise failures.of_exception(outcome, endpoint)
        reply = _as_object(scrub_reply(outcome.text, self._connection.secrets))
        usage = replies.read_usage(reply)
        listed = replies.listed_choices(reply)
        if not (choices := list(filter(replies.is_sample, listed))):
            if reply.get("error"):
                return self._refused(exchange, sent, outcome, usage)
            raise failures.of_odd_reply(outcome, endpoint, usage)
        self._dialect.learn_from_reply(exchange, sent, len(listed))
        request = exchange.request
        tokens = usage.output_tokens if usage and len(listed) == 1 else None
        samples = [
            replies.read_sample(choice, request.stop, sent.get("temperature"), tokens)
            for choice in choices[: draw.n]
        ]
        if request.options:
            samples = [self._scored(samples[0], choices[0], request)]
        caveats = list(self._caveats(request, draw, sent, usage))
        return Batch(samples, usage or Usage(requests=1), caveats)

    def _refused(
        self, exchange: Exchange, sent: dict[str, Any], response: Any, usage: Usage | None
    ) -> Batch:
        endpoint = self._connection.endpoint
        complaint = failures.Complaint.of_response(response, self._connection.secrets)
        hopeless = complaint.diagnosis(self.model, endpoint)
        if not hopeless and self._dialect.learn_from_refusal(exchange, sent, complaint):
            return Batch([], usage or Usage(failed_requests=1))
        raise complaint.error(self.model, endpoint, usage)

    def _scored(
        self, sample: Sample[Any], choice: Mapping[str, Any], request: Request
    ) -> Sample[Any]:
        if (
            not logprobs.positions(choice)
            and (sample.text or sample.cut_off)
            and not sample.refused
        ):
            self._dialect.refused.add("logprobs")
        found = logprobs.label_probabilities(choice, request.options)
        return sample.model_copy(update={"probabilities": found, "cut_off": False})

    def _caveats(
        self, request: Request, draw: Draw, sent: Mapping[str, Any], usage: Usage | None
    ) -> Iterator[Caveat]:
        applied = sent.get("temperature", draw.temperature)
        limited = any(name in sent for name in TOKEN_LIMITS)
        for code, holds, words in (
            (
                "temperature_limited",
                applied != draw.temperature and request.purpose == "vote",
                f"refused the temperature that was asked for, and sampled at {applied:g}",
            ),
            (
                "seed_ignored",
                draw.seed is not None and "seed" not in sent,
                "does not take a seed, so this run will not repeat",
            ),
            (
                "max_tokens_ignored",
                request.max_tokens is not None and not limited,
                "does not take a token limit, so its replies may be longer than max_tokens",
            ),
            ("usage_missing", usage is None, "did not report its tokens, so usage leaves them out"),
        ):
            if holds:
                yield Caveat(code=code, message=f"{self.name} {words}.")


def _as_object(text: str) -> Mapping[str, Any]:
    try:
        value = json.loads(text.lstrip("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
