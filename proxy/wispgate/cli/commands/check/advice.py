"""Suggests the setting that would fix each problem that `check --live` finds."""

import glob
import io
import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from wispgate.access.billing.prices import needs_catalogue
from wispgate.cli.commands.check.deployments import CheckTarget
from wispgate.config import ModelConfig
from wispgate.core.errors import Problem
from wispgate.core.profile import normalize_model_name
from wispgate.providers.refusals import Remedy, settings_for
from wispgate.wire.fields import UNTRANSLATABLE

RAISE_BUDGET = "Raise --max-cost. It is the check's own budget, and nothing in the config."
USE_ANOTHER_MODEL = "Use another `model` for keys and agents that have tools."
IF_RESULTS_ARE_IGNORED = (
    "Use a stronger `model`, or check that the server's chat template shows tool results."
)

_LLAMA_CPP_TOOLS = "Start llama-server with --jinja, and with a --chat-template-file that knows tools."
_VLLM_TOOLS = "Start vLLM with --enable-auto-tool-choice and the --tool-call-parser for this model."
_SERVER_TOOLS = {
    "llama.cpp": _LLAMA_CPP_TOOLS,
    "vllm": _VLLM_TOOLS,
    "ollama": "Use a `model` for which `ollama show` lists the capability `tools`.",
}
_CHECK_STREAM = "Check `base_url`, and that no proxy on the way cuts or rewrites streams."
_TRY_LATER = "The provider is busy, or the account is at its limit. Try again later."
_FIX_BY_CODE = {
    "budget_exceeded": RAISE_BUDGET,
    "provider_billing": "Add credit to the provider's account, or raise its spending limit.",
    "provider_unreachable": "Check `base_url`, and that the server is running and can be reached from here.",
    "provider_timeout": "Raise the model's `timeout`, if it is only slow to load or to think.",
    "provider_answer_malformed": "Check `base_url`, which usually ends in /v1, and `provider`.",
    "provider_connection_lost": _CHECK_STREAM,
    "provider_stream_cut": _CHECK_STREAM,
    "provider_stream_malformed": _CHECK_STREAM,
    "context_length_exceeded": "Lower `max_output_tokens`, or start the server with a longer context.",
    "max_tool_rounds_reached": f"The model never stops calling the tool. {USE_ANOTHER_MODEL}",
    "too_many_tool_calls": USE_ANOTHER_MODEL,
    "tool_use_failed": f"The model writes calls that its provider can't read. {USE_ANOTHER_MODEL}",
}
_NOT_FOR_CHAT = re.compile(
    r"embedding|not a chat model|not support (chat|generate)|chatCompletion operation|logits computation",
    re.IGNORECASE,
)
# The first match wins.
_FIX_BY_PATTERN = {
    r"`--embeddings`": "Start llama-server with --embeddings.",
    r"--jinja": _LLAMA_CPP_TOOLS,
    r"--enable-auto-tool-choice|--tool-call-parser": _VLLM_TOOLS,
    r"support (tool|function)|(tools?|tool use|function calling)\W+(is |are )?not (supported|enabled)": (
        f"This model has no tool calling. {USE_ANOTHER_MODEL}"
    ),
    r"not a chat model": "If the model has only the Responses API, set `profile: {apis: [responses]}`.",
    r"reasoning_content": "Set `profile: {reasoning_back: reasoning_content}` if the provider misses that "
    "field, or `profile: {reasoning_back: never}` if it refuses it.",
    r"tool.?call.?id": "Set `profile: {call_ids: alphanumeric-9}`.",
    r"context (length|size|window)": _FIX_BY_CODE["context_length_exceeded"],
    r"max_(completion_|output_)?tokens": "Lower `max_output_tokens`, or name the field that the provider "
    "takes: `profile: {max_tokens_field: max_tokens}`, or `max_completion_tokens`.",
    r"(model|deployment).{0,200}(not.?found|not exist)|(unknown|invalid|no such|not a valid) model|model: ": (
        "Set `model` to a name that the provider serves to this key."
    ),
    r"failed \((30\d|404|405)\)": "Check `base_url`, which usually ends in /v1, and `model`.",
    r"rate.?limit|quota|overloaded": _TRY_LATER,
    r"failed \(5\d\d\)": "The provider itself failed. Try again later, or read its server's log.",
}


def for_failure(problem: Problem, model: ModelConfig) -> str:
    """Return the fix for an error that ended a step."""
    if problem.code == "provider_key_refused":
        if model.api_key:
            return "Set `api_key` to a valid key that may use this model."
        return "No `api_key` is set for this address. Set it."
    if problem.code == UNTRANSLATABLE or "drop_params" in problem.message:
        if "embeddings" in problem.message:
            return "Name a `provider` that makes embeddings."
        return "Remove that field from the model's `params`, or set `drop_params: true`."
    if "certificate is not trusted" in problem.message:
        return "Check `base_url`. For a private authority, set SSL_CERT_FILE to a bundle that includes it."
    if fix := _FIX_BY_CODE.get(problem.code):
        return fix
    for pattern, fix in _FIX_BY_PATTERN.items():
        if re.search(pattern, problem.message, re.IGNORECASE):
            return fix
    if problem.status in (429, 503, 504):
        return _TRY_LATER
    if named := [name for name in model.params if name in f"{problem.param} {problem.message}"]:
        return f"Correct or remove `{named[0]}` in the model's `params`."
    return (
        "No setting is known to mend this. Check that `provider` names this service, and set `base_model` if "
        "`model` is a name of your own. Otherwise change the `profile` key for what the message names."
    )


def may_be_embeddings(problem: Problem) -> bool:
    """Return True if a refused chat request's error says that the model is of another kind."""
    return bool(_NOT_FOR_CHAT.search(problem.message))


def for_server_without_tools(model: ModelConfig) -> str:
    unknown = f"Turn on the server's tool calling. {_LLAMA_CPP_TOOLS} {_VLLM_TOOLS}"
    return _SERVER_TOOLS.get(model.provider, unknown)


def for_output_cap(text: str, model: ModelConfig) -> str:
    """Return the fix for a reply that was cut short. The gateway's notice in its text gives the cause."""
    if "by what is left of the budget" in text:
        return RAISE_BUDGET
    caps = [name for name in model.params if re.fullmatch("max_.*tokens", name)]
    setting = f"`params.{caps[0]}`" if caps else "`max_output_tokens`"
    return f"Raise the model's {setting}. Reasoning counts against it."


def for_missing_price(model: ModelConfig) -> str:
    fix = "Set `price: {input: ..., output: ...}`, in USD per million tokens; 0 for a free model."
    return fix + " Or name the listed model that it serves in `base_model`." * needs_catalogue(model)


def for_missing_usage(model: ModelConfig) -> str:
    if not model.effective_profile.stream_options:
        return "If the provider takes `stream_options`, set `profile: {stream_options: true}`."
    return "No setting here mends this: the server must report usage."


def reasoning_settings(text: str) -> str | None:
    """Return the `reasoning` setting as YAML, if a reply has its reasoning between tags."""
    closing = re.search(r"</((?:\w+:)?(?:think|thinking|thought|reasoning))>", text)
    opening = re.match(r"\s*<((?:\w+:)?(?:think|thinking|thought|reasoning))>", text)
    found = closing or opening
    if not found:
        return None
    opened = {} if f"<{found[1]}>" in text else {"opened": True}
    return _to_yaml({"reasoning": {"mode": "tag-based", "tag": found[1], **opened}})


def for_remedies(remedies: Sequence[Remedy], deployment: CheckTarget, *, has_entry: bool) -> tuple[str, str]:
    """Return an instruction, and the YAML with which the repaired calls would not have been refused.

    `has_entry` is false for LiteLLM's and Forge's files, where a model has no `profile` of its own.
    """
    model = deployment.model
    settings = settings_for(model.effective_profile, remedies)
    name = normalize_model_name(model.base_model or model.model)
    rules = {"models": [{"match": [glob.escape(name)], **settings}]}
    if not has_entry:
        return "Add this to the config:", _to_yaml({"profiles": {model.provider: rules}})
    place = f"the model `{deployment.entry}`"
    place = f"deployment {deployment.number} of {place}" if deployment.number else place
    # A wildcard's other models may have other ways.
    return f"Add this to {place}:", _to_yaml({"profile": rules if "*" in deployment.entry else settings})


def _to_yaml(value: dict[str, Any]) -> str:
    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 1000
    text = io.StringIO()
    writer.dump(value, text)
    return text.getvalue()
