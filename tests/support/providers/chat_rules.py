"""What providers of the chat API refuse. A path that starts with one's name adds that one's own rules."""

import re

from tests.support.providers import openai_rules, vendor_rules
from tests.support.providers.scripted import require, require_known

# Servers differ in the fields that they add, so only the other APIs' own are refused.
_FOREIGN = {
    *("system", "stop_sequences", "thinking", "output_config", "cache_control"),
    *("input", "instructions", "max_output_tokens", "text", "include", "previous_response_id", "background"),
}
_OWN_RULES = vendor_rules.RULES | dict.fromkeys(("openai", "azure"), openai_rules.check_chat)
_PARTS = {"text", "image_url", "input_audio", "file", "refusal"}
_BARE_MESSAGE = {"role", "content", "name", "tool_calls", "tool_call_id"}
_MESSAGE = _BARE_MESSAGE | {"refusal", "audio", "annotations"}
_REASONING = {"reasoning", "reasoning_content", "reasoning_details"}


def check(received, allowed):
    request = received.json
    if received.target.endswith("/embeddings"):
        require_known(request, {"model", "input", "encoding_format", "dimensions", "user"}, "the request")
        return require(request["input"], "no input")
    require("/chat/completions" in received.target, f"no such path: {received.target}")
    require(not (foreign := _FOREIGN.intersection(request) - allowed), f"another API's fields: {foreign}")
    require("stream_options" not in request or request.get("stream"), "stream_options without stream")
    require("tool_choice" not in request or request.get("tools"), "tool_choice without tools")
    names = [tool[tool["type"]]["name"] for tool in request.get("tools") or ()]
    require(len(set(names)) == len(names), f"bad tool names: {names}")
    require(all(re.fullmatch(r"[\w-]{1,64}", name) for name in names), f"bad tool names: {names}")
    for message in request["messages"]:
        _check_message(message)
    check_pairs(request["messages"])
    return (own := _OWN_RULES.get(received.target.split("/")[1])) and own(request)


def _check_message(message):
    require_known(message, _MESSAGE | _REASONING, "a message")
    if isinstance(parts := message.get("content"), list):
        known = _PARTS if message["role"] == "user" else {"text", "refusal"}
        require(parts and {part["type"] for part in parts} <= known, f"bad parts in a message: {message}")


def check_pairs(messages):
    unanswered, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            require(message.get("tool_call_id") in unanswered, f"a result without its call: {message}")
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        for each in message.get("tool_calls") or ():
            require(each["id"] not in seen and 0 < len(each["id"]) <= 40, f"a bad call id: {each['id']}")
            seen.add(each["id"])
            unanswered.add(each["id"])
    require(not unanswered, f"calls without results: {unanswered}")
