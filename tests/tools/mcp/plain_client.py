"""Requests to /mcp without an SDK, so that a test decides when a client leaves and what it sends."""

import json
import sys
from pathlib import Path

import httpx

UNRULY = {"command": sys.executable, "args": [str(Path(__file__).with_name("unruly_program.py"))]}


def headers(key):
    return {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}


def post(gateway, key, message):
    return gateway.http.post("/mcp", headers=headers(key), json=message)


def tool_call(name, arguments=None, request_id=1):
    params = {"name": name, "arguments": arguments or {}}
    return {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}


def text_of(response: httpx.Response):
    response.read()
    [data] = (line for line in response.raise_for_status().text.splitlines() if line.startswith("data:"))
    return json.loads(data.removeprefix("data:"))["result"]["content"][0]["text"]


def call(gateway, key, name, arguments=None, request_id=1):
    """Returns the text of a call's result."""
    return text_of(post(gateway, key, tool_call(name, arguments, request_id)))


def started(gateway, key, name, arguments=None, request_id=1):
    """Sends a call, and returns its response with the body unread. Closing that drops the connection."""
    message = tool_call(name, arguments, request_id)
    return gateway.http.send(
        gateway.http.build_request("POST", "/mcp", headers=headers(key), json=message), stream=True
    )
