"""Runs the gateway inside another Python program. Start at `embedded.py`.

`import wispgate` loads this module and `decorator.py`, so they import the rest only when it is used.
"""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wispgate.mounting.embedded import EmbeddedApp


def create_app(config: str | os.PathLike[str], *, tools: Iterable[Callable[..., Any]] = ()) -> "EmbeddedApp":
    """Build the gateway as an ASGI app, from the path of a config and any functions marked with `@tool`.

    A mistake in either raises here. The app starts with its lifespan, with `async with` or, failing both,
    with its first request.
    """
    from wispgate.mounting.embedded import EmbeddedApp
    from wispgate.mounting.loading import load_embedded_config

    return EmbeddedApp(load_embedded_config(config, tools))
