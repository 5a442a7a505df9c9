"""Creating, reading, cancelling and deleting responses."""

from typing import Annotated, Any

from litestar import MediaType, delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from wispgate.api.http.auth import CALLERS, model_route
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import TheVisit
from wispgate.api.http.errors import send_json
from wispgate.api.inference.dispatch import Asking
from wispgate.api.inference.relay import Relay
from wispgate.api.inference.responses.asking import complete, take_up_previous
from wispgate.api.inference.responses.stored import Stored, before
from wispgate.api.inference.responses.telling import ItemTelling
from wispgate.api.runs import routes
from wispgate.core.errors import bad_request
from wispgate.runs.journal.reader import run_for
from wispgate.wire.responses.request import ResponsesRequest

_ONE = ["/v1/responses/{response_id:str}", "/responses/{response_id:str}"]


@model_route(["/v1/responses", "/responses"], opt=CALLERS, copy_scope=False)
async def create_response(scope: Scope, receive: Receive, send: Send) -> None:
    asking = await Asking.read(scope, receive, ResponsesRequest)
    visit, asked = asking.visit, asking.request
    assert isinstance(asked, ResponsesRequest)
    previous = await take_up_previous(asking, asked)
    if not asking.is_run():
        return await Relay(visit, asked.prompt).serve(receive)
    request = await complete(visit, asking.for_run(), previous, has_listed=asked.has_listed)
    place = await asking.admit(request)
    stored = Stored(visit, await run_for(visit.gateway.store, visit.caller, place.run_id), place.after)
    if request.background and request.prompt.stream:
        return await stored.stream(receive, starting_after=-1)
    if request.background:
        return await send_json(visit, await stored.whole())
    telling = ItemTelling(
        request.prompt, visit.links, before(stored.run, place.after), visit.gateway.catalogue
    )
    return await asking.reply(place, telling, stored.writer(request.prompt), receive)


@get(_ONE, opt=CALLERS, also={200: "text/event-stream"})
async def show_response(
    visit: TheVisit,
    response_id: FromPath[str],
    stream: FromQuery[bool] = False,
    starting_after: Annotated[int, QueryParameter(ge=-1)] = -1,
) -> ASGIApp:
    """With `stream`, a background response's events, from the start or after the one of that number."""
    stored = await Stored.find(visit, response_id)
    if not stream:
        return ASGIResponse(body=await stored.whole(), media_type=MediaType.JSON)
    if not stored.asked.background:
        raise bad_request(
            "Only a response that was created with `background` can be streamed again.", "stream"
        )

    async def follow(scope: Scope, receive: Receive, send: Send) -> None:
        await read_body(visit, receive, 0, "since a GET has no body")
        await stored.stream(receive, starting_after)

    return follow


@post([f"{path}/cancel" for path in _ONE], opt=CALLERS, status_code=200)
async def cancel_response(visit: TheVisit, response_id: FromPath[str]) -> ASGIApp:
    """Cancels its run, unless the response has ended."""
    stored = await Stored.find(visit, response_id)
    if not (stored.run.ended or stored.has_handed_over):
        stored = Stored(visit, await routes.cancel(visit, stored.run), stored.start)
    return ASGIResponse(body=await stored.whole(), media_type=MediaType.JSON)


@delete(_ONE, opt=CALLERS, status_code=200)
async def delete_response(visit: TheVisit, response_id: FromPath[str]) -> dict[str, Any]:
    await (await Stored.find(visit, response_id)).delete()
    return {"id": response_id, "object": "response", "deleted": True}


ROUTES = [create_response, show_response, cancel_response, delete_response]
