"""Starts `wispgate serve`: loads the config, opens the socket, and serves alone or through workers."""

import socket
import sys
from contextlib import suppress
from pathlib import Path

import structlog

from wispgate.config import Config, with_root_keys
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server import logs, process
from wispgate.server.reloading import ConfigFiles, Reloadable, Reloader

_BACKLOG = 2048
# Some systems report no hard limit, and then refuse all but a modest one.
_OPEN_FILES_TARGETS = (2**20, 2**16, 10_240)

log = structlog.get_logger()


def run(config_path: Path, host: str, port: int, workers: int) -> None:
    """Serve until a signal stops the process."""
    if workers > 1 and sys.platform == "win32":
        raise SetupError("--workers isn't available on Windows. Run several gateways on one Redis.")
    process.ignore_hangups()
    _raise_open_files_limit()
    files = ConfigFiles(config_path)
    loaded = files.load()
    listener = _listen(host, port)
    _drop_stalled_peers(listener, loaded.settings.limits.client_stall)
    config = with_root_keys(loaded)
    secrets = Secrets(config.secrets)
    logs.configure(secrets)
    for warning in config.warnings:
        log.warning("config", message=warning)
    try:
        process.run(_serve(config, listener, Reloader(files, loaded, config), secrets, workers))
    except SetupError as error:
        raise SetupError(secrets.scrub(str(error))) from None


async def _serve(
    config: Config, listener: socket.socket, reloader: Reloader, secrets: Secrets, workers: int
) -> None:
    stop = process.StopSignal()

    async def reload_until_stopped(target: Reloadable) -> None:
        async with reloader.watching(target, secrets):
            _announce(config, listener, workers)
            await stop.requested.wait()

    if workers == 1:
        from wispgate.server.gateway import open_server  # a supervisor has no use for the app

        async with open_server(config, listener, secrets) as server:
            process.on_stop_signals(stop.escalate)
            await reload_until_stopped(server)
            await server.drain(stop)
    else:
        from wispgate.server.supervisor import open_supervisor  # Windows can't import it

        process.on_stop_signals(stop.escalate)
        async with open_supervisor(config, listener, workers, stop) as supervisor:
            if not stop.requested.is_set():
                await reload_until_stopped(supervisor)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"Can't listen on {host}:{port}: {error.strerror}. Choose another --port.") from None


def _drop_stalled_peers(listener: socket.socket, seconds: float) -> None:
    """Give up on a peer that doesn't read, which would keep its socket open. Only Linux allows this."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        milliseconds = min(round(seconds * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


def _announce(config: Config, listener: socket.socket, workers: int) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    console = {"console": f"{config.settings.public_url or url}/console/"}
    log.info("listening", url=url, workers=workers, **(console if config.settings.console.enabled else {}))


def _raise_open_files_limit() -> None:
    """Raise the soft limit, which is usually 1,024, since each stream takes two sockets."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for target in _OPEN_FILES_TARGETS:
        if hard != resource.RLIM_INFINITY:
            target = min(target, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < target:
                resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))
            return
