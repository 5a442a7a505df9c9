"""A server process on loopback: starting it, metering it and stopping it."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench import BenchError, machine

_START_SECONDS = 180
_STOP_SECONDS = 5
# These would send traffic to the user's own store, proxy or collector, or have each start compile the source.
_NOT_INHERITED = re.compile(r"(WISPGATE|OTEL)_.*|.*_PROXY|PYTHONDONTWRITEBYTECODE", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int
    start_seconds: float

    def cpu_seconds(self) -> float:
        return sum(map(_cpu_seconds, _family(self.process)))

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in _family(self.process)) / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def http_probe(path: str, status: int = 200) -> tuple[bytes, bytes]:
    return f"GET {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode(), b"HTTP/1.1 %d" % status


@contextmanager
def serve(
    command: list[str],
    *,
    port: int | None,
    probe: tuple[bytes, bytes],
    log: Path,
    core: int | None,
    environment: dict[str, str] | None = None,
) -> Iterator[Server]:
    """It is ready when the first of `probe` gets an answer that starts with the second.

    Without a `port`, it chooses its own.
    """
    began = time.monotonic()
    with log.open("w") as output:
        process = psutil.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment or inherited_environment(),
            preexec_fn=lambda: machine.pin(core),
        )
    try:
        while not ((port := port or _port_of(process)) and _answers(port, *probe)):
            if process.poll() is not None or time.monotonic() > began + _START_SECONDS:
                raise BenchError(f"`{' '.join(command)}` didn't start:\n{log.read_text()[-2000:]}")
            time.sleep(0.002)
        yield Server(process, port, time.monotonic() - began)
    finally:
        _stop(process)


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)}


def _port_of(process: psutil.Process) -> int | None:
    with suppress(psutil.Error):
        return next((it.laddr.port for it in process.net_connections() if it.status == "LISTEN"), None)
    return None


def _answers(port: int, request: bytes, expected: bytes) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
        connection.sendall(request)
        return connection.recv(4096).startswith(expected)
    return False


def _stop(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        family = _family(process)
        process.terminate()
        for survivor in psutil.wait_procs(family, _STOP_SECONDS)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _cpu_seconds(process: psutil.Process) -> float:
    if sys.platform == "linux":
        # The clock that clock_getcpuclockid(3) names counts nanoseconds, where /proc counts 10 ms ticks.
        return time.clock_gettime(~process.pid << 3 | 2)
    times = process.cpu_times()
    return times.user + times.system
