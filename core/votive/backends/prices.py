"""The price of one request: from the user's `Price`, or from the provider's published list."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from votive.errors import ConfigError
from votive.sample import Usage
from votive.support.checks import check_number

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
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                checked = check_number(f"Price's {field.name}, per million tokens,", value)
                object.__setattr__(self, field.name, checked)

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
        case {"input": _, "output": _} if price.keys() <= {field.name for field in fields(Price)}:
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
