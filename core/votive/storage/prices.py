"""Keep each model's price in a recording's settings, so that an analysis can count dollars."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from votive.backends.base import Backend
from votive.backends.prices import Price, check_price
from votive.errors import ConfigError
from votive.sample import Usage

_TOKENS = 1000
_PROBES = {
    "input": {"input_tokens": _TOKENS},
    "output": {"output_tokens": _TOKENS},
    "cached": {"input_tokens": _TOKENS, "cached_tokens": _TOKENS},
    "cache_write": {"input_tokens": _TOKENS, "cache_write_tokens": _TOKENS},
}


def price_of(backend: Backend[Any]) -> Price | None:
    """Find a backend's rates from what it bills for a short request, or None if that is unknown."""
    if (fee := backend.cost_of(Usage(requests=1))) is None:
        return None
    rates = {}
    for name, tokens in _PROBES.items():
        if (cost := backend.cost_of(Usage(requests=1, **tokens))) is None:
            return None
        rates[name] = round(max(cost - fee, 0) * 1e6 / _TOKENS, 9)
    # A fee per request has no place in a Price, and leaving it out would understate the cost.
    return None if fee else Price(**rates)


def describe_prices(backends: Mapping[str, Backend[Any]]) -> dict[str, dict[str, float]]:
    prices = {name: price_of(backend) for name, backend in backends.items()}
    return {name: asdict(price) for name, price in prices.items() if price is not None}


def stored_price(settings: Mapping[str, Any], model: str) -> Price | None:
    prices = settings.get("prices") or {}
    if not isinstance(prices, Mapping):
        raise ConfigError(f"The recording's prices must be by model name, not {prices!r:.80}.")
    return check_price(prices.get(model))
