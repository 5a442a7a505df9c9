"""POST /v1/tokens."""

import hmac
import time
from typing import Annotated, Any

from litestar.types import Scope
from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate.access import meters, tokens
from wispgate.access.keys import hash_of
from wispgate.access.shares import Shares
from wispgate.api.admin.key_schemas import Dollars, Name, Names, origins_in, seconds_in
from wispgate.api.http.auth import MINTERS
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import TheVisit, Visit
from wispgate.core.caller import Token
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.ids import new_id
from wispgate.core.units import KIB, MINUTE, iso_time
from wispgate.store import OverLimitError, Reserve
from wispgate.wire import json

_USUAL_TTL = 15 * MINUTE
_MOST_TERMS = 8 * KIB


class NewToken(Struct, forbid_unknown_fields=True):
    """What is left out is as on the key. An empty list of models or tools grants none."""

    user: Name | None = None
    claims: dict[str, Any] | None = None
    ttl: str | float | None = None
    origins: Annotated[list[Name], Meta(min_length=1)] | None = None
    models: Names | None = None
    tools: Names | None = None
    max_budget: Dollars | None = None
    can_approve: bool = False
    renew: str | None = None
    """An anonymous visitor's earlier token, so that they stay the same user."""


@post_json("/v1/tokens", NewToken, MINTERS)
async def mint_token(visit: TheVisit, scope: Scope, wanted: Body[NewToken]) -> dict[str, Any]:
    assert visit.identity
    gateway, minter, now = visit.gateway, visit.caller, time.time()
    limits, is_public = gateway.config.settings.limits, minter.kind == "public"
    token = _narrowed(visit, wanted)
    most = min(limits.token_ttl, _USUAL_TTL) if is_public else limits.token_ttl
    ttl = min(_USUAL_TTL, most) if wanted.ttl is None else seconds_in(wanted.ttl, "ttl", most=most)

    counting = []
    if is_public:
        token = await _anonymous(visit, wanted, token, address_of(scope))
        meter = f"mints/{minter.key_id}/{token.visitor}/{int(now // MINUTE)}"
        counting.append(Reserve(meter, 1, limits.anonymous_tokens_per_minute, now + 2 * MINUTE))
    elif not wanted.user or wanted.renew:
        raise bad_request(
            "Name the token's `user`. Only a public key's tokens are anonymous or renewed.", "user"
        )

    minted = tokens.Minted(
        token, minter.key_id, visit.identity.hash, min(now + ttl, visit.identity.expires_at)
    )
    try:
        secret = await tokens.mint(Shares(gateway.store, limits), minter, minted, *counting)
    except OverLimitError:
        message = "This address has asked for too many tokens (limits.anonymous_tokens_per_minute)."
        wait = {"retry-after": str(meters.until_next_minute(now))}
        raise GatewayError(429, "rate_limit_exceeded", message, headers=wait) from None
    visit.response_headers.append((b"cache-control", b"no-store"))
    return {"token": secret, "expires_at": iso_time(minted.expires_at), "user": token.user_id}


def _narrowed(visit: Visit, wanted: NewToken) -> Token:
    """A token can't outreach its key whatever it holds, but asking for more is a mistake worth naming."""
    grant, settings = visit.caller.grant, visit.gateway.config.settings
    token = Token(
        id=new_id("token"),
        user_id=wanted.user or "",
        claims=wanted.claims or {},
        models=("*",) if wanted.models is None else tuple(wanted.models),
        tools=("*",) if wanted.tools is None else tuple(wanted.tools),
        origins=origins_in(wanted.origins or []),
        max_budget=wanted.max_budget,
        can_approve=wanted.can_approve,
    )
    named_tools, configured = settings.tools_in(token.tools), settings.cors_origins
    lacking = {
        "models": [name for name in token.models if "*" not in name and not grant.has_model(name)],
        "tools": [name for name in named_tools if "*" not in name and not grant.has_tool(name)],
        "origins": [
            each for each in token.origins if not grant.has_origin(each, by_default=each in configured)
        ],
        "can_approve": ["true"] if token.can_approve and not grant.can_approve else [],
    }
    for field, names in lacking.items():
        if names:
            message = f"A token only narrows its key, which doesn't have `{field}`: {names[0]}."
            raise GatewayError(403, "not_granted", message, param=field)
    if len(json.encode(token)) > _MOST_TERMS:
        raise GatewayError(
            413, "request_too_large", f"A token's claims and lists may take {_MOST_TERMS} bytes."
        )
    return token


async def _anonymous(visit: Visit, wanted: NewToken, token: Token, address: str) -> Token:
    if wanted.user or wanted.claims:
        raise GatewayError(403, "not_granted", "A public key's tokens are anonymous: no `user` or `claims`.")
    # Keyed, because addresses are few enough to guess from a plain hash.
    secret = visit.gateway.config.settings.secret_key.encode()
    visitor = hmac.new(secret, f"visitor {visit.caller.key_id} {address}".encode(), "sha256").hexdigest()[:24]
    earlier = await tokens.find(visit.gateway.store, hash_of(wanted.renew)) if wanted.renew else None
    # From another address, a copied token could be renewed for ever.
    user_id = earlier.token.user_id if earlier and earlier.token.visitor == visitor else new_id("anon")
    return replace(token, user_id=user_id, visitor=visitor)


ROUTES = [mint_token]
