"""Listing, reading, signalling, cancelling and exporting runs."""

import asyncio
import re
import time
from typing import Annotated, Any

import msgspec
from litestar import Request, Response, get, post
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate import audit
from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import TheVisit, Visit
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Message
from wispgate.core.tool import SIGNAL_NAME
from wispgate.core.units import KIB
from wispgate.runs.gate import signals
from wispgate.runs.intake import idempotency
from wispgate.runs.journal import cancellation, index, messages, timers
from wispgate.runs.journal.reader import run_for
from wispgate.runs.replay import Export
from wispgate.runs.state import timeline, views
from wispgate.runs.state.run import Run, Status
from wispgate.store import ConflictError
from wispgate.wire import json

_MOST_SIGNAL = 64 * KIB
_CANCEL_SECONDS = 2
_ANY = msgspec.json.Decoder()


@get("/v1/runs", opt=CALLERS)
async def list_runs(
    visit: TheVisit,
    status: FromQuery[Status | None] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 20,
    with_messages: FromQuery[bool] = False,
) -> dict[str, Any]:
    """Newest first. `next`, given as `after`, leads to older ones."""
    found = []
    async for run in index.newest_first(visit.gateway.store, visit.caller, status, after, limit):
        found.append(await shown(visit, run) if with_messages else views.whole(run, []) | {"messages": None})
        after = index.rank(run)
    return {"data": found, "next": after if len(found) == limit else None}


@get("/v1/runs/{run_id:str}", opt=CALLERS)
async def show_run(
    visit: TheVisit, run_id: FromPath[str], with_rounds: FromQuery[bool] = False
) -> dict[str, Any]:
    """`messages` is the conversation as the model saw it, hidden rounds included."""
    if with_rounds and visit.caller.kind != "master":  # No client is told a subagent's text.
        raise GatewayError(403, "master_key_needed", "`with_rounds` needs the master key.")
    run = await run_for(visit.gateway.store, visit.caller, run_id)
    await idempotency.mark_fetched(visit.gateway.store, visit.caller, run)
    history = await _history(visit, run)
    inside = {"history_length": len(history), "rounds": timeline.rounds(run.rounds)} if with_rounds else {}
    return views.whole(run, history, hide_reasoning=visit.caller.grant.hide_reasoning) | inside


@post("/v1/runs/{run_id:str}/cancel", opt=CALLERS, status_code=200)
async def cancel_run(visit: TheVisit, run_id: FromPath[str]) -> Response[dict[str, Any]]:
    """No call starts once this is answered. 202 if the run hasn't ended yet, as while a write finishes."""
    run = await cancel(visit, await run_for(visit.gateway.store, visit.caller, run_id))
    return Response(await shown(visit, run), status_code=200 if run.is_over else 202)


@post("/v1/runs/{run_id:str}/signals/{name:str}", opt=CALLERS, status_code=202)
async def signal_run(
    visit: TheVisit, request: Request[Any, Any, Any], run_id: FromPath[str], name: FromPath[str]
) -> dict[str, Any]:
    """The body, any JSON value, is the signal's data. The signal `answer` answers a question."""
    gateway, settings = visit.gateway, visit.gateway.config.settings
    run = await run_for(gateway.store, visit.caller, run_id)
    if not re.fullmatch(SIGNAL_NAME, name):
        raise bad_request("A signal's name is 1 to 64 letters, digits, _ or -.")
    body = await read_body(visit, request.receive, _MOST_SIGNAL, "the most that a signal takes")
    try:
        data = json.decode(body or b"null", _ANY, max_depth=settings.limits.json_depth)
    except ValueError as error:
        raise bad_request(f"A signal's body must be JSON: {error}.") from None
    await _require_grant_of(visit, run)
    await send_signal(visit, run, name, data)
    gateway.runner.nudge()
    return {"run_id": run_id, "signal": name}


@get("/admin/runs/{run_id:str}/export", opt=OPERATOR)
async def export_run(visit: TheVisit, run_id: FromPath[str]) -> dict[str, Any]:
    """For `wispgate runs replay`."""
    run = await run_for(visit.gateway.store, visit.caller, run_id)
    history = await _history(visit, run)
    return dict(msgspec.to_builtins(Export(1, views.whole(run, history), history, run.events)))


async def cancel(visit: Visit, run: Run) -> Run:
    """Gives the run once it has ended, or after a short wait."""
    store, deadline = visit.gateway.store, time.monotonic() + _CANCEL_SECONDS
    if not run.is_over:
        record = audit.record("run_cancelled", visit.caller, run_id=run.id)
        await store.commit(*cancellation.requesting(run.id), record, durable=True)
        visit.gateway.runner.nudge()
    while not run.is_over and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        run = await run_for(store, visit.caller, run.id)
    return run


async def send_signal(visit: Visit, run: Run, name: str, data: Any, wake_in: float = 0) -> None:
    gateway = visit.gateway
    if run.ended:
        raise GatewayError(409, "run_ended", f"This run is already {run.status}.")
    await gateway.intake.require_room(run.first.caller)
    try:
        await signals.send(
            gateway.store,
            gateway.config.settings,
            run,
            name,
            data,
            visit.caller,
            timers.at(run.id, time.time() + wake_in),
            audit.record("signal_sent", visit.caller, run_id=run.id, signal=name),
        )
    except ConflictError:
        raise GatewayError(
            409, "signal_pending", "The run has not yet taken the last signal of this name."
        ) from None


async def shown(visit: Visit, run: Run) -> dict[str, Any]:
    return views.whole(run, await _history(visit, run), hide_reasoning=visit.caller.grant.hide_reasoning)


async def _require_grant_of(visit: Visit, run: Run) -> None:
    """Refuses a signal from a narrower credential, since the model acts on it with the run's grant."""
    sender, gateway = visit.caller, visit.gateway
    if sender.kind == "master" or run.ended:
        return
    try:
        asker = await gateway.callers.renew(run.asked.caller)
    except GatewayError as error:
        if error.problem.status >= 500:
            raise
        asker = run.asked.caller  # Its key is blocked or gone, which is no fault of the sender's.
    model = run.asked.prompt.model
    if model and asker.grant.has_model(model) and not sender.grant.has_model(model):
        raise GatewayError(403, "model_not_granted", "This credential was not granted the run's model.")
    if asker.agent:
        sender = gateway.callers.as_agent(sender, asker.agent)
    names = {tool.spec.name for tool in await gateway.catalogue.granted(sender)}
    if any(tool.spec.name not in names for tool in await gateway.catalogue.granted(asker)):
        raise GatewayError(403, "tool_not_granted", "This credential was not granted all of the run's tools.")


async def _history(visit: Visit, run: Run) -> list[Message]:
    """Leaves out what agents recalled, which may hold the operator's notes."""
    history = await messages.load(visit.gateway.store, run.asked.history, allow_gaps=True)
    return [each for each in history if not each.memory]


ROUTES = [list_runs, show_run, cancel_run, signal_run, export_run]
