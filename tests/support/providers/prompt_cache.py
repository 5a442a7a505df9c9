"""Anthropic's prompt cache, as its guide describes it, at four bytes a token.

The prompt is the tools, then the system prompt, then the messages. An entry is written only at a block
marked with `cache_control`, and only if the prompt is long enough by then. A mark finds an entry for the very
same prefix, at its own block or up to 20 before it. A change of `tool_choice` or `thinking`
loses the messages.
"""

import hashlib
import json

_LOOKBACK = 20
_LEAST_TOKENS = 1024


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def unmarked(value):
    """A copy without any `cache_control`."""
    if isinstance(value, dict):
        return {name: unmarked(inner) for name, inner in value.items() if name != "cache_control"}
    return [unmarked(each) for each in value] if isinstance(value, list | tuple) else value


class PromptCache:
    def __init__(self):
        self._entries = set()
        self.counts = []

    def count(self, request):
        """Reads and writes the cache, and gives the input's part of `usage`."""
        settings = [request.get("tool_choice"), request.get("thinking"), request.get("output_config")]
        blocks = [("tools", each) for each in request.get("tools", ())]
        blocks += [("system", each) for each in blocks_of(request.get("system"))]
        for place, message in enumerate(request["messages"]):
            blocks += [([place, message["role"], settings], each) for each in blocks_of(message["content"])]

        prefix, size, prefixes, marks = hashlib.sha256(request["model"].encode()), 0, [], []
        for place, (where, block) in enumerate(blocks):
            prefix.update(json.dumps([where, unmarked(block)]).encode())
            size += len(json.dumps(unmarked(block)))
            prefixes.append((prefix.hexdigest(), size // 4))
            marks += [place] * ("cache_control" in block)
        marks += [len(blocks) - 1] * ("cache_control" in request)

        within_reach = (each for mark in marks for each in prefixes[max(0, mark + 1 - _LOOKBACK) : mark + 1])
        read = max((tokens for name, tokens in within_reach if name in self._entries), default=0)
        stored = [prefixes[mark] for mark in marks if prefixes[mark][1] >= _LEAST_TOKENS]
        self._entries.update(name for name, _ in stored)
        written = max(0, max((tokens for _, tokens in stored), default=0) - read)
        self.counts.append(
            {
                "input_tokens": size // 4 - read - written,
                "cache_creation_input_tokens": written,
                "cache_read_input_tokens": read,
            }
        )
        return self.counts[-1]
