"""A model call's attributes, as the GenAI semantic conventions name them. None of them holds content."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec

from wispgate.config import ModelConfig
from wispgate.core.messages import Prompt
from wispgate.core.usage import Usage
from wispgate.wire import json
from wispgate.wire.answer import Reader

# The others have our name in the conventions too, or none.
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_SAMPLING = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "frequency_penalty": float,
    "presence_penalty": float,
    "seed": int,
}


def operation(prompt: Prompt) -> str:
    return "embeddings" if prompt.api == "embeddings" else "chat"


def of_request(model: ModelConfig, prompt: Prompt, cap: int | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": operation(prompt),
        "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
        "gen_ai.request.model": model.model,
        "gen_ai.request.stream": prompt.stream or None,
        "gen_ai.request.max_tokens": cap or prompt.max_output,
        "gen_ai.request.choice.count": None if prompt.choices == 1 else prompt.choices,
    }
    if (url := urlsplit(model.base_url)).hostname:
        attributes["server.address"] = url.hostname
        attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    fields = model.params | prompt.fields
    for name in _SAMPLING.keys() & fields.keys():
        attributes[f"gen_ai.request.{name}"] = _read(fields[name], _SAMPLING[name])
    if wanted := _read(fields.get("response_format"), dict):
        is_json = wanted.get("type") in ("json_object", "json_schema")
        attributes["gen_ai.output.type"] = "json" if is_json else "text"
    elif prompt.structured:
        attributes["gen_ai.output.type"] = "json"
    return attributes


def of_response(reader: Reader, usage: Usage, first_chunk: float | None) -> dict[str, Any]:
    return {
        "gen_ai.response.id": reader.id or None,
        "gen_ai.response.model": reader.model or None,
        "gen_ai.response.finish_reasons": [reason[:50] for reason in reader.finish_reasons] or None,
        "gen_ai.response.time_to_first_chunk": first_chunk,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.stored or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
    }


def _read(field: Any, kind: type) -> Any:
    """A request's fields are passed on unread, so one may hold anything."""
    with suppress(msgspec.DecodeError, ValueError):
        return msgspec.json.decode(json.encode(field), type=kind)
    return None
