"""The notes' authorization server. The SDK's routes check clients, redirects, PKCE and codes' expiry."""

import secrets
import time

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    construct_redirect_uri,
)
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken

SCOPE = "notes:read"
_CODE_SECONDS, _TOKEN_SECONDS = 60, 3600


class Authority(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self, url: str, callback: str) -> None:
        self._url, self._callback = url, callback
        self._clients: dict[str, Client] = {}
        self._asking: dict[str, tuple[Client, AuthorizationParams]] = {}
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
        self._asking[ticket] = client, params
        return f"{self._url}/consent?ticket={ticket}"

    def is_asking(self, ticket: str) -> bool:
        return ticket in self._asking

    def decide(self, ticket: str, is_allowed: bool) -> str:
        """Gives the address that takes the answer back to the client."""
        client, asked = self._asking.pop(ticket)
        if not is_allowed:
            return construct_redirect_uri(self._callback, error="access_denied", state=asked.state)
        code = secrets.token_urlsafe(32)
        self._codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            scopes=[SCOPE],
            expires_at=time.time() + _CODE_SECONDS,
            **asked.model_dump(exclude={"state", "scopes"}),
        )
        return construct_redirect_uri(self._callback, code=code, state=asked.state)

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
        access = AccessToken(
            token=f"notes-access-{secrets.token_urlsafe(32)}",
            client_id=client.client_id,
            scopes=[SCOPE],
            resource=resource,
            expires_at=int(time.time()) + _TOKEN_SECONDS,
        )
        refresh = RefreshToken(
            token=f"notes-refresh-{secrets.token_urlsafe(32)}",
            client_id=client.client_id,
            scopes=[SCOPE],
            resource=resource,
        )
        self._grants.append((access, refresh))
        return OAuthToken(
            access_token=access.token, refresh_token=refresh.token, expires_in=_TOKEN_SECONDS, scope=SCOPE
        )
