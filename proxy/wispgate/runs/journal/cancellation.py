"""Requests to cancel a run.

The process that holds the run's lease carries one out, so that a write under way keeps its outcome.
"""

import time

from wispgate.core.errors import Problem
from wispgate.core.units import DAY
from wispgate.runs.journal import timers
from wispgate.store import Change, Check, Delete, Put, Store

CANCELLED = Problem(410, "run_cancelled", "The run was cancelled.")

_INDEX = "stops"


class RunCancelledError(Exception):
    """The run is to be cancelled, so it may start nothing more."""


def request_changes(run_id: str) -> list[Change]:
    now = time.time()
    return [
        Put(key(run_id), run_id.encode(), None, now + 30 * DAY, {_INDEX: run_id}),
        timers.schedule_change(run_id, now),
    ]


def key(run_id: str) -> str:
    return f"stop/{run_id}"


def guard_not_requested(run_id: str) -> Check:
    return Check(key(run_id), 0)


def clear_change(run_id: str) -> Delete:
    return Delete(key(run_id))


async def requested_run_ids(store: Store) -> set[str]:
    return {record.value.decode() for record in await store.scan(_INDEX, limit=1000)}
