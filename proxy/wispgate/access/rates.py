"""Prices as whole numbers, for a configured `price` and for working out what a budget must reserve."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil
from typing import Literal, Protocol

from msgspec import Struct

from wispgate.core.usage import Usage

PICO_A_NANO = 1000

AT_LIST_PRICE = {"hosts": "at_list_price"}
"""The condition of a request that keeps OpenRouter from the hosts that ask more than its list price."""

SEARCH_MODELS = re.compile(
    r"-search-(preview|api)\b|-deep-research\b|\bsonar-pro-search\b|\bperplexity/\S*sonar|\bgroq/compound\b"
)
"""Models that search the web unasked, for fees that their token prices leave out."""

Source = Literal["config", "provider", "list", "local", "assumed"]
"""Where a cost came from. `assumed` means that it may well differ from the provider's bill."""


class Charge(Struct, frozen=True, gc=False):
    """What a call costs, in billionths of a dollar."""

    amount: int
    source: Source


class Rates(Struct, frozen=True, kw_only=True):
    """Trillionths of a dollar for each token, which is a price per million tokens as a whole number."""

    input: int
    output: int
    cached: int
    stored: int
    stored_long: int
    input_image: int = 0
    input_audio: int = 0
    request: int = 0
    """A fee for each call."""

    def cost(self, usage: Usage) -> int:
        """The cost of the text tokens, in billionths, rounded up."""
        cached = min(usage.cached, usage.input)
        stored = min(usage.stored, usage.input - cached)
        long = min(usage.stored_long, stored)
        exact = (usage.input - cached - stored) * self.input + cached * self.cached
        exact += (stored - long) * self.stored + long * self.stored_long + usage.output * self.output
        return -(-exact // PICO_A_NANO)


class PublishedPrices(Struct, frozen=True):
    """A model's rates, as its provider's own list of models gives them."""

    tiers: tuple[tuple[int, Rates], ...]
    """Each has the input size from which it applies. The first is from 0."""
    context_window: int | None


class Tariff(Protocol):
    """How one model's calls are priced."""

    @property
    def context_window(self) -> int | None: ...

    def charge(self, usage: Usage) -> Charge | None:
        """What a call cost. None if that can't be known."""

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates | None:
        """The most that each token can cost, in a request of up to that size which asks for these."""


def highest_of(found: Sequence[Rates], factor: Decimal | int = 1) -> Rates:
    """The highest of each rate, times a factor."""
    highest = {name: max(getattr(rates, name) for rates in found) for name in Rates.__struct_fields__}
    return Rates(**{name: ceil(rate * factor) for name, rate in highest.items()})


def routing_factor(conditions: Mapping[str, str]) -> int:
    """How many times its list price a call to OpenRouter may cost."""
    return 1 if AT_LIST_PRICE.items() <= conditions.items() else 2


def long_cache_factor(*, is_claude: bool) -> float:
    """The price of a long-lived cache write, as a multiple of input: Anthropic's hour, or OpenAI's twelve."""
    return 2 if is_claude else 2.5
