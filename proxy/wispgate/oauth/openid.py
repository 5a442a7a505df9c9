"""Signs an operator in with OpenID Connect."""

import time
from typing import Any, NamedTuple, TypeVar

import msgspec
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from msgspec import Struct

from wispgate.access.auth.issuers import LEEWAY
from wispgate.access.auth.jwks import FRESH_FOR, import_signing_key
from wispgate.access.auth.sign_in_token import parse_token
from wispgate.config.schema.settings import OidcConfig
from wispgate.config.yaml.addresses import check_key_source, is_loopback
from wispgate.net.clients import HttpClients
from wispgate.net.egress import EgressGuard
from wispgate.oauth.authorization_server import OAuthClient
from wispgate.oauth.http import OAuthError, fetch, parse_response

T = TypeVar("T")


class SignInAttempt(NamedTuple):
    """The secrets of one sign-in attempt."""

    state: str
    nonce: str
    verifier: str


class OpenIdClaims(Struct, frozen=True):
    """The claims that identify whoever signed in."""

    sub: str
    email: str | None = None
    email_verified: Any = None
    xms_edov: Any = None
    """Entra's stand-in for `email_verified`: whether the owner of the address's domain vouches for it."""

    @property
    def verification(self) -> Any:
        """The issuer's claim of whether the address is verified, or None if it makes none."""
        if self.email_verified is not None:
            return self.email_verified
        # Entra documents a boolean, and sends text for some accounts.
        return True if self.xms_edov in ("1", "True") else self.xms_edov

    @property
    def verified_address(self) -> str | None:
        """The verified address in lower case. It must be ASCII, or the Kelvin sign would become a `k`."""
        is_verified = self.verification is True or self.verification == "true"
        return self.email.lower() if is_verified and self.email and self.email.isascii() else None


class _IssuerMetadata(Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None


class _TokenResponse(Struct, frozen=True):
    id_token: str
    access_token: str


class _KeySet(Struct, frozen=True):
    keys: list[dict[str, Any]]


class OpenId:
    """The relying party for one issuer. Every failure is an `OAuthError` that names its cause."""

    def __init__(self, config: OidcConfig, callback: str, clients: HttpClients) -> None:
        self._config = config
        self._callback = callback
        # It trusts each endpoint that the issuer names, since the issuer can already make anyone an operator.
        self._egress = EgressGuard(clients)
        self._cached: _IssuerMetadata | None = None
        self._cached_until = 0.0

    async def sign_in_url(self, attempt: SignInAttempt) -> str:
        return prepare_grant_uri(
            (await self._metadata()).authorization_endpoint,
            self._config.client_id,
            "code",
            self._callback,
            "openid email",
            attempt.state,
            nonce=attempt.nonce,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
        )

    async def identify(self, attempt: SignInAttempt, code: str) -> OpenIdClaims:
        """Redeem a sign-in's code, and return who signed in."""
        metadata = await self._metadata()
        tokens = await self._redeem(metadata, attempt, code)
        person = _convert(OpenIdClaims, await self._verify_id_token(metadata, attempt, tokens), "ID token")
        if (person.email and person.verification is not None) or not metadata.userinfo_endpoint:
            return person
        # Issuers may keep the ID token bare, since the access token can fetch the rest.
        bearer = {"authorization": f"Bearer {tokens.access_token}"}
        user_info = await self._fetch(metadata.userinfo_endpoint, OpenIdClaims, "user info", bearer)
        if user_info.sub != person.sub:
            raise OAuthError("The issuer's user info is about someone other than its ID token.")
        return user_info

    async def _redeem(self, metadata: _IssuerMetadata, attempt: SignInAttempt, code: str) -> _TokenResponse:
        form = prepare_token_request(
            "authorization_code", code=code, redirect_uri=self._callback, code_verifier=attempt.verifier
        )
        supported = metadata.token_endpoint_auth_methods_supported or ("client_secret_basic",)
        method = "client_secret_basic" if "client_secret_basic" in supported else "client_secret_post"
        secret = self._config.client_secret
        client = OAuthClient(self._config.client_id, secret, method if secret else "none")
        url = metadata.token_endpoint
        response = await client.post(self._egress.trusting(url), url, form)
        return _convert(_TokenResponse, parse_response(response, "give its tokens"), "tokens")

    async def _verify_id_token(
        self, metadata: _IssuerMetadata, attempt: SignInAttempt, tokens: _TokenResponse
    ) -> dict[str, Any]:
        """Verify the ID token, and return its claims."""
        # Fetched each time: sign-ins are rare, and a withdrawn key then stops working at once.
        published = (await self._fetch(metadata.jwks_uri, _KeySet, "keys")).keys
        try:
            token = parse_token(tokens.id_token)
            keys = filter(None, map(import_signing_key, published))
            if not any(token.is_signed_by(jwk.key) for jwk in keys):
                raise ValueError("its signature matches none of the issuer's keys")
            CodeIDToken(
                token.claims,
                {"alg": token.header.alg},
                {"iss": {"essential": True, "value": self._config.issuer}},
                {"client_id": self._config.client_id, "nonce": attempt.nonce},
            ).validate(leeway=LEEWAY)
        except (ValueError, JoseError) as error:
            raise OAuthError(f"The issuer's ID token was refused: {error}.") from None
        return token.claims

    async def _metadata(self) -> _IssuerMetadata:
        """Return the issuer's metadata. It is cached, since anyone can begin a sign-in."""
        if not self._cached or time.monotonic() > self._cached_until:
            self._cached = await self._discover()
            self._cached_until = time.monotonic() + FRESH_FOR
        return self._cached

    async def _discover(self) -> _IssuerMetadata:
        issuer = self._config.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        metadata = await self._fetch(url, _IssuerMetadata, "discovery document")
        if metadata.issuer != issuer:
            claimed = repr(metadata.issuer[:200])
            raise OAuthError(
                f"The issuer calls itself {claimed}, which console.oidc.issuer must match exactly."
            )
        for name in ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint"):
            try:
                if (endpoint := getattr(metadata, name)) is not None:
                    check_key_source(endpoint, loopback=is_loopback(issuer))
            except ValueError:
                raise OAuthError(f"The issuer's `{name}` is not an https URL.") from None
        return metadata

    async def _fetch(
        self, url: str, kind: type[T], description: str, headers: dict[str, str] | None = None
    ) -> T:
        response = await fetch(self._egress.trusting(url), url, headers=headers)
        return _convert(kind, parse_response(response, f"give its {description}"), description)


def _convert(kind: type[T], fields: dict[str, Any], description: str) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise OAuthError(f"The issuer's answer with its {description} is malformed ({error}).") from None
