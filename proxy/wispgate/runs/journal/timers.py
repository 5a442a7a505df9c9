"""The one index of what needs attention and when: ended waits, expiries and runs whose process died."""

import time

from wispgate.core.units import iso_time
from wispgate.store import Delete, Put, Record, Store

_INDEX = "due"


def key(run_id: str) -> str:
    return f"due/{run_id}"


def at(run_id: str, when: float, *, if_version: int | None = None) -> Put:
    rank = f"{iso_time(when)} {run_id}"
    return Put(key(run_id), run_id.encode(), if_version=if_version, indexes={_INDEX: rank})


def never(run_id: str, *, if_version: int | None = None) -> Delete:
    return Delete(key(run_id), if_version)


async def is_live(store: Store, run_id: str) -> bool:
    """A run has a timer for as long as it runs or waits."""
    return bool(await store.get(key(run_id)))


async def now(store: Store, limit: int) -> list[Record]:
    """Each record's value is a run's id."""
    return await store.scan(_INDEX, before=f"{iso_time(time.time())}~", limit=limit)
