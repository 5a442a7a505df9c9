"""GET /v1/runs/{id}/events. Only stored events have ids, so an id means the same on every replica."""

from contextlib import aclosing

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from wispgate.api.http.auth import CALLERS
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import TheVisit, Visit
from wispgate.api.http.stream import Connection
from wispgate.api.runs import following
from wispgate.core.errors import bad_request, not_found
from wispgate.runs.intake import idempotency
from wispgate.runs.journal.reader import run_for
from wispgate.runs.state import events as ev
from wispgate.runs.state import views
from wispgate.runs.state.run import Run
from wispgate.wire import json


@get("/v1/runs/{run_id:str}/events", opt=CALLERS, media_type="text/event-stream", also={204: None})
async def follow_run(visit: TheVisit, run_id: FromPath[str], live: FromQuery[bool] = False) -> ASGIApp:
    """Server-sent events, from the start or after `Last-Event-ID`, until the run ends.

    With `live`, deltas have no ids and may come before they are stored, and a wait ends the stream too.
    """
    run = await run_for(visit.gateway.store, visit.caller, run_id)
    visit.run_id, last = run.id, visit.header(b"last-event-id").strip() or "0"
    if not (last.isascii() and last.isdigit() and len(last) < 12 and int(last) <= len(run.events)):
        raise bad_request("`Last-Event-ID` is not the id of an event of this run.")
    if _is_at_rest(run, live) and int(last) == len(run.events):
        return ASGIResponse(status_code=204)  # The one status at which an EventSource stops reconnecting.

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        await read_body(visit, receive, 0, "since a GET has no body")
        connection = Connection(visit)
        await connection.serve(_follow(visit, connection, run, int(last), live), receive)

    return stream


async def _follow(visit: Visit, connection: Connection, stored: Run, after: int, live: bool) -> None:
    run, events = Run(stored.id, stored.first, stored.first), stored.events
    if live and stored.is_background:
        news = following.as_said(visit, stored)
    else:
        news = following.as_stored(visit, stored, if_gone=not_found("run", run.id))
    async with aclosing(news):
        while True:
            frames = b"".join(_frame(visit, run, event, after, live) for event in events)
            if _is_at_rest(run, live):
                await idempotency.mark_fetched(visit.gateway.store, visit.caller, run)
                return await connection.end(frames)
            if frames or not connection.streaming:
                await connection.write(frames)
            events = await anext(news)


def _is_at_rest(run: Run, live: bool) -> bool:
    return bool(run.ended) or (live and run.status == "waiting")


def _frame(visit: Visit, run: Run, event: ev.Event, after: int, live: bool) -> bytes:
    told = views.advance(run, event, hide_reasoning=visit.caller.grant.hide_reasoning)
    if not told or len(run.events) <= after:
        return b""
    number = b"" if live and isinstance(event, ev.Said) else b"id: %d\n" % len(run.events)
    return b"%bdata: %b\n\n" % (number, json.encode(told))


ROUTES = [follow_run]
