"""Define the flags that name the models, and build their backends."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from votive.backends.base import Backend
from votive.backends.prices import Price
from votive.backends.spec import as_backend
from votive.errors import ConfigError

_HOSTED = ("base_url", "api", "reasoning_effort", "requests_per_minute", "tokens_per_minute")
_SAMPLING = ("top_k", "top_p")


Prices = Annotated[
    list[str] | None,
    Option(
        "--price",
        metavar="IN,OUT[,CACHED]",
        help="Dollars per million tokens. Give it once, or once for each --model.",
    ),
]


class ApiName(StrEnum):
    auto = "auto"
    chat = "chat"
    responses = "responses"


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[
        list[str] | None,
        Option(
            "--model", "-m", metavar="SPEC", help="openai:NAME or hf:NAME_OR_FOLDER. Repeatable."
        ),
    ] = None
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Server URL for openai: models.")
    ] = None
    api: Annotated[
        ApiName | None, Option(help="The API of openai: models; by default the one that works.")
    ] = None
    reasoning_effort: Annotated[
        str | None, Option(metavar="LEVEL", help="For openai: models, such as none, low or high.")
    ] = None
    requests_per_minute: Annotated[
        float | None, Option(metavar="N", help="The provider's rate limit, for each model.")
    ] = None
    tokens_per_minute: Annotated[
        float | None, Option(metavar="N", help="The provider's token limit, for each model.")
    ] = None
    price: Prices = None
    top_k: Annotated[
        int | None, Option(metavar="K", help="Sample from the K likeliest tokens.")
    ] = None
    top_p: Annotated[float | None, Option(metavar="P", help="Nucleus sampling's share.")] = None

    def models(self) -> list[Backend[Any]]:
        """Build the backends that `--model` names. The list is empty without that flag."""
        specs = self.model or []
        if not specs and (unused := self._given(*_SAMPLING, "price")):
            raise ConfigError(f"--{next(iter(unused)).replace('_', '-')} goes with --model.")
        prices = prices_for(self.price, len(specs))
        sampling = self._given(*_SAMPLING)
        return [
            self.backend(spec, sampling, prices[index] if prices else None)
            for index, spec in enumerate(specs)
        ]

    def backend(
        self, spec: str, sampling: dict[str, Any] | None = None, price: Price | None = None
    ) -> Backend[Any]:
        """Build one backend, such as a judge's, with the flags that apply to its provider."""
        priced = {} if price is None else {"price": price}
        hosted = self.hosted_settings() | ({"extra_body": sampling} if sampling else {})
        return as_backend(spec, openai=hosted | priced, hf=(sampling or {}) | priced)

    def hosted_settings(self) -> dict[str, Any]:
        given = self._given(*_HOSTED)
        return {name: str(v) if isinstance(v, StrEnum) else v for name, v in given.items()}

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) not in (None, [])}


def prices_for(texts: list[str] | None, models: int) -> list[Price]:
    """Read `--price` as one price for each model. The list is empty without that flag."""
    prices = [_price(text) for text in texts or ()]
    if len(prices) not in (0, 1, models):
        raise ConfigError(f"Give --price once, or once for each of the {models} models.")
    return prices * models if len(prices) == 1 else prices


def _price(text: str) -> Price:
    try:
        return Price(*map(float, text.replace("$", "").split(",")))
    except (TypeError, ValueError):
        raise ConfigError(f"--price takes IN,OUT such as 0.75,4.5, not {text!r:.60}.") from None
