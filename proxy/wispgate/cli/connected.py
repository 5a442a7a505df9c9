"""What the commands that call the API have in common."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from wispgate.cli.options import config_option


def connected(
    command: Callable[..., Awaitable[None]], *, with_tools: bool = False, with_agents: bool = False
) -> Callable[..., None]:
    """Adds the options that say where the gateway is, and runs `command` with a `Client` of it."""

    async def connect(config_path: Path, url: str | None, key: str | None, **arguments: Any) -> None:
        from wispgate.cli.client import Client
        from wispgate.cli.transports import in_process, over_network
        from wispgate.config.load import may_have_agents

        whole = with_tools or (
            with_agents and url is None and config_path.exists() and may_have_agents(config_path)
        )
        way = in_process(key, config_path, whole) if url is None else over_network(url, key, config_path)
        async with way as http:
            await command(Client(http), **arguments)

    @config_option
    @click.option("--url", envvar="WISPGATE_URL", help="A running gateway. Default: use the config's store.")
    @click.option("--key", help="The credential to call with. Default: the master key.")
    @wraps(command)
    def run(**arguments: Any) -> None:
        import asyncio

        asyncio.run(connect(**arguments))

    return run


connected_with_tools = partial(connected, with_tools=True)
"""Without --url, this reads the whole config, and so needs its secrets."""

connected_with_agents = partial(connected, with_agents=True)
"""Without --url, this reads the whole config if it has agents, whose memories may be outside the store."""
