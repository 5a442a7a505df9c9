"""A provider that keeps its own bill, at $2 and $10 a million tokens, in any API.

It bills its hidden reasoning as soon as it has the request, and an unstreamed answer in full. It bills a
stream's text until it notices that the connection has closed.
"""

import re
import select
import threading
import time
from dataclasses import dataclass, field

THOUGHT_TOKENS = 3000
WORDS = 40


@dataclass
class Call:
    input: int
    output: int = 0
    was_hung_up_on: bool = False
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def cost(self):
        return self.input * 2000 + self.output * 10_000


def tokens_in(text):
    """Up to six letters make a token. Each byte of a number, or of another script, is one."""
    return len(re.findall(rb" ?[a-zA-Z]{1,6}|[0-9\x80-\xff]", text.encode()))


class Biller:
    """A model whose name has `thinker` in it reasons. A prompt may name a mishap, such as `<slow>`."""

    def __init__(self):
        self.calls = []
        self.pause = lambda exchange: select.select([exchange.connection], [], [], 0.3)
        """Comes after a stream's first word, or before an unstreamed answer."""

    @property
    def bill(self):
        """In billionths of a dollar."""
        return sum(call.cost for call in self.calls)

    def __call__(self, exchange):
        request = exchange.received.json
        prompt = re.search(r"\[\[(.*)\]\]", str(request), re.DOTALL)[1]
        self.calls.append(call := Call(tokens_in(prompt)))
        try:
            self._answer(exchange, request, prompt, call)
        finally:
            call.ended.set()

    def _answer(self, exchange, request, prompt, call):
        upstream = exchange.server.owner
        if "<500>" in prompt:
            call.input = 0
            return upstream.error(500)(exchange)
        cap = request.get("max_tokens") or request.get("max_output_tokens") or 10**6
        words = min(WORDS, cap)
        thought = min(THOUGHT_TOKENS, cap - words) if "thinker" in request["model"] else 0
        call.output = thought + (0 if request.get("stream") else words)
        if "<504>" in prompt:
            return exchange.reply(b"<h1>504 Gateway Time-out</h1>", 504, {"content-type": "text/html"})
        if "<slow>" in prompt:
            time.sleep(0.7)
        counts = _usage(upstream.api, call.input, thought + words)
        is_counted = "<no count>" not in prompt or upstream.api == "messages"  # That API always counts.
        turn = upstream.turn(" tick" * words, usage=counts if is_counted else None)
        if request.get("stream"):
            return self._stream(exchange, turn, call, is_cut="<cut>" in prompt)
        self.pause(exchange)
        if "<cut>" in prompt:
            exchange.open_stream()
            return exchange.cut()
        return turn(exchange)

    def _stream(self, exchange, turn, call, *, is_cut):
        write, before = exchange.write, call.output

        def metered(piece):
            if not re.search(rb'"(content|text|delta)": " tick"', piece):
                return write(piece)
            if call.output == before + 1:
                exchange.cut() if is_cut else self.pause(exchange)
                call.was_hung_up_on = bool(select.select([exchange.connection], [], [], 0)[0])
                if call.was_hung_up_on:
                    call.output += 1  # It had written another word by the time that it noticed.
                    raise ConnectionError
            call.output += 1
            return write(piece)

        exchange.write = metered
        try:
            turn(exchange)
        finally:
            del exchange.write


def _usage(api, prompt, output):
    if api == "chat":
        return {"prompt_tokens": prompt, "completion_tokens": output}
    return {"input_tokens": prompt, "output_tokens": output}
