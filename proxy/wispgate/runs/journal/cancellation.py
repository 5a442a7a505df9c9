"""Requests to cancel a run. Its owner carries them out, so that a write under way keeps its outcome."""

import time

from wispgate.core.errors import Problem
from wispgate.core.units import DAY
from wispgate.runs.journal import timers
from wispgate.store import Change, Check, Delete, Put, Store

CANCELLED = Problem(410, "run_cancelled", "The run was cancelled.")

_INDEX = "stops"


class StoppedError(Exception):
    """The run may begin nothing more."""


def requesting(run_id: str) -> list[Change]:
    now = time.time()
    return [Put(key(run_id), run_id.encode(), None, now + 30 * DAY, {_INDEX: run_id}), timers.at(run_id, now)]


def key(run_id: str) -> str:
    return f"stop/{run_id}"


def unrequested(run_id: str) -> Check:
    return Check(key(run_id), 0)


def done(run_id: str) -> Delete:
    return Delete(key(run_id))


async def requested(store: Store) -> set[str]:
    return {record.value.decode() for record in await store.scan(_INDEX, limit=1000)}
