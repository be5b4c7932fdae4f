"""The steps of a request that are the same for every model provider and client library.

A request chooses its parameters, is sent, and either shows what the server refuses or becomes a
Batch with its usage and warnings. Only the sending differs between backends.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from votive.backends import logprobs
from votive.backends.base import Backend, Batch, Draw, Request
from votive.backends.finish_reasons import finish_kind
from votive.backends.hosts import provider_at, server_url
from votive.backends.options import ProviderOptions
from votive.backends.parameters import TOKEN_LIMITS, ParameterSupport, QuestionState
from votive.backends.prices import listed_cost
from votive.backends.replies import Reply
from votive.errors import BackendError
from votive.errors.client import ErrorDetails
from votive.errors.redaction import secrets_in_settings
from votive.sample import Caveat, Sample, Usage
from votive.support.threads import in_thread

State = TypeVar("State", bound=QuestionState)

# OpenAI's own limit, and more than most other servers give.
_MOST_CHOICES = 128
CACHED_FROM = 1024
_SERVER_SETTING = re.compile(r"api_key|api_base|base_url|endpoint_url|max_retries|region_name")


@dataclass(frozen=True)
class Failure:
    """A failed request. `error` is raised unless `details` show a parameter that can be changed."""

    error: BackendError
    details: ErrorDetails | None = None

    @classmethod
    def from_exception(cls, error: Exception, settings: Mapping[str, object]) -> Failure:
        """Read a client's exception. Keys among `settings` are kept out of the message."""
        details = ErrorDetails.from_exception(error, secrets_in_settings(settings))
        return cls(BackendError.from_client(error, settings), details)


class ProviderBackend(Backend[State]):
    """A backend on a provider's client. Set `name` and `parameter_support`; write `open`, `send`.

    It handles refused parameters, broken generations, option probabilities and the warnings.
    """

    parameter_support: ParameterSupport
    expects_usage: bool = True
    """False where no server bills tokens, so that a reply without counts is no cause to warn."""
    options: ProviderOptions = ProviderOptions()
    _model: str = ""
    _url: str | None = None

    def configure(self, model: str, server: object, **given: Any) -> None:
        """Check and apply the options that all backends take, such as `price` and `warm_cache`.

        `server` is a URL, or a client that has one. With `model` it finds the listed price.
        """
        options = ProviderOptions(**given)
        url = server if isinstance(server, str) else server_url(server)
        self.options, self._model, self._url = options, model, url
        self.price = options.price
        self.requests_per_minute = options.requests_per_minute
        self.tokens_per_minute = options.tokens_per_minute
        self.provider = provider_at(url)
        self.cache_min_tokens = CACHED_FROM if options.warm_cache and self.expects_usage else None

    def cost_of(self, usage: Usage) -> float | None:
        if self.price is not None:
            return self.price.cost_of(usage)
        return listed_cost(usage, self._model, self._url)

    @property
    def max_n(self) -> int:
        return self.parameter_support.max_n or _MOST_CHOICES

    @max_n.setter
    def max_n(self, value: int | None) -> None:
        self.parameter_support.max_n = value

    @abstractmethod
    def open(self, request: Request) -> State:
        """Return a QuestionState for the request, or an instance of a subclass."""

    @abstractmethod
    def send(self, state: State, parameters: Mapping[str, Any], draw: Draw) -> Reply | Failure:
        """Make one request with `parameters`, which go by their chat-completions names.

        A Failure is returned, not raised, so that no traceback shows a client's error with its key.
        """

    async def asend(
        self, state: State, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        """Do the same without blocking the event loop; by default, `send` in a thread."""
        return await in_thread(lambda: self.send(state, parameters, draw), daemon=self.remote)

    def draw(self, opened: State, draw: Draw) -> Batch:
        sent = self.parameter_support.parameters(opened, draw)
        if _cannot_score(opened.request, sent):
            return Batch([Sample(text="")], Usage())
        return self._batch(opened, draw, sent, self.send(opened, sent, draw))

    async def adraw(self, opened: State, draw: Draw) -> Batch:
        sent = self.parameter_support.parameters(opened, draw)
        if _cannot_score(opened.request, sent):
            return Batch([Sample(text="")], Usage())
        return self._batch(opened, draw, sent, await self.asend(opened, sent, draw))

    def _batch(
        self, state: State, draw: Draw, sent: Mapping[str, Any], reply: Reply | Failure
    ) -> Batch:
        support, request = self.parameter_support, state.request
        if isinstance(reply, Failure):
            if reply.details and support.learn_from_refusal(state, sent, reply.details):
                return Batch([], reply.error.usage or Usage(failed_requests=1))
            # Clients raise all sorts of errors on a malformed reply. That must not cost a round.
            if reply.details and "n" in sent and not reply.error.fatal:
                reply.error.retryable = True
            raise reply.error
        samples = [s for s in reply.samples if finish_kind(s.finish_reason) != "failed"]
        if not samples:
            reason = reply.samples[0].finish_reason if reply.samples else None
            raise BackendError(
                f"{self.name} sent no choices that it had finished (finish reason: {reason}).",
                retryable=True,
                usage=reply.usage,
            )
        support.learn_from_reply(state, sent, len(reply.samples))
        applied = {name: value for name, value in sent.items() if name not in reply.ignored}
        # Providers count the tokens of a whole request, never those of one choice.
        tokens = reply.usage.output_tokens if reply.usage and len(reply.samples) == 1 else None
        known = {"temperature": applied.get("temperature"), "output_tokens": tokens}
        samples = [sample.model_copy(update=known) for sample in samples[: draw.n]]
        if request.options:
            samples = [self._scored(samples[0], reply.logprobs, request)]
        warnings = list(self._warnings(request, draw, applied, reply.usage))
        return Batch(samples, reply.usage or Usage(requests=1), warnings)

    def _scored(self, sample: Sample[Any], given: object, request: Request) -> Sample[Any]:
        if sample.refused:
            return sample
        if not logprobs.positions(given) and (sample.text or sample.cut_off):
            self.parameter_support.refused.add("logprobs")
        found = logprobs.label_probabilities(given, request.options)
        scored = {"probabilities": found, "cut_off": False, "finish_reason": None}
        return sample.model_copy(update=scored)

    def _warnings(
        self, request: Request, draw: Draw, applied: Mapping[str, Any], usage: Usage | None
    ) -> Iterator[Caveat]:
        temperature = applied.get("temperature", draw.temperature)
        for code, holds, words in (
            (
                "temperature_limited",
                temperature != draw.temperature and request.purpose == "vote",
                f"refused the temperature that was asked for, and sampled at {temperature:g}",
            ),
            (
                "seed_ignored",
                draw.seed is not None and "seed" not in applied,
                "does not take a seed, so this run will not repeat",
            ),
            (
                "max_tokens_ignored",
                request.max_tokens is not None and applied.keys().isdisjoint(TOKEN_LIMITS),
                "does not take a token limit, so its replies may be longer than max_tokens",
            ),
            (
                "usage_missing",
                usage is None and self.expects_usage,
                "did not report its tokens, so usage leaves them out",
            ),
        ):
            if holds:
                yield Caveat(code=code, message=f"{self.name} {words}.")


def is_server_client(setting_names: Iterable[str]) -> bool:
    """Return whether a model with these settings calls a server, rather than running here."""
    return any(map(_SERVER_SETTING.search, setting_names))


def _cannot_score(request: Request, sent: Mapping[str, Any]) -> bool:
    """The Voter warns of a sample without probabilities, and samples the model instead."""
    return bool(request.options) and not (
        "logprobs" in sent and logprobs.can_score(request.options)
    )
