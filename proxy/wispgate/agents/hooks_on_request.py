"""Shows `before_request` hooks a model call as a plain request, and takes their changes back."""

from typing import Any

from msgspec.structs import replace

from wispgate.agents.hooks import Hooks
from wispgate.core.hook import HookContext
from wispgate.core.ids import digest
from wispgate.core.messages import Message, Prompt
from wispgate.wire.chat import conversation
from wispgate.wire.fields import plain

# The gateway has acted on these already.
_FIXED = ("model", "stream", "tools", "n")


async def through_hooks(hooks: Hooks, prompt: Prompt, context: HookContext) -> Prompt:
    if not hooks.has(context.agent, "before_request"):
        return prompt
    messages = prompt.messages or []
    written = list(map(conversation.encode_message, messages))
    unchanged = dict(zip(map(digest, written), messages, strict=True))
    shown = prompt.fields | {"model": prompt.model, "messages": written}

    def taken_back(request: dict[str, Any]) -> Prompt:
        fields = plain(request)
        for name in _FIXED:
            if fields.get(name) != shown.get(name):
                raise ValueError(f"it changed `{name}`, which no hook can")
        given = [unchanged.get(digest(each)) or _changed(each, prompt) for each in fields.pop("messages")]
        return replace(prompt, fields=fields, messages=given)

    return taken_back(await hooks.apply("before_request", plain(shown), context, taken_back))


def _changed(fields: dict[str, Any], prompt: Prompt) -> Message:
    """Its parts are in the client's API. An assistant's turn loses any signed reasoning."""
    [message] = conversation.take({"messages": [fields]})
    has_parts = isinstance(message.content, list) or message.opaque
    return replace(message, api=prompt.api) if has_parts and prompt.api != "embeddings" else message
