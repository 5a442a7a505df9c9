"""Holds what both directions share: items' text, and the fields that are like chat's."""

from typing import Any

from wispgate.core.messages import Block, extract_text

SAME_AS_CHAT = ("model", "stream", "temperature", "top_p", "user")
# Chat has these too, but only OpenAI knows them.
OPENAI_ONLY = (
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "service_tier",
)  # fmt: skip
SETTINGS_ITEMS = ("additional_tools", "configuration_update")
"""The items that change the request's settings, and say nothing to the model."""


def read_text(content: str | list[Any] | None) -> str:
    refusals = (part.get("refusal") for part in content or () if isinstance(part, dict))
    return extract_text(content) + "".join(refusal for refusal in refusals if isinstance(refusal, str))


def read_reasoning(item: Block) -> str:
    candidates = (item.get("summary"), item.get("content"))
    parts = next((value for value in candidates if isinstance(value, list) and value), [])
    return "\n\n".join(extract_text([part]) for part in parts)
