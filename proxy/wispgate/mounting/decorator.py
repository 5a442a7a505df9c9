"""The `@tool` decorator. It only marks a function: `create_app` reads the hints, once their names exist."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from wispgate.core.tool import Tier

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class ToolOptions:
    tier: Tier
    name: str | None
    labels: Sequence[str]
    timeout: float | None


def tool(
    *,
    tier: Tier,
    name: str | None = None,
    labels: Sequence[Literal["untrusted", "private", "outbound"]] = (),
    timeout: float | None = None,
) -> Callable[[F], F]:
    """Mark a function for `create_app`. Its hints give the schema, and its docstring the description.

    A parameter hinted as `CallContext` is filled by the gateway. `timeout` is in seconds.
    """

    def mark(function: F) -> F:
        # A wrapper, because a bound method takes no attribute, and one function may be marked twice.
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await function(*args, **kwargs)

        marked: Any = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
        marked.__wispgate_tool__ = ToolOptions(tier, name, labels, timeout)
        return cast(F, marked)

    return mark


def tool_options_for(function: object) -> ToolOptions | None:
    return getattr(function, "__wispgate_tool__", None)
