"""Imports and calls the operator's Python functions, for tools, hooks and memory classes."""

import asyncio
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from wispgate.core.tool import Handler, ToolError


def python_handler(reference: str, folder: Path) -> Handler:
    """Import a `module:name` handler and check its signature. Raises `ValueError` with the cause."""
    try:
        function = import_reference(reference, folder)
        inspect.signature(function).bind({}, None)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"can't use {reference} as handler(args, context) from {folder}: {cause}") from None
    return partial(call_function, function)


def import_reference(reference: str, folder: Path) -> Any:
    """Import what `module:name` refers to, looking in `folder` first."""
    module, _, name = reference.partition(":")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        return getattr(importlib.import_module(module), name)
    except SystemExit:
        raise ImportError(f"{module} called exit() as it was imported") from None


async def call_function(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a sync or async function without letting it block the event loop or exit the process."""
    work = partial(function, *arguments, **keywords)
    try:
        result = work() if inspect.iscoroutinefunction(function) else await _run_in_thread(work)
        # A plain decorator makes an async function look sync.
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:
        raise ToolError(f"The tool exited with status {error.code}.") from None


def _run_in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Run `work` in a new thread. In a pool, stuck handlers would starve the rest and delay shutdown."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration:
                # asyncio refuses to carry this one, and the call would hang.
                future.set_exception(RuntimeError("the handler raised StopIteration"))
            except BaseException as error:
                future.set_exception(error)

    # In the caller's context, which holds its span and, when mounted, the log's scrubber.
    threading.Thread(target=copy_context().run, args=(run,), name="wispgate-tool", daemon=True).start()
    return asyncio.wrap_future(future)
