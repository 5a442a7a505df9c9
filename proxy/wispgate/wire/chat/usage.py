"""Reads and writes token counts in chat's shape, which the gateway's own routes use too."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from wispgate.core.usage import Usage
from wispgate.wire import billing
from wispgate.wire.billing import read_count

_DETAILS = {
    "input_audio_tokens": ("prompt_tokens_details", "audio_tokens"),
    "output_audio_tokens": ("completion_tokens_details", "audio_tokens"),
    "output_image_tokens": ("completion_tokens_details", "image_tokens"),
    "web_searches": ("server_tool_use", "web_search_requests"),
}


def read_usage(fields: Any, service_tier: Any = None) -> Usage | None:
    """Return the usage, or None unless the provider counted something: some send zeros for nothing."""
    if not isinstance(fields, dict):
        return None
    units = billing.read_units(fields, "prompt_tokens_details", "completion_tokens_details")
    if seconds := read_count(fields, "prompt_audio_seconds"):  # Mistral bills audio by its length.
        units["input_audio_seconds"] = seconds
    prompt = read_count(fields, "prompt_tokens")
    usage = Usage(
        prompt,
        # Some bill reasoning that only their total shows.
        max(read_count(fields, "completion_tokens"), read_count(fields, "total_tokens") - prompt),
        read_count(fields, "prompt_tokens_details", "cached_tokens")
        or read_count(fields, "prompt_cache_hit_tokens")  # DeepSeek
        or read_count(fields, "cached_tokens"),  # Moonshot and Together
        read_count(fields, "completion_tokens_details", "reasoning_tokens"),
        cache_write=read_count(fields, "prompt_tokens_details", "cache_write_tokens"),
        units=units,
        conditions=billing.read_conditions({"service_tier": service_tier or fields.get("service_tier")}),
        reported_cost=billing.read_reported_cost(fields),
    )
    return usage if usage.input or usage.output else None


def read_choices_usage(counts: Iterable[Any]) -> Usage | None:
    """Return the usage of a call whose choices each have their own. Each repeats the prompt's count."""
    usages = [usage for fields in counts if (usage := read_usage(fields))]
    if not usages:
        return None
    output = sum(usage.output for usage in usages)
    return replace(usages[0], output=output, reasoning=sum(usage.reasoning for usage in usages))


def encode_usage(usage: Usage) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    if usage.cached or usage.cache_write:
        writes = {"cache_write_tokens": usage.cache_write} if usage.cache_write else {}
        fields["prompt_tokens_details"] = {"cached_tokens": usage.cached} | writes
    if usage.reasoning:
        fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    for unit, (details, name) in _DETAILS.items() if usage.units else ():
        if unit in usage.units:
            fields.setdefault(details, {})[name] = usage.units[unit]
    if usage.estimated:
        fields["estimated"] = True
    return fields
