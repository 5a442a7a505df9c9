"""What Anthropic refuses, model by model. A model that isn't listed gets only the general rules.

From the `anthropic` SDK, Anthropic's pages on preserved thinking, and what pydantic-ai measured.
"""

import hashlib
import json
import re
from typing import NamedTuple

from jsonschema import Draft202012Validator

from tests.support.providers.prompt_cache import blocks_of, unmarked
from tests.support.providers.scripted import require
from tests.support.providers.vendor_rules import subschemas

BOUND_TO = "@"
"""In a signature, between the part for the text and the part for what came before it."""


class Model(NamedTuple):
    thinking: str
    efforts: str = "low medium high xhigh max"
    cap: int = 128_000
    takes: str = ""
    binds: bool = False


MODELS = {
    "claude-opus-5-6": Model("adaptive", binds=True),
    "claude-sonnet-5-5": Model("adaptive between_tools", binds=True),
    "claude-haiku-5-5": Model("adaptive disabled", takes="forcing", binds=True),
    "claude-sonnet-5": Model("adaptive disabled", takes="forcing"),
    "claude-opus-4-7": Model("adaptive disabled", takes="forcing"),
    "claude-sonnet-4-6": Model("adaptive enabled disabled", "low medium high max", takes="forcing sampling"),
    "claude-haiku-4-5": Model("enabled disabled", "", 64_000, takes="forcing sampling prefill"),
}
# A model that nobody has heard of yet.
MODELS["claude-opus-6-1"] = MODELS["claude-opus-5-6"]

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_NOT_ENFORCEABLE = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf"}
_THOUGHTS = ("thinking", "redacted_thinking")


def check(request, headers):
    _check_schemas(request)
    thinking = request.get("thinking", {})
    if "block_binding" in thinking:
        has_beta = _BINDING_BETA in headers.get("anthropic-beta", "").split(",")
        require(
            has_beta and thinking["type"] == "adaptive",
            "thinking.block_binding: Extra inputs are not permitted",
        )
    if model := MODELS.get(request["model"]):
        _check_model(request, model)
    if binds(request) and thinking.get("block_binding", {}).get("prefix_mismatch_behavior") != "drop_block":
        require(
            not stale_blocks(request),
            "messages.1.content.0: Invalid `signature` in `thinking` block. "
            "The block is bound to a different conversation.",
        )


def binds(request):
    return request["model"] in MODELS and MODELS[request["model"]].binds


def thinks(request):
    by_default = re.match(r"claude-[a-z]+-[56]", request["model"])
    return request.get("thinking", {"type": by_default and "adaptive"})["type"] in ("adaptive", "enabled")


def bound(blocks, request):
    """An answer's blocks, with its thinking bound to the request if the model does that."""
    if not binds(request):
        return blocks
    suffix = BOUND_TO + _prefix_digest(request, len(request["messages"]))
    return [
        each | {"signature": each["signature"] + suffix} if "signature" in each else each for each in blocks
    ]


def stale_blocks(request):
    """The thinking blocks before which something has changed since they were written."""
    return [
        block
        for place, message in enumerate(request["messages"])
        for block in blocks_of(message["content"])
        if BOUND_TO in block.get("signature", "")
        and block["signature"].partition(BOUND_TO)[2] != _prefix_digest(request, place)
    ]


def _prefix_digest(request, count):
    """Cache marks and earlier thinking are not a part of the prefix."""
    messages = [
        (each["role"], [block for block in blocks_of(each["content"]) if block["type"] not in _THOUGHTS])
        for each in request["messages"][:count]
    ]
    prefix = [request.get("tools"), blocks_of(request.get("system")), messages]
    return hashlib.sha256(json.dumps(unmarked(prefix)).encode()).hexdigest()


def _check_model(request, model):
    cap = request.get("max_tokens", 0)
    require(cap <= model.cap, f"max_tokens: {cap} > {model.cap}, which is the maximum allowed for this model")
    kind = request.get("thinking", {}).get("type")
    require(
        not kind or kind in model.thinking.split(), f'"thinking.type.{kind}" is not supported for this model.'
    )
    effort = request.get("output_config", {}).get("effort")
    require(
        not effort or effort in model.efforts.split(), f"This model does not support effort level '{effort}'."
    )
    for name in ("temperature", "top_p", "top_k"):
        require(name not in request or "sampling" in model.takes, f"`{name}` is deprecated for this model.")
    require(
        not {"temperature", "top_p"} <= set(request),
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
    )
    require(
        request.get("tool_choice", {}).get("type") not in ("any", "tool") or "forcing" in model.takes,
        'tool_choice: type "tool" and "any" are not supported for this model.',
    )
    require(
        request["messages"][-1]["role"] != "assistant" or "prefill" in model.takes,
        "This model does not support assistant message prefill.",
    )


def _check_schemas(request):
    tools = [tool for tool in request.get("tools", ()) if "input_schema" in tool]
    for schema in (tool["input_schema"] for tool in tools):
        require(
            not {"anyOf", "oneOf", "allOf"} & set(schema),
            "input_schema does not support oneOf, allOf, or anyOf at the top level",
        )
        require(
            Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema),
            "input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12",
        )
        for name in schema.get("properties", ()):
            require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")
    enforced = [tool["input_schema"] for tool in tools if tool.get("strict")]
    enforced += filter(None, [request.get("output_config", {}).get("format", {}).get("schema")])
    for schema in (inner for root in enforced for inner in subschemas(root)):
        require(not (extra := _NOT_ENFORCEABLE & set(schema)), f"these properties are not supported: {extra}")
        require(
            not schema.get("properties") or schema.get("additionalProperties") is False,
            "For 'object' type, 'additionalProperties' must be explicitly set to false",
        )
