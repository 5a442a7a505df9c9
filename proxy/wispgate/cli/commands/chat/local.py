"""Runs a gateway for the length of one command, and makes a key for the user whom the command acts as."""

import asyncio
import hmac
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from wispgate.cli.client import ApiError, Client
from wispgate.cli.client.transports import load_local_config
from wispgate.cli.terminal import interruptible
from wispgate.config import Config, Settings, load_config
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server import logs
from wispgate.server.gateway import open_server
from wispgate.server.process import StopSignal


@contextmanager
def local_gateway(config_path: Path) -> Iterator[tuple[Config, str]]:
    """Serve a config on loopback, and yield it with the gateway's URL.

    The gateway has its own thread, so that it renews its leases while a prompt blocks.
    """
    config = load_local_config(config_path, load_config)
    secrets = Secrets(config.secrets)
    logs.configure_for_a_command(secrets)
    # httpx's own ASGI transport holds a stream back until its end.
    listener = socket.create_server(("127.0.0.1", 0))
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    started = Future[Callable[[], object]]()
    closed = Future[None]()

    async def serve() -> None:
        stop = StopSignal()
        try:
            async with open_server(config, listener, secrets, only_own=True) as service:
                started.set_result(partial(asyncio.get_running_loop().call_soon_threadsafe, stop.escalate))
                await stop.requested.wait()
                await service.drain(stop, with_delay=False)
        except BaseException as error:
            failure = SetupError(secrets.scrub(str(error))) if type(error) is SetupError else error
            (closed if started.done() else started).set_exception(failure)
        else:
            closed.set_result(None)

    # Never joined, since a tool that ignores being cancelled would keep it alive.
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    with interruptible():
        ask_to_stop = started.result()
    try:
        yield config, address
    finally:
        ask_to_stop()
        with interruptible():
            closed.result()


async def ensure_user_key(operator: Client, settings: Settings, user: str, model: str) -> str:
    """Return the user's key, creating it if need be. It is derived, so the secret is kept nowhere."""
    if not 0 < len(user) <= 256:
        raise click.UsageError("--user takes a name of 1 to 256 characters.")
    # An agent narrows this to its own tools. A bare model would get them all, so it has a key with none.
    kind, tools = ("agents", ["*"]) if model in settings.agents else ("models", [])
    purpose = f"terminal key {kind} {user}".encode(errors="surrogateescape")
    key = "sk-" + hmac.new(settings.secret_key.encode(), purpose, "sha256").hexdigest()
    try:
        await operator.get("/key/info", key=key)
    except ApiError:
        try:
            await operator.post(
                "/key/generate", key=key, user_id=user, tools=tools, metadata={"terminal": kind}
            )
        except ApiError as error:
            if error.code != "key_exists":  # Another command created it meanwhile.
                raise
    return key
