"""Writes the gateway's errors in each API's shape. Chat and Responses share OpenAI's."""

import re
from typing import Any

from wispgate.core.errors import Problem
from wispgate.wire import json

CONTEXT_OVERFLOW = "context_length_exceeded"
"""The code, as in OpenAI's APIs, of a request that doesn't fit in the model's context window."""

_SHARED_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_TYPES = _SHARED_TYPES | {402: "insufficient_quota"}
_ANTHROPIC_TYPES = _SHARED_TYPES | {
    402: "billing_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}
_ANTHROPIC_OVERFLOW = re.compile("prompt is too long|input length and `max_tokens` exceed context limit")
_WINDOW = re.compile(
    r"(?:length is|length of|limit is|limit of|limit:|model with|must be <="
    r"|(?:length|size|allowed|maximum) \() ?([0-9]{1,9})\b"
)
_COUNT = re.compile(r"(?<![\w-])[0-9]{1,9}(?![\w-])")
_CAP = re.compile(
    r"\b([0-9]{1,9})(?: (?:output tokens|(?:tokens )?(?:in|for) the (?:completion|output)|`max_new_tokens`)"
    r"| > [0-9]+ - )"
)
_INPUT = re.compile(r"\b([0-9]{1,9}) (?:input|`inputs`) tokens")
# With less room than this beside the prompt, Claude Code doesn't try a lower cap.
_MIN_ROOM = 4000


def to_openai_error(problem: Problem) -> dict[str, Any]:
    default = "server_error" if problem.status >= 500 else "invalid_request_error"
    kind = _OPENAI_TYPES.get(problem.status, default)
    return {"error": {"message": problem.message, "type": kind, "param": problem.param, "code": problem.code}}


def to_anthropic_error(problem: Problem) -> dict[str, Any]:
    default = "api_error" if problem.status >= 500 else "invalid_request_error"
    kind = _ANTHROPIC_TYPES.get(problem.status, default)
    message = _reword_overflow(problem.message) if problem.code == CONTEXT_OVERFLOW else problem.message
    return {"type": "error", "error": {"type": kind, "message": message, "code": problem.code}}


def encode_error(problem: Problem) -> bytes:
    return json.encode(to_openai_error(problem))


def _reword_overflow(message: str) -> str:
    """Put a context overflow in Anthropic's words, on which Claude Code lowers its cap or compacts."""
    if _ANTHROPIC_OVERFLOW.match(message):
        return message
    window = min(map(int, _WINDOW.findall(message)), default=0)
    total = max(map(int, _COUNT.findall(message)), default=0)
    if window and (found := _CAP.search(message)):
        cap = int(found[1])
        prompt = int(given[1]) if (given := _INPUT.search(message)) else total - cap
        total = prompt + cap
        if prompt > 0 and total > window and prompt <= max(window - _MIN_ROOM, window // 2):
            return f"input length and `max_tokens` exceed context limit: {prompt} + {cap} > {window}"
    if 0 < window < total:
        return f"prompt is too long: {total} tokens > {window} maximum"
    return f"prompt is too long: {message}"
