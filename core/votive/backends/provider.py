"""The steps of a request that are the same for every model provider and client library.

A request chooses its parameters, is sent, and either shows what the server refuses or becomes a
Batch with its usage and warnings. Only the sending differs between backends.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

from votive.backends import prompt_cache
from votive.backends.base import Backend, Batch, Draw, Request, check_price, listed_cost
from votive.backends.hosts import provider_at, server_url
from votive.backends.openai_formats import as_seen_by, with_author
from votive.backends.parameters import TOKEN_LIMITS, ParameterSupport, QuestionState
from votive.backends.replies import Reply, finish_kind, label_probabilities, make_sample, positions
from votive.errors import BackendError, ConfigError
from votive.errors.client import ErrorDetails, RateLimits
from votive.errors.redaction import (
    is_secret_name,
    secrets_in_settings,
    tokens_in_path,
    without_path_tokens,
    without_url_login,
)
from votive.sample import Caveat, Sample, Usage
from votive.support.checks import check_count, check_number
from votive.support.threads import compute, in_thread

State = TypeVar("State", bound=QuestionState)

# OpenAI's own limit, and more than most other servers give.
_MOST_CHOICES = 128
_SERVER_SETTING = re.compile(r"api_key|api_base|base_url|endpoint_url|max_retries|region_name")
# Groq's three codes, and the words of Ollama and llama.cpp.
_MALFORMED = (
    r"tool_use_failed|json_validate_failed|output_parse_failed|error parsing tool call"
    r"|failed to parse input at pos|model produced output that does not match"
)
# A server counts the chat template too, so a whole prompt is never this far under `_fewest_tokens`.
_TRUNCATED_BELOW = 0.8
# No server has a context this small.
_SHORTEST_TRUNCATED = 512
_TRUNCATED = (
    "counted far fewer tokens than the {:,} or more that were sent, so its server probably cut the "
    "prompt, and the samples may agree without having seen it. Raise the server's context length "
    "(in Ollama, num_ctx or OLLAMA_CONTEXT_LENGTH)."
)
_NOT_A_LETTER = re.compile(r"[\W_]+")
_FIXED_TEMPERATURE = (
    "did not take the temperature, so it sampled at its own and temperature adaptation was off. "
    'Where a model can stop thinking, that restores it: reasoning_effort="none", or for Claude and '
    'DeepSeek thinking={"type": "disabled"} in the body of the request.'
)


def _check_switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be True or False, not {value!r:.80}.")
    return value


_OPTION_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "concurrency": check_count,
    "retries": partial(check_count, least=0),
    "request_timeout": lambda name, value: check_number(f"{name}, in seconds,", value, least=0.001),
    "context_window": check_count,
    "price": lambda _, price: check_price(price),
    "requests_per_minute": partial(check_number, least=0.01),
    "tokens_per_minute": partial(check_number, least=0.01),
    "warm_cache": _check_switch,
    "logprobs": _check_switch,
}


def common_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Pick those of a constructor's arguments that `ProviderBackend.configure` takes."""
    return {name: arguments[name] for name in _OPTION_CHECKS if name in arguments}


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
    logprobs: bool = False
    """Ask for each reply's token log-probabilities, and put their mean in `Sample.logprob`."""
    concurrency_per_question = 16
    _model: str = ""
    _url: str | None = None
    _latest = Reply((), None)
    """What the latest reply said of its model, tier and speed, which decide the listed price."""

    def configure(self, model: str, server: object, **given: Any) -> None:
        """Check and set the options that all backends take, such as `price` and `concurrency`.

        `options` keeps those that differ from their defaults. `server` is a URL, or a client that
        has one. With `model` it finds the listed price.
        """
        self.options = {
            name: _OPTION_CHECKS[name](name, value)
            for name, value in given.items()
            if value is not getattr(type(self), name)
        }
        vars(self).update(self.options)
        url = server if isinstance(server, str) else server_url(server)
        self._model, self._url = model, url and without_path_tokens(url)
        self.provider = provider_at(url)
        self.cache_min_tokens = prompt_cache.CACHE_MIN_TOKENS if self.expects_usage else None

    def cost_of(self, usage: Usage) -> float | None:
        if self.price is not None:
            return self.price.cost_of(usage)
        latest = self._latest
        # An Azure deployment may have any name, so only a reply says which model it runs.
        model = latest.model if self.provider == "azure.ai.openai" else self._model
        return listed_cost(usage, model, self._url, latest.service_tier, latest.speed)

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

    def _parameters(self, state: State, draw: Draw) -> dict[str, Any] | None:
        """Return None if options cannot be scored. The Voter then warns, and samples instead."""
        request, support = state.request, self.parameter_support
        sent = support.parameters(state, draw, logprobs=self.logprobs and request.purpose == "vote")
        if not request.options or request.purpose == "judge":
            return sent
        return sent if "logprobs" in sent and support.tries_scoring(request.options) else None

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
        self._latest = replace(reply, samples=(), logprobs=None, headers=None)
        applied = {name: value for name, value in sent.items() if name not in reply.ignored}
        if self.provider == "deepseek" and any(sample.reasoning for sample in samples):
            applied.pop("temperature", None)  # its docs say that it has no effect then
        # Providers count the tokens of a whole request, never those of one choice.
        tokens = reply.usage.output_tokens if reply.usage and len(reply.samples) == 1 else None
        known = {"temperature": applied.get("temperature"), "output_tokens": tokens}
        samples = [with_author(s.model_copy(update=known), self._author) for s in samples[: draw.n]]
        if request.options:
            samples = [self._scored(samples[0], reply.logprobs, request)]
        warnings = list(self._warnings(state, draw, applied, reply.usage, samples))
        usage, limits = reply.usage or Usage(requests=1), RateLimits.from_headers(reply.headers)
        return Batch(samples, usage, warnings, limits, reply.model, reply.id)

    def _recover(self, state: State, sent: Mapping[str, Any], failure: Failure) -> Batch:
        """Turn a failure into the samples that it stands for, or into a correction; or raise.

        A provider may answer a malformed or a filtered generation with an HTTP error. To retry
        those, or to leave them out, would count only good samples and raise the confidence.
        """
        error, details = failure.error, failure.details
        if details is None:
            raise error
        prompt = " ".join(message.content for message in state.request.messages)
        apparent, details = details.cause, replace(details, prompt=prompt)
        if details.cause != apparent:
            said = f"(HTTP {details.status}: {details.message:.300})"
            error = BackendError(f"{self.name} refused the request. {said}", usage=error.usage)
            error.classified(details)
        usage, temperature = error.usage or Usage(failed_requests=1), sent.get("temperature")
        batch = Batch([], usage, rate_limits=details.rate_limits)
        if found := details.says(_MALFORMED):
            extra: dict[str, Any] = {"unreadable_tool_calls": []} if state.request.tools else {}
            message = (
                f"The server of {self.name} rejected a malformed generation ({found[0]}). Each "
                "counts as an unreadable sample."
            )
            sample = Sample(text="", temperature=temperature, extra=extra)
            warning = Caveat(code="malformed_generation", message=message)
            return replace(batch, samples=[sample], warnings=[warning])
        if blocked := details.blocked:
            # A blocked prompt holds for every choice. A blocked reply shows the fate of one.
            count = sent.get("n", 1) if blocked == "prompt" else 1
            sample = make_sample("", "content_filter", temperature=temperature)
            return replace(batch, samples=[sample] * count)
        if self.parameter_support.learn_from_refusal(state, sent, details):
            return batch
        # Clients raise all sorts of errors on a malformed reply. That must not cost a round.
        if "n" in sent and not error.fatal:
            error.retryable = True
        raise error

    def _scored(self, sample: Sample[Any], given: object, request: Request) -> Sample[Any]:
        if sample.refused:
            return sample
        found = label_probabilities(given, request.options)
        if request.purpose == "judge":
            return sample.model_copy(update={"probabilities": found})
        if sample.text or sample.cut_off:
            support = self.parameter_support
            support.unscored = 0 if positions(given) else support.unscored + 1
        scored = {"probabilities": found, "cut_off": False, "finish_reason": None, "logprob": None}
        return sample.model_copy(update=scored)

    def _warnings(
        self,
        state: State,
        draw: Draw,
        applied: Mapping[str, Any],
        usage: Usage | None,
        samples: Iterable[Sample[Any]],
    ) -> Iterator[Caveat]:
        """Warn of what the provider did not do as it was asked."""

        def caveat(code: str, words: str) -> Caveat:
            return Caveat(code=code, message=f"{self.name} {words}")

        request, temperature = state.request, applied.get("temperature", draw.temperature)
        if temperature != draw.temperature and request.purpose == "vote":
            words = f"refused the temperature that was asked for, and sampled at {temperature:g}."
            yield caveat("temperature_limited", words)
        if draw.seed is not None and "seed" not in applied:
            yield caveat("seed_ignored", "does not take a seed, so this run will not repeat.")
        if request.max_tokens is not None and applied.keys().isdisjoint(TOKEN_LIMITS):
            words = "does not take a token limit, so its replies may be longer than max_tokens."
            yield caveat("max_tokens_ignored", words)
        if usage is None and self.expects_usage:
            yield caveat("usage_missing", "did not report its tokens, so usage leaves them out.")
        # Some servers leave cached tokens out of the count, so only the first reply is judged.
        if usage and usage.input_tokens and not state.prompt_checked:
            state.prompt_checked, least = True, _fewest_tokens(request)
            if least >= _SHORTEST_TRUNCATED and usage.input_tokens < _TRUNCATED_BELOW * least:
                yield caveat("prompt_truncated", _TRUNCATED.format(least))
        if request.purpose != "vote" or request.options:
            return
        if "temperature" not in applied and self.expects_usage:
            yield caveat("temperature_ignored", _FIXED_TEMPERATURE)
        if self.logprobs and any(s.logprob is None and s.text and not s.refused for s in samples):
            words = "gave no token log-probabilities, so Sample.logprob is None."
            yield caveat("logprobs_missing", words)


def _fewest_tokens(request: Request) -> int:
    """Bound a prompt's tokens from below: one for each word, or for ten bytes of letters."""
    text = " ".join(message.content for message in request.messages)
    # In pieces, as no other thread can run while a pattern is applied.
    pieces = [text[start : start + 100_000] for start in range(0, len(text), 100_000)]
    words = sum(len(piece.split()) for piece in pieces)
    return max(words, sum(len(_NOT_A_LETTER.sub("", piece).encode()) for piece in pieces) // 10)


def adapted(backend: ProviderBackend[Any], request: Request, *, to_claude: bool = False) -> Request:
    """Leave out other models' reasoning, and mark the start that questions share for the cache.

    `to_claude` means Anthropic's own API, with no cache settings of the user's.
    """
    turns = (as_seen_by(m, backend._author, backend.provider) for m in request.messages)
    return prompt_cache.with_breakpoint(backend, replace(request, messages=tuple(turns)), to_claude)


def is_server_client(setting_names: Iterable[str]) -> bool:
    """Return whether a model with these settings calls a server, rather than running here."""
    return any(map(_SERVER_SETTING.search, setting_names))


_HARMLESS = (int, float, Enum, type, FunctionType, type(None))


def public_settings(
    settings: Mapping[str, Any], owner: str, convert: Callable[[Any], Any] = lambda _: None
) -> dict[str, Any]:
    """Copy `settings` without secrets, however they are nested. `owner` names them in an error.

    An object of an unknown class may hold weights or keys. It is refused, unless `convert` returns
    something to pickle in its place.
    """

    def public(value: Any, where: str) -> Any:
        if isinstance(value, _HARMLESS):
            return value
        if isinstance(value, str):
            if where.endswith(("url", "api_base", "endpoint")) and tokens_in_path(value):
                raise ConfigError(
                    f"{where} has a token in its path, so this backend cannot be pickled. Build "
                    "the Voter in the process that uses it."
                )
            return without_url_login(value)
        if isinstance(value, Mapping):
            # A schema may well have a property called "key", and a tool may be a client's object.
            if where.endswith(".properties"):
                return value
            return {
                name: public(item, f"{where}.{name}")
                for name, item in value.items()
                if not _is_secret(name, item)
            }
        if type(value) in (list, tuple):
            return type(value)(public(item, where) for item in value)
        if where.endswith((".tools", ".response_format")):
            return value
        if (converted := convert(value)) is not None:
            return converted
        raise ConfigError(
            f"{where} is a {type(value).__name__}, which may hold weights or keys, so this "
            "backend cannot be pickled. Build the Voter in the process that uses it."
        )

    return dict(public(settings, owner))


def _is_secret(name: object, value: object) -> bool:
    return hasattr(value, "get_secret_value") or (is_secret_name(name) and type(value) is not bool)
