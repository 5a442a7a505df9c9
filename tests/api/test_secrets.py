"""Planted secrets appear in no reply, prompt, log or stored byte."""

import json
from urllib.parse import quote

from tests.support.clients import chat
from tests.support.fixtures import API_TOKEN, PROVIDER_KEY, SERVICE_TOKEN
from tests.support.gateway import MASTER_KEY, SECRET_KEY
from tests.support.providers.provider import DONE, call, calls, chunk, error, event, stream, text, turn

ECHO = f"Bad key {PROVIDER_KEY}."
FAILURES = [
    error(401, f"Incorrect key {PROVIDER_KEY[:14]}***"),
    error(400, ECHO, code=PROVIDER_KEY, param=PROVIDER_KEY),
    error(429, ECHO, {"retry-after": PROVIDER_KEY}),
    error(500, "x" * 1960 + PROVIDER_KEY),
    lambda exchange: exchange.reply(ECHO.encode(), 502),
    stream(event({"error": {"message": f"{PROVIDER_KEY[:14]}***", "code": "invalid_api_key"}})),
    stream(text("Half"), event({"error": ECHO})),
    stream(text("Half"), f"data: {ECHO}\n\n".encode(), chunk(finish="stop"), DONE),
]


def test_no_secret_leaves_or_is_stored(own_gateway, provider, api, tmp_path):
    gateway = own_gateway()
    keys = [gateway.key(), gateway.key(tools=["*"], user_id="ada", policy="open")]
    replies = []
    for key in keys:
        provider.will(*FAILURES)
        replies += [chat(gateway, key, "Hi") for _ in FAILURES]
    assert [reply.status for reply in replies] == [502, 400, 429, 502, 502, 502, 200, 200] * 2

    api.handlers["GET"] = lambda exchange: exchange.reply(
        [exchange.received.headers, quote(API_TOKEN, safe="")]
    )
    api.handlers["POST"] = lambda exchange: exchange.reply(API_TOKEN.replace("/", r"\/").encode(), 500)
    tools = [call("list_tasks"), call("add_task", {"title": "x"}), call("py_read", {"do": "raise"})]
    provider.will(turn("", *tools), turn("Finished."))
    replies.append(chat(gateway, keys[1], "Go."))
    assert all("[redacted]" in each for each in provider.results())
    assert provider.requests[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    assert api.requests[0].headers["authorization"] == f"Bearer {API_TOKEN}"

    gateway.get(f"/key/info?key={keys[0]}")
    shown = [f"{dict(reply.headers)} {reply.raw}" for reply in replies] + [
        str(each.body) for each in provider.requests
    ]
    shown += [json.dumps(gateway.audit()), json.dumps(gateway.run(replies[-1].run_id))]
    gateway.kill()
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").iterdir())
    assert b"function_executed" in stored
    everything = "".join([*shown, gateway.log, stored.decode("latin-1")])
    for secret in (PROVIDER_KEY[:14], API_TOKEN[12:24], SERVICE_TOKEN, MASTER_KEY, SECRET_KEY, *keys):
        assert secret not in everything


def test_a_secret_is_scrubbed_from_json_with_unicode_escapes(gateway, key, provider, api):
    def echo(exchange):  # As .NET writes `+`, and Gson `=`.
        body = json.dumps({"seen": exchange.received.headers["authorization"]})
        exchange.reply(body.replace("+", r"\u002B").encode())

    api.handlers["GET"] = echo
    provider.will(calls("list_tasks"), turn("Done."))
    reply = chat(gateway, key, "List.")
    [record] = gateway.audit(run_id=reply.run_id, type="function_executed")
    seen = [json.loads(each)["seen"] for each in (provider.results()[0], record["result"])]
    assert [each for each in seen if API_TOKEN in each] == []
