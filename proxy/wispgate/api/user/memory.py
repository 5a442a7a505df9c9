"""What an agent keeps of a user, for that user to list and erase."""

from typing import Annotated, Any

from litestar import delete, get
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate.agents.agent import Agent
from wispgate.api.http.auth import CALLERS
from wispgate.api.http.context import TheVisit, Visit
from wispgate.core.errors import not_found
from wispgate.core.units import iso_time

_SHOWN = ("id", "created_at", "said", "answer", "labels")


@get("/v1/memory", opt=CALLERS)
async def list_memories(
    visit: TheVisit,
    agent: FromQuery[str],
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=100)] = 20,
) -> dict[str, Any]:
    """Newest first. `next`, given as `after`, leads to older ones."""
    memory = _agent(visit, agent).memory
    page = await memory.page(visit.caller, after or None, limit) if memory else []
    data = [{name: getattr(each, name) for name in _SHOWN} for each in page]
    return {"data": data, "next": page[-1].id if len(page) == limit else None}


@delete("/v1/memory", opt=CALLERS)
async def erase_memories(visit: TheVisit, agent: FromQuery[str]) -> None:
    """All of them. The skills that the agent wrote for the user stay."""
    if memory := _agent(visit, agent).memory:
        await memory.clear(visit.caller)


@delete("/v1/memory/{memory_id:str}", opt=CALLERS)
async def erase_memory(visit: TheVisit, agent: FromQuery[str], memory_id: FromPath[str]) -> None:
    memory = _agent(visit, agent).memory
    if not (memory and await memory.delete(visit.caller, memory_id)):
        raise not_found("memory", memory_id)


@get("/v1/memory/skills", opt=CALLERS)
async def list_skills(visit: TheVisit, agent: FromQuery[str]) -> dict[str, Any]:
    """Those that the agent wrote for this user. The operator's are never shown."""
    skills = _agent(visit, agent).skills
    return {
        "data": [
            {
                "name": each.name,
                "description": each.description,
                "instructions": each.instructions,
                "labels": sorted(each.labels),
                "written_at": iso_time(each.written_at),
            }
            for each in (await skills.written.of(visit.caller) if skills else [])
        ]
    }


@delete("/v1/memory/skills/{name:str}", opt=CALLERS)
async def erase_skill(visit: TheVisit, agent: FromQuery[str], name: FromPath[str]) -> None:
    skills = _agent(visit, agent).skills
    if not (skills and await skills.written.remove(visit.caller, name)):
        raise not_found("skill", name)


def _agent(visit: Visit, name: str) -> Agent:
    if name not in visit.gateway.agents or not visit.caller.grant.has_model(name):
        raise not_found("agent", name)
    return visit.gateway.agents[name]


ROUTES = [list_memories, erase_memories, erase_memory, list_skills, erase_skill]
