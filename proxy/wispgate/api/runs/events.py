"""Serves a run's events as SSE. Only stored events have ids, so an id means the same on every replica."""

from contextlib import aclosing

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from wispgate.api.http.auth import CALLERS
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Context
from wispgate.api.http.stream import ClientStream
from wispgate.core.errors import bad_request, not_found
from wispgate.runs import views
from wispgate.runs.state.run import Run
from wispgate.runs.stream import DeltaEvent, RunEvent
from wispgate.wire import json


@get("/v1/runs/{run_id:str}/events", opt=CALLERS, media_type="text/event-stream", also={204: None})
async def follow_run(context: Context, run_id: FromPath[str], live: FromQuery[bool] = False) -> ASGIApp:
    """Server-sent events, from the start or after `Last-Event-ID`, until the run ends.

    With `live`, deltas have no ids and may come before they are stored, and a wait ends the stream too.
    """
    runs = context.services.runs
    run = await runs.get(context.caller, run_id)
    context.record_run(run.id)
    start = _parse_last_event_id(context.header(b"last-event-id"), run)
    if _is_at_rest(run, live) and start == len(run.events):
        return ASGIResponse(status_code=204)  # The one status at which an EventSource stops reconnecting.

    async def send_events(connection: ClientStream) -> None:
        stream = runs.stream(context.reader, run.id, start)
        batches = runs.follow(run, stream, context.credential, if_gone=not_found("run", run.id), live=live)
        async with aclosing(batches):
            async for events in batches:
                frames = b"".join(_frame(event, live) for event in events)
                if _is_at_rest(stream.run, live):
                    await runs.mark_fetched(context.caller, stream.run)
                    await connection.end(frames)
                    return
                if frames or not connection.streaming:
                    await connection.write(frames)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        await read_body(context, receive, 0, "since a GET has no body")
        connection = ClientStream(context)
        await connection.serve(send_events(connection), receive)

    return respond


def _parse_last_event_id(header: str, run: Run) -> int:
    text = header.strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= len(run.events)):
        raise bad_request("`Last-Event-ID` is not the id of an event of this run.")
    return int(text)


def _is_at_rest(run: Run, live: bool) -> bool:
    return bool(run.ended) or (live and run.status == "waiting")


def _frame(event: RunEvent, live: bool) -> bytes:
    if not (data := views.event_to_json(event)):
        return b""
    id_line = b"" if live and isinstance(event, DeltaEvent) else b"id: %d\n" % event.number
    return b"%bdata: %b\n\n" % (id_line, json.encode(data))


ROUTES = [follow_run]
