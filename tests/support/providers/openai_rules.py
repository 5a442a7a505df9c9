"""What OpenAI and Azure refuse, model by model. A model that isn't listed gets only the general rules.

From the `openai` SDK's documentation of its parameters, and what LiteLLM and pydantic-ai measured.
"""

import re
from typing import NamedTuple

from tests.support.providers.scripted import require
from tests.support.providers.vendor_rules import subschemas


class Model(NamedTuple):
    efforts: str
    default_effort: str
    cap: int = 128_000
    chat_refuses_tools: str = "never"
    has_chat: bool = True


MODELS = {
    "gpt-6.3-astra": Model("low medium high xhigh max", "medium", chat_refuses_tools="reasoning"),
    "gpt-6.2-sol": Model("low medium high xhigh max", "medium", chat_refuses_tools="reasoning"),
    "gpt-6-luna": Model("none low medium high xhigh max", "medium", chat_refuses_tools="reasoning"),
    "gpt-5.6-terra": Model("none low medium high xhigh max", "medium", chat_refuses_tools="reasoning"),
    "gpt-5.5": Model("none low medium high xhigh", "medium", chat_refuses_tools="effort"),
    "gpt-5.5-pro": Model("medium high xhigh", "high", has_chat=False),
    "gpt-5.4-mini": Model("none low medium high xhigh", "none", chat_refuses_tools="effort"),
    "gpt-5.3-codex": Model("none low medium high xhigh", "none", has_chat=False),
    "gpt-5-mini": Model("minimal low medium high", "medium"),
    "gpt-4.1": Model("", "none", cap=32_768),
}
# Models that nobody has heard of yet, and Azure deployments with names of their own.
MODELS |= dict.fromkeys(("gpt-7.1-vega", "production"), MODELS["gpt-6.3-astra"])

_SAMPLING = ("top_p", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs")


def check_chat(request):
    tools = [tool for tool in request.get("tools") or () if tool["type"] == "function"]
    require(
        len(tools) <= 128,
        f"Invalid 'tools': array too long. Expected an array with maximum length 128, but got {len(tools)}.",
    )
    for function in (tool["function"] for tool in tools):
        schema = function.get("parameters") or {"type": "object", "properties": {}}
        require(
            schema.get("type") == "object" and not {"oneOf", "anyOf", "allOf", "enum", "not"} & set(schema),
            f"Invalid schema for function '{function['name']}': schema must have type 'object' and not have "
            "'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
        )
        _check_schema(function["name"], schema)
    if not (model := MODELS.get(request["model"])):
        return
    require(model.has_chat, "This model is only supported in v1/responses and not in v1/chat/completions.")
    effort = request.get("reasoning_effort")
    require(effort != "max", "Unsupported value: 'reasoning_effort' does not support 'max' with this model.")
    _check_model(request, model, "reasoning_effort", effort, request.get("max_completion_tokens"))
    if model.efforts:
        for name in ("max_tokens", "stop", *["n"] * (model.chat_refuses_tools == "reasoning")):
            advice = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            require(name not in request, _unsupported(name) + advice)
    reasoning = {"never": None, "effort": effort, "reasoning": effort or model.default_effort}
    require(
        not tools or reasoning[model.chat_refuses_tools] in (None, "none"),
        f"Function tools with reasoning_effort are not supported for {request['model']} in "
        "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    )


def check_responses(request):
    for tool in request.get("tools") or ():
        if tool["type"] == "function" and tool.get("parameters"):
            _check_schema(tool["name"], tool["parameters"])
    if model := MODELS.get(request["model"]):
        effort = (request.get("reasoning") or {}).get("effort")
        _check_model(request, model, "reasoning.effort", effort, request.get("max_output_tokens"))


def _check_model(request, model, effort_field, effort, cap):
    require(not effort or model.efforts, _unsupported(effort_field))
    require(
        not effort or effort in model.efforts.split(),
        f"Unsupported value: '{effort_field}' does not support '{effort}' with this model.",
    )
    require(
        (cap or 0) <= model.cap,
        f"max_tokens is too large: {cap}. This model supports at most {model.cap} completion tokens.",
    )
    if (effort or model.default_effort) != "none":
        require(
            request.get("temperature") in (None, 1),
            "Unsupported value: 'temperature' does not support that with this model. "
            "Only the default (1) value is supported.",
        )
        for name in _SAMPLING:
            require(name not in request, _unsupported(name))


def _check_schema(name, root):
    invalid = f"Invalid schema for function '{name}':"
    require(
        root.get("type") != "object" or "properties" in root, f"{invalid} object schema missing properties."
    )
    for schema in subschemas(root):
        require(schema.get("type") != "array" or "items" in schema, f"{invalid} array schema missing items.")
        require(not isinstance(schema.get("items"), list), f"{invalid} a list is not of type 'object'.")
        try:
            re.compile(schema.get("pattern", ""))
        except re.error:
            require(False, f"{invalid} {schema['pattern']!r} is not a 'regex'.")


def _unsupported(name):
    return f"Unsupported parameter: '{name}' is not supported with this model."
