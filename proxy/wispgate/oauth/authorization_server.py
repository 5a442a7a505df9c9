"""Describes an authorization server, and makes the requests that get, refresh and revoke its tokens."""

import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from authlib.common.urls import add_params_to_uri
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7009.parameters import prepare_revoke_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from msgspec import Struct

from wispgate.net.egress import EgressGuard, FetchResult
from wispgate.oauth import vendors
from wispgate.oauth.http import OAuthError, fetch, parse_response, post_json

_FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
_HEADER_SAFE = re.compile(r"[!-~]{1,16384}")


class OAuthClient(Struct, frozen=True):
    """The gateway's credentials at one authorization server."""

    id: str
    secret: str = ""
    method: str = "none"

    async def post(self, egress: EgressGuard, url: str, form: str) -> FetchResult:
        auth = ClientAuth(self.id, self.secret, self.method)
        url, headers, form = auth.prepare("POST", url, dict(_FORM_HEADERS), form)
        return await fetch(egress, url, form.encode(), dict(headers))


class OAuthTokens(Struct, frozen=True):
    access: str
    refresh: str | None = None
    stale_at: float | None = None
    scopes: tuple[str, ...] = ()

    @property
    def is_stale(self) -> bool:
        return self.stale_at is not None and time.time() >= self.stale_at


class AuthorizationServer(Struct, frozen=True, kw_only=True, tag="oauth"):
    """An authorization server's endpoints, with the client and scopes that the gateway uses there."""

    client: OAuthClient
    issuer: str | None
    resource: str
    """The resource indicator (RFC 8707), or empty if none is sent."""
    scopes: tuple[str, ...]
    authorization_url: str
    token_url: str
    revocation_url: str = ""
    sends_issuer: bool = False
    is_entra: bool = False

    def sign_in_url(self, callback: str, state: str, verifier: str) -> str:
        # A parameter that is sent twice is refused, and the configured URL may have its own.
        configured = parse_qs(self.authorization_url.partition("?")[2])
        offline: dict[str, Any] = {k: v for k, v in self._offline_parameters().items() if k not in configured}
        return prepare_grant_uri(
            self.authorization_url,
            self.client.id,
            "code",
            callback,
            " ".join(self.scopes),
            state,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
            resource=self.resource or None,
            **offline,
        )

    def _offline_parameters(self) -> dict[str, str]:
        """Return what a sign-in must carry, besides its scopes, to get a refresh token."""
        if vendors.is_google(self.authorization_url):
            # Without the prompt, only a user's first sign-in gets one.
            return {"access_type": "offline", "prompt": "consent"}
        # OpenID Connect drops `offline_access` without the prompt. Entra does not, and with it turns away
        # users who may not consent, even where an administrator has consented for them.
        return {"prompt": "consent"} if "offline_access" in self.scopes and not self.is_entra else {}

    def check_issuer(self, claimed: str | None) -> None:
        """Check `iss` before redeeming a code, or a mix-up attack could send one server's code to another."""
        if self.is_entra and vendors.is_tenant_of(self.issuer or "", claimed or ""):
            return
        if self.issuer and claimed != self.issuer and (claimed is not None or self.sends_issuer):
            raise OAuthError("The answer did not come from the authorization server that was asked.")

    async def redeem(self, egress: EgressGuard, code: str, callback: str, verifier: str) -> OAuthTokens:
        fields = {"code": code, "redirect_uri": callback, "code_verifier": verifier}
        defaults = OAuthTokens("", scopes=self.scopes)
        return await self._exchange(egress, "authorization_code", defaults, **fields)

    async def refresh(self, egress: EgressGuard, old: OAuthTokens) -> OAuthTokens:
        return await self._exchange(egress, "refresh_token", old, refresh_token=old.refresh)

    async def client_credentials(self, egress: EgressGuard) -> OAuthTokens:
        """Get tokens for the gateway itself, with the client credentials grant."""
        scope = " ".join(self.scopes)
        return await self._exchange(egress, "client_credentials", OAuthTokens(""), scope=scope)

    async def revoke(self, egress: EgressGuard, tokens: OAuthTokens) -> bool:
        """Ask the server to revoke the tokens, and return whether it confirmed that."""
        hint = "refresh_token" if tokens.refresh else "access_token"
        body, _ = prepare_revoke_token_request(tokens.refresh or tokens.access, hint)
        with suppress(OAuthError):
            return (await self.client.post(egress, self.revocation_url, body)).status == 200
        return False

    async def _exchange(
        self, egress: EgressGuard, grant_type: str, old: OAuthTokens, **fields: Any
    ) -> OAuthTokens:
        if self.is_entra:
            # Entra reads the scopes, in place of `resource`, to learn which API the token is for.
            fields["scope"] = " ".join(vendors.entra_token_scopes(self.scopes))
        body = prepare_token_request(grant_type, resource=self.resource or None, **fields)
        response = parse_response(await self.client.post(egress, self.token_url, body), "give a token")
        if str(response.get("token_type", "bearer")).lower() == "dpop":
            raise OAuthError("The authorization server gave a DPoP token, which the gateway can't use.")
        refresh = response.get("refresh_token")
        scope = response.get("scope")
        stale_at = None
        with suppress(TypeError, ValueError, OverflowError):
            lifetime = int(response.get("expires_in", ""))
            stale_at = time.time() + max(lifetime - 30, lifetime * 0.9) if lifetime > 0 else None
        return OAuthTokens(
            _check_credential(response.get("access_token")),
            refresh if refresh and isinstance(refresh, str) else old.refresh,
            stale_at,
            tuple(scope.replace(",", " ").split()) if scope and isinstance(scope, str) else old.scopes,
        )


class OpenRouter(Struct, frozen=True, tag="openrouter"):
    """OpenRouter's variant of OAuth, which has PKCE but no client, scope, state or refresh."""

    base_url: str

    def sign_in_url(self, callback: str, state: str, verifier: str) -> str:
        fields = [
            ("callback_url", f"{callback}/{state}"),
            ("code_challenge", create_s256_code_challenge(verifier)),
            ("code_challenge_method", "S256"),
        ]
        return add_params_to_uri(f"{self.base_url.removesuffix('/api/v1')}/auth", fields)

    async def redeem(self, egress: EgressGuard, code: str, callback: str, verifier: str) -> OAuthTokens:
        body = {"code": code, "code_verifier": verifier, "code_challenge_method": "S256"}
        response = await post_json(egress, f"{self.base_url}/auth/keys", body)
        return OAuthTokens(_check_credential(parse_response(response, "give a key").get("key")))


def _check_credential(value: object) -> str:
    if not (isinstance(value, str) and _HEADER_SAFE.fullmatch(value)):
        raise OAuthError("The authorization server's answer holds no usable token.")
    return value
