"""A run's further events, for a stream that may last for hours, but not outlast its credential or its run."""

from collections.abc import AsyncGenerator

from wispgate.api.http.context import Visit
from wispgate.core.errors import GatewayError
from wispgate.runs.journal.reader import is_gone, read_events
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run

News = AsyncGenerator[list[ev.Event]]
"""Never ends. While the run is quiet, it gives an empty list now and then."""

_RECHECK_SECONDS = 10


async def as_stored(visit: Visit, run: Run, *, if_gone: GatewayError) -> News:
    store, seen, cursor = visit.gateway.store, len(run.events), 0
    while True:
        events, cursor = await read_events(store, run.id, seen=seen, cursor=cursor, wait=_RECHECK_SECONDS)
        await visit.gateway.callers.identify(visit.credential)
        if not events and await is_gone(store, run.id):
            raise if_gone
        seen += len(events)
        yield events


async def as_said(visit: Visit, run: Run) -> News:
    """Only for a background run. Any other is kept going by its audience, which this would join."""
    with visit.gateway.runner.audience(run.id).follow(len(run.events)) as follower:
        follower.satisfied = True
        while True:
            events = await follower.next(_RECHECK_SECONDS)
            await visit.gateway.callers.identify(visit.credential)
            yield events
