import threading

import pytest

from tests.support.providers.provider import DONE, chunk, stream, text, turn


class Meter:
    """Plays a provider that writes until its cap stops it, and keeps its own count of what it is owed."""

    def __init__(self):
        self.owed, self.calls, self.release = [], [], threading.Event()
        self.release.set()

    def __call__(self, exchange):
        request = exchange.received.json
        self.calls.append(request)
        self.release.wait(30)
        usage = {"prompt_tokens": 10, "completion_tokens": request["max_tokens"] * request.get("n", 1)}
        # In billionths of a dollar, at the price of the model `chat`.
        self.owed.append(usage["prompt_tokens"] * 2000 + usage["completion_tokens"] * 10_000)
        if not request.get("stream"):
            return turn("On and on", finish="length", usage=usage)(exchange)
        return stream(text("On and on"), chunk(finish="length"), chunk(choices=[], usage=usage), DONE)(
            exchange
        )


@pytest.fixture
def meter(provider):
    provider.otherwise = meter = Meter()
    yield meter
    meter.release.set()
