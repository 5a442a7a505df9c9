"""Generates the master and secret keys that a config omits, and stores them in the data directory."""

import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from wispgate.config.schema.settings import Config
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import escape_unprintable


def with_root_keys(config: Config) -> Config:
    """Return the config with both keys set. A newly generated master key is printed to stderr."""
    config, is_new = ensure_root_keys(config)
    if is_new:
        file = config.data_dir / "master_key"
        notice = f"Master key (shown once, kept in {file}): {config.settings.master_key}"
        print(escape_unprintable(notice), file=sys.stderr)
    return config


def existing_root_key(config: Config, name: Literal["master_key", "secret_key"]) -> str:
    """Return the configured key, else one generated earlier, else an empty string. Writes nothing."""
    configured: str = getattr(config.settings, name)
    path = config.data_dir / name
    try:
        return _read_key(path) if not configured and os.access(path, os.F_OK) else configured
    except OSError as error:
        raise SetupError(f"{path}: can't read the file: {error.strerror}") from None


def ensure_root_keys(config: Config) -> tuple[Config, bool]:
    """Return the config with both keys set, and whether this call generated the master key."""
    master_key = config.settings.master_key
    secret_key = config.settings.secret_key
    if master_key and secret_key and config.settings.store:
        return config, False  # nothing is kept on disk, which may be read-only
    generated = False
    try:
        _prepare_data_dir(config.data_dir)
        if not secret_key:
            secret_key, _ = _read_or_generate(config.data_dir / "secret_key", prefix="")
        # Last, so that no failure comes between generating this key and showing it.
        if not master_key:
            master_key, generated = _read_or_generate(config.data_dir / "master_key", prefix="sk-")
    except OSError as error:
        raise SetupError(
            f"{config.path}: data_dir: can't keep files in {config.data_dir}: {error.strerror}; "
            "choose a directory that this user can write to"
        ) from None
    settings = replace(config.settings, master_key=master_key, secret_key=secret_key)
    return replace(config, settings=settings, secrets=config.secrets | {master_key, secret_key}), generated


def _prepare_data_dir(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A directory with other files in it may be shared on purpose, and a mounted one may not be ours.
    if not any(directory.iterdir()):
        with suppress(PermissionError):
            directory.chmod(0o700)
    with suppress(FileExistsError), (directory / ".gitignore").open("x") as file:
        file.write("*\n")


def _read_or_generate(path: Path, *, prefix: str) -> tuple[str, bool]:
    generated = not path.exists() and _create_atomically(path, prefix + secrets.token_urlsafe(32))
    return _read_key(path), generated


def _read_key(path: Path) -> str:
    key = path.read_bytes().strip()
    if not key or not key.isascii():
        raise SetupError(f"{path}: this file holds no usable key; restore it, or delete it to get a new key")
    return key.decode()


def _create_atomically(path: Path, key: str) -> bool:
    """Write the key unless another process got there first, and return whether this one did.

    A hard link appears complete or not at all and, unlike a rename, never replaces a file.
    """
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # created with mode 0600
        draft.write(key + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return False
    return True
