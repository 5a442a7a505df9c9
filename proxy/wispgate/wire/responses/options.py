"""A request's other fields, between this API's names and the common ones."""

from wispgate.core.messages import Message
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Fields, Losses, present
from wispgate.wire.responses import tools

_SAME = ("model", "stream", "temperature", "top_p", "user")
# Chat has these too, but only OpenAI knows them.
_OPENAIS = (
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
)
_FUNCTION = ("name", "description", "parameters", "strict")


def to_common(fields: Fields, losses: Losses) -> tuple[Object, list[Message]]:
    text, reasoning = fields.inner("text"), fields.inner("reasoning")
    functions = _common_tools(fields, losses)
    common = fields.some(*_SAME) | present(
        max_tokens=fields.take("max_output_tokens"),
        reasoning_effort=reasoning.take("effort"),
        response_format=_common_format(text.inner("format")),
        tools=functions or None,
    )
    common |= fields.some("parallel_tool_calls") | present(tool_choice=_common_choice(fields, losses))
    instructions = fields.take("instructions")
    # What reasoning there is comes without being asked for.
    reasoning.some("summary", "generate_summary")
    fields.some("stream_options")
    fields.ignore(truncation="disabled", include=["reasoning.encrypted_content"], top_logprobs=0)
    for left in (fields, text, reasoning):
        losses.leave(left, hints=(*_OPENAIS, "verbosity", "context", "client_metadata"))
    return common, [Message("system", instructions)] if instructions else []


def from_common(fields: Fields, target: Target, losses: Losses) -> Object:
    caps, effort = fields.some("max_tokens", "max_completion_tokens"), fields.take("reasoning_effort")
    text = fields.some("verbosity") | present(format=_own_format(fields.inner("response_format")))
    summary = "auto" if target.shows_reasoning and effort != "none" else None
    fields.some("stream_options")
    fields.ignore(top_logprobs=0)
    if fields.take("store"):
        losses.hint("store")  # In chat it only keeps a log, and this API is never asked to store.
    return fields.some(*_SAME, *_OPENAIS, "parallel_tool_calls", "moderation") | present(
        max_output_tokens=min(caps.values(), default=None),
        reasoning=effort and present(effort=effort, summary=summary),
        text=text or None,
        tools=[tool for each in fields.each("tools") if (tool := _own_tool(each, losses))] or None,
        tool_choice=_own_choice(fields, losses),
    )


def _common_tools(fields: Fields, losses: Losses) -> list[Object]:
    declared = tools.declared_in(fields.some("tools", "input"))
    if clash := tools.name_clash(declared):
        raise clash
    optional = tools.offered_unasked(fields.rest)
    for tool in declared:
        if not tool.function:
            (losses.hint if tool.type in optional else losses.add)(f"tools.type={tool.type}")
    return [_common_tool(Fields(tool.function, "tools"), losses) for tool in tools.by_name(declared).values()]


def _common_tool(tool: Fields, losses: Losses) -> Object:
    tool.ignore(strict=False, allowed_callers=["direct"])
    function = tool.some(*_FUNCTION)
    losses.leave(tool, hints=("defer_loading", "output_schema", "async"))
    return {"type": "function", "function": function}


def _own_tool(tool: Fields, losses: Losses) -> Object | None:
    if not losses.keeps_tool(tool, "function", default="function"):
        return None
    function = tool.inner("function")
    # Here, unlike in chat, a schema is strict unless it says otherwise.
    own = {"type": "function", "strict": False, "parameters": None} | function.some(*_FUNCTION)
    losses.leave(function)
    losses.leave(tool, hints=("cache_control",))
    return own


def _common_choice(fields: Fields, losses: Losses) -> str | Object | None:
    match choice := fields.take("tool_choice"):
        case str() | None:
            return choice
        case {"type": "allowed_tools", "mode": mode, "tools": list(allowed)}:
            named = list(map(_common_reference, allowed))
            if all(named):
                return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}
        case _ if reference := _common_reference(choice):
            return reference
    losses.add("tool_choice")
    return None


def _common_reference(tool: object) -> Object | None:
    """Converts the way that `tool_choice` names a tool."""
    match tool:
        case {"type": "function" | "custom", "name": str(name), "namespace": str(namespace)}:
            name = tools.function_name(name, namespace)
        case {"type": "function" | "custom", "name": name} | {"type": "apply_patch" | "shell" as name}:
            pass
        case _:
            return None
    return {"type": "function", "function": {"name": name}}


def _own_choice(fields: Fields, losses: Losses) -> str | Object | None:
    match choice := fields.take("tool_choice"):
        case str() | None:
            return choice
        case {"allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            named = list(map(_own_reference, allowed))
            if all(named):
                return {"type": "allowed_tools", "mode": mode, "tools": named}
        case _ if reference := _own_reference(choice):
            return reference
    losses.add("tool_choice")
    return None


def _own_reference(tool: object) -> Object | None:
    match tool:
        case {"function": {"name": name}}:
            return {"type": "function", "name": name}
    return None


def _common_format(wanted: Fields) -> Object | None:
    kind = wanted.take("type", default="text")
    return None if kind == "text" else {"type": kind} | ({"json_schema": wanted.rest} if wanted.rest else {})


def _own_format(wanted: Fields) -> Object | None:
    named = wanted.inner("json_schema").rest
    return wanted.rest | ({"strict": False} | named if named else {}) or None
