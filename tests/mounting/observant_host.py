"""A host that prints its process's settings before it mounts the gateway, and after it has used it."""

import asyncio
import gc
import importlib.util
import json
import logging
import os
import resource
import signal
import socket
import sys
import threading
import warnings

import httpx
import mcp.client.session
import mcp.server  # noqa: F401
import structlog
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.routing import Mount

OWN_LOGGERS = ("client", "mcp.client", "mcp.server", "mcp.shared", "httpx", "litestar", "uvicorn")
OPTIONAL_PACKAGES = ("pydantic", "rich", "jwt", "cryptography", "opentelemetry")


def settings(logger_names):
    loggers = {name: logging.getLogger(name) for name in logger_names}
    return {
        "loggers": {
            name: repr((each.level, each.handlers, each.propagate, each.disabled))
            for name, each in loggers.items()
        },
        "filtered": sorted(name for name, each in loggers.items() if each.filters),
        "logging": repr(
            (logging.getLoggerClass(), logging.getLogRecordFactory(), logging.root.manager.disable)
        ),
        "structlog": {
            name: repr(value) for name, value in structlog.get_config().items() if name != "processors"
        },
        "processors": [
            getattr(each, "__qualname__", repr(each)) for each in structlog.get_config()["processors"]
        ],
        "import system": repr((sys.meta_path, sys.path, sys.path_hooks)),
        "importable": [name for name in OPTIONAL_PACKAGES if importlib.util.find_spec(name)],
        "blocked": [name for name, module in sys.modules.items() if module is None],
        "gc": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), len(gc.callbacks)],
        "signals": {int(number): id(signal.getsignal(number)) for number in signal.valid_signals()},
        "hooks": repr((sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning)),
        # Libraries add filters for their own messages and warning classes.
        "warnings": [
            repr((action, category, module))
            for action, message, category, module, _ in warnings.filters
            if not message and category.__module__ == "builtins"
        ],
        "interpreter": [sys.getrecursionlimit(), sys.getswitchinterval(), socket.getdefaulttimeout()],
        "event loop": repr(
            (type(asyncio.get_event_loop_policy()), asyncio.get_running_loop().get_exception_handler())
        ),
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "environment": dict(os.environ),
        "tracer provider": type(trace.get_tracer_provider()).__name__,
    }


async def use_gateway(app, master_key):
    headers = {"authorization": f"Bearer {master_key}", "accept": "application/json, text/event-stream"}
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://host/ai", headers=headers) as http:
        chat = {"model": "demo", "messages": [{"role": "user", "content": "Hi"}]}
        (await http.post("/v1/chat/completions", json=chat)).raise_for_status()
        key = (await http.post("/key/generate", json={"tools": ["*"], "user_id": "ada"})).json()["key"]
        params = {"name": "local__echo", "arguments": {"word": "echoed"}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return (await http.post("/mcp", json=call, headers={"authorization": f"Bearer {key}"})).text


async def main():
    for name in OWN_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    logger_names = ["", *logging.root.manager.loggerDict]
    before = settings(logger_names)

    import wispgate

    gateway = wispgate.create_app("wispgate.yaml")
    async with gateway:
        result = await use_gateway(Starlette(routes=[Mount("/ai", gateway)]), sys.argv[1])
        structlog.get_logger().info("the host's own line", message=sys.argv[1])
        logging.getLogger("client").warning("the host's own record")
        during = settings(logger_names)
    print(json.dumps({"before": before, "during": during, "after": settings(logger_names), "result": result}))


asyncio.run(main())
