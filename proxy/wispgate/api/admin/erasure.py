"""The route that erases one user from every place that keeps something of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access.auth import key_listing
from wispgate.api.admin.key_schemas import Name
from wispgate.api.http.auth import OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, Services
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.store import StoreFullError


class Erasure(Struct, forbid_unknown_fields=True):
    user: Name
    key_id: Name | None = None
    """Without it, everyone of that name, under any key or issuer."""


@post_json("/admin/erase", Erasure, OPERATOR)
async def erase_user(context: Context, payload: Body[Erasure]) -> dict[str, Any]:
    """Delete all that is kept of a user. Their audit records and spend become anonymous."""
    services = context.services
    user = payload.user
    key_id = payload.key_id
    try:
        # First, so that nothing more is added through them.
        keys = await _erase_keys(services, payload, by=context.caller)
    except StoreFullError:
        keys = 0
    erased = await services.runs.erase_user(user, key_id)
    if late := await _erase_keys(services, payload, by=context.caller):  # The store was full.
        keys += late
        erased += await services.runs.erase_user(user, key_id)  # A deleted key leaves its alias in usage.
    await services.runs.erase_decisions(user, key_id)
    # One place that fails must not keep the user in all the others.
    failures: list[GatewayError] = []
    for agent in services.agents.values():
        with _collect_failure(failures):
            await agent.forget(user, key_id)
    with _collect_failure(failures):
        records = await services.audit_log.erase_user(user, key_id=key_id, by=context.caller)
    remains = await services.store.scrub()
    if failures:
        raise failures[0]
    counts = {f"{kind}s": erased[kind] for kind in ("run", "message", "approval", "token", "connection")}
    return {**counts, "keys": keys, "audit_records": records} | ({"remains": remains} if remains else {})


async def _erase_keys(services: Services, erasure: Erasure, *, by: Caller) -> int:
    """Delete and count the user's keys. One that mints tokens serves others, and only loses the name."""
    found = await key_listing.for_user(services.store, erasure.user)
    named = [key for key in found if erasure.key_id in (None, key.id)]
    own = [key for key in named if not (key.grant.can_mint or key.public)]
    await services.keys.delete(own, by=by)
    for key in named:
        if key not in own:
            await services.keys.update(key.id, "key_updated", partial(replace, user_id=None), by=by)
    services.authenticator.clear_cache()
    return len(own)


@contextmanager
def _collect_failure(failures: list[GatewayError]) -> Iterator[None]:
    try:
        yield
    except GatewayError as error:
        failures.append(error)


ROUTES = [erase_user]
