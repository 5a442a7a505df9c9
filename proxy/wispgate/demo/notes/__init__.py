"""Stands in for a third party's service: an MCP server of notes, behind its own OAuth sign-in."""

import secrets
import time
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

_HERE = Path(__file__).parent
_SCOPE = "notes:read"
_CODE_SECONDS = 60
_TOKEN_SECONDS = 3600
_NOTES = [
    {"title": "Launch", "text": "The launch is on Friday at 10:00. The post needs a picture."},
    {"title": "Stand-up", "text": "Mira wants her pull request merged before the launch."},
    {"title": "Lisbon", "text": "The 08:12 train has a quiet coach. Ask for a window seat."},
    {"title": "Garden", "text": "The fig tree needs a 40 cm pot, and less water in winter."},
]


def csp_directives(gateway: str) -> str:
    # Browsers hold the redirect after a form to `form-action` too.
    return f"style-src 'self'; form-action 'self' {gateway}"


def create_app(url: str, callback: str) -> Starlette:
    auth_server = _AuthorizationServer(url, callback)
    registration = {"enabled": True, "valid_scopes": [_SCOPE], "default_scopes": [_SCOPE]}
    settings = {
        "issuer_url": url,
        "resource_server_url": f"{url}/mcp",
        "validate_token_resource": True,
        "required_scopes": [_SCOPE],
        "client_registration_options": registration,
        "revocation_options": {"enabled": True},
    }
    auth = AuthSettings.model_validate(settings)
    server = MCPServer("Notes", auth_server_provider=auth_server, auth=auth, log_level="ERROR")

    @server.tool()
    def search(query: str) -> dict[str, Any]:
        """Find the user's notes that hold any of these words. An empty query gives them all."""
        words = query.lower().split() or [""]
        found = [note for note in _NOTES if any(word in " ".join(note.values()).lower() for word in words)]
        return {"notes": found}

    async def consent(request: Request) -> Response:
        ticket = request.query_params.get("ticket", "")
        is_allowed = request.method == "POST" and (await request.form()).get("decision") == "allow"
        if not auth_server.is_pending(ticket):
            return PlainTextResponse("This sign-in is over. Close the window and start another.", 404)
        if request.method == "POST":
            return RedirectResponse(auth_server.decide(ticket, is_allowed), 303)
        return HTMLResponse((_HERE / "consent.html").read_bytes())

    async def style(request: Request) -> Response:
        return Response((_HERE / "consent.css").read_bytes(), media_type="text/css")

    server.custom_route("/consent", ["GET", "POST"])(consent)
    server.custom_route("/consent.css", ["GET"])(style)
    return server.streamable_http_app(stateless_http=True, json_response=True)


class _AuthorizationServer(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """Keeps OAuth state in memory. The SDK's routes check clients, redirects, PKCE and codes' expiry."""

    def __init__(self, url: str, callback: str) -> None:
        self._url = url
        self._callback = callback
        self._clients: dict[str, Client] = {}
        self._pending: dict[str, tuple[Client, AuthorizationParams]] = {}
        self._codes: dict[str, AuthorizationCode] = {}
        self._grants: list[tuple[AccessToken, RefreshToken]] = []

    async def register_client(self, client_info: Client) -> None:
        # The consent page says that the gateway asks, so nobody else may.
        if [str(uri) for uri in client_info.redirect_uris or ()] != [self._callback]:
            raise RegistrationError("invalid_redirect_uri", f"The only redirect URI is {self._callback}.")
        self._clients[client_info.client_id] = client_info

    async def get_client(self, client_id: str) -> Client | None:
        return self._clients.get(client_id)

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        ticket = secrets.token_urlsafe(32)
        self._pending[ticket] = client, params
        return f"{self._url}/consent?ticket={ticket}"

    def is_pending(self, ticket: str) -> bool:
        return ticket in self._pending

    def decide(self, ticket: str, is_allowed: bool) -> str:
        """Record the user's decision, and return the URL that takes it back to the client."""
        client, params = self._pending.pop(ticket)
        if not is_allowed:
            return construct_redirect_uri(self._callback, error="access_denied", state=params.state)
        code = secrets.token_urlsafe(32)
        self._codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            scopes=[_SCOPE],
            expires_at=time.time() + _CODE_SECONDS,
            **params.model_dump(exclude={"state", "scopes"}),
        )
        return construct_redirect_uri(self._callback, code=code, state=params.state)

    async def load_authorization_code(
        self, client: Client, authorization_code: str
    ) -> AuthorizationCode | None:
        return self._codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: Client, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self._issue(client, authorization_code.resource)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        return next((refresh for _, refresh in self._grants if refresh.token == refresh_token), None)

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        await self.revoke_token(refresh_token)
        return self._issue(client, refresh_token.resource)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return next((access for access, _ in self._grants if access.token == token), None)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self._grants = [grant for grant in self._grants if token not in grant]

    def _issue(self, client: Client, resource: str | None) -> OAuthToken:
        grant: dict[str, Any] = {"client_id": client.client_id, "scopes": [_SCOPE], "resource": resource}
        expiry = int(time.time()) + _TOKEN_SECONDS
        access = AccessToken(token=f"notes-access-{secrets.token_urlsafe(32)}", expires_at=expiry, **grant)
        refresh = RefreshToken(token=f"notes-refresh-{secrets.token_urlsafe(32)}", **grant)
        self._grants.append((access, refresh))
        return OAuthToken(
            access_token=access.token, refresh_token=refresh.token, expires_in=_TOKEN_SECONDS, scope=_SCOPE
        )
