"""A fake provider of Anthropic's Messages API."""

import json

from tests.support.providers import claude_rules, messages_rules
from tests.support.providers.prompt_cache import PromptCache
from tests.support.providers.scripted import Scripted, named_event, signature, stream, words
from tests.support.seen import in_messages

USAGE = {
    "input_tokens": 10,
    "output_tokens": 5,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
}

_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_HEAD = {"id": "msg_01", "type": "message", "role": "assistant", "model": "real", "stop_sequence": None}


def thinking(thought):
    return {"type": "thinking", "thinking": thought, "signature": signature("anthropic", thought)}


def tool_use(call):
    name, arguments = call["function"].values()
    return {"type": "tool_use", "id": f"toolu_{call['id']}", "name": name, "input": json.loads(arguments)}


def turn(content="", *calls, thought="", before=(), finish=None, usage=USAGE):
    """A well-behaved answer, streamed or whole as the request asks. `before` are blocks ahead of the text."""
    stop = _STOPS[finish or ("tool_calls" if calls else "stop")]

    def play(exchange):
        request = exchange.received.json
        blocks = claude_rules.bound([*_opening(content, thought, before), *map(tool_use, calls)], request)
        counted = usage(exchange) if callable(usage) else usage
        thoughts = [block for block in blocks if block["type"].endswith("thinking")]
        exchange.server.owner.signed |= {tool_use(each)["id"]: thoughts for each in calls}
        if not exchange.received.json.get("stream"):
            return exchange.reply(_HEAD | {"content": blocks, "stop_reason": stop, "usage": counted})
        ending = {"stop_reason": stop, "stop_sequence": None}
        events = [
            *_events(blocks, counted),
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": counted["output_tokens"]}},
            {"type": "message_stop"},
        ]
        return stream(*map(named_event, events))(exchange)

    return play


def by_cache(exchange):
    """As a turn's `usage`, counts the request's tokens as Anthropic's prompt cache would."""
    return exchange.server.owner.cache.count(exchange.received.json) | {"output_tokens": 5}


def error(status, message="It broke.", headers=None):
    return lambda exchange: exchange.reply(_error(status, message), status, headers)


def breaks(content="", thought=""):
    """A stream that opens, gets this far, and ends in an error event."""
    events = [*_events(_opening(content, thought), USAGE)][:-1]
    return stream(*map(named_event, [*events, _error(529, "It broke.")]))


def _error(status, message):
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


def _opening(content, thought, before=()):
    return [
        *[thinking(thought)] * bool(thought),
        *before,
        *[{"type": "text", "text": content}] * bool(content),
    ]


def _events(blocks, usage):
    message = _HEAD | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    for index, block in enumerate(blocks):
        emptied, deltas = _taken_apart(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}


def _taken_apart(block):
    match block:
        case {"text": text}:
            return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(text)]
        case {"thinking": thought, "signature": signed}:
            deltas = [{"type": "thinking_delta", "thinking": word} for word in words(thought)]
            return {"thinking": "", "signature": ""}, [
                *deltas,
                {"type": "signature_delta", "signature": signed},
            ]
        case {"input": arguments}:
            # A call without arguments gets one empty piece, and never its braces.
            text = json.dumps(arguments)
            pieces = ["", text[:3], text[3:]] if arguments else [""]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return {}, []


class MessagesProvider(Scripted):
    api = "messages"
    turn, error, breaks = map(staticmethod, (turn, error, breaks))

    def reset(self):
        super().reset()
        self.cache = PromptCache()

    @property
    def seen(self):
        return in_messages(self.last)

    def check(self, received):
        messages_rules.check(received, self.allowed, self.signed)
