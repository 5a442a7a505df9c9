"""Routes with which a user lists and erases what an agent remembers of them."""

from typing import Annotated, Any

from litestar import delete, get
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate.agents.agent import Agent
from wispgate.api.http.auth import CALLERS
from wispgate.api.http.context import Context, RequestContext
from wispgate.core.errors import not_found
from wispgate.core.units import iso_time


@get("/v1/memory", opt=CALLERS)
async def list_memories(
    context: Context,
    agent: FromQuery[str],
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 20,
) -> dict[str, Any]:
    """List memories, newest first. Pass `next` as `after` for older ones."""
    memory = _require_agent(context, agent).memory
    page = await memory.page(context.caller, after or None, limit) if memory else []
    data = [
        {
            "id": item.id,
            "created_at": item.created_at,
            "said": item.said,
            "answer": item.answer,
            "labels": item.labels,
        }
        for item in page
    ]
    return {"data": data, "next": page[-1].id if len(page) == limit else None}


@delete("/v1/memory", opt=CALLERS)
async def erase_memories(context: Context, agent: FromQuery[str]) -> None:
    """Erase all of the user's memories. The skills that the agent wrote for the user stay."""
    if memory := _require_agent(context, agent).memory:
        await memory.clear(context.caller)


@delete("/v1/memory/{memory_id:str}", opt=CALLERS)
async def erase_memory(context: Context, agent: FromQuery[str], memory_id: FromPath[str]) -> None:
    memory = _require_agent(context, agent).memory
    if not (memory and await memory.delete(context.caller, memory_id)):
        raise not_found("memory", memory_id)


@get("/v1/memory/skills", opt=CALLERS)
async def list_skills(context: Context, agent: FromQuery[str]) -> dict[str, Any]:
    """List the skills that the agent wrote for this user. The operator's are never shown."""
    skills = _require_agent(context, agent).skills
    data = [
        {
            "name": skill.name,
            "description": skill.description,
            "instructions": skill.instructions,
            "labels": sorted(skill.labels),
            "written_at": iso_time(skill.written_at),
        }
        for skill in (await skills.user_skills.list_for(context.caller) if skills else [])
    ]
    return {"data": data}


@delete("/v1/memory/skills/{name:str}", opt=CALLERS)
async def erase_skill(context: Context, agent: FromQuery[str], name: FromPath[str]) -> None:
    skills = _require_agent(context, agent).skills
    if not (skills and await skills.user_skills.remove(context.caller, name)):
        raise not_found("skill", name)


def _require_agent(context: RequestContext, name: str) -> Agent:
    if name not in context.services.agents or not context.caller.grant.has_model(name):
        raise not_found("agent", name)
    return context.services.agents[name]


ROUTES = [list_memories, erase_memories, erase_memory, list_skills, erase_skill]
