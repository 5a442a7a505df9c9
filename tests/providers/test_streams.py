"""One corpus of providers' habits, through the relay and through a run."""

import gzip
import json
import re
import threading

import pytest

from tests.support.clients import (
    assistant,
    chat,
    function,
    result,
    user,
)
from tests.support.providers.provider import DONE, USAGE, call, chunk, error, event, stream, text, turn
from tests.support.servers import eventually

STOP = chunk(finish="stop")
CALLED = chunk(finish="tool_calls")
TOOLS = [function("beep"), function("boop")]


def piece(arguments=None, name=None, **fields):
    named = {"name": name} if name else {}
    return chunk({"tool_calls": [{**fields, "function": named | {"arguments": arguments}}]})


TEXTS = {
    "CRLF, comments and no space": [
        b": hi\r\n\r\n",
        text("ok").replace(b": {", b":{", 1).replace(b"\n", b"\r\n"),
        STOP,
    ],
    "an event on several lines": [text("ok").replace(b", ", b",\ndata: "), STOP, DONE],
    "an empty first chunk": [event({"id": "", "choices": []}), text("ok"), STOP, DONE],
    "a choice without delta": [text("ok"), event({"id": "", "choices": [{"index": 0}]}), STOP, DONE],
    "no [DONE]": [text("ok"), STOP],
    "a cut after the finish reason": [text("ok"), STOP, lambda exchange: exchange.cut()],
    "no finish reason": [text("ok"), DONE],
    "a line that isn't JSON": [text("o"), b"data: {oops\n\n", b"data: 5\n\n", text("k"), STOP, DONE],
    "bytes that aren't UTF-8": [text("ok"), text("?").replace(b"?", b"\xff"), STOP, DONE],
}

CALLS = {
    "no index": [piece('{"a":', "beep", id="x"), piece("1}"), piece("{}", "boop", id="y"), CALLED],
    "all at index 0": [
        piece('{"a":1}', "beep", id="x", index=0),
        piece("{}", "boop", id="y", index=0),
        CALLED,
    ],
    "first at index 1": [
        piece('{"a":1}', "beep", id="x", index=1),
        piece("{}", "boop", id="y", index=3),
        CALLED,
    ],
    "empty ids": [piece('{"a":1}', "beep", id="", index=0), piece("{}", "boop", id="", index=0), CALLED],
    "one id twice": [piece('{"a":1}', "beep", id="x", index=0), piece("{}", "boop", id="x", index=1), CALLED],
    "interleaved": [
        *(piece("", "beep", id="x", index=0), piece("{", "boop", id="y", index=1)),
        *(piece('{"a":1}', index=0), piece("}", index=1), CALLED),
    ],
    "the name in every delta": [
        *(piece(part, "beep", id="x", index=0) for part in ("", '{"a"', ":1}")),
        *(piece("{", "boop", id="y", index=1), piece("}", "boop", index=1), CALLED),
    ],
    "a name in pieces": [
        *(piece("", "be", id="x", index=0), piece('{"a":1}', "ep", index=0)),
        *(piece("{}", "boop", id="y", index=1), CALLED),
    ],
    "an object, and nothing": [
        piece({"a": 1}, "beep", id="x", index=0),
        piece("", "boop", id="y", index=1),
        CALLED,
    ],
    "arguments from the start each time": [
        *(piece(part, "beep", id="x", index=0) for part in ('{"a', '{"a":1', '{"a":1}')),
        *(piece("{}", "boop", id="y", index=1), CALLED),
    ],
    "finished with stop, twice": [piece('{"a":1}', "beep", id="x"), STOP, piece("{}", "boop", id="y"), STOP],
}


@pytest.mark.parametrize("habit", TEXTS)
def test_text_arrives_clean(gateway, either_key, provider, habit):
    provider.will(stream(*TEXTS[habit]))
    reply = chat(gateway, either_key, "Hi")
    assert (reply.text, reply.finish, reply.done, reply.cut) == ("ok", "stop", True, False)
    assert all(line.startswith("data: ") for line in reply.raw.split("\n") if line)
    [reply_id] = {each["id"] for each in reply.chunks}
    assert reply_id


@pytest.mark.parametrize("habit", CALLS)
def test_calls_arrive_clean(gateway, either_key, provider, habit):
    provider.will(stream(*CALLS[habit], DONE))
    reply = chat(gateway, either_key, "Hi", tools=TOOLS)
    assert reply.named_calls == [("beep", '{"a":1}'), ("boop", "{}")]
    assert len({each["id"] for each in reply.calls} - {""}) == 2
    assert [each["choices"][0]["finish_reason"] for each in reply.chunks if each["choices"]][-2:] == [
        None,
        "tool_calls",
    ]


def test_arguments_that_only_look_repeated_are_concatenated(gateway, either_key, provider):
    provider.will(stream(piece('{"a":', "beep", id="x"), piece('{"a":1}}'), CALLED, DONE))
    assert chat(gateway, either_key, "Hi", tools=TOOLS).named_calls == [("beep", '{"a":{"a":1}}')]


def test_cut_off_arguments_are_never_completed(gateway, either_key, provider):
    provider.will(stream(piece('{"a":', "beep", id="x"), CALLED, DONE))
    assert chat(gateway, either_key, "Hi", tools=TOOLS).named_calls == [("beep", '{"a":')]


def test_calls_in_a_whole_answer_are_repaired_too(gateway, either_key, provider):
    odd = [{"id": "", "function": {"name": "beep", "arguments": {"a": 1}}}, call("boop", "")]
    provider.will(turn("", *odd, finish="stop"))
    reply = chat(gateway, either_key, "Hi", tools=TOOLS, stream=False)
    assert (reply.named_calls, reply.finish) == ([("beep", '{"a":1}'), ("boop", "{}")], "tool_calls")
    assert reply.calls[0]["id"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_repeated_id_and_an_unusual_name_survive_several_turns(gateway, either_key, provider, streamed):
    def call_the_tool(exchange):
        name = exchange.received.json["tools"][-1]["function"]["name"]
        turn("", call(name) | {"id": "call_0"})(exchange)

    provider.will(call_the_tool, call_the_tool, turn("Finished."))
    messages, fields = [user("Hi")], {"tools": [function("ui.beep/é")], "stream": streamed}
    while (reply := chat(gateway, either_key, messages, **fields)).calls:
        assert reply.named_calls == [("ui.beep/é", "{}")]
        messages += [reply.message, result(reply.calls[0], "beeped")]
    assert (reply.text, provider.results()) == ("Finished.", ["beeped", "beeped"])


def test_half_an_emoji_breaks_nothing(gateway, either_key, provider):
    provider.will(stream(text("ok \ud83d"), text("\ude00 \\ud83d \ude00"), STOP, DONE))
    assert chat(gateway, either_key, "cut \ud83d").text == "ok 😀 \\ud83d \ufffd"
    assert provider.last["messages"] == [user("cut \ufffd")]


def test_a_whole_answer_to_a_streaming_request_is_streamed(gateway, either_key, provider):
    message = assistant("ok") | {"tool_calls": [call("beep"), call("boop")]}
    provider.will(
        lambda exchange: exchange.reply({"id": "a", "choices": [{"message": message}], "usage": USAGE})
    )
    reply = chat(gateway, either_key, "Hi", tools=TOOLS, stream_options={"include_usage": True})
    assert (reply.text, len(reply.calls), reply.usage, reply.done) == ("ok", 2, USAGE, True)


def test_a_compressed_answer_is_framed_anew_and_its_headers_stay_behind(gateway, either_key, provider):
    body = gzip.compress(text("ok") + STOP + DONE)
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream", "set-cookie": "a=b"}
    provider.will(lambda exchange: exchange.reply(body, headers=headers), turn("Hi."))
    reply = chat(gateway, either_key, "Hi")
    assert reply.text == "ok"
    assert not {"content-encoding", "set-cookie"} & set(reply.headers)
    assert (reply.headers["x-accel-buffering"], reply.headers["cache-control"]) == ("no", "no-cache")
    chat(gateway, either_key, "Again")
    assert "cookie" not in provider.requests[-1].headers


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (stream(event({"id": "", "choices": []}), event({"error": {"message": "No.", "code": 429}})), 429),
        (stream(event({"error": {"message": "No.", "code": "rate_limit_exceeded"}})), 429),
        (stream(event({"error": {"message": "No.", "type": "invalid_request_error"}})), 400),
        (stream(event({"error": "No."})), 502),
        (lambda exchange: exchange.reply({"error": {"message": "No.", "code": "400"}}), 400),
        (lambda exchange: exchange.reply([{"error": {"message": "No.", "code": 400}}]), 400),
        (lambda exchange: exchange.reply([{"error": {"message": "No."}}], 400), 400),
        (lambda exchange: exchange.reply(b"<h1>No.</h1>", 500), 502),
        (error(404, "No."), 502),
        (error(503, "No."), 503),
    ],
)
def test_an_error_before_any_output_gets_a_real_status(gateway, either_key, provider, answer, status):
    provider.will(answer)
    reply = chat(gateway, either_key, "Hi")
    assert (reply.status, "No." in reply.error["message"]) == (status, True)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "answer",
    [
        stream(),
        stream(DONE),
        lambda exchange: exchange.reply({}),
        lambda exchange: exchange.reply(b"<html>", headers={"content-type": "text/html"}),
        lambda exchange: exchange.reply(b"", 307, {"location": "/elsewhere"}),
    ],
)
def test_an_answer_with_nothing_in_it_is_a_failure(gateway, either_key, provider, answer, streamed):
    provider.will(answer)
    assert chat(gateway, either_key, "Hi", stream=streamed).status == 502


@pytest.mark.parametrize(
    "rest",
    [
        [event({"error": {"message": "No.", "code": 500}}), DONE],
        [chunk(finish="error"), DONE],
        [],
        [lambda exchange: exchange.cut()],
        [piece("{", "beep", id="x"), b"data: {oops\n\n", piece("}"), CALLED, DONE],
    ],
)
def test_a_failure_after_output_is_an_error_event_and_a_cut(gateway, either_key, provider, rest):
    provider.will(stream(text("Half"), *rest))
    reply = chat(gateway, either_key, "Hi", tools=TOOLS)
    assert (reply.text, reply.finish, reply.done, reply.cut) == ("Half", None, False, True)
    assert "error" in reply.chunks[-1]
    assert len(provider.requests) == 1


def test_a_rate_limit_keeps_its_retry_after(gateway, either_key, provider):
    provider.will(error(429, "Slow down.", {"retry-after": "17"}, code="rate_limit_exceeded"))
    reply = chat(gateway, either_key, "Hi")
    assert (reply.status, reply.headers["retry-after"], reply.error["code"]) == (
        429,
        "17",
        "rate_limit_exceeded",
    )


@pytest.mark.parametrize(("resets", "status"), [(1, 200), (2, 502)])
def test_a_reset_before_any_byte_is_retried_once(gateway, either_key, provider, resets, status):
    provider.will(turn("Warm."), *[lambda exchange: exchange.cut(reset=True)] * resets, turn("Hi."))
    chat(gateway, either_key, "Warm the pool.")
    assert (chat(gateway, either_key, "Hi").status, len(provider.requests)) == (status, 3)


def test_a_silent_provider_is_given_up_on(gateway, either_key, provider):
    provider.will(lambda exchange: exchange.peer_leaves(), stream(text("Half"), lambda e: e.peer_leaves()))
    before, after = (chat(gateway, either_key, "Hi", model="impatient") for _ in range(2))
    assert (before.status, after.cut) == (504, True)
    assert before.error["code"] == after.error["code"] == "provider_timeout"


def test_chunks_reach_the_client_as_they_arrive(gateway, either_key, provider):
    got, waits = threading.Semaphore(0), []
    wait = lambda _: waits.append(got.acquire(timeout=10))  # noqa: E731
    provider.will(stream(text("a"), wait, text("b"), wait, text("c"), wait, STOP, DONE))
    assert chat(gateway, either_key, "Hi", on_text=lambda _: got.release()).text == "abc"
    assert waits == [True] * 3


def test_unknown_fields_reach_the_provider_and_reasoning_the_client(gateway, either_key, provider):
    provider.will(stream(chunk({"reasoning": "Hm."}), text("ok"), STOP, DONE))
    message = user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]) | {"name": "ada"}
    reply = chat(gateway, either_key, [message], model="any/new-one", top_k={"a": [1]})
    assert reply.reasoning == "Hm."
    sent = {"messages": [message], "top_k": {"a": [1]}, "model": "new-one", "temperature": 0.5}
    assert provider.last.items() >= sent.items()


def test_the_relay_forwards_ordinary_events_as_they_are(gateway, provider):
    second = event({"id": "chatcmpl-1", "choices": [{"index": 1, "delta": {}, "finish_reason": "length"}]})
    events = [chunk({"content": "é"}, citations=["a"]), STOP, second, DONE]
    provider.will(stream(*events))
    assert chat(gateway, gateway.key(), "Hi", n=2).raw.encode() == b"".join(events)


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize(
    ("events", "tokens"),
    [
        ([text("ok"), STOP, chunk(choices=[], usage=USAGE)], 15),
        ([text("ok"), chunk(finish="stop", x_groq={"usage": USAGE})], 15),
        (
            [
                chunk({"content": "ok"}, usage=USAGE | {"completion_tokens": 1}),
                chunk(finish="stop", usage=USAGE),
            ],
            15,
        ),
        ([text("ok"), STOP], None),
    ],
)
def test_usage_is_counted_once_or_marked_as_an_estimate(gateway, either_key, provider, events, tokens, asked):
    provider.will(stream(*events, DONE))
    reply = chat(gateway, either_key, "Hi", stream_options={"include_usage": asked})
    key_id = gateway.get("/key/info?key=" + either_key).json()["info"]["token_id"]
    [record] = eventually(lambda: gateway.audit(key_id=key_id, type="model_call"))
    assert provider.last["stream_options"] == {"include_usage": True}
    assert [each["usage"] for each in reply.chunks if not each["choices"]] == [record["usage"]] * asked
    if tokens:
        assert (record["usage"], record["cost"]) == (USAGE, 0.00007)
    else:
        assert record["usage"]["estimated"]
        assert record["usage"]["prompt_tokens"] >= len(json.dumps(provider.last["messages"])) // 4


@pytest.mark.parametrize(
    "failure",
    [
        b'event: error\ndata: {"message": "Out of memory.", "code": 500}\n\n',
        b"event: error\ndata: Out of memory.\n\n",
        b'error: {"code": 500, "message": "Out of memory."}\n\n',
        event({"object": "error", "message": "Out of memory.", "code": 500}),
    ],
    ids=["named event", "named event in words", "error field", "object error"],
)
def test_an_error_and_then_done_is_no_success(gateway, either_key, provider, failure):
    provider.will(stream(text("The total is 1"), failure, DONE))
    reply = chat(gateway, either_key, "Hi")
    assert (reply.finish, reply.done, reply.cut) == (None, False, True)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_relay_keeps_a_custom_tools_call(gateway, provider, streamed):
    made = {"id": "call_1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    pieces = chunk({"tool_calls": [made | {"index": 0}]}), chunk(finish="tool_calls"), DONE
    provider.will(stream(*pieces) if streamed else turn("", made))
    provider_tools = [
        {"type": "custom", "custom": {"name": "sql"}, "function": {"name": "sql"}}
    ]  # For the fake.
    body = {"model": "chat", "messages": [user("Hi")], "tools": provider_tools, "stream": streamed}
    raw = gateway.post("/v1/chat/completions", gateway.key(), **body).text
    assert re.findall(r'"type": ?"(\w+)"', raw) == ["custom"], raw
