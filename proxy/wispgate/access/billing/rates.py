"""Represents prices as whole numbers, and reads those in OpenRouter's and Venice's lists of models."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil
from typing import Any, Literal, Protocol

from msgspec import Struct

from wispgate.core.usage import Usage

PICOS_PER_NANO = 1000
_PICO = 10**12
_MALFORMED = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
_OUTPUT_PRICES = ("completion", "internal_reasoning", "image_output", "audio_output")

AT_LIST_PRICE = {"hosts": "at_list_price"}
"""The condition of a request that keeps OpenRouter from the hosts that ask more than its list price."""

SEARCH_MODELS = re.compile(
    r"-search-(preview|api)\b|-deep-research\b|\bsonar-pro-search\b|\bperplexity/\S*sonar|\bgroq/compound\b"
)
"""Models that search the web unasked, for fees that their token prices leave out."""

PriceSource = Literal["config", "provider", "list", "local", "assumed"]
"""Where a cost came from. `assumed` means that it may well differ from the provider's bill."""


class Charge(Struct, frozen=True, gc=False):
    """What a call costs, in billionths of a dollar."""

    amount: int
    source: PriceSource


class Rates(Struct, frozen=True, kw_only=True):
    """Prices in trillionths of a dollar a token, which makes a price per million tokens a whole number."""

    input: int
    output: int
    cached: int
    cache_write: int
    cache_write_long: int
    input_image: int = 0
    input_audio: int = 0
    request: int = 0
    """A fee for each call."""

    def cost(self, usage: Usage) -> int:
        """Return the cost of the text tokens, in billionths of a dollar, rounded up."""
        cached = min(usage.cached, usage.input)
        written = min(usage.cache_write, usage.input - cached)
        written_long = min(usage.cache_write_long, written)
        exact = (usage.input - cached - written) * self.input + cached * self.cached
        exact += (written - written_long) * self.cache_write + written_long * self.cache_write_long
        exact += usage.output * self.output
        return -(-exact // PICOS_PER_NANO)


class PriceTable(Protocol):
    """Prices one model's calls."""

    @property
    def context_window(self) -> int | None: ...

    def charge(self, usage: Usage) -> Charge | None:
        """Price a call's usage. None if that can't be done."""

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates | None:
        """Return the most that each token can cost, in a request up to that size with these conditions."""


class PublishedPrices(Struct, frozen=True):
    """A `PriceTable` from the provider's own list of models."""

    tiers: tuple[tuple[int, Rates], ...]
    """Each has the input size from which it applies. The first is from 0."""
    context_window: int | None
    is_routed: bool = False
    """Whether OpenRouter serves the model, and may choose a host that asks more."""

    def charge(self, usage: Usage) -> Charge:
        return Charge(self.highest_rates(usage.input, AT_LIST_PRICE).cost(usage), "list")

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates:
        reached = [rates for start, rates in self.tiers if start <= input_tokens]
        return max_rates(reached, routing_factor(conditions) if self.is_routed else 1)


def max_rates(candidates: Sequence[Rates], factor: Decimal | int = 1) -> Rates:
    """Return the highest of each rate, times a factor."""
    highest = {name: max(getattr(rates, name) for rates in candidates) for name in Rates.__struct_fields__}
    return Rates(**{name: ceil(rate * factor) for name, rate in highest.items()})


def routing_factor(conditions: Mapping[str, str]) -> int:
    """Return how many times its list price a call to OpenRouter may cost."""
    return 1 if AT_LIST_PRICE.items() <= conditions.items() else 2


def long_cache_factor(*, is_claude: bool) -> float:
    """Return a long-lived cache write's price as a multiple of input: Anthropic's hour, OpenAI's twelve."""
    return 2 if is_claude else 2.5


def parse_openrouter_prices(pricing: Any, context_length: Any) -> PublishedPrices | None:
    """Read a model's `pricing`, in dollars a token. None if it has none: a router's price is -1."""

    def rates(prices: dict[str, Any]) -> Rates:
        def rate(name: str, default: int = 0) -> int:
            return _scale_price(prices[name], _PICO) if name in prices else default

        text = rate("prompt")
        # For Gemini the price of a write is only that of storage.
        written = max(text, rate("input_cache_write"))
        return Rates(
            input=text,
            output=max(map(rate, _OUTPUT_PRICES)),
            cached=rate("input_cache_read", text),
            cache_write=written,
            cache_write_long=rate("input_cache_write_1h", written),
            input_audio=rate("audio"),
            request=rate("request"),
        )

    try:
        if not {"prompt", "completion"} <= pricing.keys():
            return None
        # An override for a time of day has no size, so the higher of its price and the usual one counts.
        overrides = pricing.get("overrides") or ()
        tiers = [
            (int(override.get("min_prompt_tokens", 0)), rates(pricing | override)) for override in overrides
        ]
        return PublishedPrices(((0, rates(pricing)), *tiers), _token_count(context_length))
    except _MALFORMED:
        return None


def parse_venice_prices(model_spec: Any) -> PublishedPrices | None:
    """Read a model's `model_spec`, whose prices are in dollars a million tokens. None if it has none."""

    def rates(prices: dict[str, Any]) -> Rates:
        def rate(name: str) -> int:
            return _scale_price(prices[name]["usd"], 10**6)

        cached = rate("cache_input" if prices.get("cache_input") else "input")
        written = rate("cache_write" if prices.get("cache_write") else "input")
        return Rates(
            input=rate("input"),
            output=rate("output"),
            cached=cached,
            cache_write=written,
            cache_write_long=written,
        )

    try:
        pricing = model_spec["pricing"]
        tiers = [(0, rates(pricing))]
        if extended := pricing.get("extended"):
            tiers.append((int(extended["context_token_threshold"]) + 1, rates(extended)))
        return PublishedPrices(tuple(tiers), _token_count(model_spec.get("availableContextTokens")))
    except _MALFORMED:
        return None


def _scale_price(price: Any, scale: int) -> int:
    amount = Decimal(str(price)) * scale
    if not 0 <= amount <= 100 * _PICO:
        raise ValueError("not a price")
    return ceil(amount)


def _token_count(tokens: Any) -> int | None:
    return tokens if type(tokens) is int and tokens > 0 else None
