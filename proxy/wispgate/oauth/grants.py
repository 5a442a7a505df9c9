"""Stores users' confirmed grants, refreshes their tokens and revokes them."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.storage import user_index
from wispgate.config import McpServerConfig
from wispgate.core.background import BackgroundTasks
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.tool import NotConnectedError
from wispgate.core.units import DAY
from wispgate.oauth.authorization_server import AuthorizationServer, OAuthTokens, OpenRouter
from wispgate.oauth.discovery import ClientRegistry
from wispgate.oauth.http import OAuthError
from wispgate.oauth.vault import Vault
from wispgate.store import ConflictError, Delete, Put, Store, StoreDownError

_LEASE_SECONDS = 20
_IDLE_TTL = 365 * DAY


class OAuthGrant(Struct, frozen=True, kw_only=True):
    """One user's tokens for one service."""

    id: str
    name: str
    url: str
    """The tokens go only to this URL, even if the config later gives the name to another."""
    caller: Caller
    auth_server: AuthorizationServer | OpenRouter = msgspec.field(name="authority")
    tokens: OAuthTokens
    created_at: float

    @property
    def key(self) -> str:
        return _grant_key(self.caller, self.name)


@dataclass(frozen=True, slots=True)
class OAuthGrants:
    """Hands out access tokens. Each is refreshed once, however many callers and replicas need it."""

    store: Store
    vault: Vault
    registry: ClientRegistry
    servers: Mapping[str, McpServerConfig]
    token_ttl: float
    _tasks: BackgroundTasks = field(default_factory=BackgroundTasks)
    _refreshing: dict[tuple[str, str], asyncio.Task[str | Exception]] = field(default_factory=dict)

    async def find(self, caller: Caller, name: str) -> OAuthGrant | None:
        return (await self._read(caller, name))[0]

    async def token(self, caller: Caller, name: str, *, refused: str | None = None) -> str:
        """Return a valid access token other than `refused`. Raises `NotConnectedError` and `OAuthError`."""
        if not (grant := await self.find(caller, name)):
            raise NotConnectedError(name)
        tokens = grant.tokens
        if tokens.access != refused and not (tokens.is_stale and tokens.refresh):
            return tokens.access
        key = (grant.key, tokens.access)
        if key not in self._refreshing:
            self._refreshing[key] = self._tasks.start("OAuth refresh", self._try_refresh(grant))
            self._refreshing[key].add_done_callback(lambda _: self._refreshing.pop(key))
        # Shielded, since the grant is lost if its refresh token is used and the next one is not stored.
        outcome = await asyncio.shield(self._refreshing[key])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def revoke(self, caller: Caller, name: str) -> bool | None:
        """Delete a grant. Return whether its authorization server revoked it too, or None if none exists."""
        if not (grant := await self.find(caller, name)):
            return None
        record = audit.record("connection_revoked", caller, connection=name)
        await self.store.commit(Delete(grant.key), record, durable=True)
        if not isinstance(grant.auth_server, AuthorizationServer):
            return False
        server = self.servers[name]
        auth_server = ClientRegistry.with_current_secret(grant.auth_server, server)
        return await auth_server.revoke(self.registry.egress_for(server), grant.tokens)

    async def finish_refreshing(self) -> None:
        await self._tasks.wait()

    def save_change(self, grant: OAuthGrant, if_version: int | None = None) -> Put:
        caller = grant.caller
        # An anonymous user's grant is useless once their token has expired.
        ttl = self.token_ttl if caller.token and caller.token.visitor else _IDLE_TTL
        indexed = user_index.index_entry(caller.user_id, caller.key_id, grant.key)
        return self.vault.save_change(grant.key, grant, time.time() + ttl, indexed, if_version)

    async def _read(self, caller: Caller, name: str) -> tuple[OAuthGrant | None, int]:
        grant, version = await self.vault.get(_grant_key(caller, name), OAuthGrant)
        return grant if grant and grant.url == self.servers[name].url else None, version

    async def _try_refresh(self, grant: OAuthGrant) -> str | Exception:
        """Return an expected failure as a value, since it is for the callers and not for the log."""
        try:
            return await self._refresh_under_lease(grant)
        except (NotConnectedError, GatewayError) as error:
            return error

    async def _refresh_under_lease(self, old: OAuthGrant) -> str:
        """Refresh under a lease, since a server that sees one refresh token twice revokes the whole grant."""
        lease = f"refresh/{old.id}"
        while (grant := await self.find(old.caller, old.name)) and grant.tokens == old.tokens:
            try:
                [version] = await self.store.commit(Put(lease, b"", 0, time.time() + _LEASE_SECONDS))
            except ConflictError:
                await asyncio.sleep(0.05)
                continue
            try:
                if (grant := await self.find(old.caller, old.name)) and grant.tokens == old.tokens:
                    return await self._refresh(grant)
            finally:
                with suppress(ConflictError, StoreDownError):
                    await self.store.commit(Delete(lease, version))
        if not grant:
            raise NotConnectedError(old.name, old.tokens.scopes)
        return grant.tokens.access

    async def _refresh(self, grant: OAuthGrant) -> str:
        server = self.servers[grant.name]
        tokens = None
        reason = "The server refused its token."
        if grant.tokens.refresh and isinstance(grant.auth_server, AuthorizationServer):
            auth_server = ClientRegistry.with_current_secret(grant.auth_server, server)
            try:
                tokens = await auth_server.refresh(self.registry.egress_for(server), grant.tokens)
            except OAuthError as error:
                # A wrong `client_secret` is the operator's to fix, and must not cost everyone their grant.
                if not error.refusal or (error.refusal == "invalid_client" and server.client_id):
                    raise
                reason = str(error)
        await self._store_refresh(grant, tokens, reason)
        if not tokens:
            raise NotConnectedError(grant.name, grant.tokens.scopes)
        return tokens.access

    async def _store_refresh(self, grant: OAuthGrant, tokens: OAuthTokens | None, reason: str) -> None:
        """Store the new tokens, or delete the grant if there are none, unless it was revoked or replaced."""
        deadline = time.monotonic() + _LEASE_SECONDS / 2
        while True:
            try:
                current, version = await self._read(grant.caller, grant.name)
                if not current or current.id != grant.id:
                    return
                if tokens:
                    refreshed = replace(grant, tokens=tokens)
                    await self.store.commit(self.save_change(refreshed, version), durable=True)
                else:
                    lost = audit.record("connection_lost", grant.caller, connection=grant.name, error=reason)
                    await self.store.commit(Delete(grant.key, version), lost)
                return
            except (ConflictError, StoreDownError):
                if time.monotonic() > deadline:
                    raise StoreDownError from None
                await asyncio.sleep(0.1)


def _grant_key(caller: Caller, name: str) -> str:
    return f"connection/{digest(caller.owner, name)}"
