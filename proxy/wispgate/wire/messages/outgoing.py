"""The last changes to a request for a Messages provider."""

from collections.abc import Iterator
from typing import Any

from wispgate.core.errors import bad_request
from wispgate.core.messages import Prompt
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Losses, field_at
from wispgate.wire.messages.thinking import fit_thinking


def finish(fields: Object, prompt: Prompt, target: Target, losses: Losses) -> None:
    fields.setdefault("max_tokens", target.cap)
    fit_thinking(fields, prompt, target, losses)
    is_forced = field_at(fields, "tool_choice.type") in ("any", "tool")
    if is_forced and prompt.api != "messages" and field_at(fields, "thinking.type") == "enabled":
        message = (
            f"The provider of {prompt.model!r} can't be made to call a tool while it thinks. "
            "Set `tool_choice` to `auto`, or ask for no reasoning."
        )
        raise bad_request(message, "tool_choice")


def tool_namers(fields: Object) -> Iterator[Any]:
    yield from (*fields["tools"], fields.get("tool_choice"))
    for turn in fields["messages"]:
        yield from (block for block in turn["content"] if block["type"] == "tool_use")
