"""Finds the hosted tools that a run's history declares, which the request itself may not show."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from wispgate.core.messages import Message, Prompt
from wispgate.wire.responses import tools


def with_those_in_history(prompt: Prompt) -> Prompt:
    """Adds them to `hosted_tools`, so that the caller's grant and budget apply to them at each call."""
    found = dict.fromkeys((*prompt.hosted_tools, *_declared_in(prompt.messages or ())))
    return replace(prompt, hosted_tools=tuple(found))


def _declared_in(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        if message.api == "responses":
            items = [message.opaque, *message.blocks]
            if message.origin == "model":
                # No other item of a provider's declares tools, and one may use the field for anything.
                items = [item for item in items if item.get("type") == "tool_search_output"]
            yield from (tool.type for tool in tools.declared_in({"input": items}) if tool.is_hosted)
        elif message.api == "messages":
            for block in (*message.blocks, *(message.content if isinstance(message.content, list) else ())):
                match block:
                    case {"type": "tool_addition", "tool": {"type": "tool_reference"}}:
                        pass
                    case {"type": "tool_addition"}:
                        yield "tool_addition"
