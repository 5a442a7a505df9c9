"""Turns a credential into a `Caller` or refuses it, and throttles those who guess."""

import hmac
import math
import time
from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access.auth import tokens
from wispgate.access.auth.issuers import Issuers
from wispgate.access.auth.keys import Key, Keys, hash_secret
from wispgate.access.auth.sessions import Sessions, SessionSecret, operator_email
from wispgate.config import Settings
from wispgate.core.caller import MASTER, Caller, Token
from wispgate.core.errors import GatewayError, unauthenticated
from wispgate.core.units import MINUTE, iso_time
from wispgate.store import Store

_CACHE_SECONDS = 0.5
_MAX_TRACKED = 100_000


class Identity(Struct, frozen=True):
    """A caller, with what is known of the credential that it presented."""

    caller: Caller
    hash: str
    expires_at: float = math.inf
    guessable: bool = False
    """Whether a person may have chosen the credential."""
    key_hash: str = ""
    """The hash of the key's secret: this credential, or the one that minted it."""


class Authenticator:
    """Recognises every kind of credential, and caches each result for half a second."""

    def __init__(self, store: Store, keys: Keys, issuers: Issuers, settings: Settings) -> None:
        self._store = store
        self._keys = keys
        self._issuers = issuers
        self._settings = settings
        self.sessions = Sessions(store, settings)
        self._master = Identity(MASTER, hash_secret(settings.master_key), guessable=True)
        self._cache: dict[str, Identity] = {}
        self._cache_until = 0.0

    async def authenticate(self, credential: str) -> Identity:
        if not credential:
            message = "Send a key or token in the header `Authorization: Bearer ...`."
            raise unauthenticated("missing_credential", message)
        hashed = hash_secret(credential)
        if isinstance(credential, SessionSecret):
            if not (operator := await self.sessions.caller_for(credential)):
                raise unauthenticated("expired_session", "This session has ended. Sign in again.")
            return Identity(operator, hashed)
        if hmac.compare_digest(hashed, self._master.hash):
            return self._master
        if time.monotonic() > self._cache_until:
            self.clear_cache()
        # Held locally, so that a read begun before `clear_cache` can't fill the new cache.
        cache = self._cache
        if not (identity := cache.get(hashed)):
            found = await self._look_up(credential, hashed)
            identity = cache[hashed] = replace(found, caller=self._expand_tool_sets(found.caller))
        if identity.expires_at <= time.time():
            raise _expired_error("token" if identity.caller.token else "key", identity.expires_at)
        return identity

    async def refresh(self, caller: Caller) -> Caller:
        """Return the caller under today's keys and config, for a run that outlasts its request and token."""
        if caller.kind == "master":
            email = operator_email(caller)
            if email and not self.sessions.is_operator(email):
                message = "This operator is no longer in the gateway's config."
                raise unauthenticated("revoked_operator", message)
            current = replace(MASTER, key_id=caller.key_id)
        elif caller.kind == "jwt":
            current = self._issuers.renew(caller)
        else:
            key = _require_usable(await self._keys.by_id(caller.key_id))
            current = _token_caller(caller.token, key) if caller.token else key.caller
        current = self._expand_tool_sets(current)
        return self.as_agent(current, caller.agent) if caller.agent else current

    async def key_hashes(self, caller: Caller) -> list[str]:
        """List each `Identity.key_hash` that still works for the caller: two, just after a rotation."""
        if caller.kind == "jwt":
            return [""]
        if not (key := await self._keys.by_id(caller.key_id)):
            return []
        return [key.hash, key.retired[0]] if key.retired and time.time() < key.retired[1] else [key.hash]

    def as_agent(self, caller: Caller, name: str) -> Caller:
        """Narrow the caller to those of the agent's tools that it was granted. The master key has all."""
        if not (agent := self._settings.agents.get(name)):
            message = f"There is no longer an agent {name!r}."
            raise GatewayError(404, "model_not_found", message, param="model")
        if not caller.grant.has_model(name):
            message = f"This credential was not granted the agent {name!r}. Add it to its `models`."
            raise GatewayError(403, "model_not_granted", message, param="model")
        tools = ("*",) if caller.kind == "master" else caller.grant.tools
        grant = replace(caller.grant, tools=tools, agent_tools=self._settings.expand_tool_sets(agent.tools))
        return replace(caller, agent=name, grant=grant)

    def clear_cache(self) -> None:
        """Make a change to keys count here at once. Other processes see it within the cache's life."""
        self._cache = {}
        self._cache_until = time.monotonic() + _CACHE_SECONDS

    def _expand_tool_sets(self, caller: Caller) -> Caller:
        grant = caller.grant
        expand = self._settings.expand_tool_sets
        within = grant.within and replace(grant.within, tools=expand(grant.within.tools))
        return replace(caller, grant=replace(grant, tools=expand(grant.tools), within=within))

    async def _look_up(self, credential: str, hashed: str) -> Identity:
        if credential.startswith(tokens.PREFIX):
            if not (minted := await tokens.find(self._store, hashed)):
                raise unauthenticated("invalid_token", "This token is unknown. Get a new one.")
            key = await self._keys.by_hash(minted.key_hash)
            if not key or key.id != minted.key_id:
                raise unauthenticated("revoked_token", "This token's key was deleted or rotated.")
            caller = _token_caller(minted.token, _require_usable(key))
            return Identity(caller, hashed, minted.expires_at, key_hash=minted.key_hash)
        if credential.count(".") == 2 and not credential.startswith("sk-"):
            return Identity(await self._issuers.identify(credential), hashed)
        key = _require_usable(await self._keys.by_hash(hashed))
        return Identity(key.caller, hashed, key.expires_at or math.inf, key.imported, hashed)


def _require_usable(key: Key | None) -> Key:
    if key is None:
        message = "This key is unknown or was deleted. Ask the operator for one."
        raise unauthenticated("invalid_api_key", message)
    if key.blocked:
        raise unauthenticated("blocked_api_key", "This key is blocked. The operator can unblock it.")
    if key.expires_at is not None and key.expires_at <= time.time():
        raise _expired_error("key", key.expires_at)
    return key


def _token_caller(token: Token, key: Key) -> Caller:
    if not (key.public if token.visitor else key.grant.can_mint and not key.public):
        raise unauthenticated("revoked_token", "This token's key may no longer mint such tokens.")
    return tokens.caller_for(token, key)


def _expired_error(kind: str, at: float) -> GatewayError:
    code = "expired_token" if kind == "token" else "expired_api_key"
    return unauthenticated(code, f"This {kind} expired at {iso_time(at)}. Get a new one.")


class AuthFailureLimiter:
    """Slows the guessing of credentials, without locking out those who share the guesser's IP address.

    It counts in memory, since strangers must not be able to write to the store.
    """

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()
        self._window_end = 0.0
        self._known: set[tuple[str, str]] = set()

    def record_failure(self, address: str, limit: int) -> None:
        self.check(address, limit)
        if len(self._failures) < _MAX_TRACKED or address in self._failures:
            self._failures[address] += 1

    def check_guessable(self, address: str, hashed: str, limit: int) -> None:
        """Refuse a right credential that a throttled address hasn't used before: it may be a lucky guess."""
        if (address, hashed) not in self._known:
            self.check(address, limit)
            if len(self._known) >= _MAX_TRACKED:
                self._known.clear()
            self._known.add((address, hashed))

    def check(self, address: str, limit: int) -> None:
        """Raise a 429 if the address has failed `limit` times in this minute."""
        now = time.monotonic()
        if now >= self._window_end:
            self._failures = Counter()
            self._window_end = now + MINUTE
        if self._failures[address] >= limit:
            message = "Too many unknown credentials came from this address (limits.auth_failures_per_minute)."
            wait = {"retry-after": str(int(self._window_end - now) + 1)}
            raise GatewayError(429, "too_many_auth_failures", message, headers=wait)
