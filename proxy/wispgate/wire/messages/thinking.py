"""Fits a Messages request's thinking to what its model takes."""

import re

from msgspec import Raw

from wispgate.core.errors import bad_request
from wispgate.core.messages import THINKING_BLOCKS, Prompt
from wispgate.wire.codec import Object, Target
from wispgate.wire.effort import THINKING_OFF
from wispgate.wire.fields import Losses, field_at, plain, set_field
from wispgate.wire.messages.options import LEAST_BUDGET, budget_within, effort_for_budget

_HAS_THOUGHTS = re.compile(rb'"type"\s*:\s*"(redacted_)?thinking"')


def fit_thinking(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    if (thinking := field_at(fields, "thinking")) is not None:
        if not isinstance(thinking, dict):
            raise bad_request("`thinking` must be an object.", "thinking")
        set_field(fields, "thinking", _of_accepted_type(thinking, fields, target, losses))
    _fit_budget(fields, prompt, target, losses)

    kind = field_at(fields, "thinking.type")
    if target.profile.reasoning_back == "never" or (target.profile.binds_thinking and kind in THINKING_OFF):
        _remove_thoughts(fields)
    elif target.profile.binds_thinking and (target.cache_key or _replays_thoughts(fields)):
        # A run asks from its first round on, since a change to `thinking` can cost it the cache.
        binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        if kind in (None, "adaptive"):
            fields["thinking"] = binding | (field_at(fields, "thinking") or {})


def _of_accepted_type(thinking: Object, fields: Object, target: Target, losses: Losses) -> Object | None:
    accepted = target.profile.thinking_types
    if accepted is None:
        return thinking
    kind, effort = thinking.get("type"), field_at(fields, "output_config.effort")
    if kind in THINKING_OFF:
        if effort in ("xhigh", "max") and target.profile.reasons_by_default:
            set_field(fields, "output_config.effort", "high")  # The most that goes with thinking off.
        if off := next((each for each in (kind, *THINKING_OFF) if each in accepted), None):
            return thinking if off == kind else {"type": off}
        losses.hint("thinking")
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


def _fit_budget(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    """A budget must be below the output cap. A client that chose both is left to its choice."""
    is_clients = prompt.api == "messages" and not target.is_capped and target.cap == prompt.max_output
    match field_at(fields, "thinking"):
        case thinking if is_clients and thinking == field_at(prompt.fields, "thinking"):
            pass
        case {"budget_tokens": int()} if target.cap <= LEAST_BUDGET or _is_in_a_turn_without_thinking(fields):
            del fields["thinking"]
            losses.hint("thinking")
        case {"budget_tokens": int(budget), **rest} if budget >= target.cap:
            fields["thinking"] = rest | {"budget_tokens": budget_within(target.cap)}


def _is_in_a_turn_without_thinking(fields: Object) -> bool:
    """With a budget, a turn of tool calls must begin with thinking. One that another model began doesn't."""
    first = None
    for turn in plain(fields["messages"]):
        kinds = [block["type"] for block in turn["content"]] if isinstance(turn["content"], list) else []
        if turn["role"] == "assistant":
            first = first or next(iter(kinds), "text")
        elif "tool_result" not in kinds:
            first = None
    return first is not None and first not in THINKING_BLOCKS


def _replays_thoughts(fields: Object) -> bool:
    if isinstance(turns := fields["messages"], Raw):
        return bool(_HAS_THOUGHTS.search(turns))
    blocks = (block for turn in turns if isinstance(turn["content"], list) for block in turn["content"])
    return any(block["type"] in THINKING_BLOCKS for block in blocks)


def _remove_thoughts(fields: Object) -> None:
    if not _replays_thoughts(fields):
        return
    turns = plain(fields["messages"])
    for turn in turns:
        if isinstance(turn["content"], list):
            turn["content"] = [block for block in turn["content"] if block["type"] not in THINKING_BLOCKS]
    fields["messages"] = [turn for turn in turns if turn["content"]]
    if field_at(fields, "thinking.type") == "enabled" and _is_in_a_turn_without_thinking(fields):
        del fields["thinking"]
