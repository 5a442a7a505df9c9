"""Chooses how a model's calls are priced: by its `price`, by its provider's report, or by the list."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import structlog
from msgspec.structs import replace

from wispgate.access.billing.rates import (
    Charge,
    PriceSource,
    PriceTable,
    PublishedPrices,
    Rates,
    long_cache_factor,
)
from wispgate.config import ModelConfig, Price
from wispgate.core.usage import Usage

if TYPE_CHECKING:
    from wispgate.access.billing.price_list import ListedModel

_CATALOGUE_IDS = {"gemini": "google", "xai": "x-ai", "moonshot": "moonshotai"}
_SELF_HOSTED = ("ollama", "vllm", "llama.cpp")
# These names are also used for other vendors' servers, so the address says who sells the model.
_GENERIC = ("openai", "openai-compatible")
# Their reported costs are known to be in dollars. Another server's `cost` may be in any unit.
_REPORTING_PROVIDERS = ("openrouter", "xai", "venice")
_REPORTING_HOSTS = ("openrouter.ai", "api.x.ai", "api.venice.ai", "api.perplexity.ai")
# Reserved as a last resort, for a model whose only price is its provider's report. Few cost more.
_FLAGSHIP = Price(input=10, output=50, cache_write=12.5)
# Some prices change with the time of day, on the half hour.
_SLOT_SECONDS = 1800

log = structlog.get_logger()


class _Offering(NamedTuple):
    """A model as one seller offers it. Unlike a `ModelConfig`, it can key a cache."""

    provider: str
    base_url: str
    model: str

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_self_hosted(self) -> bool:
        is_cloud = self.host == "ollama.com" or self.model.endswith((":cloud", "-cloud"))
        return self.provider in _SELF_HOSTED and not is_cloud

    @property
    def is_on_openrouter(self) -> bool:
        return self.provider == "openrouter" or self.host == "openrouter.ai"

    @property
    def is_on_venice(self) -> bool:
        return self.provider == "venice" or self.host == "api.venice.ai"

    @property
    def is_free(self) -> bool:
        return self.is_on_openrouter and self.model.endswith(":free")

    @property
    def may_be_listed(self) -> bool:
        is_local = self.provider == "openai-compatible" and not self.base_url.startswith("https://")
        return not (is_local or self.provider in ("mock", "venice", *_SELF_HOSTED))


@dataclass(frozen=True, slots=True)
class _FixedPrices:
    """Charges the same rates for every call. Fees for the provider's own tools still come from the list."""

    offering: _Offering
    rates: Rates
    source: PriceSource
    context_window: None = None

    def charge(self, usage: Usage) -> Charge:
        if usage.billed_steps is None:
            amount = self.rates.cost(usage)
        else:
            amount = sum(self.rates.cost(step) for _, step in usage.billed_steps)
        listed = _find_listed(self.offering, _time_slot()) if usage.units and usage.fees else None
        if not listed:
            return Charge(amount, self.source)
        fees = listed.charge_fees(usage)
        return Charge(amount + fees.amount, "assumed" if fees.source == "assumed" else self.source)

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates:
        return self.rates


@dataclass(frozen=True, slots=True)
class _ReportedPrices:
    """Charges the cost that the provider reports. `fallback` prices reservations and calls without one."""

    fallback: PriceTable | None

    @property
    def context_window(self) -> int | None:
        return self.fallback.context_window if self.fallback else None

    def charge(self, usage: Usage) -> Charge | None:
        # In a stream that was cut short, the report is of its beginning only.
        if usage.reported_cost is not None and not usage.estimated:
            return Charge(usage.reported_cost, "provider")
        return self.fallback.charge(usage) if self.fallback else None

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates | None:
        return self.fallback.highest_rates(input_tokens, conditions) if self.fallback else None


def price_table_for(
    model: ModelConfig, *, has_budget: bool = False, published: PublishedPrices | None = None
) -> PriceTable | None:
    """Return the table that prices the model's calls now. None if it has no known price."""
    if model.price:
        return _fixed_table(_offering_for(model), model.price, "config")
    if published:
        return _ReportedPrices(replace(published, is_routed=_offering_for(model).is_on_openrouter))
    return _default_table(_offering_for(model), _time_slot(), has_budget)


def needs_published_prices(model: ModelConfig) -> bool:
    """True if the model's rates would be a guess, and its provider's list of models may have them."""
    return not model.price and _needs_published_prices(_offering_for(model), _time_slot())


def is_free(model: ModelConfig) -> bool:
    """True if its calls cost nothing, whatever they ask for."""
    return not model.price and _offering_for(model).is_self_hosted


def needs_catalogue(model: ModelConfig) -> bool:
    return not model.price and _offering_for(model).may_be_listed


def load_catalogue() -> None:
    """Load the price list ahead of the first call. It takes half a second and 25 MB."""
    import_module("wispgate.access.billing.price_list")


def _offering_for(model: ModelConfig) -> _Offering:
    return _Offering(model.provider, model.base_url, model.base_model or model.model)


def _time_slot() -> int:
    return int(time.time() // _SLOT_SECONDS)


@lru_cache(1024)
def _needs_published_prices(offering: _Offering, slot: int) -> bool:
    if offering.is_free or not (offering.is_on_openrouter or offering.is_on_venice):
        return False
    listed = _find_listed(offering, slot)
    return listed is None or listed.is_sibling


@lru_cache(1024)
def _default_table(offering: _Offering, slot: int, has_budget: bool) -> PriceTable | None:
    if offering.is_self_hosted:
        return _fixed_table(offering, Price(input=0, output=0), "local")
    listed = _find_listed(offering, slot)
    if offering.is_free and (listed is None or listed.is_sibling):
        return _ReportedPrices(_fixed_table(offering, Price(input=0, output=0), "list"))
    if offering.provider in _REPORTING_PROVIDERS or offering.host in _REPORTING_HOSTS:
        last_resort = _fixed_table(offering, _FLAGSHIP, "assumed") if has_budget else None
        return _ReportedPrices(listed or last_resort)
    if listed and listed.is_sibling:
        _warn_of_sibling(offering.model[:200], listed.entry.id)
    return listed


@lru_cache(1024)
def _find_listed(offering: _Offering, slot: int) -> "ListedModel | None":
    if not offering.may_be_listed:
        return None
    from wispgate.access.billing.price_list import find_model, find_seller

    provider = offering.provider
    seller = find_seller(None, offering.base_url) if provider in _GENERIC else None
    if seller is None and provider != "openai-compatible":
        seller = find_seller(_CATALOGUE_IDS.get(provider, provider), None)
    at = datetime.fromtimestamp((slot + 0.5) * _SLOT_SECONDS, UTC)
    return find_model(seller, offering.model, at) if seller else None


@lru_cache(1024)
def _warn_of_sibling(model: str, sibling: str) -> None:
    fix = "give the model a `price`, or upgrade genai-prices"
    log.warning("model has no list price", model=model, priced_as=sibling, fix=fix)


@lru_cache(1024)
def _fixed_table(offering: _Offering, price: Price, source: PriceSource) -> _FixedPrices:
    cache_write = cache_write_long = price.input if price.cache_write is None else price.cache_write
    if cache_write > price.input:
        is_claude = offering.provider == "anthropic" or "claude" in offering.model
        cache_write_long = max(cache_write, price.input * long_cache_factor(is_claude=is_claude))
    cached = price.input if price.cached_input is None else price.cached_input
    per_million = {"input": price.input, "output": price.output, "cached": cached}
    per_million |= {"cache_write": cache_write, "cache_write_long": cache_write_long}
    rates = Rates(**{name: round(dollars * 10**6) for name, dollars in per_million.items()})
    return _FixedPrices(offering, rates, source)
