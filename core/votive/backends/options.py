"""The constructor arguments that every backend on a provider takes."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from votive.backends.prices import Price, check_price
from votive.errors import ConfigError
from votive.support.checks import check_number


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
