"""What Anthropic's Messages API refuses."""

import re

from tests.support.providers import claude_rules
from tests.support.providers.scripted import require, require_known, signature

_VERSIONS = ("2023-06-01", "2026-10-21")
_COUNTED = {
    "model",
    "messages",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "cache_control",
}
_FIELDS = _COUNTED | {
    *("max_tokens", "stream", "stop_sequences", "temperature", "top_p", "top_k"),
    *("metadata", "service_tier", "container", "mcp_servers", "context_management"),
}
_BLOCKS = {
    "text": {"text", "citations", "cache_control"},
    "image": {"source", "cache_control"},
    "document": {"source", "title", "context", "citations", "cache_control"},
    "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
    "tool_use": {"id", "name", "input", "caller", "cache_control"},
    "tool_reference": {"tool_name", "cache_control"},
    "tool_addition": {"tool", "cache_control"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "server_tool_use": {"id", "name", "input", "caller", "cache_control"},
    "web_search_tool_result": {"tool_use_id", "content", "caller", "cache_control"},
}
_SHOWN = {"text", "image", "document"}
_THOUGHTS = {"thinking", "redacted_thinking"}
_BY_ROLE = {
    "user": _SHOWN | {"tool_result"},
    "system": {"text", "tool_addition"},
    "assistant": _THOUGHTS | {"text", "tool_use", "server_tool_use", "web_search_tool_result"},
}
_IMAGES = {"image/jpeg", "image/png", "image/gif", "image/webp"}
REDACTED = {"type": "redacted_thinking", "data": signature("anthropic", "redacted")}


def check(received, allowed, signed):
    request, path = received.json, received.target.partition("?")[0]
    require(path in ("/v1/messages", "/v1/messages/count_tokens"), f"no such path: {path}")
    require(
        received.headers.get("x-api-key") or received.headers.get("authorization"), "x-api-key is required"
    )
    require(received.headers.get("anthropic-version") in _VERSIONS, "anthropic-version is required")
    counting = path.endswith("count_tokens")
    require_known(request, (_COUNTED if counting else _FIELDS) | allowed, "the request")
    require(counting or request.get("max_tokens", 0) > 0, "max_tokens is required")
    require(0 <= request.get("temperature", 1) <= 1, "temperature is from 0 to 1")
    require(isinstance(request.get("stop_sequences", []), list), "stop_sequences is a list")
    require_known(request.get("metadata", {}), {"user_id"}, "metadata")
    require(received.body.count(b'"cache_control"') <= 4, "more than 4 cache_control marks")
    require(request["messages"], "no messages")
    if request.get("system"):
        _check_blocks(request["system"], {"text"})
    for message in request["messages"]:
        extra = {"output_config", "clear_at"} if message["role"] == "system" else set()
        require_known(message, {"role", "content"} | extra, "a message")
        require(message["role"] in _BY_ROLE, f"no such role: {message['role']}")
        require(message["content"], "an empty message")
        require(
            _blocks(message["content"])[-1]["type"] not in _THOUGHTS,
            "The final block in an assistant message cannot be `thinking`.",
        )
        _check_blocks(message["content"], _BY_ROLE[message["role"]])
    claude_rules.check(request, received.headers)
    _check_pairs(request["messages"])
    _check_tools(request)
    _check_output(request.get("output_config", {}))
    _check_thinking(request)
    _check_tool_turn(request, signed)


def _blocks(content, *kinds):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in blocks if not kinds or block["type"] in kinds]


def _check_blocks(content, kinds):
    for block in _blocks(content):
        require(block["type"] in kinds, f"a block of the wrong type: {block['type']}")
        require_known(block, _BLOCKS[block["type"]] | {"type"}, "a block")
        match block["type"]:
            case "text":
                require(block["text"].strip(), "an empty text block")
            case "image" if block["source"]["type"] == "url":
                require(block["source"]["url"].startswith("https://"), "an image's URL is not HTTPS")
            case "image":
                require(block["source"]["media_type"] in _IMAGES, "an image of an unknown type")
                require(re.fullmatch(r"[A-Za-z0-9+/]+=*", block["source"]["data"]), "an image is not base64")
            case "tool_use":
                require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), f"a bad call id: {block['id']}")
                require(isinstance(block["input"], dict), "a call's input is not an object")
            case "tool_result":
                _check_blocks(block.get("content") or [], _SHOWN | {"tool_reference"})
            case "thinking":
                of_text = block["signature"].partition(claude_rules.BOUND_TO)[0]
                require(
                    of_text == signature("anthropic", block["thinking"]),
                    "a bad signature: Invalid `signature` in `thinking` block",
                )
            case "redacted_thinking":
                require(block == REDACTED, "a bad signature")


def _check_pairs(messages):
    asked, seen = [], []
    for message in messages:
        blocks = _blocks(message["content"])
        answered = [block["tool_use_id"] for block in _blocks(blocks, "tool_result")]
        require(set(answered) <= set(asked), f"a result without its call: {answered}")
        require(sorted(answered) == sorted(asked), f"calls without results in the next message: {asked}")
        require(blocks[: len(asked)] == _blocks(blocks, "tool_result"), "results must come first")
        seen += (asked := [block["id"] for block in _blocks(blocks, "tool_use")])
    require(not asked, f"calls without results in the next message: {asked}")
    require(len(set(seen)) == len(seen), f"a bad call id, used twice: {seen}")


def _check_tools(request):
    tools = request.get("tools", [])
    for tool in tools:
        if tool.get("type", "custom") != "custom":
            require(re.fullmatch(r"\w+_\d{8}", tool["type"]), f"no such kind of tool: {tool['type']}")
            continue
        known = {"type", "name", "description", "input_schema", "strict", "cache_control", "defer_loading"}
        require_known(tool, known, "a tool")
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]), f"a bad tool name: {tool['name']}")
        require(tool["input_schema"].get("type") == "object", "a tool's schema is not of an object")
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), f"a bad tool name, used twice: {names}")
    if "tool_choice" in request:
        choice = request["tool_choice"]
        require(tools, "tool_choice without tools")
        require(choice["type"] in ("auto", "any", "tool", "none"), f"a bad tool_choice: {choice}")
        require(choice["type"] != "tool" or choice["name"] in names, f"a bad tool_choice: {choice}")
        require(choice["type"] != "none" or len(choice) == 1, f"a bad tool_choice: {choice}")


def _check_output(config):
    require_known(config, {"effort", "format"}, "output_config")
    require(config.get("effort", "low") in ("low", "medium", "high", "xhigh", "max"), "no such effort")
    if "format" in config:
        require_known(config["format"], {"type", "schema"}, "the format")
        require(config["format"]["type"] == "json_schema", "no such format")


def _check_thinking(request):
    thinking = request.get("thinking", {"type": "disabled"})
    if thinking["type"] in ("disabled", "between_tools"):
        return
    require(thinking["type"] in ("enabled", "adaptive"), "no such kind of thinking")
    require(request.get("temperature", 1) == 1, "a temperature with thinking")
    if thinking["type"] == "enabled":
        is_forced = request.get("tool_choice", {}).get("type") in ("any", "tool")
        require(not is_forced, "a forced tool with thinking")
        budget = thinking["budget_tokens"]
        require(1024 <= budget < request.get("max_tokens", budget + 1), "budget_tokens is out of range")


def _check_tool_turn(request, signed):
    """Since the user last spoke, the assistant's thinking must come back as it was given."""
    steps = []
    for message in request["messages"]:
        if message["role"] == "assistant":
            steps.append(_blocks(message["content"]))
        elif not _blocks(message["content"], "tool_result"):
            steps = []
    for step in (
        steps if any(_blocks(step, *_THOUGHTS) for step in steps) or not claude_rules.binds(request) else ()
    ):
        for call in _blocks(step, "tool_use"):
            given = signed.get(call["id"], [])
            require(step[: len(given)] == given, f"lost thinking before {call['id']}")
    if steps and request.get("thinking", {}).get("type") == "enabled":
        require(steps[0][0]["type"] in _THOUGHTS, "lost thinking at the start of a tool turn")
