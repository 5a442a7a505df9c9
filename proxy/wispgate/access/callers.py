"""Turns a credential into a `Caller`, or refuses it."""

import hmac
import math
import time

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access import tokens
from wispgate.access.issuers import Issuers
from wispgate.access.keys import Key, Keys, hash_of
from wispgate.access.sessions import Sessions, SessionSecret, address_in
from wispgate.config import Settings
from wispgate.core.caller import MASTER, Caller, Token
from wispgate.core.errors import GatewayError, unauthenticated
from wispgate.core.units import iso_time
from wispgate.store import Store

_CACHE_SECONDS = 0.5


class Identity(Struct, frozen=True):
    caller: Caller
    hash: str
    expires_at: float = math.inf
    guessable: bool = False
    """Whether a person may have chosen the credential."""
    key_hash: str = ""
    """Of the key's secret that it is, or that minted it."""


class Callers:
    def __init__(self, store: Store, keys: Keys, issuers: Issuers, settings: Settings) -> None:
        self._store, self._keys, self._issuers, self._settings = store, keys, issuers, settings
        self.sessions = Sessions(store, settings)
        self._master = Identity(MASTER, hash_of(settings.master_key), guessable=True)
        self._cache: dict[str, Identity] = {}
        self._cache_until = 0.0

    async def identify(self, credential: str) -> Identity:
        if not credential:
            message = "Send a key or token in the header `Authorization: Bearer ...`."
            raise unauthenticated("missing_credential", message)
        hashed = hash_of(credential)
        if isinstance(credential, SessionSecret):
            if not (operator := await self.sessions.caller_of(credential)):
                raise unauthenticated("expired_session", "This session has ended. Sign in again.")
            return Identity(operator, hashed)
        if hmac.compare_digest(hashed, self._master.hash):
            return self._master
        if time.monotonic() > self._cache_until:
            self.forget()
        # Held locally, so that a read begun before `forget` can't fill the new cache.
        cache = self._cache
        if not (identity := cache.get(hashed)):
            found = await self._look_up(credential, hashed)
            identity = cache[hashed] = replace(found, caller=self._with_sets(found.caller))
        if identity.expires_at <= time.time():
            raise _expired("token" if identity.caller.token else "key", identity.expires_at)
        return identity

    async def renew(self, caller: Caller) -> Caller:
        """The caller as it stands now, for a run, which outlasts its request and its token."""
        if caller.kind == "master":
            if (address := address_in(caller)) and not self.sessions.is_operator(address):
                raise unauthenticated(
                    "revoked_operator", "This operator is no longer in the gateway's config."
                )
            now = replace(MASTER, key_id=caller.key_id)
        elif caller.kind == "jwt":
            now = self._issuers.renew(caller)
        else:
            key = _usable(await self._keys.by_id(caller.key_id))
            now = _of_token(caller.token, key) if caller.token else key.caller
        now = self._with_sets(now)
        return self.as_agent(now, caller.agent) if caller.agent else now

    async def key_hashes(self, caller: Caller) -> list[str]:
        """Every `Identity.key_hash` that still works for it: two, in the grace after a rotation."""
        if caller.kind == "jwt":
            return [""]
        if not (key := await self._keys.by_id(caller.key_id)):
            return []
        return [key.hash, key.retired[0]] if key.retired and time.time() < key.retired[1] else [key.hash]

    def as_agent(self, caller: Caller, name: str) -> Caller:
        """With only those of the agent's tools that it was granted. The master key has them all."""
        if not (agent := self._settings.agents.get(name)):
            raise GatewayError(
                404, "model_not_found", f"There is no longer an agent {name!r}.", param="model"
            )
        if not caller.grant.has_model(name):
            message = f"This credential was not granted the agent {name!r}. Add it to its `models`."
            raise GatewayError(403, "model_not_granted", message, param="model")
        tools = ("*",) if caller.kind == "master" else caller.grant.tools
        grant = replace(caller.grant, tools=tools, agent_tools=self._settings.tools_in(agent.tools))
        return replace(caller, agent=name, grant=grant)

    def forget(self) -> None:
        """Make a change to keys count here at once. Other processes see it within the cache's life."""
        self._cache, self._cache_until = {}, time.monotonic() + _CACHE_SECONDS

    def _with_sets(self, caller: Caller) -> Caller:
        grant, tools_in = caller.grant, self._settings.tools_in
        within = grant.within and replace(grant.within, tools=tools_in(grant.within.tools))
        return replace(caller, grant=replace(grant, tools=tools_in(grant.tools), within=within))

    async def _look_up(self, credential: str, hashed: str) -> Identity:
        if credential.startswith(tokens.PREFIX):
            if not (minted := await tokens.find(self._store, hashed)):
                raise unauthenticated("invalid_token", "This token is unknown. Get a new one.")
            key = await self._keys.by_hash(minted.key_hash)
            if not key or key.id != minted.key_id:
                raise unauthenticated("revoked_token", "This token's key was deleted or rotated.")
            return Identity(
                _of_token(minted.token, _usable(key)), hashed, minted.expires_at, key_hash=minted.key_hash
            )
        if credential.count(".") == 2 and not credential.startswith("sk-"):
            return Identity(await self._issuers.identify(credential), hashed)
        key = _usable(await self._keys.by_hash(hashed))
        return Identity(key.caller, hashed, key.expires_at or math.inf, key.brought, hashed)


def _usable(key: Key | None) -> Key:
    if key is None:
        raise unauthenticated(
            "invalid_api_key", "This key is unknown or was deleted. Ask the operator for one."
        )
    if key.blocked:
        raise unauthenticated("blocked_api_key", "This key is blocked. The operator can unblock it.")
    if key.expires_at is not None and key.expires_at <= time.time():
        raise _expired("key", key.expires_at)
    return key


def _of_token(token: Token, key: Key) -> Caller:
    if not (key.public if token.visitor else key.grant.can_mint and not key.public):
        raise unauthenticated("revoked_token", "This token's key may no longer mint such tokens.")
    return tokens.caller_of(token, key)


def _expired(kind: str, at: float) -> GatewayError:
    code = "expired_token" if kind == "token" else "expired_api_key"
    return unauthenticated(code, f"This {kind} expired at {iso_time(at)}. Get a new one.")
