"""A stdio MCP server that misbehaves on request. It handles one message at a time, and uses no SDK."""

import json
import os
import sys
import time

TOOLS = ("pid", "huge", "endless", "errors", "flood", "deaf", "slow", "cut", "garbled")
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "unruly", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
    "ping": {},
}


def send(**message):
    print(json.dumps(message), flush=True)


def run_tool(request_id, params):
    arguments = params.get("arguments", {})
    count = arguments.get("count")
    match params["name"]:
        case "huge":
            return "x" * count
        case "cut":
            return "Hi \ud83d"
        case "garbled":
            print(f'{{"id": {request_id}, "result": {{]', flush=True)
        case "endless":
            for _ in range(10_000):
                sys.stdout.write("x" * 100_000)
        case "errors":
            sys.stderr.write("y" * 1_000_000 + "\n" + "Something went wrong.\n" * count)
            sys.stderr.flush()
        case "flood":
            for number in range(count):
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": number}
                send(jsonrpc="2.0", method="notifications/progress", params=progress)
                send(jsonrpc="2.0", id=f"ping-{number}", method="ping")
        case "deaf":
            time.sleep(60)
        case "slow":
            time.sleep(arguments["seconds"])
    return str(os.getpid())


def serve():
    for line in sys.stdin:
        match json.loads(line):
            case {"id": request_id, "method": "tools/call", "params": params}:
                result = {"content": [{"type": "text", "text": run_tool(request_id, params)}]}
                if params.get("arguments", {}).get("id_last"):  # As the TypeScript SDK writes it.
                    send(result=result, jsonrpc="2.0", id=request_id)
                else:
                    send(jsonrpc="2.0", id=request_id, result=result)
            case {"id": request_id, "method": method} if method in RESULTS:
                send(jsonrpc="2.0", id=request_id, result=RESULTS[method])
            case {"id": request_id, "method": _}:
                send(jsonrpc="2.0", id=request_id, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    serve()
