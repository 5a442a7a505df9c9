"""POST /admin/erase."""

from typing import Any

from msgspec import Struct

from wispgate.api.access import OPERATOR
from wispgate.api.bodies import Body, post_json
from wispgate.api.gateway import TheVisit
from wispgate.api.key_fields import Name
from wispgate.runs import erasure


class Erasure(Struct, forbid_unknown_fields=True):
    user: Name
    key_id: Name | None = None
    """Without it, everyone of that name, under any key or issuer."""


@post_json("/admin/erase", Erasure, OPERATOR)
async def erase_user(visit: TheVisit, wanted: Body[Erasure]) -> dict[str, Any]:
    """Their runs, approvals, tokens and connections go. Their audit records and spend become anonymous."""
    gateway = visit.gateway
    erased = await erasure.erase(gateway.runner, wanted.user, wanted.key_id)
    for agent in gateway.agents.values():
        await agent.forget(wanted.user, wanted.key_id)
    gateway.callers.forget()
    records = await gateway.audit_log.erase_user(wanted.user, key_id=wanted.key_id, by=visit.caller)
    counts = {f"{kind}s": erased[kind] for kind in ("run", "message", "approval", "token", "connection")}
    return {**counts, "audit_records": records}


ROUTES = [erase_user]
