"""The routes that list the models and tools that a credential was granted, and all that can be granted."""

from typing import Any

from litestar import get
from litestar.params import FromPath, FromQuery

from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.context import Context, RequestContext
from wispgate.audit import RECORD_TYPES
from wispgate.core.errors import bad_request
from wispgate.tools.definition import Tool


@get(["/v1/models", "/models"], opt=CALLERS)
async def list_models(
    context: Context,
    limit: FromQuery[int | None] = None,
    after_id: FromQuery[str | None] = None,
    before_id: FromQuery[str | None] = None,
) -> dict[str, Any]:
    """The config's names, then those that its wildcards serve. Only Anthropic's clients get pages."""
    services = context.services
    names = await services.models.list_names(services.settings, context.caller)
    if not context.speaks_anthropic:
        return {"object": "list", "data": [_model_to_json(context, name) for name in names]}
    page, has_more = _paginate(names, limit, after_id, before_id)
    bounds = {"first_id": next(iter(page), None), "last_id": next(reversed(page), None)}
    data = [_model_to_json(context, name) for name in page]
    return {"object": "list", "data": data, "has_more": has_more, **bounds}


@get(["/v1/models/{name:path}", "/models/{name:path}"], opt=CALLERS)
async def show_model(context: Context, name: FromPath[str]) -> dict[str, Any]:
    name = name.removeprefix("/")
    _select_model(context, name)
    return _model_to_json(context, name)


@get("/v1/tools", opt=CALLERS)
async def list_tools(context: Context, model: FromQuery[str | None] = None) -> dict[str, Any]:
    """With `model`, those that a request for that agent or model is offered."""
    if model is not None:
        _select_model(context, model)
    return {"data": await context.services.runs.list_stubs(context.caller)}


@get("/admin/tools", opt=OPERATOR)
async def list_every_tool(context: Context) -> dict[str, Any]:
    """Those of the config, of agents' skills and built in. MCP servers' are at `/admin/mcp`."""
    found = [_tool_to_json(tool) | origin for tool, origin in await context.services.catalogue.inventory()]
    return {"data": sorted(found, key=lambda tool: tool["source"] == "built_in")}


@get("/admin/names", opt=OPERATOR)
async def list_names(context: Context) -> dict[str, Any]:
    """What a key's `policy`, and an audit record's `type`, may be."""
    return {"policies": sorted(context.services.policies), "record_types": sorted(RECORD_TYPES)}


def _paginate(
    names: list[str], limit: int | None, after_id: str | None, before_id: str | None
) -> tuple[list[str], bool]:
    """Return one page of names, and whether there are more in the direction of paging."""
    if limit is not None and limit < 1:
        raise bad_request("`limit` must be 1 or more.", "limit")
    for param, cursor in (("after_id", after_id), ("before_id", before_id)):
        if cursor and cursor not in names:
            raise bad_request(f"`{param}` is not in the list. Start again from its first page.", param)
    start = names.index(after_id) + 1 if after_id else 0
    rest = names[start : names.index(before_id) if before_id else None]
    count = limit or len(rest)
    return rest[-count:] if before_id else rest[:count], len(rest) > count


def _tool_to_json(tool: Tool) -> dict[str, Any]:
    spec = {"name": tool.spec.name, "description": tool.spec.description, "parameters": tool.spec.parameters}
    return spec | {"tier": tool.tier, "labels": sorted(tool.labels)}


def _select_model(context: RequestContext, name: str) -> None:
    """Make this the request's model or agent, or raise if the caller may not use it."""
    context.use_model(name)
    if not context.caller.agent:
        context.services.models.router.find(context.caller, name)


def _model_to_json(context: RequestContext, name: str) -> dict[str, Any]:
    if context.speaks_anthropic:
        unknown = {"created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
        return {"id": name, "type": "model", "display_name": name, **unknown}
    agent = context.services.agents.get(name)
    details: dict[str, Any] = {"agent": True, "description": agent.config.description} if agent else {}
    if not agent and name not in context.services.settings.models:
        details["wildcard"] = True
    return {"id": name, "object": "model", "created": 0, "owned_by": "wispgate", **details}


ROUTES = [list_models, show_model, list_tools, list_every_tool, list_names]
