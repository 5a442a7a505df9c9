"""A mounted gateway leaves the MCP SDK's loggers to its host, and gives them nothing private to log."""

import asyncio
import logging

import httpx
import pytest

import wispgate
from tests.support.gateway import MASTER_KEY

PRIVATE = "hunter2"
HEADERS = {"authorization": f"Bearer {MASTER_KEY}", "accept": "application/json, text/event-stream"}


def post_to_mcp(config, message):
    async def post():
        app = wispgate.create_app(config)
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
        async with app, client:
            return await client.post("/mcp", json=message, headers=HEADERS)

    response = asyncio.run(post())
    return response.status_code, response.text


@pytest.mark.parametrize(
    "message",
    [
        {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": PRIVATE},
        {"jsonrpc": "2.0", "method": "notifications/initialized", "params": PRIVATE},
        [PRIVATE],
    ],
)
def test_an_invalid_message_gets_the_same_answer_and_is_not_quoted_in_a_debug_log(config, caplog, message):
    answer = post_to_mcp(config, message)
    with caplog.at_level(logging.DEBUG, "mcp"):
        assert post_to_mcp(config, message) == answer
    assert answer[0] == 400
    assert "not a JSON-RPC message" in caplog.text
    assert PRIVATE not in caplog.text
