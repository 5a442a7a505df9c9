"""The routes that list, read, signal, cancel and export runs."""

import re
from typing import Annotated, Any

import msgspec
from litestar import Request, Response, get, post
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Context
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.tool import SIGNAL_NAME
from wispgate.core.units import KIB
from wispgate.runs import replay, views
from wispgate.runs.service import Runs
from wispgate.runs.state.run import Run, Status
from wispgate.wire import json

_MAX_SIGNAL_BYTES = 64 * KIB
_ANY = msgspec.json.Decoder()


@get("/v1/runs", opt=CALLERS)
async def list_runs(
    context: Context,
    status: FromQuery[Status | None] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 20,
    with_messages: FromQuery[bool] = False,
) -> dict[str, Any]:
    """Newest first. `next`, given as `after`, leads to older ones."""
    runs = context.services.runs
    page = []
    async for run, cursor in runs.list_runs(context.caller, status=status, after=after, limit=limit):
        if with_messages:
            page.append(await render_run(runs, context.caller, run))
        else:
            page.append(views.run_to_json(run, []) | {"messages": None})
        after = cursor
    return {"data": page, "next": after if len(page) == limit else None}


@get("/v1/runs/{run_id:str}", opt=CALLERS)
async def show_run(
    context: Context, run_id: FromPath[str], with_rounds: FromQuery[bool] = False
) -> dict[str, Any]:
    """`messages` is the conversation as the model saw it, hidden rounds included."""
    if with_rounds and context.caller.kind != "master":  # No client sees a subagent's text.
        raise GatewayError(403, "master_key_needed", "`with_rounds` needs the master key.")
    runs = context.services.runs
    run = await runs.get(context.caller, run_id)
    await runs.mark_fetched(context.caller, run)
    history = await runs.history(run)
    fields = views.run_to_json(run, history, hide_reasoning=context.caller.grant.hide_reasoning)
    if with_rounds:
        fields |= {"history_length": len(history), "rounds": views.rounds_to_json(run, run.rounds)}
    return fields


@post("/v1/runs/{run_id:str}/cancel", opt=CALLERS, status_code=200)
async def cancel_run(context: Context, run_id: FromPath[str]) -> Response[dict[str, Any]]:
    """No call starts once this is answered. 202 if the run hasn't ended yet, as while a write finishes."""
    runs = context.services.runs
    run = await runs.cancel(context.caller, await runs.get(context.caller, run_id))
    return Response(await render_run(runs, context.caller, run), status_code=200 if run.is_final else 202)


@post("/v1/runs/{run_id:str}/signals/{name:str}", opt=CALLERS, status_code=202)
async def signal_run(
    context: Context, request: Request[Any, Any, Any], run_id: FromPath[str], name: FromPath[str]
) -> dict[str, Any]:
    """The body, any JSON value, is the signal's data. The signal `answer` answers a question."""
    runs = context.services.runs
    run = await runs.get(context.caller, run_id)
    if not re.fullmatch(SIGNAL_NAME, name):
        raise bad_request("A signal's name is 1 to 64 letters, digits, _ or -.")
    body = await read_body(context, request.receive, _MAX_SIGNAL_BYTES, "the most that a signal takes")
    try:
        data = json.decode(body or b"null", _ANY, max_depth=context.services.settings.limits.json_depth)
    except ValueError as error:
        raise bad_request(f"A signal's body must be JSON: {error}.") from None
    await runs.signal(context.caller, run, name, data)
    return {"run_id": run_id, "signal": name}


@get("/admin/runs/{run_id:str}/export", opt=OPERATOR)
async def export_run(context: Context, run_id: FromPath[str]) -> dict[str, Any]:
    """For `wispgate runs replay`."""
    runs = context.services.runs
    run = await runs.get(context.caller, run_id)
    return replay.export_to_json(run, await runs.history(run))


async def render_run(runs: Runs, caller: Caller, run: Run) -> dict[str, Any]:
    """Return a run's JSON with its history, as that caller may see it."""
    return views.run_to_json(run, await runs.history(run), hide_reasoning=caller.grant.hide_reasoning)


ROUTES = [list_runs, show_run, cancel_run, signal_run, export_run]
