"""Fits a Messages request's thinking to what its model takes."""

import re

from msgspec import Raw

from wispgate.core.errors import bad_request
from wispgate.core.messages import THINKING_BLOCKS, Prompt
from wispgate.wire.effort import THINKING_OFF
from wispgate.wire.fields import DroppedFields, JsonObject, get_field, parse_raw, set_field
from wispgate.wire.provider_api import Target

MIN_BUDGET = 1024
# Each effort's share of the output cap, for a model that takes a budget.
_BUDGET_SHARES = {"minimal": 0.0, "low": 0.2, "medium": 0.5}
_MAX_BUDGET_SHARE = 0.8
_HAS_THINKING = re.compile(rb'"type"\s*:\s*"(redacted_)?thinking"')


def fit_thinking(fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
    if (thinking := get_field(fields, "thinking")) is not None:
        if not isinstance(thinking, dict):
            raise bad_request("`thinking` must be an object.", "thinking")
        set_field(fields, "thinking", _to_accepted_type(thinking, fields, target, dropped))
    _fit_budget(fields, prompt, target, dropped)

    kind = get_field(fields, "thinking.type")
    if target.profile.reasoning_back == "never" or (target.profile.binds_thinking and kind in THINKING_OFF):
        _remove_thinking(fields)
    elif target.profile.binds_thinking and (target.cache_key or _replays_thinking(fields)):
        # A run asks from its first round on, since a change to `thinking` can cost it the cache.
        binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        if kind in (None, "adaptive"):
            fields["thinking"] = binding | (get_field(fields, "thinking") or {})


def budget_within(cap: int, effort: str = "high") -> int:
    """Return the thinking budget for an effort, as a share of the output cap."""
    return max(MIN_BUDGET, int(cap * _BUDGET_SHARES.get(effort, _MAX_BUDGET_SHARE)))


def effort_for_budget(budget: int) -> str:
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def _to_accepted_type(
    thinking: JsonObject, fields: JsonObject, target: Target, dropped: DroppedFields
) -> JsonObject | None:
    accepted = target.profile.thinking_types
    if accepted is None:
        return thinking
    kind = thinking.get("type")
    effort = get_field(fields, "output_config.effort")
    if kind in THINKING_OFF:
        if effort in ("xhigh", "max") and target.profile.reasons_by_default:
            set_field(fields, "output_config.effort", "high")  # The most that goes with thinking off.
        if off := next((option for option in (kind, *THINKING_OFF) if option in accepted), None):
            return thinking if off == kind else {"type": off}
        dropped.add_hint("thinking")
        set_field(fields, "output_config.effort", effort or "low")
        return None
    if kind == "enabled" and kind not in accepted and "adaptive" in accepted:
        budget = thinking.pop("budget_tokens", None)
        if not effort and isinstance(budget, int):
            set_field(fields, "output_config.effort", effort_for_budget(budget))
        # A budget's thinking is shown by default, and adaptive thinking may not be.
        return {"display": "summarized"} | thinking | {"type": "adaptive"}
    if kind == "adaptive" and kind not in accepted and "enabled" in accepted:
        return {"type": "enabled", "budget_tokens": budget_within(target.cap, str(effort or "medium"))}
    return thinking


def _fit_budget(fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
    """Bring the thinking budget below the output cap. A client that chose both is left to its choice."""
    client_chose_cap = prompt.api == "messages" and not target.is_capped and target.cap == prompt.max_output
    match get_field(fields, "thinking"):
        case thinking if client_chose_cap and thinking == get_field(prompt.fields, "thinking"):
            pass
        case {"budget_tokens": int()} if target.cap <= MIN_BUDGET or _is_in_a_turn_without_thinking(fields):
            del fields["thinking"]
            dropped.add_hint("thinking")
        case {"budget_tokens": int(budget), **rest} if budget >= target.cap:
            fields["thinking"] = rest | {"budget_tokens": budget_within(target.cap)}


def _is_in_a_turn_without_thinking(fields: JsonObject) -> bool:
    """True if the current turn of tool calls doesn't begin with thinking, as a budget requires.

    That happens when another model began the turn.
    """
    first = None
    for turn in parse_raw(fields["messages"]):
        kinds = [block["type"] for block in turn["content"]] if isinstance(turn["content"], list) else []
        if turn["role"] == "assistant":
            first = first or next(iter(kinds), "text")
        elif "tool_result" not in kinds:
            first = None
    return first is not None and first not in THINKING_BLOCKS


def _replays_thinking(fields: JsonObject) -> bool:
    if isinstance(turns := fields["messages"], Raw):
        return bool(_HAS_THINKING.search(turns))
    blocks = (block for turn in turns if isinstance(turn["content"], list) for block in turn["content"])
    return any(block["type"] in THINKING_BLOCKS for block in blocks)


def _remove_thinking(fields: JsonObject) -> None:
    if not _replays_thinking(fields):
        return
    turns = parse_raw(fields["messages"])
    for turn in turns:
        if isinstance(turn["content"], list):
            turn["content"] = [block for block in turn["content"] if block["type"] not in THINKING_BLOCKS]
    fields["messages"] = [turn for turn in turns if turn["content"]]
    if get_field(fields, "thinking.type") == "enabled" and _is_in_a_turn_without_thinking(fields):
        del fields["thinking"]
