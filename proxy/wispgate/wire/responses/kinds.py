"""Text, a refusal and reasoning each stream as one part of one item, under names of their own."""

from typing import Any

from msgspec import Struct

from wispgate.core.messages import Block


class Kind(Struct, frozen=True, kw_only=True):
    id_prefix: str = "msg"
    item: Block
    parts: str = "content"
    """The item's field that lists them."""
    part: Block
    field: str = "text"
    """The part's field that holds the text."""
    events: str
    part_events: str = "response.content_part"
    in_events: dict[str, Any]


TEXT = Kind(
    item={"type": "message", "role": "assistant"},
    part={"type": "output_text", "text": "", "annotations": []},
    events="response.output_text",
    in_events={"content_index": 0, "logprobs": []},
)
REFUSAL = Kind(
    item=TEXT.item,
    part={"type": "refusal", "refusal": ""},
    field="refusal",
    events="response.refusal",
    in_events={"content_index": 0},
)
THOUGHT = Kind(
    id_prefix="rs",
    item={"type": "reasoning"},
    parts="summary",
    part={"type": "summary_text", "text": ""},
    events="response.reasoning_summary_text",
    part_events="response.reasoning_summary_part",
    in_events={"summary_index": 0},
)
