"""Runs the gateway inside another Python program. Start at `embedded.py`.

`import wispgate` loads this module, so it imports the rest only when that is used. `@tool` only marks a
function: `create_app` reads the hints, once their names exist.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from wispgate.core.tool import Tier

if TYPE_CHECKING:
    from wispgate.mounting.embedded import EmbeddedApp

F = TypeVar("F", bound=Callable[..., Any])


def create_app(config: str | os.PathLike[str], *, tools: Iterable[Callable[..., Any]] = ()) -> "EmbeddedApp":
    """Build the gateway as an ASGI app, from the path of a config and any functions marked with `@tool`.

    A mistake in either raises here. The app starts with its lifespan, with `async with` or, failing both,
    with its first request.
    """
    from wispgate.mounting.embedded import EmbeddedApp
    from wispgate.mounting.loading import load_embedded_config

    return EmbeddedApp(load_embedded_config(config, tools))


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
