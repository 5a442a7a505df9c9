"""A fake OpenAI-compatible provider. It plays scripted answers, and refuses what the real one refuses."""

import itertools
import json

from tests.support.providers import chat_rules, vendor_rules
from tests.support.providers.scripted import Scripted, stream, words
from tests.support.seen import in_chat

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
DONE = b"data: [DONE]\n\n"

_ids = itertools.count(1)


def event(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


def chunk(delta=None, finish=None, **fields):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "real"}
    return event({**head, "choices": [choice], **fields})


OPENING = chunk({"role": "assistant", "content": ""})


def text(content):
    return chunk({"content": content})


def call(name, arguments=None, **fields):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    function = {"name": name, "arguments": arguments}
    return {"id": f"provider_{next(_ids)}", "type": "function", "function": function, **fields}


def signed_by_gemini(call):
    return call | {"extra_content": {"google": {"thought_signature": vendor_rules.gemini_signature(call)}}}


def turn(content="", *calls, thought="", field="reasoning_content", finish=None, usage=USAGE):
    """A well-behaved answer, streamed or whole as the request asks. The thought comes in `field`."""
    finish = finish or ("tool_calls" if calls else "stop")

    def play(exchange):
        if not exchange.received.json.get("stream"):
            message = {"role": "assistant", "content": content or None}
            message |= {field: thought} if thought else {}
            message |= {"tool_calls": list(calls)} if calls else {}
            return whole(message, finish, usage)(exchange)
        pieces = [OPENING]
        pieces += [*(chunk({field: word}) for word in words(thought)), *map(text, words(content))]
        for index, each in enumerate(calls):
            name, arguments = each["function"].values()
            opening = {**each, "index": index, "function": {"name": name, "arguments": ""}}
            rest = [
                {"index": index, "function": {"arguments": part}} for part in (arguments[:3], arguments[3:])
            ]
            pieces += [chunk({"tool_calls": [piece]}) for piece in (opening, *rest)]
        return stream(*pieces, chunk(finish=finish), chunk(choices=[], usage=usage), DONE)(exchange)

    return play


def whole(message, finish="stop", usage=USAGE):
    choice = {"index": 0, "message": message, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "real"}
    return lambda exchange: exchange.reply({**head, "choices": [choice], "usage": usage})


def calls(name, arguments=None):
    return turn("", call(name, arguments))


def error(status, message="It broke.", headers=None, **fields):
    return lambda exchange: exchange.reply({"error": {"message": message, **fields}}, status, headers)


def breaks(content="", thought=""):
    """A stream that opens, gets this far, and ends in an error event."""
    pieces = [*(chunk({"reasoning_content": word}) for word in words(thought)), *map(text, words(content))]
    failure = event({"error": {"message": "It broke.", "type": "server_error"}})
    return stream(OPENING, *pieces, failure)


class Provider(Scripted):
    api = "chat"
    turn, error, breaks = map(staticmethod, (turn, error, breaks))

    @property
    def seen(self):
        return in_chat(self.last)

    def results(self):
        """The tool results in the latest request."""
        return [message["content"] for message in self.last["messages"] if message["role"] == "tool"]

    def check(self, received):
        chat_rules.check(received, self.allowed)
