"""Generates the master and secret keys that a file leaves out, and keeps them in the data directory."""

import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from wispgate.config.schema import Config
from wispgate.core.errors import SetupError
from wispgate.core.printable import printable


def with_root_keys(config: Config) -> Config:
    """The config with both keys set. A master key that is generated just now is shown on stderr."""
    config, is_new = ensure_root_keys(config)
    if is_new:
        file = config.data_dir / "master_key"
        notice = f"Master key (shown once, kept in {file}): {config.settings.master_key}"
        print(printable(notice), file=sys.stderr)
    return config


def existing_root_key(config: Config, name: Literal["master_key", "secret_key"]) -> str:
    """The config's own, or else the one generated earlier, or else empty. Nothing is written."""
    given: str = getattr(config.settings, name)
    path = config.data_dir / name
    try:
        return _read(path) if not given and os.access(path, os.F_OK) else given
    except OSError as error:
        raise SetupError(f"{path}: can't read the file: {error.strerror}") from None


def ensure_root_keys(config: Config) -> tuple[Config, bool]:
    """The config with both keys set, and whether the master key was generated just now."""
    master_key, secret_key = config.settings.master_key, config.settings.secret_key
    if master_key and secret_key and config.settings.store:
        return config, False  # nothing is kept on disk, which may be read-only
    generated = False
    try:
        _prepare(config.data_dir)
        if not secret_key:
            secret_key, _ = _kept_key(config.data_dir / "secret_key", prefix="")
        # Last, so that no failure comes between generating this key and showing it.
        if not master_key:
            master_key, generated = _kept_key(config.data_dir / "master_key", prefix="sk-")
    except OSError as error:
        raise SetupError(
            f"{config.path}: data_dir: can't keep files in {config.data_dir}: {error.strerror}; "
            "choose a directory that this user can write to"
        ) from None
    settings = replace(config.settings, master_key=master_key, secret_key=secret_key)
    return replace(config, settings=settings, secrets=config.secrets | {master_key, secret_key}), generated


def _prepare(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A directory with other files in it may be shared on purpose, and a mounted one may not be ours.
    if not any(directory.iterdir()):
        with suppress(PermissionError):
            directory.chmod(0o700)
    with suppress(FileExistsError), (directory / ".gitignore").open("x") as file:
        file.write("*\n")


def _kept_key(path: Path, *, prefix: str) -> tuple[str, bool]:
    generated = not path.exists() and _publish(path, prefix + secrets.token_urlsafe(32))
    return _read(path), generated


def _read(path: Path) -> str:
    key = path.read_bytes().strip()
    if not key or not key.isascii():
        raise SetupError(f"{path}: this file holds no usable key; restore it, or delete it to get a new key")
    return key.decode()


def _publish(path: Path, key: str) -> bool:
    """Whether this process won. A link appears whole or not at all and, unlike a rename, never replaces."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # created with mode 0600
        draft.write(key + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return False
    return True
