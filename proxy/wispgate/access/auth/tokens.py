"""Mints and finds tokens. A token is a narrowed, short-lived part of a key, for one user."""

import secrets

import msgspec
from msgspec import Struct

from wispgate import audit
from wispgate.access.auth.keys import Key, hash_secret
from wispgate.access.storage import user_index
from wispgate.access.storage.shares import FillLimit, Shares
from wispgate.core.caller import Caller, Grant, Token
from wispgate.core.units import DAY, iso_time
from wispgate.store import Change, Put, Store

PREFIX = "wgt-"


class MintedToken(Struct, frozen=True):
    token: Token
    key_id: str
    key_hash: str
    """The hash of the secret that minted it, so that a leaked key's tokens end when its rotation does."""
    expires_at: float


async def mint(shares: Shares, minter: Caller, minted: MintedToken, *also: Change) -> str:
    """Store a token, charged to its user's share of the store, and return its secret."""
    secret = PREFIX + secrets.token_urlsafe(32)
    token = minted.token
    record = f"token/{hash_secret(secret)}"
    # Kept past its end, so that its holder is told that it expired, and a visitor can renew it.
    kept_until = minted.expires_at + DAY
    indexes = user_index.index_entry(token.user_id, minter.key_id, record)
    put = Put(record, msgspec.json.encode(minted), None, kept_until, indexes)
    facts = {"user": token.user_id, "token_id": token.id, "expires": iso_time(minted.expires_at)}
    holder = Caller("token", minter.key_id, Grant(), token.user_id, token=token)
    changes = await shares.charge_changes(holder, put)
    audit_record = audit.record("token_created", minter, **facts)
    await shares.commit(holder, FillLimit.TOKEN, *changes, *also, audit_record)
    return secret


async def find(store: Store, hashed: str) -> MintedToken | None:
    record = await store.get(f"token/{hashed}")
    return msgspec.json.decode(record.value, type=MintedToken) if record else None


def caller_for(token: Token, key: Key) -> Caller:
    """Work out what a token may do now, from its key as that stands."""
    caller = Caller("token", key.id, key.grant.narrow(token), token.user_id, token.claims, token=token)
    return key.with_accounts(caller)
