"""Records, logs and meters, on SQLite or on Redis. `base` is the contract."""

from pathlib import Path

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.core.lean import without
from wispgate.store.base import (
    FORMAT,
    METER_MAX,
    Amend,
    Append,
    Change,
    Check,
    ConflictError,
    Delete,
    Entry,
    NotReplicatedError,
    OverLimitError,
    Put,
    Reading,
    Record,
    Reserve,
    Settle,
    Store,
    StoreFullError,
    Trim,
)

__all__ = [
    "FORMAT",
    "METER_MAX",
    "Amend",
    "Append",
    "Change",
    "Check",
    "ConflictError",
    "Delete",
    "Entry",
    "NotReplicatedError",
    "OverLimitError",
    "Put",
    "Reading",
    "Record",
    "Reserve",
    "Settle",
    "Store",
    "StoreDownError",
    "StoreFullError",
    "Trim",
    "open_store",
]


async def open_store(url: str, data_dir: Path) -> Store:
    """The Redis or Valkey at `url` or, if that is empty, a SQLite file in `data_dir`."""
    if not url:
        from wispgate.store.sqlite.store import SqliteStore  # a megabyte that Redis's users don't need

        return await SqliteStore.open(data_dir / "wispgate.db")
    if url.startswith(("redis://", "rediss://", "unix://")):
        with without("cryptography", "jwt", "opentelemetry"):
            from wispgate.store.redis.store import RedisStore  # redis-py is slow to import

        return await RedisStore.open(url)
    raise SetupError("store: give a redis://, rediss:// or unix:// URL, or leave it out to use SQLite.")
