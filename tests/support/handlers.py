"""Python tools for the gateway under test. This file is copied beside its config."""

import asyncio
import os
import sys
import time
from pathlib import Path

from wispgate import ToolError
from wispgate.core.tool import Suspend, Timer


def act(args, context):
    match args["do"]:
        case "context":
            return {"user": context.user and context.user.id, "call": context.call_id, "run": context.run_id}
        case "block":
            Path(args["path"] + ".began").touch()
            while not Path(args["path"]).exists() and not context.cancelled.is_set():
                time.sleep(0.01)
            Path(args["path"] + (".cancelled" if context.cancelled.is_set() else ".ended")).touch()
            return "unblocked"
        case "raise":
            raise KeyError(os.environ["SERVICE_TOKEN"])
        case "refuse":
            raise ToolError("No such task.")
        case "exit":
            sys.exit(3)
        case "repeat":
            return args["text"] * args["times"]
        case "trace":
            from opentelemetry import trace

            trace.get_tracer(__name__).start_span("own").end()
            return "traced"
        case "odd":
            return {"path": Path("a/b"), "set": {1}, "nan": float("nan")}


async def stubborn(args, context):
    for _ in range(30):
        try:
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            continue


async def nap(args, context):
    if context.resumed:
        return {"remembered": context.resumed.state}
    return Suspend(Timer(time.time() + args["seconds"]), state=[1, "two"])
