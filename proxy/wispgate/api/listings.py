"""The models and tools that a credential was granted."""

from typing import Any

from litestar import get
from litestar.params import FromPath, FromQuery

from wispgate.api.access import CALLERS
from wispgate.api.gateway import TheVisit, Visit
from wispgate.runs import stubs


@get(["/v1/models", "/models"], opt=CALLERS)
async def list_models(visit: TheVisit) -> dict[str, Any]:
    names = visit.gateway.models.routes.names(visit.caller)
    page = {"has_more": False, "first_id": next(iter(names), None), "last_id": next(reversed(names), None)}
    return {"object": "list", "data": [_model(visit, name) for name in names]} | (
        page if visit.speaks_anthropic else {}
    )


@get(["/v1/models/{name:path}", "/models/{name:path}"], opt=CALLERS)
async def show_model(visit: TheVisit, name: FromPath[str]) -> dict[str, Any]:
    name = name.removeprefix("/")
    _choose(visit, name)
    return _model(visit, name)


@get("/v1/tools", opt=CALLERS)
async def list_tools(visit: TheVisit, model: FromQuery[str | None] = None) -> dict[str, Any]:
    """With `model`, those that a request for that agent or model is offered."""
    if model is not None:
        _choose(visit, model)
    return {"data": list(map(stubs.describe, await visit.gateway.catalogue.granted(visit.caller)))}


def _choose(visit: Visit, name: str) -> None:
    visit.use_model(name)
    if not visit.caller.agent:
        visit.gateway.models.routes.find(visit.caller, name)


def _model(visit: Visit, name: str) -> dict[str, Any]:
    if visit.speaks_anthropic:
        unknown = {"created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
        return {"id": name, "type": "model", "display_name": name, **unknown}
    agent = visit.gateway.agents.get(name)
    about = {"agent": True, "description": agent.config.description} if agent else {}
    return {"id": name, "object": "model", "created": 0, "owned_by": "wispgate", **about}


ROUTES = [list_models, show_model, list_tools]
