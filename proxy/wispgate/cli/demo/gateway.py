"""A project, served by `wispgate serve` from a temporary folder."""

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


@dataclass(frozen=True, slots=True)
class Gateway:
    url: str
    master_key: str
    process: subprocess.Popen[str]


@contextmanager
def temporary_gateway(
    write_project: Callable[[Path], object], port: int = 0, variables: Mapping[str, str] | None = None
) -> Iterator[Gateway]:
    master_key = f"sk-{secrets.token_urlsafe(32)}"
    # The user's own settings might lead to a real store.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WISPGATE_")}
    unproxied = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"]))
    with TemporaryDirectory(prefix="wispgate-demo-") as folder:
        write_project(Path(folder))
        server = subprocess.Popen(
            [sys.executable, "-m", "wispgate", "serve", "--port", str(port)],
            cwd=folder,
            env={
                **environment,
                **(variables or {}),
                "WISPGATE_MASTER_KEY": master_key,
                "no_proxy": unproxied,
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        try:
            url = _address_in(server.stdout or ())
            # With its log unread, it would stall once the pipe was full.
            threading.Thread(target=deque, args=(server.stdout, 0), daemon=True).start()
            yield Gateway(url, master_key, server)
        finally:
            # Its data is about to be deleted, so there is nothing that it must finish.
            server.kill()
            server.wait()


def client_of(url: str, key: str) -> httpx.Client:
    """It ignores HTTP_PROXY, since no proxy can reach our loopback."""
    return httpx.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=60, trust_env=False)


def _address_in(log: Iterable[str]) -> str:
    line = ""
    for line in log:
        if '"listening"' in line:
            return str(json.loads(line)["url"])
    raise click.ClickException(f"The gateway didn't start. {line.strip()}")
