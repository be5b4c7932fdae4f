"""The steps of a request that are the same for every model provider and client library.

A request chooses its parameters, is sent, and either shows what the server refuses or becomes a
Batch with its usage and warnings. Only the sending differs between backends.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from votive.backends import prompt_cache, reply_warnings, server_errors
from votive.backends.base import Backend, Batch, Draw, Request
from votive.backends.hosts import provider_at, server_url
from votive.backends.openai_formats import as_seen_by, with_author
from votive.backends.parameters import ParameterSupport, QuestionState
from votive.backends.prices import Price, check_price, listed_cost
from votive.backends.replies import (
    Reply,
    ScoringBackoff,
    can_score,
    finish_kind,
    label_probabilities,
    positions,
)
from votive.errors import BackendError, ConfigError
from votive.errors.client import ErrorDetails
from votive.errors.rate_limits import RateLimits
from votive.errors.redaction import secrets_in_settings, without_path_tokens
from votive.sample import Sample, Usage
from votive.support.checks import check_number
from votive.support.threads import compute, in_thread


@dataclass(frozen=True)
class ProviderOptions:
    """Checks and holds the options that mean the same on every client."""

    price: Price | None = None
    """By default the provider's listed price, if it has one."""
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    warm_cache: bool = True
    """Send one request with a long prompt first, so that the others read the provider's cache."""
    logprobs: bool = False
    """Ask for each reply's token log-probabilities, and put their mean in `Sample.logprob`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "price", check_price(self.price))
        for name in ("requests_per_minute", "tokens_per_minute"):
            if (rate := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_number(name, rate, least=0.01))
        for name in ("warm_cache", "logprobs"):
            if not isinstance(switch := getattr(self, name), bool):
                raise ConfigError(f"{name} must be True or False, not {switch!r:.80}.")

    def arguments(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as JSON values."""
        defaults = asdict(ProviderOptions())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


State = TypeVar("State", bound=QuestionState)

# OpenAI's own limit, and more than most other servers give.
_MOST_CHOICES = 128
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
    reasoning_effort: str | None = None
    """What the user has set, so that a warning does not advise it again."""
    concurrency_per_question = 16
    options: ProviderOptions = ProviderOptions()
    _model: str = ""
    _url: str | None = None
    _served_model: str | None = None
    _service_tier: str | None = None
    _speed: str | None = None
    _forces_calls: bool = True

    def configure(self, model: str, server: object, **given: Any) -> None:
        """Check and apply the options that all backends take, such as `price` and `warm_cache`.

        `server` is a URL, or a client that has one. With `model` it finds the listed price.
        """
        options = ProviderOptions(**given)
        url = server if isinstance(server, str) else server_url(server)
        self.options, self._model, self._url = options, model, url and without_path_tokens(url)
        self.price = options.price
        self.requests_per_minute = options.requests_per_minute
        self.tokens_per_minute = options.tokens_per_minute
        self.provider = provider_at(url)
        self.warm_cache = options.warm_cache
        self.cache_min_tokens = prompt_cache.CACHE_MIN_TOKENS if self.expects_usage else None

    def cost_of(self, usage: Usage) -> float | None:
        if self.price is not None:
            return self.price.cost_of(usage)
        # An Azure deployment may have any name, so only a reply says which model it runs.
        model = self._served_model if self.provider == "azure.ai.openai" else self._model
        return (
            listed_cost(usage, model, self._url, self._service_tier, self._speed) if model else None
        )

    @property
    def max_n(self) -> int:
        support = self.parameter_support
        return 1 if support.route.for_all else support.max_n or _MOST_CHOICES

    @max_n.setter
    def max_n(self, value: int | None) -> None:
        self.parameter_support.max_n = value

    def max_n_for(self, opened: State) -> int:
        single = "n" in opened.left_out or self.parameter_support.uses_responses(opened)
        return 1 if single else self.max_n

    @abstractmethod
    def open(self, request: Request) -> State:
        """Return a QuestionState for the request, or an instance of a subclass."""

    @abstractmethod
    def send(self, state: State, parameters: Mapping[str, Any], draw: Draw) -> Reply | Failure:
        """Make one request with `parameters`, which go by their chat-completions names.

        They hold `tool_choice="auto"` if the model cannot be forced to call a tool.
        A Failure is returned, not raised, so that no traceback shows a client's error with its key.
        """

    async def asend(
        self, state: State, parameters: Mapping[str, Any], draw: Draw
    ) -> Reply | Failure:
        """Do the same without blocking the event loop; by default, `send` in a thread."""
        return await in_thread(lambda: self.send(state, parameters, draw), daemon=self.remote)

    def draw(self, opened: State, draw: Draw) -> Batch:
        if (sent := self._parameters(opened, draw)) is None:
            return Batch([Sample(text="")], Usage())
        return self._batch(opened, draw, sent, self.send(opened, sent, draw))

    async def adraw(self, opened: State, draw: Draw) -> Batch:
        if (sent := self._parameters(opened, draw)) is None:
            return Batch([Sample(text="")], Usage())
        reply = await self.asend(opened, sent, draw)
        return await compute(lambda: self._batch(opened, draw, sent, reply))

    @property
    def _author(self) -> str:
        return f"{self.provider or ''}:{self._model or self.name}"

    @cached_property
    def _scoring(self) -> ScoringBackoff:
        return ScoringBackoff()

    def _parameters(self, state: State, draw: Draw) -> dict[str, Any] | None:
        """Return None if options cannot be scored. The Voter then warns, and samples instead."""
        request = state.request
        wanted = self.options.logprobs and request.purpose == "vote"
        sent = self.parameter_support.parameters(state, draw, logprobs=wanted)
        if _is_forced(request) and ("tool_choice" in state.left_out or not self._forces_calls):
            sent["tool_choice"] = "auto"
        if not request.options or request.purpose == "judge":
            return sent
        possible = "logprobs" in sent and can_score(request.options)
        return sent if possible and not self._scoring.should_skip() else None

    def _batch(
        self, state: State, draw: Draw, sent: Mapping[str, Any], reply: Reply | Failure
    ) -> Batch:
        if isinstance(reply, Failure):
            return self._recover(state, sent, reply)
        if reply.queued:
            raise BackendError(
                f"{self.name} queued the request, and its client does not wait for the response. "
                "Turn background off, or use OpenAIBackend.",
                fatal=True,
            )
        request = state.request
        samples = [s for s in reply.samples if finish_kind(s.finish_reason) != "failed"]
        if not samples:
            reason = reply.samples[0].finish_reason if reply.samples else None
            raise BackendError(
                f"{self.name} sent no choices that it had finished (finish reason: {reason}).",
                retryable=True,
                usage=reply.usage,
            )
        self.parameter_support.learn_from_reply(state, sent, len(reply.samples))
        self._served_model, self._service_tier = reply.model, reply.service_tier
        self._speed = reply.speed
        if "tool_choice" in sent and not request.provider_settings:
            self._forces_calls = False
        applied = {name: value for name, value in sent.items() if name not in reply.ignored}
        if self.provider == "deepseek" and any(sample.reasoning for sample in samples):
            applied.pop("temperature", None)  # its docs say that it has no effect then
        # Providers count the tokens of a whole request, never those of one choice.
        tokens = reply.usage.output_tokens if reply.usage and len(reply.samples) == 1 else None
        known = {"temperature": applied.get("temperature"), "output_tokens": tokens}
        samples = [with_author(s.model_copy(update=known), self._author) for s in samples[: draw.n]]
        if request.options:
            samples = [self._scored(samples[0], reply.logprobs, request)]
        warnings = list(reply_warnings.of_parameters(self.name, request, draw, applied))
        if reply.usage or self.expects_usage:
            warnings += reply_warnings.of_usage(self.name, state, reply.usage)
        if request.purpose == "vote" and not request.options:
            if "temperature" not in applied and self.expects_usage:
                effort = self.reasoning_effort
                warnings.append(reply_warnings.of_temperature(self.name, self.provider, effort))
            if self.options.logprobs:
                warnings += reply_warnings.of_logprobs(self.name, samples)
        limits = RateLimits.from_headers(reply.headers)
        return Batch(
            samples, reply.usage or Usage(requests=1), warnings, limits, reply.model, reply.id
        )

    def _recover(self, state: State, sent: Mapping[str, Any], failure: Failure) -> Batch:
        """Turn a failure into the samples that it stands for, or into a correction; or raise."""
        error, details = failure.error, failure.details
        if details is None:
            raise error
        prompt = " ".join(message.content for message in state.request.messages)
        apparent, details = details.cause, replace(details, prompt=prompt)
        if details.cause != apparent:
            said = (
                f"{self.name} refused the request. (HTTP {details.status}: {details.message:.300})"
            )
            error = BackendError.from_details(said, details, error.usage)
        batch = server_errors.as_samples(self.name, state.request, sent, details, error.usage)
        if batch is None and self._learn_from_refusal(state, sent, details):
            batch = Batch([], error.usage or Usage(failed_requests=1))
        if batch is not None:
            return replace(batch, rate_limits=details.rate_limits)
        # Clients raise all sorts of errors on a malformed reply. That must not cost a round.
        if "n" in sent and not error.fatal:
            error.retryable = True
        raise server_errors.missing_feature(self.name, details) or error

    def _learn_from_refusal(
        self, state: State, sent: Mapping[str, Any], error: ErrorDetails
    ) -> bool:
        forced = _is_forced(state.request) and "tool_choice" not in sent
        if forced and server_errors.refuses_forced_call(error):
            # The tools are still offered, and a reply that calls none cannot win.
            state.left_out.add("tool_choice")
            return True
        return self.parameter_support.learn_from_refusal(state, sent, error)

    def _scored(self, sample: Sample[Any], given: object, request: Request) -> Sample[Any]:
        if sample.refused:
            return sample
        found = label_probabilities(given, request.options)
        if request.purpose == "judge":
            return sample.model_copy(update={"probabilities": found})
        if sample.text or sample.cut_off:
            self._scoring.record(given=bool(positions(given)))
        scored = {"probabilities": found, "cut_off": False, "finish_reason": None, "logprob": None}
        return sample.model_copy(update=scored)


def adapted(backend: ProviderBackend[Any], request: Request, *, to_claude: bool = False) -> Request:
    """Leave out other models' reasoning, and mark the start that questions share for the cache.

    `to_claude` means Anthropic's own API, with no cache settings of the user's.
    """
    turns = (as_seen_by(m, backend._author, backend.provider) for m in request.messages)
    request = replace(request, messages=tuple(turns))
    if not (backend.warm_cache and prompt_cache.has_shared_prefix(request)):
        return request
    if to_claude:
        return prompt_cache.with_breakpoint(request, prompt_cache.CLAUDE_BREAKPOINT)
    marker = prompt_cache.BREAKPOINTS.get(str(backend.provider))
    if marker and prompt_cache.bills_writes(backend):
        return prompt_cache.with_breakpoint(request, marker)
    return request


def _is_forced(request: Request) -> bool:
    return bool(request.tools) and request.tool_choice not in (None, "auto", "none")


def is_server_client(setting_names: Iterable[str]) -> bool:
    """Return whether a model with these settings calls a server, rather than running here."""
    return any(map(_SERVER_SETTING.search, setting_names))
