"""Confirmed grants: keeping them, refreshing each once however many ask, and ending them."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import personal
from wispgate.config import McpServerConfig
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.tool import NotConnectedError
from wispgate.core.units import DAY
from wispgate.oauth.asking import OAuthError
from wispgate.oauth.authority import Authority, OpenRouter, Tokens
from wispgate.oauth.registry import Registry
from wispgate.store import ConflictError, Delete, Put, Store, StoreDownError

_LEASE_SECONDS = 20
_IDLE_LIFE = 365 * DAY


class Grant(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    url: str
    """Its tokens go nowhere else, whatever the config later calls by that name."""
    caller: Caller
    authority: Authority | OpenRouter
    tokens: Tokens
    created_at: float

    @property
    def key(self) -> str:
        return _key(self.caller, self.name)


@dataclass(frozen=True, slots=True)
class Grants:
    registry: Registry
    servers: Mapping[str, McpServerConfig]
    token_life: float
    _refreshing: dict[tuple[str, str], asyncio.Task[str]] = field(default_factory=dict)

    @property
    def _store(self) -> Store:
        return self.registry.vault.store

    async def find(self, caller: Caller, name: str) -> Grant | None:
        return (await self._read(caller, name))[0]

    async def token(self, caller: Caller, name: str, *, refused: str | None = None) -> str:
        """One that should work, and is not `refused`. Raises `NotConnectedError` and `OAuthError`."""
        if not (grant := await self.find(caller, name)):
            raise NotConnectedError(name)
        tokens = grant.tokens
        if tokens.access != refused and not (tokens.is_stale and tokens.refresh):
            return tokens.access
        if (which := (grant.key, tokens.access)) not in self._refreshing:
            self._refreshing[which] = task = asyncio.create_task(self._replace(grant))
            task.add_done_callback(
                lambda _: (self._refreshing.pop(which), task.cancelled() or task.exception())
            )
        # Shielded: a refresh token that was used, and whose successor was not stored, is the grant's end.
        return await asyncio.shield(self._refreshing[which])

    async def revoke(self, caller: Caller, name: str) -> bool | None:
        """Whether the authorization server revoked it too. None if there was no grant."""
        if not (grant := await self.find(caller, name)):
            return None
        record = audit.record("connection_revoked", caller, connection=name)
        await self._store.commit(Delete(grant.key), record, durable=True)
        server, authority = self.servers[name], grant.authority
        return isinstance(authority, Authority) and await Registry.as_configured(authority, server).revoke(
            self.registry.egress_for(server), grant.tokens
        )

    async def finish_refreshing(self) -> None:
        await asyncio.gather(*self._refreshing.values(), return_exceptions=True)

    def putting(self, grant: Grant, if_version: int | None = None) -> Put:
        caller = grant.caller
        # An anonymous user is gone with their token.
        life = self.token_life if caller.token and caller.token.visitor else _IDLE_LIFE
        listed = personal.listing(caller.user_id, caller.key_id, grant.key)
        return self.registry.vault.putting(grant.key, grant, time.time() + life, listed, if_version)

    async def _read(self, caller: Caller, name: str) -> tuple[Grant | None, int]:
        grant, version = await self.registry.vault.get(_key(caller, name), Grant)
        return grant if grant and grant.url == self.servers[name].url else None, version

    async def _replace(self, old: Grant) -> str:
        """Under a lease, since a server that sees one refresh token twice revokes the whole grant."""
        lease = f"refresh/{old.id}"
        while (grant := await self.find(old.caller, old.name)) and grant.tokens == old.tokens:
            try:
                [version] = await self._store.commit(Put(lease, b"", 0, time.time() + _LEASE_SECONDS))
            except ConflictError:
                await asyncio.sleep(0.05)
                continue
            try:
                if (grant := await self.find(old.caller, old.name)) and grant.tokens == old.tokens:
                    return await self._refresh(grant)
            finally:
                with suppress(ConflictError, StoreDownError):
                    await self._store.commit(Delete(lease, version))
        if not grant:
            raise NotConnectedError(old.name, old.tokens.scopes)
        return grant.tokens.access

    async def _refresh(self, grant: Grant) -> str:
        server, tokens, why = self.servers[grant.name], None, "The server refused its token."
        if grant.tokens.refresh and isinstance(grant.authority, Authority):
            authority = Registry.as_configured(grant.authority, server)
            try:
                tokens = await authority.refresh(self.registry.egress_for(server), grant.tokens)
            except OAuthError as error:
                # A wrong `client_secret` is the operator's to mend, and must not cost everyone their grant.
                if not error.refusal or (error.refusal == "invalid_client" and server.client_id):
                    raise
                why = str(error)
        await self._keep(grant, tokens, why)
        if not tokens:
            raise NotConnectedError(grant.name, grant.tokens.scopes)
        return tokens.access

    async def _keep(self, grant: Grant, tokens: Tokens | None, why: str) -> None:
        """Stores the new tokens, or the grant's death, unless it was revoked or replaced meanwhile."""
        deadline = time.monotonic() + _LEASE_SECONDS / 2
        while True:
            try:
                current, version = await self._read(grant.caller, grant.name)
                if not current or current.id != grant.id:
                    return
                if tokens:
                    await self._store.commit(
                        self.putting(replace(grant, tokens=tokens), version), durable=True
                    )
                else:
                    lost = audit.record("connection_lost", grant.caller, connection=grant.name, error=why)
                    await self._store.commit(Delete(grant.key, version), lost)
                return
            except (ConflictError, StoreDownError):
                if time.monotonic() > deadline:
                    raise StoreDownError from None
                await asyncio.sleep(0.1)


def _key(caller: Caller, name: str) -> str:
    return f"connection/{digest(caller.owner, name)}"
