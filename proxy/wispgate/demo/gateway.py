"""Runs `wispgate serve` on a project in a temporary folder."""

import json
import os
import secrets
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx

from wispgate.core.sanitize import escape_unprintable


@dataclass(frozen=True, slots=True)
class GatewayProcess:
    url: str
    master_key: str
    process: subprocess.Popen[str]


@contextmanager
def temporary_gateway(
    write_project: Callable[[Path], object], port: int = 0, variables: Mapping[str, str] | None = None
) -> Iterator[GatewayProcess]:
    master_key = f"sk-{secrets.token_urlsafe(32)}"
    # The user's own settings might lead to a real store.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WISPGATE_")}
    unproxied = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"]))
    environment |= {**(variables or {}), "WISPGATE_MASTER_KEY": master_key, "no_proxy": unproxied}
    with TemporaryDirectory(prefix="wispgate-demo-") as folder:
        write_project(Path(folder))
        server = subprocess.Popen(
            [sys.executable, "-m", "wispgate", "serve", "--port", str(port)],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        try:
            url = _read_url(server.stdout or ())
            # With its log unread, it would stall once the pipe was full.
            threading.Thread(target=deque, args=(server.stdout, 0), daemon=True).start()
            yield GatewayProcess(url, master_key, server)
        finally:
            # Its data is about to be deleted, so there is nothing that it must finish.
            server.kill()
            server.wait()


@contextmanager
def http_client(url: str, key: str) -> Iterator[httpx.Client]:
    """Yield a client whose failures end the demo in one line. No proxy can reach loopback."""
    headers = {"authorization": f"Bearer {key}"}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
            yield client
    except httpx.HTTPError as error:
        raise click.ClickException(f"The demo's gateway failed: {escape_unprintable(str(error))}") from None


def _read_url(log: Iterable[str]) -> str:
    line = ""
    for line in log:
        if '"listening"' in line:
            return str(json.loads(line)["url"])
    raise click.ClickException(f"The gateway didn't start. {line.strip()}")
