"""What `wispgate serve` does once, before one process or several start to serve."""

import socket
import sys
from contextlib import suppress
from pathlib import Path

import structlog

from wispgate.config import Config, with_root_keys
from wispgate.core.errors import SetupError
from wispgate.core.secrets import Secrets
from wispgate.log_scrubber import Scrubber
from wispgate.server import logs, process
from wispgate.server.reloading import Reloader
from wispgate.server.sources import Sources

_BACKLOG = 2048
# Some systems report no hard limit, and then refuse all but a modest one.
_OPEN_FILES = (2**20, 2**16, 10_240)

log = structlog.get_logger()


def run(config_path: Path, host: str, port: int, workers: int) -> None:
    if workers > 1 and sys.platform == "win32":
        raise SetupError("--workers isn't available on Windows. Run several gateways on one Redis.")
    process.ignore_hangups()
    _raise_open_files_limit()
    sources = Sources(config_path)
    written = sources.load()
    listener = _listen(host, port)
    _drop_stalled_peers(listener, written.settings.limits.client_stall)
    config = with_root_keys(written)
    scrubber = logs.configure(Secrets(config.secrets))
    for warning in config.warnings:
        log.warning("config", message=warning)
    reloader = Reloader(sources, written, config)
    serve = _serve_alone if workers == 1 else _serve_with_workers
    try:
        process.run(serve(config, listener, reloader, scrubber, workers))
    except SetupError as error:
        raise SetupError(scrubber.secrets.scrub(str(error))) from None


async def _serve_alone(
    config: Config, listener: socket.socket, reloader: Reloader, scrubber: Scrubber, workers: int
) -> None:
    from wispgate.server.service import open_service  # a supervisor has no use for the app

    stop = process.Stop()
    async with open_service(config, listener, scrubber) as service:
        process.on_stop_signals(stop.escalate)
        async with reloader.watching(service, scrubber.secrets):
            _announce(config, listener, workers)
            await stop.asked.wait()
        await service.drain(stop)


async def _serve_with_workers(
    config: Config, listener: socket.socket, reloader: Reloader, scrubber: Scrubber, workers: int
) -> None:
    from wispgate.server.supervisor import open_supervisor

    stop = process.Stop()
    process.on_stop_signals(stop.escalate)
    async with open_supervisor(config, listener, workers, stop) as supervisor:
        if not stop.asked.is_set():
            async with reloader.watching(supervisor, scrubber.secrets):
                _announce(config, listener, workers)
                await stop.asked.wait()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"Can't listen on {host}:{port}: {error.strerror}. Choose another --port.") from None


def _drop_stalled_peers(listener: socket.socket, seconds: float) -> None:
    """A socket isn't closed until its buffer is read, which only Linux lets us give up on."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(round(seconds * 1000), 2**31 - 1)
        )


def _announce(config: Config, listener: socket.socket, workers: int) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    console = {"console": f"{config.settings.public_url or url}/console/"}
    log.info("listening", url=url, workers=workers, **(console if config.settings.console.enabled else {}))


def _raise_open_files_limit() -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
