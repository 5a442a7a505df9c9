"""Builds httpx clients that reach the API: over the network, or in this process on the same store."""

import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import click
import httpx

from wispgate.config import Config, existing_root_key, load_config, load_storage, with_root_keys

# Reading outlasts the longest that a route may be asked to wait.
_TIMEOUT = httpx.Timeout(60, connect=10)
_HOST = re.compile(r"[\w.:-]+")


def remote_client(url: str, key: str | None, config_path: Path) -> httpx.AsyncClient:
    address = _parse_url(url)
    if key is None:
        key = os.environ.get("WISPGATE_MASTER_KEY") or _existing_master_key(config_path)
    return httpx.AsyncClient(base_url=address, headers=auth_header(key), timeout=_TIMEOUT)


def loopback_client(address: str, key: str) -> httpx.AsyncClient:
    """Return a client of a local gateway, which ignores any proxy that the environment names."""
    return httpx.AsyncClient(base_url=address, headers=auth_header(key), timeout=_TIMEOUT, trust_env=False)


def load_local_config(config_path: Path, load: Callable[[Path], Config]) -> Config:
    if not config_path.exists():
        raise click.ClickException(
            f"There is no {config_path}. Name the config with --config, or a running gateway with --url."
        )
    return with_root_keys(load(config_path))


@asynccontextmanager
async def in_process_client(
    key: str | None, config_path: Path, with_tools: bool
) -> AsyncIterator[httpx.AsyncClient]:
    """Build a gateway on the config's store, and yield a client that calls it without a socket."""
    import structlog

    from wispgate.app import open_app
    from wispgate.server import logs

    config = load_local_config(config_path, load_config if with_tools else load_storage)
    if with_tools:
        os.environ.update(config.variables)
    structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())
    logs.silence_libraries()
    headers = auth_header(config.settings.master_key if key is None else key)
    # Runs are left to a server: this process is about to end.
    async with open_app(config, with_background_tasks=False) as app:
        transport = httpx.ASGITransport(app.asgi)
        async with httpx.AsyncClient(transport=transport, base_url="http://gateway", headers=headers) as http:
            yield http


def _parse_url(url: str) -> httpx.URL:
    invalid = click.ClickException("--url must be an address such as http://127.0.0.1:4000.")
    try:
        # The base URL that OpenAI clients are given works too.
        address = httpx.URL(url.strip().rstrip("/").removesuffix("/v1"))
    except (httpx.InvalidURL, UnicodeError):
        raise invalid from None
    is_port = 0 <= (address.port or 0) < 2**16
    if not (address.scheme in ("http", "https") and _HOST.fullmatch(address.host) and is_port):
        raise invalid
    return address


def _existing_master_key(config_path: Path) -> str:
    """Return the config's master key. Never generate one, which no running gateway would know."""
    if config_path.exists() and (key := existing_root_key(load_storage(config_path), "master_key")):
        return key
    raise click.ClickException("--url needs a key. Give --key, or set WISPGATE_MASTER_KEY.")


def auth_header(key: str) -> dict[str, str]:
    key = key.strip()
    # httpx would refuse these too, but with the key in its message.
    if not (key and key.isascii() and key.isprintable()):
        raise click.ClickException("The key is empty, or holds a character that no key has.")
    return {"authorization": f"Bearer {key}"}
