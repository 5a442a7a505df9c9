"""Each live run's timer, which says when to look at it again: at the end of its wait, or of its lease."""

import time

from wispgate.core.units import iso_time
from wispgate.store import Delete, Put, Record, Store

_INDEX = "due"


def key(run_id: str) -> str:
    return f"due/{run_id}"


def schedule_change(run_id: str, when: float, *, if_version: int | None = None) -> Put:
    sort_key = f"{iso_time(when)} {run_id}"
    return Put(key(run_id), run_id.encode(), if_version=if_version, indexes={_INDEX: sort_key})


def cancel_change(run_id: str, *, if_version: int | None = None) -> Delete:
    return Delete(key(run_id), if_version)


async def is_live(store: Store, run_id: str) -> bool:
    """Return whether the run is running or waiting, since only then does it have a timer."""
    return bool(await store.get(key(run_id)))


async def expired(store: Store, limit: int) -> list[Record]:
    """Return the timers that are due, the oldest first. Each one's value is a run's id."""
    return await store.scan(_INDEX, before=f"{iso_time(time.time())}~", limit=limit)
