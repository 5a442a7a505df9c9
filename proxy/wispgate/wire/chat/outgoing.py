"""Fits a chat request to what its provider's profile says."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from wispgate.core.messages import Prompt, ToolCall
from wispgate.core.profile import Profile
from wispgate.wire import json
from wispgate.wire.chat.conversation import REASONING_FIELDS
from wispgate.wire.chat.request import CAP_FIELDS
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Losses, plain
from wispgate.wire.names import fit_id

_ID_FORMS = {"max-40": re.compile(r".{1,40}", re.DOTALL), "alphanumeric-9": re.compile("[A-Za-z0-9]{9}")}
# A quote inside a string is escaped, so these find only fields.
_RESULT_ID = re.compile(rb'"tool_call_id"\s*:\s*"([^"]*)"')
_REASONED = re.compile(rb'"(reasoning(_content|_details)?|extra_content)"\s*:')
_DEVELOPER = re.compile(rb'"developer"')


def finish(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    profile = target.profile
    options = plain(fields.pop("stream_options", None)) or {}
    if prompt.stream and profile.stream_options:
        fields["stream_options"] = options | {"include_usage": True}
    if profile.max_tokens_field and (
        caps := [cap for name in CAP_FIELDS if (cap := plain(fields.pop(name, 0)))]
    ):
        fields[profile.max_tokens_field] = min(caps)
    has_tools = bool(prompt.client_tools or prompt.server_tools)
    if isinstance(raw := fields["messages"], Raw):
        if not _may_need_fitting(raw, profile, has_tools=has_tools):
            return
        fields["messages"] = plain(raw)
    for message in fields["messages"]:
        _fit(message, profile, has_tools=has_tools)


def tool_namers(fields: Object) -> Iterator[Any]:
    calls = [call for message in fields["messages"] for call in message.get("tool_calls") or ()]
    holders = (*fields["tools"], *calls, fields.get("tool_choice"))
    return (holder.get("function") for holder in holders if isinstance(holder, dict))


def _may_need_fitting(raw: Raw, profile: Profile, *, has_tools: bool) -> bool:
    """Spares most requests the parsing of their messages."""
    if not profile.developer_role and _DEVELOPER.search(raw):
        return True
    if profile.reasoning_back != "as-sent" and _REASONED.search(raw):
        return True
    if profile.reasoning_back == "reasoning_content" and has_tools:
        return True
    if any(
        re.search(rb'"%b"\s*:' % re.escape(name).encode(), raw) for name in profile.unsupported_in_messages
    ):
        return True
    if profile.unsigned_call or profile.reasoning_back == "reasoning_content" or profile.json_arguments:
        return bool(_RESULT_ID.search(raw))
    form = _ID_FORMS.get(profile.call_ids)
    return form is not None and not all(form.fullmatch(each.decode()) for each in _RESULT_ID.findall(raw))


def _fit(message: Object, profile: Profile, *, has_tools: bool) -> None:
    for name in profile.unsupported_in_messages:
        message.pop(name, None)
    calls = message.get("tool_calls") or []
    for function in (call.get("function") for call in calls if profile.json_arguments):
        if function and isinstance(text := function.get("arguments", ""), str):
            made = ToolCall("", "", text)
            is_object = text and made.parsed is not None
            function["arguments"] = text if is_object else json.encode(made.as_object).decode()
    if message["role"] == "developer" and not profile.developer_role:
        message["role"] = "system"
    if form := _ID_FORMS.get(profile.call_ids):
        for holder, name in ((message, "tool_call_id"), *((call, "id") for call in calls)):
            if holder.get(name) is not None:
                holder[name] = fit_id(holder[name], form)
    if profile.reasoning_back == "never" or (
        profile.reasoning_back != "as-sent" and not profile.unsigned_call
    ):
        for call in calls:
            call.pop("extra_content", None)
    # Of calls made together, only the first is signed.
    if calls and not any(profile.unsigned_call.keys() & call.keys() for call in calls):
        calls[0] |= profile.unsigned_call
    if profile.reasoning_back != "as-sent":
        is_required = message["role"] == "assistant" and (has_tools or bool(calls))
        _fit_reasoning(message, profile.reasoning_back, is_required=is_required)


def _fit_reasoning(message: Object, wanted: str, *, is_required: bool) -> None:
    text, other_text, details = (message.pop(name, None) for name in REASONING_FIELDS)
    text = text or other_text
    if wanted == "reasoning_details":
        message |= {wanted: details} if details else {"reasoning": text} if text else {}
    elif wanted != "never" and text:
        message[wanted] = text
    elif wanted == "reasoning_content" and is_required:
        # Those that use this name want it on every assistant's turn beside tools, whoever made the turn.
        message[wanted] = " "
