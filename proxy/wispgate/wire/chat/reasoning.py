"""Finds reasoning wherever a chat provider puts it, and gives it one field."""

import re
from typing import Any

import msgspec

from wispgate.core.messages import Block, extract_text
from wispgate.wire import json
from wispgate.wire.chat.conversation import REASONING_FIELDS


class TagSplitter:
    """Separates text from the reasoning between two tags, however the stream is split."""

    def __init__(self, tag: str, *, is_open: bool) -> None:
        self._tags = (f"<{tag}>", f"</{tag}>")
        self._pattern = re.compile(f"({'|'.join(map(re.escape, self._tags))})")
        self._inside = self._has_reasoning = is_open
        self._held = ""
        self._has_text = False

    def split(self, piece: str, *, is_last: bool = False) -> tuple[str, str]:
        """Return the piece's text and its reasoning. Only what may be the start of a tag is held back."""
        *parts, tail = self._pattern.split(self._held + piece)
        start = tail.rfind("<")
        may_be_tag = not is_last and start >= 0 and any(tag.startswith(tail[start:]) for tag in self._tags)
        tail, self._held = (tail[:start], tail[start:]) if may_be_tag else (tail, "")
        text: list[str] = []
        reasoning: list[str] = []
        for position, part in enumerate([*parts, tail]):
            if position % 2:
                self._inside = part == self._tags[0]
                self._has_reasoning = True
            elif self._inside:
                reasoning.append(part)
            else:
                # Models leave a blank line after their reasoning.
                text.append(part.lstrip() if self._has_reasoning and not self._has_text else part)
                self._has_text |= bool(part.strip())
        return "".join(text), "".join(reasoning)


def normalize(output: dict[str, Any], tags: TagSplitter | None, *, is_last: bool) -> None:
    """Move a delta's or message's reasoning out of its content, and into one field."""
    content = output.get("content")
    found = ""
    if isinstance(content, list) and (thoughts := [part for part in content if is_thinking(part)]):
        found = "".join(extract_text(part.get("thinking")) for part in thoughts)
        content = output["content"] = extract_text(content)
    if tags:
        text, tagged = tags.split(extract_text(content), is_last=is_last)
        found += tagged
        if text or content:
            output["content"] = text
    if found or output.get("reasoning_content"):
        given = (output.get("reasoning_content"), output.pop("reasoning", None))
        earlier = next((text for text in given if text and isinstance(text, str)), "")
        output["reasoning_content"] = earlier + found


def is_thinking(part: Any) -> bool:
    is_typed = isinstance(part, dict) and part.get("type") == "thinking"
    return is_typed and isinstance(part.get("thinking"), str | list)


def remove_reasoning(body: bytes) -> bytes:
    """Return a chunk or a completion without its reasoning."""
    fields = msgspec.json.decode(body)
    for choice in fields["choices"]:
        # They would spell out any reasoning that came between tags.
        if choice.get("logprobs"):
            choice["logprobs"] = None
        for output in filter(None, (choice.get("delta"), choice.get("message"))):
            for name in REASONING_FIELDS:
                output.pop(name, None)
    return json.encode(fields)


class DetailsAssembler:
    """Assembles OpenRouter's `reasoning_details` from their pieces."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []

    def add(self, pieces: list[Any]) -> None:
        for piece in (value for value in pieces if isinstance(value, dict)):
            last = self.blocks[-1] if self.blocks else {}
            name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(piece.get("type")))
            is_same = all(last.get(mark) == piece.get(mark) for mark in ("type", "index"))
            if name and is_same and not last.get("signature"):
                text = f"{last.get(name) or ''}{piece.get(name) or ''}"
                last |= {key: value for key, value in piece.items() if value} | {name: text}
            else:
                self.blocks.append(dict(piece))
