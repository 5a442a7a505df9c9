"""Reads the parts of a request or a response that decide a call's price."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wispgate.core.usage_limits import NANO
from wispgate.wire import json
from wispgate.wire.json import DECODE_ERRORS

STANDARD_CONDITIONS = {"service_tier": "default", "inference_geo": "global"}
"""The conditions that fix a call at its standard price."""
_CONDITIONS = ("service_tier", "speed", "inference_geo")
_USUAL_VALUES = ("", "auto", "default", "standard", "standard_only", "on_demand", "global", "not_available")
_TICKS_PER_NANO = 10
_MAX_DOLLARS = 10**6
# JSON may spell any letter of a name as an escape.
_LONG_TTL = re.compile(rb'"(?:t|\\u0074){2}(?:l|\\u006[cC])"\s*:\s*"(?!5m"|30m")')
_ESCAPED_LETTER = re.compile(rb"\\u00[5-7]")


class BillingOptions(Struct, gc=False):
    """A request's billing options. They are passed on unchecked, so each may hold anything."""

    service_tier: Any = None
    speed: Any = None
    inference_geo: Any = None
    prompt_cache_options: Any = None
    provider: Any = None
    """OpenRouter's rules for choosing a host."""

    @property
    def conditions(self) -> dict[str, str]:
        """The billing conditions that the request fixes. The provider's account decides the others."""
        given = {name: getattr(self, name) for name in _CONDITIONS}
        return {name: value for name, value in given.items() if isinstance(value, str) and value != "auto"}


_decode_options = msgspec.json.Decoder(BillingOptions).decode


def read_options(body: bytes) -> BillingOptions:
    try:
        return _decode_options(body)
    except DECODE_ERRORS:
        return BillingOptions()


def with_fields(body: bytes, fields: dict[str, Any]) -> bytes:
    """Return the request body with these fields set."""
    return json.encode(msgspec.json.decode(body, type=dict[str, Raw]) | fields)


def may_mark_cache(body: bytes) -> bool:
    """True unless the request certainly has no `cache_control` mark."""
    return b"cache_control" in body or bool(_ESCAPED_LETTER.search(body))


def may_ask_long_cache(body: bytes) -> bool:
    """True unless the request certainly leaves every cache entry its default lifetime."""
    return bool(_LONG_TTL.search(body))


def is_long_cache_default(body: bytes) -> bool:
    """True if the request gives all of its cache writes the long lifetime."""
    options = read_options(body).prompt_cache_options if b"prompt_cache_options" in body else None
    return isinstance(options, dict) and options.get("ttl") in ("1h", "12h")


def read_count(value: Any, *path: str) -> int:
    """Return the token count at this path, or 0 if it is missing or implausible."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def read_conditions(fields: dict[str, Any]) -> dict[str, str]:
    """Return the non-standard ways in which a response says that it was served."""
    return {
        name: value[:50]
        for name in _CONDITIONS
        if isinstance(value := fields.get(name), str) and value not in _USUAL_VALUES
    }


def read_units(usage: dict[str, Any], input_details: str, output_details: str) -> dict[str, int]:
    """Return the audio, image and video tokens in an OpenAI-style usage object."""
    units = {}
    for direction, name in (("input", input_details), ("output", output_details)):
        if isinstance(details := usage.get(name), dict):
            for kind in ("audio_tokens", "image_tokens", "video_tokens"):
                if details.get(kind) and (count := read_count(details, kind)):
                    units[f"{direction}_{kind}"] = count
    return units


def read_reported_cost(usage: dict[str, Any]) -> int | None:
    """Return the cost in a usage object, in billionths. The currency depends on the provider."""
    if "cost" not in usage and "cost_in_usd_ticks" not in usage:
        return None
    match usage:
        case {"cost_in_usd_ticks": int(ticks)} if 0 <= ticks < _MAX_DOLLARS * NANO:  # xAI
            return -(-ticks // _TICKS_PER_NANO)
        case {"cost": {"total_cost": total}}:  # Perplexity
            return _sum_in_nanos(total)
        case {"cost": dict(cost)}:  # Venice takes from two balances, and may give zeros for "unknown".
            return _sum_in_nanos(cost.get("usd", 0), cost.get("diem", 0)) or None
        case {"cost": fee, "is_byok": True}:
            # OpenRouter, with the account's own key for the vendor, who bills the tokens separately.
            details = usage.get("cost_details")
            upstream = details.get("upstream_inference_cost") if isinstance(details, dict) else None
            return _sum_in_nanos(fee, upstream)
    return _sum_in_nanos(usage.get("cost"))


def _sum_in_nanos(*amounts: Any) -> int | None:
    if all(type(amount) in (int, float) and 0 <= amount < _MAX_DOLLARS for amount in amounts):
        return round(float(sum(amounts)) * NANO)
    return None
