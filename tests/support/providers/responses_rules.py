"""What OpenAI's Responses API refuses, when it has stored nothing."""

import re

from tests.support.providers import openai_rules
from tests.support.providers.scripted import require, require_known, signature

_FIELDS = {
    *("model", "input", "instructions", "stream", "stream_options", "store", "include", "metadata", "user"),
    *("tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "max_output_tokens", "truncation"),
    *("reasoning", "text", "temperature", "top_p", "top_logprobs", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "previous_response_id", "background"),
    *("prompt_cache_options", "moderation", "client_metadata"),
}
_ITEMS = {
    "message": ("msg", {"role", "content", "phase"}),
    "reasoning": ("rs", {"summary", "content", "encrypted_content"}),
    "function_call": ("fc", {"call_id", "name", "arguments", "namespace"}),
    "function_call_output": ("fc", {"call_id", "output"}),
    "web_search_call": ("ws", {"action"}),
    "custom_tool_call": ("ctc", {"call_id", "name", "input", "namespace"}),
    "custom_tool_call_output": ("ctco", {"call_id", "output"}),
    "apply_patch_call": ("apc", {"call_id", "operation"}),
    "apply_patch_call_output": ("apco", {"call_id", "output"}),
    "local_shell_call": ("lsh", {"call_id", "action"}),
    "local_shell_call_output": ("lsho", {"call_id", "output"}),
    "shell_call": ("sh", {"call_id", "action"}),
    "shell_call_output": ("sho", {"call_id", "output"}),
    "tool_search_call": ("ts", {"call_id", "execution", "arguments"}),
    "tool_search_output": ("tso", {"call_id", "execution", "tools"}),
    "additional_tools": ("at", {"role", "tools"}),
}
"""How each one's id begins, and its own fields."""
_INPUT_PARTS = {"input_text", "input_image", "input_file"}


def encrypted(item_id):
    return signature("openai", item_id)


def check(received, allowed, signed):
    request = received.json
    require(received.target.endswith("/v1/responses"), f"no such path: {received.target}")
    has_key = received.headers.get("authorization", "").startswith("Bearer ") or "api-key" in received.headers
    require(has_key, "no key")
    if received.target.startswith(("/openai/", "/azure/")):
        openai_rules.check_responses(request)
    require_known(request, _FIELDS | allowed, "the request")
    require_known(request.get("stream_options") or {}, {"include_obfuscation"}, "stream_options")
    require_known(request.get("reasoning") or {}, {"effort", "summary", "context"}, "reasoning")
    require(not request.get("previous_response_id"), "the previous response is not found")
    require(not request.get("background"), "the background needs store")
    require((request.get("max_output_tokens") or 16) >= 16, "max_output_tokens is below 16")
    if (shape := (request.get("text") or {}).get("format")) and shape["type"] == "json_schema":
        require(shape.get("name") and "schema" in shape, "a format needs a name and a schema")
    _check_tools(request)
    if not isinstance(items := request["input"], str):
        for item in items:
            _check_item(item)
        _check_pairs(items)
        for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
            is_followed = following.get("role", "assistant") == "assistant"
            require(item.get("type") != "reasoning" or is_followed, "reasoning without its following item")
        _check_tool_turn(items, signed)


def _check_tools(request):
    for tool in request.get("tools", ()):
        if tool["type"] == "function":
            require_known(tool, {"type", "name", "description", "parameters", "strict"}, "a tool")
            require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]), f"a bad tool name: {tool['name']}")
        else:
            require(re.fullmatch(r"[a-z_]+", tool["type"]), f"no such kind of tool: {tool['type']}")
    if isinstance(choice := request.get("tool_choice"), dict) and choice["type"] == "function":
        require(choice.get("name") in [tool.get("name") for tool in request["tools"]], "a bad tool_choice")


def _check_item(item):
    kind = item.get("type", "message")
    require(kind != "item_reference", f"the item {item.get('id')} is not found")
    require(kind in _ITEMS, f"no such kind of item: {kind}")
    prefix, fields = _ITEMS[kind]
    require_known(item, fields | {"type", "id", "status"}, "an item")
    require(item.get("id", prefix).startswith(prefix), f"a bad item id: {item.get('id')}")
    match kind:
        case "message":
            require(item["role"] in ("system", "developer", "user", "assistant"), "no such role")
            is_output = item["role"] == "assistant"
            _check_parts(item["content"], {"output_text", "refusal"} if is_output else _INPUT_PARTS)
        case "reasoning":
            require(isinstance(item["summary"], list), "a summary is a list")
            require(item.get("encrypted_content"), f"the item {item.get('id')} is not found")
            require(item["encrypted_content"] == encrypted(item["id"]), "a bad signature")
        case "function_call":
            require(0 < len(item["call_id"]) <= 64, f"a bad call id: {item['call_id']}")
            require(isinstance(item["arguments"], str), "arguments are text")
        case "function_call_output":
            _check_parts(item["output"], _INPUT_PARTS)


def _check_parts(content, kinds):
    for part in () if isinstance(content, str) else content:
        require(part["type"] in kinds, f"a part of the wrong type: {part['type']}")
        require("cache_control" not in part, "unknown fields in a part: cache_control")
        require(isinstance(part.get("image_url", ""), str), "an image's URL is text")


def _check_pairs(items):
    unanswered = set()
    for item in items:
        if item.get("type") == "function_call":
            require(item["call_id"] not in unanswered, f"a bad call id, used twice: {item['call_id']}")
            unanswered.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(item["call_id"] in unanswered, f"a result without its call: {item['call_id']}")
            unanswered.remove(item["call_id"])
    require(not unanswered, f"calls without results: {unanswered}")


def _check_tool_turn(items, signed):
    """A call that is named by its item id needs the reasoning that led to it."""
    earlier = set()
    for item in items:
        if reasoning := signed.get(item.get("id")):
            require(reasoning in earlier, f"lost reasoning before {item['id']}")
        earlier.add(item.get("id"))
