"""Finds an MCP server's authorization server, and the client that the gateway uses there.

Discovery follows RFC 9728, then RFC 8414 or OpenID Connect. The client is the configured one, a client ID
metadata document, or one made by dynamic registration (RFC 7591).
"""

import dataclasses
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec
from mcp.client.auth import utils as sdk
from mcp.client.oauth import Challenge as SdkChallenge
from mcp.shared.auth_utils import check_resource_allowed
from msgspec import Struct
from msgspec.structs import replace

from wispgate.config import McpServerConfig
from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.net.egress import EgressError, EgressGuard
from wispgate.oauth import vendors
from wispgate.oauth.authorization_server import AuthorizationServer, OAuthClient
from wispgate.oauth.http import OAuthError, fetch, parse_response, post_json
from wispgate.oauth.vault import Vault
from wispgate.store import ConflictError, Put, Store

T = TypeVar("T")

_SKIP_DISCOVERY = "set the server's `client_id`, `token_url` and, for `auth: oauth`, `authorization_url`"
_MAX_SCOPES = 100
_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_AUTH_METHODS = (*_SECRET_METHODS, "none")
# Short, since a server that has forgotten our client tells only the user's browser. Grants keep their client.
_REGISTRATION_TTL = DAY


class Challenge(Struct, frozen=True):
    """What a server's `WWW-Authenticate` header asks for."""

    scopes: tuple[str, ...] = ()
    metadata_url: str | None = None
    insufficient_scope: bool = False
    """True if the token is valid, but lacks the scopes."""


class _ResourceMetadata(Struct, frozen=True):
    resource: str
    authorization_servers: tuple[str, ...] = ()
    scopes_supported: tuple[str, ...] | None = None


class Metadata(Struct, frozen=True):
    """An authorization server's metadata (RFC 8414)."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: tuple[str, ...] | None = None
    code_challenge_methods_supported: tuple[str, ...] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None
    authorization_response_iss_parameter_supported: bool | None = None
    client_id_metadata_document_supported: bool | None = None
    cloud_instance_name: str | None = None

    @property
    def is_entra(self) -> bool:
        return vendors.is_entra(self.token_endpoint, names_cloud=bool(self.cloud_instance_name))


class Discovered(Struct, frozen=True):
    metadata: Metadata
    resource: str
    scopes: tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class ClientRegistry:
    """Resolves an MCP server to its authorization server, registering the gateway as a client if needed."""

    store: Store
    vault: Vault
    egress: EgressGuard
    public_url: str

    @property
    def callback(self) -> str:
        return f"{self.public_url}/oauth/callback"

    @property
    def document(self) -> dict[str, Any]:
        """The client ID metadata document."""
        return self._client_metadata("none") | {"client_id": f"{self.public_url}/client-metadata.json"}

    def egress_for(self, server: McpServerConfig) -> EgressGuard:
        return self.egress.trusting(server.url, server.issuer, server.token_url)

    async def resolve(
        self, server: McpServerConfig, extra_scopes: tuple[str, ...] = ()
    ) -> AuthorizationServer:
        discovered = await discover(self.egress_for(server), server)
        metadata = discovered.metadata
        scopes = tuple(dict.fromkeys(_requested_scopes(server, discovered, extra_scopes)))
        sends_resource = not metadata.is_entra if server.send_resource is None else server.send_resource
        return AuthorizationServer(
            client=await self._client_for(server, metadata, scopes),
            issuer=metadata.issuer,
            resource=discovered.resource if sends_resource else "",
            scopes=scopes,
            authorization_url=metadata.authorization_endpoint or "",
            token_url=metadata.token_endpoint,
            revocation_url=metadata.revocation_endpoint or "",
            sends_issuer=bool(metadata.authorization_response_iss_parameter_supported),
            is_entra=metadata.is_entra,
        )

    @staticmethod
    def with_current_secret(auth_server: AuthorizationServer, server: McpServerConfig) -> AuthorizationServer:
        """Apply the current `client_secret`, so that rotating the secret invalidates no grant."""
        if auth_server.client.id != server.client_id:
            return auth_server
        return replace(auth_server, client=replace(auth_server.client, secret=server.client_secret))

    async def _client_for(
        self, server: McpServerConfig, metadata: Metadata, scopes: tuple[str, ...]
    ) -> OAuthClient:
        methods = metadata.token_endpoint_auth_methods_supported or _SECRET_METHODS
        if server.client_id:
            await self._pin_issuer(server, metadata.issuer)
            usable = _SECRET_METHODS if server.client_secret else ()
            method = next((name for name in usable if name in methods), "none")
            return OAuthClient(server.client_id, server.client_secret, method)
        can_be_fetched = server.client_metadata and self.public_url.startswith("https://")
        if metadata.client_id_metadata_document_supported and can_be_fetched:
            return OAuthClient(self.document["client_id"])
        if not metadata.registration_endpoint:
            raise OAuthError(
                f"The authorization server registers no clients by itself. Register one whose redirect URI "
                f"is {self.callback}, and set the server's `client_id`."
            )
        # A client may ask only for the scopes that it registered, so each set of them has its own.
        key = f"oauth-client/{digest(metadata.issuer, self.callback, *sorted(scopes))}"
        client, _ = await self.vault.get(key, OAuthClient)
        if not client:
            method = next((name for name in _AUTH_METHODS if name in methods), "none")
            client = await self._register(server, metadata.registration_endpoint, method, scopes)
            await self.store.commit(self.vault.save_change(key, client, time.time() + _REGISTRATION_TTL))
        return client

    async def _pin_issuer(self, server: McpServerConfig, issuer: str) -> None:
        """Pin a configured client to its first issuer, so that a server can't send its secret to another."""
        if server.issuer or server.token_url:
            return
        key = f"oauth-issuer/{digest(server.url, server.client_id)}"
        with suppress(ConflictError):
            await self.store.commit(Put(key, issuer.encode(), if_version=0))
        if (pinned := await self.store.get(key)) and pinned.value != issuer.encode():
            raise OAuthError(
                "The server now names another authorization server than the one that its `client_id` was "
                "first used with. If that is right, set the server's `issuer`."
            )

    async def _register(
        self, server: McpServerConfig, url: str, method: str, scopes: tuple[str, ...]
    ) -> OAuthClient:
        egress = self.egress_for(server)
        metadata = self._client_metadata(method)
        response = await post_json(egress, url, metadata | ({"scope": " ".join(scopes)} if scopes else {}))
        if scopes and response.status in (400, 403):
            # Some, such as oidc-provider, register only their own scopes, and grant a resource's regardless.
            response = await post_json(egress, url, metadata)
        match parse_response(response, "register the gateway"):
            case {"client_id": str(client_id), "client_secret": str(secret), **rest} if secret:
                assigned = rest.get("token_endpoint_auth_method")
                return OAuthClient(client_id, secret, assigned if assigned in _AUTH_METHODS else method)
            case {"client_id": str(client_id)}:
                return OAuthClient(client_id)
        raise OAuthError("The authorization server's registration holds no client id.")

    def _client_metadata(self, method: str) -> dict[str, Any]:
        return {
            "client_name": "Wispgate",
            "redirect_uris": [self.callback],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
            # OpenID providers let only native clients be sent back to plain http.
            "application_type": "web" if self.public_url.startswith("https://") else "native",
        }


def _requested_scopes(
    server: McpServerConfig, discovered: Discovered, extra_scopes: tuple[str, ...]
) -> tuple[str, ...]:
    """Return the scopes to request, with `offline_access` where that gets a refresh token."""
    metadata = discovered.metadata
    if metadata.is_entra:
        return vendors.entra_scopes(server, discovered.scopes, extra_scopes)
    scopes = (*discovered.scopes, *extra_scopes)
    if vendors.is_google(metadata.authorization_endpoint or ""):
        return tuple(scope for scope in scopes if scope != "offline_access")  # Google refuses it as unknown.
    # Never alone, or it would take the place of the scopes that the server grants by default.
    if scopes and server.auth == "oauth" and "offline_access" in (metadata.scopes_supported or ()):
        scopes += ("offline_access",)
    return scopes


async def discover(egress: EgressGuard, server: McpServerConfig) -> Discovered:
    """Return the metadata, resource and scopes for a server, as configured or as it advertises them."""
    url = urlsplit(server.url)
    own_resource = url._replace(query="").geturl()
    if server.token_url:
        configured = Metadata(server.issuer, server.token_url, server.authorization_url)
        return Discovered(configured, own_resource, tuple(server.scopes))

    challenge = await _probe(egress, server)
    urls = sdk.build_protected_resource_metadata_discovery_urls(challenge.metadata_url, server.url)
    # Servers of revision 2025-03-26 have no such document, and authorize their users themselves.
    fallback = _ResourceMetadata(own_resource, (f"{url.scheme}://{url.netloc}",))
    protected = await _fetch_first(egress, urls, _ResourceMetadata) or fallback
    if not _resource_covers(protected.resource, own_resource):
        raise OAuthError(
            "The server's metadata describes another resource than the server's `url`. If the `url` is "
            f"right, {_SKIP_DISCOVERY}."
        )
    metadata = await _fetch_metadata(egress, _choose_issuer(protected.authorization_servers, server.issuer))
    if server.auth == "oauth":
        await _check_sign_in(egress, metadata)
    scopes = tuple(server.scopes) or challenge.scopes or protected.scopes_supported or ()
    return Discovered(metadata, protected.resource, scopes)


def parse_challenge(status: int, headers: Mapping[str, str]) -> Challenge:
    header = headers.get("www-authenticate", "").encode("ascii", errors="replace")
    parsed = SdkChallenge.from_response(httpx2.Response(status, headers={b"www-authenticate": header}), "")
    if parsed is None:
        return Challenge()
    return Challenge(parsed.scopes[:_MAX_SCOPES], parsed.resource_metadata_url, parsed.insufficient_scope)


async def _probe(egress: EgressGuard, server: McpServerConfig) -> Challenge:
    """Send a request with no token, since its refusal may name the metadata's URL and the scopes."""
    headers = {"accept": "application/json, text/event-stream", **server.headers}
    request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list"}
    response = await post_json(egress, server.url, request, headers)
    if response.status in (400, 404, 405):
        # A server with only the HTTP+SSE transport challenges the GET of its stream.
        headers_only = dataclasses.replace(egress, headers_only=True)
        with suppress(OAuthError):
            response = await fetch(headers_only, server.url, headers=headers)
    return parse_challenge(response.status, response.headers)


def _resource_covers(resource: str, url: str) -> bool:
    with suppress(ValueError):
        return check_resource_allowed(url, resource)
    return False


def _choose_issuer(advertised: tuple[str, ...], configured: str) -> str:
    if not advertised:
        raise OAuthError("The server's metadata names no authorization server.")
    for issuer in advertised:
        if not configured or issuer.rstrip("/") == configured.rstrip("/"):
            return issuer
    raise OAuthError("The server names another authorization server than its `issuer`.")


async def _fetch_metadata(egress: EgressGuard, issuer: str) -> Metadata:
    await _check_egress(egress, issuer)
    urls = sdk.build_oauth_authorization_server_metadata_discovery_urls(issuer, issuer)
    if not (metadata := await _fetch_first(egress, urls, Metadata)):
        raise OAuthError(
            "The authorization server publishes no metadata. Set the server's `token_url`, and for "
            "`auth: oauth` its `authorization_url`."
        )
    is_alias = metadata.is_entra and vendors.is_entra_alias(issuer, metadata.issuer)
    if not (is_alias or sdk.issuers_match(metadata.issuer, issuer)):
        raise OAuthError(
            "The authorization server's metadata names another issuer than itself. If you trust it all the "
            f"same, {_SKIP_DISCOVERY}."
        )
    return metadata


async def _check_sign_in(egress: EgressGuard, metadata: Metadata) -> None:
    """Refuse an authorization server that lacks PKCE, or whose sign-in page the egress guard forbids."""
    methods = metadata.code_challenge_methods_supported
    if methods is None and metadata.is_entra:
        methods = ("S256",)  # Entra documents it, and leaves it out of its metadata.
    if "S256" not in (methods or ()):
        raise OAuthError(
            "The authorization server does not offer PKCE with S256, so it is not used. If you know that it "
            f"supports S256, {_SKIP_DISCOVERY}."
        )
    # The user's browser goes there, and may be inside a network that the server could not reach.
    await _check_egress(egress, metadata.authorization_endpoint or "")


async def _check_egress(egress: EgressGuard, url: str) -> None:
    try:
        await egress.check(url)
    except EgressError as error:
        raise OAuthError(str(error)) from None


async def _fetch_first(egress: EgressGuard, urls: Iterable[str], kind: type[T]) -> T | None:
    """Fetch the URLs in turn, and return the first valid document."""
    for url in urls:
        response = await fetch(egress, url, headers={"accept": "application/json"})
        if response.status >= 500:
            raise OAuthError(f"{urlsplit(url).hostname} answered {response.status} when asked for metadata.")
        if response.status == 200:
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(response.body, type=kind)
    return None
