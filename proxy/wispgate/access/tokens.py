"""Tokens: a narrowed, short-lived part of a key, for one user."""

import secrets

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import personal
from wispgate.access.keys import Key, hash_of
from wispgate.access.shares import Fill, Shares
from wispgate.core.allowance import Allowance
from wispgate.core.caller import Caller, Grant, Token
from wispgate.core.units import DAY, iso_time
from wispgate.store import Change, Put, Store

PREFIX = "wgt-"
_VISITORS_SHARE = 1 / 20


class Minted(Struct, frozen=True):
    token: Token
    key_id: str
    key_hash: str
    """Of the secret that minted it, so that a leaked key's tokens end when its rotation does."""
    expires_at: float


async def mint(shares: Shares, minter: Caller, minted: Minted, *also: Change) -> str:
    secret, token = PREFIX + secrets.token_urlsafe(32), minted.token
    # Kept past its end, so that its holder is told that it expired, and a visitor can renew it.
    record, kept_until = f"token/{hash_of(secret)}", minted.expires_at + DAY
    listed = personal.listing(token.user_id, minter.key_id, record)
    put = Put(record, msgspec.json.encode(minted), None, kept_until, listed)
    facts = {"user": token.user_id, "token_id": token.id, "expires": iso_time(minted.expires_at)}
    holder = Caller("token", minter.key_id, Grant(), token.user_id, token=token)
    changes = await shares.charging(holder, put)
    await shares.commit(holder, Fill.TOKEN, *changes, *also, audit.record("token_created", minter, **facts))
    return secret


async def find(store: Store, hashed: str) -> Minted | None:
    record = await store.get(f"token/{hashed}")
    return msgspec.json.decode(record.value, type=Minted) if record else None


def caller_of(token: Token, key: Key) -> Caller:
    grant = Grant(
        models=token.models,
        tools=token.tools,
        origins=token.origins,
        policy=key.grant.policy,
        max_output_tokens=key.grant.max_output_tokens,
        can_approve=token.can_approve and key.grant.can_approve,
        hosted_tools=key.grant.hosted_tools,
        hide_reasoning=key.grant.hide_reasoning,
        within=key.grant,
    )
    caller = Caller("token", key.id, grant, token.user_id, token.claims, token=token)
    accounts = [key.account]
    if (per_user := per_user_of(key)) != Allowance():
        accounts.append(per_user.account(caller.payer, "user", key.created_at))
    if token.max_budget is not None:
        own = Allowance(max_budget=token.max_budget).account(token.id, "token")
        accounts.append(replace(own, lapses=True))
    return replace(caller, accounts=tuple(accounts))


def per_user_of(key: Key) -> Allowance:
    """Unless told otherwise, one visitor gets a small part of a public key's budget."""
    whole = key.allowance
    if key.public and whole.max_budget is not None and key.per_user.max_budget is None:
        period = key.per_user.budget_duration or whole.budget_duration
        return replace(key.per_user, max_budget=whole.max_budget * _VISITORS_SHARE, budget_duration=period)
    return key.per_user
