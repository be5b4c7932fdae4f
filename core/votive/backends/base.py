"""What a backend is, and what its requests cost.

A backend makes one request at a time and reports what came of it. Everything that is the same for
all providers belongs to the Voter: splitting a round into requests, asking again for missing
samples, retries, rate limits, the limit on concurrent requests, warming the prompt cache, adding up
the cost, seeds, the deadline and cancellation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from importlib.util import find_spec
from typing import Any, Generic, Literal, cast
from urllib.parse import urlsplit

from typing_extensions import TypeVar

from votive.errors import ConfigError
from votive.errors.client import RateLimits
from votive.sample import Caveat, Message, Sample, Usage
from votive.support.checks import check_number
from votive.support.threads import in_thread

# Users run servers of their own under these domains, so a listed price may not be theirs.
_SELF_HOSTING = (".modal.run", ".modal.direct")


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens.

    `cached` is for input that is read from the provider's prompt cache, and `cache_write` for input
    that is written to it. Each defaults to the price of `input`.
    """

    input: float
    output: float
    cached: float | None = None
    _: KW_ONLY
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in fields(self):
            value = getattr(self, rate.name)
            if value is not None or rate.default is not None:
                checked = check_number(f"Price's {rate.name}, per million tokens,", value)
                object.__setattr__(self, rate.name, checked)

    def cost_of(self, usage: Usage) -> float:
        """Return the dollars that `usage` costs."""
        read, written = _cache_parts(usage)
        per_million = (
            (usage.input_tokens - read - written) * self.input
            + read * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        )
        return per_million / 1e6 * _share_billed(usage)


def check_price(price: Any) -> Price | None:
    """Take a backend's `price=`: None, a Price, or a Price's arguments as a tuple or a dict."""
    match price:
        case None | Price():
            return price
        case [_, _] | [_, _, _]:
            return Price(*price)
        case {"input": _, "output": _} if price.keys() <= {rate.name for rate in fields(Price)}:
            return Price(**price)
    raise ConfigError(
        "price must be Price(input, output), in dollars per million tokens, such as "
        f"Price(0.75, 4.5); not {price!r:.80}."
    )


def listed_cost(
    usage: Usage, model: str | None, url: str | None, service_tier: str | None, speed: str | None
) -> float | None:
    """Price one request from the data in genai-prices, or return None if it is not listed.

    The provider is found by its URL alone: the same model name costs something else, or nothing,
    on another server. Prices depend on a request's size, so `usage` must not be a sum.
    """
    if not (model and url and url.startswith("https://") and find_spec("genai_prices")):
        return None
    if (urlsplit(url).hostname or "").endswith(_SELF_HOSTING):
        return None
    import genai_prices

    read, written = _cache_parts(usage)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written),
        output_tokens=usage.output_tokens,
    )
    context = {k: v for k, v in (("service_tier", service_tier), ("speed", speed)) if v} or None
    try:
        found = genai_prices.calc_price(counts, model, provider_api_url=url, price_context=context)
    except (LookupError, ValueError):
        return None
    return float(found.total_price) * _share_billed(usage)


def _share_billed(usage: Usage) -> float:
    return 1 - usage.batch_requests / max(usage.requests, 1) / 2


def _cache_parts(usage: Usage) -> tuple[int, int]:
    """Return the input tokens read from and written to the cache, at most the input in all."""
    read = min(usage.cached_tokens, usage.input_tokens)
    return read, min(usage.cache_write_tokens, usage.input_tokens - read)


Feature = Literal["images", "tools", "schema", "options", "langchain_blocks", "llama_index_blocks"]


@dataclass(frozen=True)
class Request:
    """What is asked of a model. It stays the same for all rounds of a question."""

    messages: tuple[Message, ...]
    max_tokens: int | None = None
    """The longest reply; None leaves it to the backend."""
    stop: tuple[str, ...] = ()
    tools: tuple[Mapping[str, Any], ...] = ()
    """Tools in chat-completions form: `{"type": "function", "function": {...}}`."""
    tool_choice: str | None = None
    """One of "auto", "none", "required" or the name of a tool."""
    schema: Mapping[str, Any] | None = None
    """A JSON Schema for the reply. The prompt states it too, so a backend may ignore it."""
    options: tuple[str, ...] = ()
    """Labels to score: give one Sample with `probabilities` in place of a sampled reply.
    For a judge, they are words that may open its reply, which is wanted too where possible."""
    question_id: str | None = None
    purpose: Literal["vote", "judge", "plain"] = "vote"
    variant: int | None = None
    """The index of this prompt among several that a question's samples take in turn."""
    provider_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Settings for this question's requests, such as `user`, to be passed on as they are."""
    allowed_replies: tuple[str | Mapping[str, Any], ...] = field(default=(), hash=False)
    """The texts and JSON Schemas that a reply may match, if only the answer is asked for."""
    shared_turns: int = 0
    """How many of the first messages other questions start with too, for a cache to keep."""


@dataclass(frozen=True)
class Draw:
    """One request: up to `n` samples at `temperature`."""

    n: int
    temperature: float
    seed: int | None = None
    position: int = 0
    """How many samples of this model come before the first of these, in this question."""
    timeout: float | None = None
    """Seconds until the question's deadline or the backend's `request_timeout`, if sooner."""
    cancelled: Callable[[], bool] = field(default=bool, repr=False, compare=False)
    """True once nobody waits any longer. Slow work should poll it and return what it has."""


@dataclass(frozen=True)
class Batch:
    """What one request gave.

    It may hold fewer samples than were asked for, and the Voter asks again for the rest. With no
    samples it says that the backend has corrected itself (dropped a refused parameter, lowered
    `max_n`) and should be asked again at once.
    """

    samples: Sequence[Sample[Any]]
    usage: Usage = field(default_factory=lambda: Usage(requests=1))
    warnings: Sequence[Caveat] = ()
    rate_limits: RateLimits | None = None
    """What the response's headers said: `RateLimits.from_headers(headers)`."""
    response_model: str | None = None
    """The model that the provider says has answered, for traces."""
    response_id: str | None = None


@dataclass(frozen=True)
class BackendDescription:
    """The facts about a backend that a recording keeps, besides its name and `sampling`."""

    spec: str | None = None
    """The string that builds the same backend, such as "openai:NAME", if one does."""
    own_server: bool = False
    """True if `spec` alone would send the requests to another server."""
    prompt_once: bool = False
    """True if only the first round of a question pays for the prompt."""


Opened = TypeVar("Opened", default=Request)


class Backend(ABC, Generic[Opened]):
    """A source of samples. Set `name` and write `draw`; the rest has defaults.

    One backend serves many questions, threads and event loops at once, so whatever belongs to one
    question lives in the value that `open` returns.
    """

    name: str
    supports: frozenset[Feature] = frozenset()
    """A question with images or tools is refused, before any request, unless they are listed."""
    remote: bool = True
    """False for work on this machine: such models take turns, and must poll `Draw.cancelled`."""
    max_n: int | None = None
    """The most samples that one request can give. It may be lowered at any time."""
    concurrency: int | None = None
    """The most requests in flight, over all threads and questions; None sets no such limit.

    By default a bulk job runs this many questions at once, and at least 8 on a remote backend.
    """
    concurrency_per_question: int = 1
    """The most requests in flight for one question, where `concurrency` is None."""
    retries: int = 5
    """How often a request is sent again after a `retryable` BackendError."""
    request_timeout: float | None = None
    """The most seconds that one request may take in all. The Voter then gives up and retries."""
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    """The rates to stay under, over all threads and questions. Lower ones are learned."""
    cache_min_tokens: int | None = None
    """The length from which the provider caches a prompt; None if it is not known to cache."""
    warm_cache: bool = True
    """Send one request of such a prompt first, so that the others read it from the cache."""
    price: Price | None = None
    provider: str | None = None
    """The provider's name in traces, such as "openai"."""

    @property
    def context_window(self) -> int | None:
        """How many tokens the prompt and the reply may take together, if that is known."""
        return None

    @property
    def sampling(self) -> Mapping[str, object]:
        """Its own settings that shape a sample. A recording resumes only if they are the same."""
        return {}

    def for_recording(self) -> BackendDescription:
        """Describe this backend, so that an analysis can price replays and print code for it."""
        return BackendDescription()

    def for_saving(self) -> dict[str, Any] | None:
        """Return the JSON from which `Voter.load` rebuilds a built-in backend; None for another."""
        return None

    def max_n_for(self, opened: Opened) -> int | None:
        """Return the most samples that one request of this question can give."""
        return self.max_n

    def questions_at_once(self) -> int:
        """Return how many questions of a bulk job a local model gains from working on together."""
        return self.concurrency or 1

    def count_tokens(self, text: str) -> int:
        """The length of `text` in tokens; by default an estimate that errs on the high side."""
        return -(-len(text.encode(errors="replace")) // 3)

    def cost_of(self, usage: Usage) -> float | None:
        """Return the dollars that one request with this usage costs, or None if that is unknown."""
        return None if self.price is None else self.price.cost_of(usage)

    def open(self, request: Request) -> Opened:
        """Begin a question. This must be quick and cost nothing: leave work to the first draw."""
        return cast(Opened, request)

    @abstractmethod
    def draw(self, opened: Opened, draw: Draw) -> Batch:
        """Make one request, or raise BackendError. Set each Sample's `temperature` if applied."""

    async def adraw(self, opened: Opened, draw: Draw) -> Batch:
        """The same without blocking the event loop; by default, `draw` in a thread."""
        return await in_thread(lambda: self.draw(opened, draw), daemon=self.remote)

    def close(self, opened: Opened) -> None:
        """End a question, without blocking. A cancelled draw may still be running."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"
