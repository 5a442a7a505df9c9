"""However a provider's stream is split into reads, the client gets the same reply."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.providers.provider import DONE, USAGE, chunk, text
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Prompt
from wispgate.providers.output import ResponseFeed
from wispgate.wire import json as strict_json
from wispgate.wire.chat.provider_response import ChatReader
from wispgate.wire.provider_api import ReaderOptions
from wispgate.wire.sse import EventReader

PROMPT = Prompt(model="chat", stream=True, fields={}, wants_usage=True)


def read(pieces):
    """By the loop that reads a provider. Nothing here ever waits, so it needs no event loop."""
    pieces, reader, deltas = iter(pieces), ChatReader(ReaderOptions(PROMPT)), []

    async def next_piece():
        return next(pieces, b"")

    async def emit(some):
        deltas.extend(some)

    feed = ResponseFeed(SimpleNamespace(read=next_piece), reader, 2**20, "provider_event", keeps_text=False)
    with suppress(StopIteration):
        feed.pump(SimpleNamespace(emit=emit), is_stream=True).send(None)
    deltas += reader.end_stream(reader.usage)
    return deltas, reader.build_turn(reader.usage)


def in_utf8(event, field):
    return field + json.dumps(json.loads(event[6:]), ensure_ascii=False).encode() + b"\n\n"


@settings(max_examples=50)
@given(
    words=st.lists(st.text(max_size=4) | st.sampled_from(["😀", "\r\n", "\u2028", "data: x"]), max_size=3),
    value=st.text(max_size=4),
    cut=st.integers(0, 12),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    field=st.sampled_from([b"data: ", b"data:"]),
    prefix=st.sampled_from([b"", b"\xef\xbb\xbf", b": hello\n\n", b"event: message\nid: 1\n"]),
)
def test_a_split_at_any_byte_gives_the_same_reply(words, value, cut, newline, field, prefix):
    arguments = json.dumps({"a": value}, ensure_ascii=False)
    first = {"index": 0, "id": "x", "function": {"name": "beep", "arguments": arguments[:cut]}}
    rest = {"index": 0, "function": {"arguments": arguments[cut:]}}
    events = [*map(text, words), chunk({"tool_calls": [first]}), chunk({"tool_calls": [rest]})]
    events += [chunk(finish="tool_calls"), chunk(choices=[], usage=USAGE)]
    data = (prefix + b"".join(in_utf8(each, field) for each in events) + DONE).replace(b"\n", newline)

    deltas, turn = whole = read([data])
    assert "".join(delta.text for delta in deltas) == "".join(words)
    assert ([call.arguments for call in turn.calls], turn.usage.output) == ([arguments], 5)
    assert read(data[at : at + 1] for at in range(len(data))) == whole
    assert read(filter(None, re.split(rb"(?<=\n\n)", data))) == whole
    for at in range(1, len(data)):
        assert read([data[:at], data[at:]]) == whole


@pytest.mark.parametrize("pieces", [[b"data: " + b"x" * 60] * 2, [b"data: " + b"x" * 60 + b"\n"] * 2])
def test_an_event_past_the_limit_is_refused_before_it_ends(pieces):
    events = EventReader(100)
    events.feed(pieces[0])
    with pytest.raises(GatewayError, match=r"limits\.provider_event"):
        events.feed(pieces[1])


def depth_of(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth_of, children), default=0)


TRICKY = st.text('[]{}"\\a', max_size=6)


@given(
    st.recursive(TRICKY, lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner)), st.integers(1, 4)
)
def test_depth_is_measured_exactly_whatever_strings_hold(value, limit):
    data, decoder = json.dumps(value).encode(), msgspec.json.Decoder()
    if depth_of(value) <= limit:
        assert strict_json.decode(data, decoder, max_depth=limit) == value
    else:
        with pytest.raises(ValueError, match="levels deep"):
            strict_json.decode(data, decoder, max_depth=limit)
