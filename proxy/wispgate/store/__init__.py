"""Stores records, logs and meters, on SQLite or on Redis.

Start at `base.py`, the contract that the rest of the gateway uses. To add a backend, subclass its `Store`
and add a line to `_BACKENDS` below.
"""

import re
from pathlib import Path
from pkgutil import resolve_name

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import FORMAT, Store
from wispgate.store.changes import (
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

# Each backend's class, by the pattern that its URLs start with. An empty URL means SQLite.
# Only the one in use is imported: redis-py is slow to import, and SQLite takes a megabyte.
_BACKENDS = {
    r"\Z": "wispgate.store.sqlite.store:SqliteStore",
    r"(redis|rediss|unix)://": "wispgate.store.redis.store:RedisStore",
}


async def open_store(url: str, data_dir: Path) -> Store:
    """Open the store at `url` or, if that is empty, a SQLite file in `data_dir`."""
    for pattern, name in _BACKENDS.items():
        if re.match(pattern, url):
            store: Store = await resolve_name(name).open(url, data_dir)
            return store
    raise SetupError("store: give a redis://, rediss:// or unix:// URL, or leave it out to use SQLite.")
