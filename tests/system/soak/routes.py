"""An errand's request on each route, and the reply as its client reads it."""

import json

import httpx

from tests.support.clients import Reply, user

PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "mcp": "/mcp",
}
HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_ENDS = ("message_stop", "response.completed", "response.incomplete")


def body_of(errand):
    words, fields = f"This is {errand.name}.", {"model": errand.model, "stream": errand.stream}
    match errand.route:
        case "chat":
            return (
                fields | {"messages": [user(words)]} | ({"background": True} if errand.in_background else {})
            )
        case "messages":
            return fields | {"messages": [user(words)], "max_tokens": 200}
        case "responses":
            return fields | {"input": words, "store": bool(errand.steps)}
        case "mcp":
            # The same ticket each time, so that a repeat which wrote again would show.
            params = {"name": errand.steps[0], "arguments": {"ticket": f"{errand.name}/0/0"}}
            return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def ask(door, key, errand, headers):
    """For every route but chat, which has a fuller client of its own."""
    headers = HEADERS | headers | {"authorization": f"Bearer {key}"}
    with door.http.stream("POST", PATHS[errand.route], json=body_of(errand), headers=headers) as response:
        reply = Reply(response.status_code, response.headers)
        if not response.headers["content-type"].startswith("text/event-stream"):
            _take(reply, json.loads(response.read()))
            return reply
        try:
            for line in response.iter_lines():
                if line.startswith("data: "):
                    _take(reply, json.loads(line.removeprefix("data: ")))
        except (httpx.RemoteProtocolError, httpx.ReadError):
            reply.cut = True
        if not (reply.done or reply.cut or reply.error):
            # MCP clients wait for their result. Others take a clean end for success.
            reply.cut = errand.route == "mcp"
            reply.error = None if reply.cut else {"code": "a clean end without its last event"}
        return reply


def _take(reply, message):
    reply.done |= message.get("type") in _ENDS or "result" in message
    match message:
        case {"error": dict(error)}:
            reply.error = error
        case {"type": "content_block_delta", "delta": {"text": text}}:
            reply.text += text
        case {"type": "response.output_text.delta", "delta": text}:
            reply.text += text
        case {"type": "message", "content": parts} | {"result": {"content": parts}}:
            reply.text = "".join(part.get("text", "") for part in parts)
        case {"object": "response", "output": items}:
            reply.text = "".join(part["text"] for item in items for part in item.get("content", ()))
