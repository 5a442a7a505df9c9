"""Makes a server tool of a function that `@tool` has marked."""

import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, get_args

from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CallContext, Tier
from wispgate.mounting.decorator import Mark, mark_of
from wispgate.mounting.parameters import Parameters
from wispgate.policy import LABELS
from wispgate.tools.definition import Tool
from wispgate.tools.python import call
from wispgate.tools.schema import Schema


def function_tool(function: Callable[..., Any], usual_timeout: float) -> Tool:
    """Raises `ValueError` with the fix."""
    if not (mark := mark_of(function)):
        raise ValueError("mark it with @wispgate.tool(tier=...)")
    name = function.__name__ if mark.name is None else mark.name
    _check(name, mark)
    body = inspect.unwrap(function)
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise ValueError("a tool returns its result, so it can't yield")
    if isinstance(body, partial):
        raise ValueError(
            "a model could replace the arguments that a partial binds; use a closure or a method"
        )
    parameters = Parameters(function)
    schema = Schema(parameters.schema)

    async def faults(arguments: dict[str, Any]) -> str | None:
        """The types are tried too, so that nobody is asked to approve a call that can't be made."""
        if found := await schema.check(arguments):
            return found
        try:
            parameters.values(arguments)
        except ValueError as error:
            return str(error)
        return None

    async def handle(arguments: dict[str, Any], context: CallContext) -> Any:
        return await call(function, **parameters.values(arguments), **parameters.holding(context))

    return Tool(
        spec=ToolSpec(name, inspect.getdoc(function) or "", schema.definition),
        tier=mark.tier,
        labels=frozenset(mark.labels),
        faults=faults,
        handler=handle,
        timeout=mark.timeout or usual_timeout,
        # Without the module, which is `__main__` or not by how the program was started.
        fingerprint=digest(name, mark.tier, schema.definition, function.__qualname__),
    )


def _check(name: object, mark: Mark) -> None:
    if not (isinstance(name, str) and re.fullmatch("[A-Za-z0-9_-]{1,64}", name)):
        raise ValueError("a tool's name is 1 to 64 letters, digits, _ or -; give it such a `name`")
    if mark.tier not in get_args(Tier):
        raise ValueError(f"`tier` is one of {', '.join(get_args(Tier))}")
    if not (isinstance(mark.labels, list | tuple | set | frozenset) and LABELS.issuperset(mark.labels)):
        raise ValueError(f"`labels` is a list of any of {', '.join(sorted(LABELS))}")
    timeout = mark.timeout
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ValueError("`timeout` is a number of seconds above zero")
