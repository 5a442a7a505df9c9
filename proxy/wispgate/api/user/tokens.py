"""The route that mints short-lived tokens, with which a browser calls the gateway as one user."""

import hmac
import time
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate.access.auth import tokens
from wispgate.access.auth.keys import hash_secret
from wispgate.access.billing import meters
from wispgate.access.storage.shares import Shares
from wispgate.api.admin.key_schemas import Dollars, Name, Names, parse_origins, parse_seconds
from wispgate.api.http.auth import MINTERS
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, RequestContext
from wispgate.config import Settings
from wispgate.core.caller import Grant, Token
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.ids import new_id
from wispgate.core.units import KIB, MINUTE, iso_time
from wispgate.store import OverLimitError, Reserve
from wispgate.wire import json

_DEFAULT_TTL = 15 * MINUTE
_MAX_TOKEN_BYTES = 8 * KIB


class NewToken(Struct, forbid_unknown_fields=True):
    """A request for a token. What is left out is as on the key, and an empty list grants nothing."""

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
async def mint_token(context: Context, payload: Body[NewToken]) -> dict[str, Any]:
    assert context.identity
    minter = context.caller
    limits = context.services.settings.limits
    is_public = minter.kind == "public"
    now = time.time()
    token = _build_token(context.services.settings, minter.grant, payload)
    max_ttl = min(limits.token_ttl, _DEFAULT_TTL) if is_public else limits.token_ttl
    ttl = min(_DEFAULT_TTL, max_ttl)
    if payload.ttl is not None:
        ttl = parse_seconds(payload.ttl, "ttl", limit=max_ttl)

    reservations = []
    if is_public:
        token = await _make_anonymous(context, payload, token)
        meter = f"mints/{minter.key_id}/{token.visitor}/{int(now // MINUTE)}"
        reservations.append(Reserve(meter, 1, limits.anonymous_tokens_per_minute, now + 2 * MINUTE))
    elif not payload.user or payload.renew:
        raise bad_request(
            "Name the token's `user`. Only a public key's tokens are anonymous or renewed.", "user"
        )

    expires_at = min(now + ttl, context.identity.expires_at)
    minted = tokens.MintedToken(token, minter.key_id, context.identity.hash, expires_at)
    try:
        secret = await tokens.mint(Shares(context.services.store, limits), minter, minted, *reservations)
    except OverLimitError:
        message = "This address has asked for too many tokens (limits.anonymous_tokens_per_minute)."
        wait = {"retry-after": str(meters.seconds_to_next_minute(now))}
        raise GatewayError(429, "rate_limit_exceeded", message, headers=wait) from None
    context.add_headers({"cache-control": "no-store"})
    return {"token": secret, "expires_at": iso_time(expires_at), "user": token.user_id}


def _build_token(settings: Settings, grant: Grant, payload: NewToken) -> Token:
    """Build the token, or raise a 403 if it asks for more than its key's grant.

    A token can't exceed its key whatever it holds, but asking for more is a mistake worth naming.
    """
    token = Token(
        id=new_id("token"),
        user_id=payload.user or "",
        claims=payload.claims or {},
        models=("*",) if payload.models is None else tuple(payload.models),
        tools=("*",) if payload.tools is None else tuple(payload.tools),
        origins=parse_origins(payload.origins or []),
        max_budget=payload.max_budget,
        can_approve=payload.can_approve,
    )
    named_tools = settings.expand_tool_sets(token.tools)
    configured = settings.cors_origins
    not_granted = {
        "models": [name for name in token.models if "*" not in name and not grant.has_model(name)],
        "tools": [name for name in named_tools if "*" not in name and not grant.has_tool(name)],
        "origins": [url for url in token.origins if not grant.has_origin(url, by_default=url in configured)],
        "can_approve": ["true"] if token.can_approve and not grant.can_approve else [],
    }
    for field, names in not_granted.items():
        if names:
            message = f"A token only narrows its key, which doesn't have `{field}`: {names[0]}."
            raise GatewayError(403, "not_granted", message, param=field)
    if len(json.encode(token)) > _MAX_TOKEN_BYTES:
        raise GatewayError(
            413, "request_too_large", f"A token's claims and lists may take {_MAX_TOKEN_BYTES} bytes."
        )
    return token


async def _make_anonymous(context: RequestContext, payload: NewToken, token: Token) -> Token:
    """Give the token an anonymous user, who stays the same if it renews one from the same address."""
    if payload.user or payload.claims:
        raise GatewayError(403, "not_granted", "A public key's tokens are anonymous: no `user` or `claims`.")
    # Keyed, because addresses are few enough to guess from a plain hash.
    secret = context.services.settings.secret_key.encode()
    subject = f"visitor {context.caller.key_id} {context.client_ip}"
    visitor = hmac.new(secret, subject.encode(), "sha256").hexdigest()[:24]
    earlier = await tokens.find(context.services.store, hash_secret(payload.renew)) if payload.renew else None
    # From another address, a copied token could be renewed for ever.
    user_id = earlier.token.user_id if earlier and earlier.token.visitor == visitor else new_id("anon")
    return replace(token, user_id=user_id, visitor=visitor)


ROUTES = [mint_token]
