"""Connects a user to a service with the authorization code flow, and hands out the resulting tokens.

The flow has four steps: a link, a sign-in, a confirmation code, and the code's return by the user who asked
for the link. Each step is an encrypted record, so each may reach another replica. Whoever opens a link can
sign in, but only they see the code, and only the link's own user can use it. So a forwarded link connects
nobody.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.storage import user_index
from wispgate.config import OPENROUTER, McpServerConfig, Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest, new_id
from wispgate.core.tool import Consent, NotConnectedError
from wispgate.core.units import HOUR, iso_time
from wispgate.net.clients import HttpClients
from wispgate.net.egress import EgressGuard
from wispgate.oauth.authorization_server import AuthorizationServer, OAuthTokens, OpenRouter
from wispgate.oauth.codes import STEP_TTL, new_code, unknown_code
from wispgate.oauth.discovery import ClientRegistry
from wispgate.oauth.grants import OAuthGrant, OAuthGrants
from wispgate.oauth.http import advice_for, error_code
from wispgate.oauth.vault import Vault
from wispgate.store import Change, ConflictError, Delete, OverLimitError, Put, Reserve, Store

T = TypeVar("T")

_MAX_OPENINGS = 20
_MAX_LINKS = 5000


class SignInLink(Struct, frozen=True, kw_only=True):
    """What a sign-in link stands for: who asked to connect to which service."""

    name: str
    url: str
    caller: Caller
    auth_server: AuthorizationServer | OpenRouter = msgspec.field(name="authority")
    call_id: str | None = None
    """The tool call that is waiting for this connection."""
    origin: str | None = None
    """The origin of the page that asked for the link, which may be handed the code."""
    return_to: str | None = None


class SignInFailedError(GatewayError):
    def __init__(self, link: SignInLink, cause: GatewayError) -> None:
        super().__init__(cause.problem.status, cause.problem.code, str(cause))
        self.link = link


class _SignIn(Struct, frozen=True):
    link: SignInLink
    verifier: str


class _Confirmation(Struct, frozen=True):
    """What a confirmation code stands for."""

    owner: str
    grant: OAuthGrant | None
    """The unconfirmed grant, or None once the code has been used."""


class Connections:
    """Assembles the parts of OAuth that the rest of the gateway uses."""

    def __init__(self, store: Store, clients: HttpClients, settings: Settings) -> None:
        egress = EgressGuard(clients, settings.egress.allow)
        vault = Vault(store, settings)
        servers = settings.connections
        limits = settings.limits
        self.registry = ClientRegistry(store, vault, egress, settings.public_url)
        self.grants = OAuthGrants(store, vault, self.registry, servers, limits.token_ttl)
        self.flows = SignInFlow(
            store, vault, self.registry, self.grants, servers, limits.connection_links_per_hour
        )

    async def model_key(self, caller: Caller, *, refused: str | None = None) -> str:
        """Return the user's own OpenRouter key, or raise an error that holds a link to sign in."""
        if caller.user_id is None:
            message = "This model uses each user's own OpenRouter account, and the credential names no user."
            raise GatewayError(403, "user_needed", message)
        try:
            return await self.grants.token(caller, OPENROUTER, refused=refused)
        except NotConnectedError:
            link = await self.flows.begin(caller, Consent(OPENROUTER), time.time() + STEP_TTL)
        message = f"This model uses your own OpenRouter account. Sign in at {link} and send the code you get."
        raise GatewayError(403, "connection_needed", message)


@dataclass(slots=True)
class ClientCredentials:
    """Caches the gateway's own token for one server, from the client credentials grant, in each process."""

    server: McpServerConfig
    _tokens: OAuthTokens | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def token(self, registry: ClientRegistry, *, refused: str | None = None) -> str:
        async with self._lock:
            if not self._tokens or self._tokens.is_stale or self._tokens.access == refused:
                auth_server = await registry.resolve(self.server)
                self._tokens = await auth_server.client_credentials(registry.egress_for(self.server))
            return self._tokens.access


@dataclass(frozen=True, slots=True)
class SignInFlow:
    """Runs the steps of a sign-in, in the order of its methods."""

    store: Store
    vault: Vault
    registry: ClientRegistry
    grants: OAuthGrants
    servers: Mapping[str, McpServerConfig]
    links_per_hour: int

    async def begin(
        self, caller: Caller, consent: Consent, expires_at: float, **link_fields: str | None
    ) -> str:
        """Create a sign-in link, and return its URL. `link_fields` are a `SignInLink`'s optional fields."""
        name = consent.connection
        server = self.servers[name]
        hour = int(time.time() // HOUR)
        try:
            count = Reserve(f"links/{hour}/{caller.payer}", 1, self.links_per_hour, (hour + 1) * HOUR)
            await self.store.commit(count)
        except OverLimitError:
            message = "This user has asked for too many sign-in links (limits.connection_links_per_hour)."
            headers = {"retry-after": str(int(HOUR - time.time() % HOUR) + 1)}
            raise GatewayError(429, "too_many_links", message, headers=headers) from None

        grant = await self.grants.find(caller, name)
        granted_scopes = grant.tokens.scopes if grant else ()
        auth_server = (
            OpenRouter(server.url)
            if name == OPENROUTER
            else await self.registry.resolve(server, (*granted_scopes, *consent.scopes))
        )
        link = SignInLink(name=name, url=server.url, caller=caller, auth_server=auth_server, **link_fields)
        ticket = secrets.token_hex(16)
        key = _step_key("link", ticket)
        indexes = {_links_index(caller, name): f"{iso_time(time.time())} {key}"}
        record = audit.record("connection_requested", caller, connection=name, call_id=link.call_id)
        await self.store.commit(self._step_change(key, link, caller, expires_at, **indexes), record)
        return f"{self.registry.public_url}/oauth/connect?ticket={ticket}"

    async def open(self, ticket: str) -> str:
        """Return where a link sends the browser. The link stays valid, since chat apps open links too."""
        key = _step_key("link", ticket)
        link, _ = await self.vault.get(key, SignInLink)
        state = secrets.token_urlsafe(32)
        verifier = secrets.token_urlsafe(48)
        expires_at = time.time() + STEP_TTL
        if link and self._is_configured(link.name, link.url):
            sign_in = _SignIn(link, verifier)
            save = self._step_change(_step_key("state", state), sign_in, link.caller, expires_at)
            with suppress(OverLimitError):
                await self.store.commit(save, Reserve(key, 1, _MAX_OPENINGS, expires_at))
                return link.auth_server.sign_in_url(self.registry.callback, state, verifier)
        raise GatewayError(404, "link_not_found", "This link has expired or been used. Ask for a new one.")

    async def handle_callback(
        self, state: str, code: str, issuer: str | None, error: str | None
    ) -> tuple[SignInLink, str]:
        """Redeem the authorization server's code, and return the link and our confirmation code."""
        sign_in = await self._consume(_step_key("state", state), _SignIn)
        if not (sign_in and self._is_configured(sign_in.link.name, sign_in.link.url)):
            message = "This sign-in has expired or been used. Open the link again."
            raise GatewayError(400, "sign_in_not_found", message)
        link = sign_in.link
        auth_server = link.auth_server
        server = self.servers[link.name]
        try:
            if isinstance(auth_server, AuthorizationServer):
                auth_server = self.registry.with_current_secret(auth_server, server)
                auth_server.check_issuer(issuer)
            if error or not code:
                reason = error_code(error) or "no reason given"
                message = f"Access was not granted ({reason}).{advice_for(error)}"
                raise GatewayError(400, "access_denied", message)
            egress = self.registry.egress_for(server)
            tokens = await auth_server.redeem(egress, code, self.registry.callback, sign_in.verifier)
        except GatewayError as failure:
            await self.store.commit(_refusal_record(link.caller, link.name, str(failure)))
            raise SignInFailedError(link, failure) from None
        grant = OAuthGrant(
            id=new_id("con"),
            name=link.name,
            url=link.url,
            caller=link.caller,
            auth_server=auth_server,
            tokens=tokens,
            created_at=time.time(),
        )
        our_code = new_code()
        unconfirmed = _Confirmation(digest(link.caller.owner), grant)
        key = _step_key("code", our_code)
        await self.store.commit(self._step_change(key, unconfirmed, link.caller, time.time() + STEP_TTL))
        return link, our_code

    async def confirm(
        self, caller: Caller, code: str, wake_changes: Callable[[Sequence[str]], list[Change]]
    ) -> OAuthGrant | None:
        """Make a code's grant usable. Return None if this user has confirmed it already.

        `wake_changes` returns the changes that wake the calls which wait for the grant.
        """
        key = _step_key("code", code)
        while True:
            confirmation, version = await self.vault.get(key, _Confirmation)
            if confirmation and confirmation.owner == digest(caller.owner) and not confirmation.grant:
                return None
            grant = confirmation.grant if confirmation else None
            if not (confirmation and grant and self._is_configured(grant.name, grant.url)):
                raise unknown_code()
            with suppress(ConflictError):
                if confirmation.owner != digest(caller.owner):
                    reason = "Its code came back from another user than the one who asked for the link."
                    refusal = _refusal_record(grant.caller, grant.name, reason)
                    await self.store.commit(Delete(key, version), refusal)
                    raise unknown_code()
                links_index = _links_index(caller, grant.name)
                records = await self.store.scan(links_index, limit=_MAX_LINKS, reverse=True)
                links = filter(None, (self.vault.decrypt(record, SignInLink) for record in records))
                used = replace(confirmation, grant=None)
                scopes = grant.tokens.scopes
                await self.store.commit(
                    self.vault.save_change(key, used, time.time() + STEP_TTL, if_version=version),
                    self.grants.save_change(grant),
                    *(Delete(record.key) for record in records),
                    *wake_changes([link.call_id for link in links if link.call_id]),
                    audit.record("connection_created", caller, connection=grant.name, scopes=scopes),
                    durable=True,
                )
                return grant

    def _is_configured(self, name: str, url: str) -> bool:
        """True if the config still has this connection, at the same URL."""
        return name in self.servers and self.servers[name].url == url

    def _step_change(self, key: str, value: object, caller: Caller, expires_at: float, **indexes: str) -> Put:
        indexed = user_index.index_entry(caller.user_id, caller.key_id, key)
        return self.vault.save_change(key, value, expires_at, indexed | indexes)

    async def _consume(self, key: str, kind: type[T]) -> T | None:
        """Read a record and delete it, so that only one caller gets it."""
        value, version = await self.vault.get(key, kind)
        with suppress(ConflictError):
            if value:
                await self.store.commit(Delete(key, version))
            return value
        return None


def _step_key(step: str, secret: str) -> str:
    return f"oauth-{step}/{digest(secret)}"


def _links_index(caller: Caller, name: str) -> str:
    return f"oauth-links/{digest(caller.owner, name)}"


def _refusal_record(caller: Caller, name: str, reason: str) -> Change:
    return audit.record("connection_refused", caller, connection=name, error=reason)
