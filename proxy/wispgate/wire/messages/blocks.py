"""Holds what both directions share: a turn's blocks, and the fields that are like chat's."""

from wispgate.core.messages import Block, ToolCall
from wispgate.wire.history import fit_call_id

SAME_AS_CHAT = ("model", "stream", "max_tokens", "temperature", "top_p")
COMMON_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
CALL_PLACEHOLDER: Block = {"type": "tool_use"}
"""Keeps a call's place among a turn's blocks."""


def blocks_to_keep(blocks: list[Block]) -> tuple[Block, ...]:
    """Return a turn's blocks, or none if its text and calls say all that they do."""
    is_plain = all(block is CALL_PLACEHOLDER or block.keys() == {"type", "text"} for block in blocks)
    return () if is_plain else tuple(blocks)


def encode_call(call: ToolCall) -> Block:
    fields = {"id": fit_call_id(call.id), "name": call.name, "input": call.as_object}
    return call.opaque | CALL_PLACEHOLDER | fields
