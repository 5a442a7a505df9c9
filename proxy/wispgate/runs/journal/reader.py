"""Reads a run's events back from the store."""

import msgspec
from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.errors import not_found
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Store

_PAGE_SIZE = 1000


class Batch(Struct, frozen=True):
    """One entry of the log."""

    first: int
    """The number of its first event."""
    events: list[ev.Event]


_decode = msgspec.json.Decoder(Batch).decode


def record_key(run_id: str) -> str:
    return f"run/{run_id}"


def journal_key(run_id: str) -> str:
    return f"journal/{run_id}"


async def is_gone(store: Store, run_id: str) -> bool:
    """Return whether the run has expired or was erased."""
    return not await store.get(record_key(run_id))


async def read_events(
    store: Store, run_id: str, *, seen: int = 0, cursor: int = 0, wait: float = 0
) -> tuple[list[ev.Event], int]:
    """Return every event after the first `seen`, and the position in the log to go on from."""
    events: list[ev.Event] = []
    while True:
        entries = await store.read(journal_key(run_id), after=cursor, limit=_PAGE_SIZE, wait=wait)
        for entry in entries:
            batch = _decode(entry.value)
            cursor = entry.position
            events += batch.events[max(0, seen - batch.first) :]
        if len(entries) < _PAGE_SIZE:
            return events, cursor
        wait = 0


async def find_run(store: Store, run_id: str) -> Run | None:
    events, _ = await read_events(store, run_id)
    return Run.fold(run_id, events) if events else None


async def get_visible_run(store: Store, caller: Caller, run_id: str) -> Run:
    """Return the run, or raise a 404 if it is missing or the caller may not see it."""
    run = await find_run(store, run_id)
    if run is None or not caller.may_see(run.owner):
        raise not_found("run", run_id)
    return run
