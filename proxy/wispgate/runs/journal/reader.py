"""Reads runs back from the store: by id, or from their indexes by owner and status."""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from wispgate.access.storage import user_index
from wispgate.core.caller import Caller
from wispgate.core.units import iso_time
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, Status
from wispgate.store import Store

_PAGE_SIZE = 1000
_INDEX_PAGE_SIZE = 100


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


def _sort_key(run: Run) -> str:
    return f"{iso_time(run.initial_request.at)}_{run.id}"


def index_entries(run: Run, status: Status) -> dict[str, str]:
    caller = run.initial_request.caller
    names = (_index(listed_as, scope) for listed_as in (None, status) for scope in ("all", run.owner))
    erasable = user_index.index_entry(caller.user_id, caller.key_id, record_key(run.id))
    return dict.fromkeys(names, _sort_key(run)) | erasable


def scope_for(caller: Caller) -> str | None:
    """Return whose runs and approvals it may list: nobody's for a userless key, which strangers may share."""
    return "all" if caller.kind == "master" else caller.user_id and caller.owner


async def newest_first(
    store: Store, caller: Caller, status: Status | None, before: str | None, limit: int
) -> AsyncIterator[tuple[Run, str]]:
    """Yield the runs that the caller may list, each with the `before` that leads past it."""
    if scope := scope_for(caller):
        for record in await store.scan(_index(status, scope), before=before, limit=limit, reverse=True):
            if run := await find_run(store, record.key.removeprefix("run/")):
                yield run, _sort_key(run)


def runs_for_owner(store: Store, owner: str) -> AsyncIterator[Run]:
    """Yield all of one owner's runs, the oldest first."""
    return _oldest_first(store, _index(None, owner), None)


async def ended_and_begun_before(store: Store, moment: float) -> AsyncIterator[Run]:
    """Yield the runs that began before the moment and have ended, of all owners."""
    ends: tuple[Status, ...] = ("completed", "failed", "cancelled")
    for status in ends:
        async for run in _oldest_first(store, _index(status, "all"), iso_time(max(0, moment))):
            if run.ended:
                yield run


async def _oldest_first(store: Store, index: str, before: str | None) -> AsyncIterator[Run]:
    after: str | None = None
    while page := await store.scan(index, after=after, before=before, limit=_INDEX_PAGE_SIZE):
        last = after
        for record in page:
            if run := await find_run(store, record.key.removeprefix("run/")):
                after = _sort_key(run)
                yield run
        if after == last:  # All of the page has gone since it was read.
            break


async def count_waiting(store: Store, owner: str, limit: int) -> int:
    return len(await store.scan(_index("waiting", owner), limit=limit))


def _index(status: Status | None, scope: str) -> str:
    return f"runs/{status or 'any'}/{scope}"
