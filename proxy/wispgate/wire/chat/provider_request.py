"""Writes a request for a chat provider, fitted to what its profile says."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from wispgate.core.messages import Message, Prompt, ToolCall
from wispgate.core.profile import Profile
from wispgate.wire import json
from wispgate.wire.chat.conversation import CAP_FIELDS, REASONING_FIELDS, encode_message
from wispgate.wire.chat.provider_response import ChatReader
from wispgate.wire.fields import Content, DroppedFields, FieldReader, JsonObject, parse_raw
from wispgate.wire.history import fit_call_id
from wispgate.wire.provider_api import ProviderApi, Target

_ID_PATTERNS = {"max-40": re.compile(r".{1,40}", re.DOTALL), "alphanumeric-9": re.compile("[A-Za-z0-9]{9}")}
# A quote inside a string is escaped, so these find only fields.
_RESULT_ID = re.compile(rb'"tool_call_id"\s*:\s*"([^"]*)"')
_HAS_REASONING = re.compile(rb'"(reasoning(_content|_details)?|extra_content)"\s*:')
_DEVELOPER = re.compile(rb'"developer"')


class ChatProviderApi(ProviderApi):
    name = "chat"
    reader_type = ChatReader
    path = "/chat/completions"
    effort_field = "reasoning_effort"
    cap_fields = CAP_FIELDS
    signs_reasoning = False
    may_hide_output = True

    def from_common_fields(self, fields: FieldReader, target: Target, dropped: DroppedFields) -> JsonObject:
        return fields.take_present(*fields.remaining)

    def to_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        """Keep only what another API could have a place for."""
        extra = FieldReader(message.opaque, "messages")
        extra.take_present(*REASONING_FIELDS, *["name"] if message.role == "tool" else [])
        refusal = extra.take("refusal", str)
        failed = extra.take_present("is_error")
        content = message.content or refusal
        if message.role == "user" and (speaker := extra.take("name", str)):
            content = _with_speaker(speaker, content)
        for name in extra.take_present("function_call", "audio"):
            dropped.add(extra.path(name))
        # An assistant's other fields are a provider's own remarks, echoed.
        hints = tuple(extra.remaining) if message.role == "assistant" else ("cache_control", "name")
        dropped.add_remaining(extra, hints=hints)
        if message.role == "function":
            dropped.add("messages.role=function")
        calls = tuple(replace(call, opaque={}) for call in message.calls)
        role = "user" if message.role == "function" else message.role
        return replace(message, role=role, content=content, calls=calls, opaque=failed, blocks=())

    def from_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        """Adapt the parts. The message keeps its `api`, for `write_conversation` to see."""
        parts = message.content if isinstance(message.content, list) else []
        if any("file_url" in part.get("file", ()) for part in parts):
            dropped.add("file_url")
            inline = [part for part in parts if "file_url" not in part.get("file", ())]
            return replace(message, content=inline)
        if message.role != "tool" and parts and all(part["type"] == "text" for part in parts):
            # The form that every server takes.
            return replace(message, content="\n\n".join(part["text"] for part in parts))
        return message

    def write_conversation(self, fields: JsonObject, messages: list[Message], target: Target) -> None:
        encoded: list[JsonObject] = []
        media: list[Any] = []
        for message in messages:
            if media and message.role != "tool":
                encoded.append({"role": "user", "content": media})
                media = []
            if message.role == "tool" and message.api != "chat":
                message, more = _split_tool_result(message)
                media += more
            if message.role != "assistant" or message.content or message.calls or message.opaque:
                encoded.append(encode_message(message) | _reasoning_fields(message, target))
        fields["messages"] = [*encoded, {"role": "user", "content": media}] if media else encoded

    def fit_request(self, fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
        profile = target.profile
        options = parse_raw(fields.pop("stream_options", None)) or {}
        if prompt.stream and profile.stream_options:
            fields["stream_options"] = options | {"include_usage": True}
        if profile.max_tokens_field:
            caps = [parse_raw(fields.pop(name, 0)) for name in CAP_FIELDS]
            if any(caps):
                fields[profile.max_tokens_field] = min(filter(None, caps))
        has_tools = bool(prompt.client_tools or prompt.server_tools)
        if isinstance(raw := fields["messages"], Raw):
            if not _may_need_fitting(raw, profile, has_tools=has_tools):
                return
            fields["messages"] = parse_raw(raw)
        for message in fields["messages"]:
            _fit_message(message, profile, has_tools=has_tools)

    def request_caching(self, fields: JsonObject, target: Target) -> None:
        if target.profile.caching != "x-grok-conv-id":  # In chat, that one is a header.
            super().request_caching(fields, target)

    def rename_fields(self, fields: JsonObject, profile: Profile) -> None:
        for name in profile.renamed.keys() & fields.keys():
            fields[profile.renamed[name]] = fields.pop(name)

    def tool_references(self, fields: JsonObject) -> Iterator[Any]:
        calls = [call for message in fields["messages"] for call in message.get("tool_calls") or ()]
        parents = (*fields["tools"], *calls, fields.get("tool_choice"))
        return (parent.get("function") for parent in parents if isinstance(parent, dict))

    def cap_field_for(self, profile: Profile) -> str:
        return profile.max_tokens_field or "max_tokens"

    def headers_for(self, fields: JsonObject, target: Target) -> dict[str, str]:
        is_wanted = target.cache_key and target.profile.caching == "x-grok-conv-id"
        return {"x-grok-conv-id": target.cache_key} if is_wanted else {}


def _with_speaker(speaker: str, content: Content) -> str | list[Any]:
    """Put the speaker's name into the content, since only chat has a field for it."""
    if isinstance(content, list):
        return [{"type": "text", "text": f"{speaker}:"}, *content]
    return f"{speaker}: {content or ''}"


def _reasoning_fields(message: Message, target: Target) -> JsonObject:
    wanted = target.profile.reasoning_back
    if wanted in ("reasoning", "reasoning_content"):
        return {wanted: message.reasoning} if message.reasoning and message.calls else {}
    return {"reasoning_details": message.blocks} if message.blocks else {}


def _split_tool_result(result: Message) -> tuple[Message, list[Any]]:
    """Split another API's tool result into text and media. Chat's have no images and no status."""
    parts = result.content if isinstance(result.content, list) else []
    media = [part for part in parts if part["type"] != "text"]
    text = "\n".join(part["text"] for part in parts if part["type"] == "text") if parts else result.text
    if result.opaque.get("is_error"):
        text = json.encode({"error": text}).decode()
    return replace(result, content=text or ("See below." if media else ""), opaque={}), media


def _may_need_fitting(raw: Raw, profile: Profile, *, has_tools: bool) -> bool:
    """Tell from the raw messages whether any may need changing, which spares most requests their parsing."""
    if not profile.developer_role and _DEVELOPER.search(raw):
        return True
    if profile.reasoning_back != "as-sent" and _HAS_REASONING.search(raw):
        return True
    if profile.reasoning_back == "reasoning_content" and has_tools:
        return True
    for name in profile.unsupported_in_messages:
        if re.search(rb'"%b"\s*:' % re.escape(name).encode(), raw):
            return True
    if profile.unsigned_call or profile.reasoning_back == "reasoning_content" or profile.json_arguments:
        return bool(_RESULT_ID.search(raw))
    pattern = _ID_PATTERNS.get(profile.call_ids)
    return pattern is not None and not all(map(pattern.fullmatch, map(bytes.decode, _RESULT_ID.findall(raw))))


def _fit_message(message: JsonObject, profile: Profile, *, has_tools: bool) -> None:
    for name in profile.unsupported_in_messages:
        message.pop(name, None)
    calls = message.get("tool_calls") or []
    for function in (call.get("function") for call in calls if profile.json_arguments):
        if function and isinstance(text := function.get("arguments", ""), str):
            parsed_call = ToolCall("", "", text)
            is_object = text and parsed_call.parsed is not None
            function["arguments"] = text if is_object else json.encode(parsed_call.as_object).decode()
    if message["role"] == "developer" and not profile.developer_role:
        message["role"] = "system"
    if pattern := _ID_PATTERNS.get(profile.call_ids):
        for parent, name in ((message, "tool_call_id"), *((call, "id") for call in calls)):
            if parent.get(name) is not None:
                parent[name] = fit_call_id(parent[name], pattern)
    keeps_signatures = profile.reasoning_back == "as-sent" or profile.unsigned_call
    if profile.reasoning_back == "never" or not keeps_signatures:
        for call in calls:
            call.pop("extra_content", None)
    # Of calls made together, only the first is signed.
    if calls and not any(profile.unsigned_call.keys() & call.keys() for call in calls):
        calls[0] |= profile.unsigned_call
    if profile.reasoning_back != "as-sent":
        is_required = message["role"] == "assistant" and (has_tools or bool(calls))
        _fit_reasoning(message, profile.reasoning_back, is_required=is_required)


def _fit_reasoning(message: JsonObject, wanted: str, *, is_required: bool) -> None:
    text, other_text, details = (message.pop(name, None) for name in REASONING_FIELDS)
    text = text or other_text
    if wanted == "reasoning_details":
        message |= {wanted: details} if details else {"reasoning": text} if text else {}
    elif wanted != "never" and text:
        message[wanted] = text
    elif wanted == "reasoning_content" and is_required:
        # Those that use this name want it on every assistant's turn beside tools, whoever made the turn.
        message[wanted] = " "
