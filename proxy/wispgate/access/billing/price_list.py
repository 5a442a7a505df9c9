"""Looks up list prices in the genai-prices package. Importing this loads it, which takes half a second."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from math import ceil

from genai_prices import Usage as ListedUsage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, Tier, TieredPrices
from msgspec.structs import replace

from wispgate.access.billing.rates import (
    PICOS_PER_NANO,
    SEARCH_MODELS,
    Charge,
    Rates,
    long_cache_factor,
    max_rates,
    routing_factor,
)
from wispgate.core.usage import Usage
from wispgate.core.usage_limits import NANO

_CATALOGUE = get_snapshot()
_MEDIA = ("audio", "image", "video")
# The list leaves out Anthropic's surcharge for inference that stays in the US.
_US_FACTOR = Decimal("1.1")
# To bound a price by the hour as a price by the token. No provider is known to count fewer.
_AUDIO_TOKENS_PER_HOUR = 10 * 3600
_SNAPSHOT_OR_VARIANT = re.compile(r"(-latest|-preview|-beta|-\d{4}(-?\d\d-?\d\d)?|:nitro|:floor|:exacto)+$")
# What a seller's other names for a model add to the listed one.
_ALIAS_PARTS = {"google": re.compile("^models/"), "x-ai": re.compile("(-beta|-latest|-(non-)?reasoning)+$")}
# As in gpt-6.2-sol or claude-opus-5-5, but not the size in gpt-oss-120b.
_VERSION = re.compile(r"(?<![\d.])\d{1,2}([.-]\d{1,2})?(?![\d.a-z])")


@dataclass(frozen=True, slots=True)
class ListedModel:
    """A `PriceTable` from a model's entry in the list, at one time of day."""

    seller: Provider
    entry: ModelInfo
    at: datetime
    is_sibling: bool
    """True if the entry is that of another version, because the model itself isn't listed."""
    tier_starts: tuple[int, ...]
    """The input sizes past which some price rises."""
    _known_rates: dict[tuple[object, ...], Rates] = field(default_factory=dict)
    """This stays small: under a budget or a cap, clients may send only a few values as conditions."""
    _text_rates: dict[int, Rates | None] = field(default_factory=dict)
    """The rates of plain text, by tier."""

    @property
    def context_window(self) -> int | None:
        return self.entry.context_window

    def charge(self, usage: Usage) -> Charge:
        if usage.billed_steps is None:
            # The calculation takes 0.1 ms, a quarter of a relayed request, so plain text reuses its results.
            rates = None if usage.units or usage.conditions else self._text_rates_at(usage.input)
            if rates:
                return Charge(rates.cost(usage), "assumed" if self._is_guess(usage) else "list")
            return self._charge(usage)
        charges = [self.charge_fees(usage)]
        for name, step in usage.billed_steps:
            model = find_model(self.seller, name, self.at) if name else self
            charge = (model or self)._charge(replace(step, conditions=usage.conditions))
            charges.append(charge if model else replace(charge, source="assumed"))
        is_assumed = any(charge.source == "assumed" for charge in charges)
        return Charge(sum(charge.amount for charge in charges), "assumed" if is_assumed else "list")

    def charge_fees(self, usage: Usage) -> Charge:
        """Price the provider's own tools, without the tokens."""
        return self._charge(Usage(units=usage.fees))

    def highest_rates(self, input_tokens: int, conditions: Mapping[str, str]) -> Rates:
        case = (bisect_left(self.tier_starts, input_tokens), *conditions.items())
        if known := self._known_rates.get(case):
            return known
        possible = [dict(conditions)]
        if "service_tier" not in conditions and self.seller.id in ("openai", "azure"):
            possible.append({"service_tier": "priority"})  # A project may have made it the default.
        # A tier that was asked for may be full, and the call then gets the standard one.
        found = [self._rates_at(input_tokens, case) for case in ({}, *possible)]
        factor = Decimal(routing_factor(conditions) if self.seller.id == "openrouter" else 1)
        if self.seller.id == "anthropic" and conditions.get("inference_geo") != "global":
            factor = _US_FACTOR  # A workspace may have made it the default.
        return self._known_rates.setdefault(case, max_rates(found, factor))

    def _charge(self, usage: Usage) -> Charge:
        if not (usage.input or usage.output or usage.units):
            return Charge(0, "list")  # A refused call pays no fee for the request.
        prices = self.entry.get_prices(self.at, usage.conditions)
        if usage.cache_write_long:
            prices = self._with_long_cache(prices)
        result = prices.calc_price(ListedUsage(**_to_listed_counts(usage, prices)))
        total = result["total_price"]
        if usage.conditions.get("inference_geo") == "us":
            total += (result["input_price"] + result["output_price"]) * (_US_FACTOR - 1)
        is_assumed = self._is_guess(usage) or not self._covers(usage, prices)
        return Charge(ceil(total * NANO), "assumed" if is_assumed else "list")

    def _is_guess(self, usage: Usage) -> bool:
        """True if the price is another version's, or leaves out searches that the answer didn't count."""
        return self.is_sibling or bool(SEARCH_MODELS.search(self.entry.id) and not usage.fees)

    def _text_rates_at(self, input_tokens: int) -> Rates | None:
        tier = bisect_left(self.tier_starts, input_tokens)
        if tier not in self._text_rates:
            self._text_rates[tier] = self._calculate_text_rates(max(1, input_tokens))
        return self._text_rates[tier]

    def _calculate_text_rates(self, size: int) -> Rates | None:
        """Work out the list's rate for each kind of text token. None if whole rates can't express it."""
        prices = self._with_long_cache(self.entry.get_prices(self.at))
        if prices.requests_kcount or prices.output_reasoning_mtok is not None:
            return None

        def rate(usage: Usage) -> Decimal:
            listed = ListedUsage(**_to_listed_counts(usage, prices))
            return prices.calc_price(listed)["total_price"] * NANO * PICOS_PER_NANO / size

        rates = {
            "input": rate(Usage(size)),
            "output": rate(Usage(size, output=size)) - rate(Usage(size)),
            "cached": rate(Usage(size, cached=size)),
            "cache_write": rate(Usage(size, cache_write=size)),
            "cache_write_long": rate(Usage(size, cache_write=size, cache_write_long=size)),
        }
        if any(price % 1 for price in rates.values()):
            return None
        return Rates(**{name: int(price) for name, price in rates.items()})

    def _covers(self, usage: Usage, prices: ModelPrice) -> bool:
        """True if the entry has a price for the call's service tier and speed, and for each of its fees."""
        variants = [variant.when for variant in self.entry.price_variants or ()]
        return all(
            name == "inference_geo" or {name: value} in variants for name, value in usage.conditions.items()
        ) and all(vars(prices).get(f"{name}_kcount") is not None for name in usage.fees)

    def _with_long_cache(self, prices: ModelPrice) -> ModelPrice:
        """Add the price of long-lived cache writes, which the list lacks for OpenAI."""
        if prices.cache_write_1h_mtok is not None or not (prices.cache_write_mtok and prices.input_mtok):
            return prices
        factor = Decimal(long_cache_factor(is_claude="claude" in self.entry.id))
        extended = copy(prices)
        vars(extended)["cache_write_1h_mtok"] = _multiply(prices.input_mtok, factor)
        return extended

    def _rates_at(self, input_tokens: int, conditions: dict[str, str]) -> Rates:
        listed = vars(self._with_long_cache(self.entry.get_prices(self.at, conditions)))
        prices = {
            name: _highest_price(price, input_tokens) for name, price in listed.items() if price is not None
        }

        def highest(*names: str) -> int:
            return ceil(max(prices.get(name, 0) for name in names) * 10**6)

        by_the_hour = highest("audio_hours", "input_audio_hours") * 10**6 // _AUDIO_TOKENS_PER_HOUR
        return Rates(
            input=highest("input_mtok"),
            output=highest("output_mtok", *(name for name in prices if re.fullmatch("output_.*_mtok", name))),
            cached=highest("cache_read_mtok"),
            cache_write=highest("cache_write_mtok", "cache_write_5m_mtok"),
            cache_write_long=highest("cache_write_1h_mtok"),
            input_image=highest("input_image_mtok", "input_video_mtok"),
            input_audio=highest("input_audio_mtok", "input_mtok") + by_the_hour,
            request=highest("requests_kcount") * 1000,
        )


def find_seller(provider_id: str | None, url: str | None) -> Provider | None:
    try:
        return _CATALOGUE.find_provider(None, provider_id, url)
    except LookupError:
        return None


def find_model(seller: Provider, name: str, at: datetime) -> ListedModel | None:
    """Find the model's own entry, or else that of the nearest version of the same model."""
    own = seller.find_model(name.lower(), all_providers=_CATALOGUE.providers)
    if own is None and seller.id in _ALIAS_PARTS:
        name = _ALIAS_PARTS[seller.id].sub("", name.lower())
        own = seller.find_model(name, all_providers=_CATALOGUE.providers)
    entry = own or _find_sibling(seller, name)
    if entry is None:
        return None
    prices = entry.get_prices(at)
    is_priced = prices.input_mtok is not None and (prices.output_mtok is not None or "embed" in entry.id)
    if not (is_priced or entry.id.endswith(":free")):
        return None
    tables = [prices, *(variant.prices for variant in entry.price_variants or ())]
    tiered = (price for table in tables for price in vars(table).values() if isinstance(price, TieredPrices))
    starts = sorted({tier.start for price in tiered for tier in price.tiers})
    return ListedModel(seller, entry, at, is_sibling=own is None, tier_starts=tuple(starts))


def _find_sibling(seller: Provider, name: str) -> ModelInfo | None:
    """Find the newest entry whose name differs only in its version and is no newer, or else the oldest."""
    family, version = _split_version(name)
    resold = [other for other in _CATALOGUE.providers if other.id in (seller.fallback_model_providers or ())]
    entries = (entry for provider in (*resold, seller) for entry in provider.models)
    versions = ((_split_version(entry.id), entry) for entry in entries)
    siblings = {number: entry for (other, number), entry in versions if other == family}
    if not siblings:
        return None
    return siblings[max((number for number in siblings if number <= version), default=min(siblings))]


def _split_version(name: str) -> tuple[str, float]:
    name = _SNAPSHOT_OR_VARIANT.sub("", name.lower()[:200])
    found = _VERSION.search(name)
    if not found:
        return name, 0
    # As a decimal, because Grok 4.20 came before 4.3.
    return f"{name[: found.start()]}#{name[found.end() :]}", float(found[0].replace("-", "."))


def _to_listed_counts(usage: Usage, prices: ModelPrice) -> dict[str, int]:
    """Put usage in genai-prices' terms. It refuses parts that exceed their whole, so they are cut to fit."""
    cached = min(usage.cached, usage.input)
    cache_write = min(usage.cache_write, usage.input - cached)
    counts = {"input_tokens": usage.input, "output_tokens": usage.output, "cache_read_tokens": cached}
    counts["cache_write_tokens"] = cache_write
    counts["cache_write_1h_tokens"] = min(usage.cache_write_long, cache_write)
    fresh = usage.input - cached - cache_write
    output = usage.output
    for kind in _MEDIA if usage.units else ():
        # Providers don't say which kind of token was cached, so text is taken to be first.
        uncached = min(usage.units.get(f"input_{kind}_tokens", 0), fresh)
        from_cache = min(usage.units.get(f"input_{kind}_tokens", 0) - uncached, cached)
        written = min(usage.units.get(f"output_{kind}_tokens", 0), output)
        fresh -= uncached
        cached -= from_cache
        output -= written
        counts |= {f"input_{kind}_tokens": uncached + from_cache, f"output_{kind}_tokens": written}
        counts |= {f"cache_{kind}_read_tokens": from_cache, f"cache_{kind}_write_tokens": 0}
    if seconds := usage.units.get("input_audio_seconds"):
        counts |= {"audio_seconds": seconds, "input_audio_seconds": seconds}
    if usage.reasoning:
        counts["output_reasoning_tokens"] = min(usage.reasoning, output)
    return counts | {name: count for name, count in usage.fees.items() if f"{name}_kcount" in vars(prices)}


def _highest_price(price: Decimal | TieredPrices, input_tokens: int) -> Decimal:
    if isinstance(price, TieredPrices):
        return max([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)])
    return price


def _multiply(price: Decimal | TieredPrices, factor: Decimal) -> Decimal | TieredPrices:
    if isinstance(price, TieredPrices):
        return TieredPrices(price.base * factor, [Tier(t.start, t.price * factor) for t in price.tiers])
    return price * factor
