"""A request's other fields, between this API's names and the common ones."""

from wispgate.core.ids import digest
from wispgate.core.messages import Message
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Fields, Losses, only_clears, present

_SAME = ("model", "stream", "max_tokens", "temperature", "top_p")
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_OWN_CHOICES = {common: own for own, common in _CHOICES.items()}
# Each effort's share of the output cap, for a model that takes a budget.
_SHARES = {"minimal": 0.0, "low": 0.2, "medium": 0.5}
_LARGEST_SHARE = 0.8
LEAST_BUDGET = 1024


def to_common(fields: Fields, losses: Losses) -> tuple[Object, list[Message]]:
    common = fields.some(*_SAME)
    output, metadata = fields.inner("output_config"), fields.inner("metadata")
    common |= present(
        stop=fields.take("stop_sequences") or None,
        user=_short(metadata.take("user_id", str)),
        tools=[tool for each in fields.each("tools") if (tool := _common_tool(each, losses))] or None,
        reasoning_effort=_effort(fields.inner("thinking"), output.take("effort"), losses),
    )
    if schema := output.inner("format").take("schema") or fields.inner("output_format").take("schema"):
        wanted = {"name": "response", "schema": schema}
        common["response_format"] = {"type": "json_schema", "json_schema": wanted}
    choice = fields.inner("tool_choice")
    if kind := choice.take("type"):
        common["tool_choice"] = _CHOICES.get(kind) or {
            "type": "function",
            "function": {"name": choice.need("name", str)},
        }
        common |= {"parallel_tool_calls": False} if choice.take("disable_parallel_tool_use") else {}
    system = fields.take("system")
    if only_clears(fields.rest.get("context_management")):
        losses.hint("context_management")
        fields.take("context_management")
    for left in (fields, output, metadata):
        losses.leave(left, hints=("cache_control", "service_tier", "diagnostics", "safeguards"))
    return common, [Message("system", system, api="messages")] if system else []


def from_common(fields: Fields, target: Target, losses: Losses) -> Object:
    caps = fields.some("max_tokens", "max_completion_tokens")
    # LiteLLM lets a chat request carry Anthropic's own fields.
    own = fields.some(*_SAME, "top_k", "thinking", "cache_control")
    stop = fields.take("stop", str | list)
    user = fields.take("safety_identifier", default=fields.take("user"))
    fields.some("stream_options")
    fields.ignore(service_tier="auto", response_format={"type": "text"})
    own |= present(
        max_tokens=min(caps.values(), default=None),
        stop_sequences=[stop] if isinstance(stop, str) else stop,
        metadata=user and {"user_id": user},
        tools=[tool for each in fields.each("tools") if (tool := _own_tool(each, losses))] or None,
        tool_choice=_own_choice(fields, losses),
    )
    output = fields.take("output_config", dict, {}) | _own_format(fields.inner("response_format"), losses)
    effort = fields.take("reasoning_effort", str)
    if effort == "none" and target.profile.reasons_by_default:
        own.setdefault("thinking", {"type": "disabled"})
    elif effort and effort != "none" and "thinking" not in own:
        if "adaptive" not in (target.profile.thinking_types or ["adaptive"]):
            own["thinking"] = {"type": "enabled", "budget_tokens": budget_within(target.cap, effort)}
        else:
            own["thinking"] = {
                "type": "adaptive",
                **({"display": "summarized"} if target.shows_reasoning else {}),
            }
            output["effort"] = "low" if effort == "minimal" else effort
    return own | present(output_config=output or None)


def _short(user: str | None) -> str | None:
    """Claude Code's is longer than other providers allow."""
    return digest(user) if user and len(user) > 64 else user


def budget_within(cap: int, effort: str = "high") -> int:
    return max(LEAST_BUDGET, int(cap * _SHARES.get(effort, _LARGEST_SHARE)))


def effort_for_budget(budget: int) -> str:
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def _effort(thinking: Fields, effort: str | None, losses: Losses) -> str | None:
    kind, budget = thinking.take("type"), thinking.take("budget_tokens", int)
    losses.leave(thinking, hints=("display",))
    if kind == "enabled" and budget and not effort:
        return effort_for_budget(budget)
    if kind and not effort:
        losses.hint("thinking")  # The model decides, as it would anyway.
    return effort


def _common_tool(tool: Fields, losses: Losses) -> Object | None:
    if not losses.keeps_tool(tool, "custom", default="custom"):
        return None
    function = tool.some("name", "description", "strict") | present(parameters=tool.take("input_schema"))
    losses.leave(tool, hints=("cache_control", "eager_input_streaming", "defer_loading"))
    return {"type": "function", "function": function}


def _own_tool(tool: Fields, losses: Losses) -> Object | None:
    if not losses.keeps_tool(tool, "function", default="function"):
        return None
    function = tool.inner("function")
    function.ignore(strict=False, description="")
    schema = {"type": "object"} | function.take("parameters", dict, {})
    own = (
        function.some("name", "description", "strict") | {"input_schema": schema} | tool.some("cache_control")
    )
    losses.leave(function)
    losses.leave(tool)
    return own


def _own_choice(fields: Fields, losses: Losses) -> Object | None:
    is_serial = fields.take("parallel_tool_calls") is False
    match fields.take("tool_choice", default="auto" if is_serial else None):
        case None:
            return None
        case str(name) if name in _OWN_CHOICES:
            choice: Object = {"type": _OWN_CHOICES[name]}
        case {"function": {"name": str(name)}}:
            choice = {"type": "tool", "name": name}
        case _:
            losses.add("tool_choice")
            return None
    return choice | {"disable_parallel_tool_use": True} if is_serial and choice["type"] != "none" else choice


def _own_format(wanted: Fields, losses: Losses) -> Object:
    if (kind := wanted.take("type")) == "json_schema":
        named = wanted.inner("json_schema")
        schema = present(description=named.take("description")) | named.need("schema", dict)
        return {"format": {"type": "json_schema", "schema": schema}}
    if kind:
        losses.add(f"response_format.type={kind}")
    return {}
