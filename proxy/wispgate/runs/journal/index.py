"""The indexes of runs: by owner and by status, in the order that they began."""

from collections.abc import AsyncIterator

from wispgate.access.storage import user_index
from wispgate.core.caller import Caller
from wispgate.core.units import iso_time
from wispgate.runs.journal.reader import find_run, record_key
from wispgate.runs.state.run import Run, Status
from wispgate.store import Store

_PAGE_SIZE = 100


def sort_key(run: Run) -> str:
    return f"{iso_time(run.initial_request.at)}_{run.id}"


def index_entries(run: Run, status: Status) -> dict[str, str]:
    caller = run.initial_request.caller
    names = (_index(listed_as, scope) for listed_as in (None, status) for scope in ("all", run.owner))
    erasable = user_index.index_entry(caller.user_id, caller.key_id, record_key(run.id))
    return dict.fromkeys(names, sort_key(run)) | erasable


def scope_for(caller: Caller) -> str | None:
    """Return whose runs and approvals it may list: nobody's for a userless key, which strangers may share."""
    return "all" if caller.kind == "master" else caller.user_id and caller.owner


async def newest_first(
    store: Store, caller: Caller, status: Status | None, before: str | None, limit: int
) -> AsyncIterator[Run]:
    if scope := scope_for(caller):
        for record in await store.scan(_index(status, scope), before=before, limit=limit, reverse=True):
            if run := await find_run(store, record.key.removeprefix("run/")):
                yield run


async def runs_for_owner(store: Store, owner: str) -> AsyncIterator[Run]:
    """Yield all of one owner's runs, the oldest first."""
    async for run in _oldest_first(store, _index(None, owner), None):
        yield run


async def ended_and_begun_before(store: Store, moment: float) -> AsyncIterator[Run]:
    """Yield the runs that began before the moment and have ended, of all owners."""
    ends: tuple[Status, ...] = ("completed", "failed", "cancelled")
    for status in ends:
        async for run in _oldest_first(store, _index(status, "all"), iso_time(max(0, moment))):
            if run.ended:
                yield run


async def _oldest_first(store: Store, index: str, before: str | None) -> AsyncIterator[Run]:
    after: str | None = None
    while page := await store.scan(index, after=after, before=before, limit=_PAGE_SIZE):
        last = after
        for record in page:
            if run := await find_run(store, record.key.removeprefix("run/")):
                after = sort_key(run)
                yield run
        if after == last:  # All of the page has gone since it was read.
            break


async def count_waiting(store: Store, owner: str, limit: int) -> int:
    return len(await store.scan(_index("waiting", owner), limit=limit))


def _index(status: Status | None, scope: str) -> str:
    return f"runs/{status or 'any'}/{scope}"
