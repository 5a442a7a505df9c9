"""Turns an app's own sign-in JWT into a `Caller`."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from time import time
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from wispgate.access.billing.meters import with_accounts
from wispgate.config import IssuerConfig
from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import GatewayError, unauthenticated
from wispgate.core.tool import User
from wispgate.net.clients import HttpClients

if TYPE_CHECKING:
    from wispgate.access.auth.jwks import IssuerKeys, PublicKey

LEEWAY = 10
"""Seconds by which the issuer's clock may differ from ours."""
MAX_CACHED_TOKENS = 4096

# Left out of a caller, or a retry with a refreshed token would look like someone else's request.
_PER_TOKEN_CLAIMS = frozenset({
    "exp", "iat", "nbf", "jti", "nonce", "at_hash", "c_hash", "s_hash", "auth_time", "sid",
    "fva",  # Clerk
    "session_id",  # Supabase
    "session_state",  # Keycloak
    "origin_jti", "event_id",  # Cognito
    "aio", "rh", "uti",  # Entra
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class _Issuer:
    name: str
    key_id: str
    config: IssuerConfig
    keys: "IssuerKeys"


@dataclass(frozen=True, slots=True)
class _VerifiedToken:
    caller: Caller
    expires_at: float
    issuer: _Issuer
    kid: str | None
    key: "PublicKey"


class Issuers:
    """Verifies JWTs against the configured issuers, and caches those that passed."""

    def __init__(self, issuers: Mapping[str, IssuerConfig], clients: HttpClients) -> None:
        self.origins = frozenset(origin for config in issuers.values() for origin in config.grant.origins)
        self._by_iss: dict[str, _Issuer] = {}
        self._verified: OrderedDict[bytes, _VerifiedToken] = OrderedDict()
        for name, config in issuers.items():
            # joserfc and httpx cost memory and start-up time, and a gateway without issuers needs neither.
            from wispgate.access.auth.jwks import IssuerKeys

            keys = IssuerKeys(name, config, clients)
            self._by_iss[config.issuer] = _Issuer(name, f"issuer:{name}", config, keys)

    async def identify(self, credential: str) -> Caller:
        hashed = sha256(credential.encode(errors="replace")).digest()
        verified = self._verified.get(hashed)
        if not verified or verified.key not in await verified.issuer.keys.find(verified.kid):
            verified = await self._verify(credential)
        if time() >= verified.expires_at + LEEWAY:
            self._verified.pop(hashed, None)
            message = "This sign-in token has expired. Get a fresh one and retry."
            raise unauthenticated("expired_token", message)
        self._verified[hashed] = verified
        self._verified.move_to_end(hashed)
        if len(self._verified) > MAX_CACHED_TOKENS:
            self._verified.popitem(last=False)
        return verified.caller

    def renew(self, caller: Caller) -> Caller:
        """Return the same user under today's config, for a run that has outlived its token."""
        # By `iss` as well as by name: a name that now stands for another issuer has other users.
        issuer = self._by_iss.get(caller.claims.get("iss", ""))
        if not issuer or issuer.key_id != caller.key_id or caller.user is None:
            raise _invalid_token("its issuer is no longer in the gateway's config")
        return _caller_for(issuer, caller.user)

    async def _verify(self, credential: str) -> _VerifiedToken:
        if not self._by_iss:
            raise _invalid_token("the gateway's config has no `issuers`")
        from wispgate.access.auth.sign_in_token import parse_token

        try:
            token = parse_token(credential)
        except ValueError as error:
            raise _invalid_token(str(error)) from None
        registered = token.registered
        kid = token.header.kid
        issuer = self._find_issuer(registered.iss)
        keys = await issuer.keys.find(kid)
        if not keys:
            raise _invalid_token(f"its `kid` names none of the usable keys of issuers.{issuer.name}")
        key = next((public for public in keys if token.is_signed_by(public.key)), None)
        if not key:
            raise _invalid_token("its signature doesn't match the issuer's key")
        if max(registered.nbf, registered.iat) > time() + LEEWAY:
            raise _invalid_token("its `nbf` or `iat` is ahead of the gateway's clock")
        caller = _caller_for(issuer, User(registered.sub, token.claims))
        return _VerifiedToken(caller, registered.exp, issuer, kid, key)

    def _find_issuer(self, iss: str) -> _Issuer:
        if issuer := self._by_iss.get(iss):
            return issuer
        cause = f"its `iss`, {iss[:200]!r}, is not among the gateway's `issuers`"
        if near := self._by_iss.get(iss.removesuffix("/")) or self._by_iss.get(f"{iss}/"):
            cause += f"; issuers.{near.name}.issuer differs by a trailing slash"
        raise _invalid_token(cause)


def _caller_for(issuer: _Issuer, user: User) -> Caller:
    config = issuer.config
    _check_claims(issuer, user)
    grant = Grant().with_fields(asdict(config.grant))
    # Required claims stay, since `renew` checks them again.
    dropped = _PER_TOKEN_CLAIMS - config.required_claims.keys()
    claims = {name: value for name, value in user.claims.items() if name not in dropped}
    caller = Caller("jwt", issuer.key_id, grant, user.id, claims)
    return with_accounts(caller, config.total.to_account(issuer.key_id, "app"), config.per_user)


def _check_claims(issuer: _Issuer, user: User) -> None:
    config = issuer.config
    place = f"issuers.{issuer.name}"
    # Cognito's access tokens, which `token_use` marks, name their client in `client_id` in place of `azp`.
    is_cognito = user.claims.get("token_use") == "access" and "azp" not in user.claims
    party = "client_id" if is_cognito else "azp"
    if config.audience and not _claim_matches(user.claims.get("aud"), config.audience):
        cause = f"its `aud` doesn't hold {place}.audience"
        if party == "client_id" and "aud" not in user.claims:
            cause += f"; to admit access tokens that have only a `client_id`, use {place}.authorized_parties"
        raise _invalid_token(cause)
    if is_cognito and "aud" in user.claims and not config.audience:
        raise _invalid_token(f"its `aud` binds it to an API, and {place}.audience is not set")
    if config.authorized_parties and user.claims.get(party) not in config.authorized_parties:
        raise _invalid_token(f"its `{party}` is not among {place}.authorized_parties")
    for name, required in config.required_claims.items():
        if not _claim_matches(user.claim(name), required):
            raise _invalid_token(f"its `{name}` is not what {place}.required_claims asks for")


def _claim_matches(claim: Any, required: Any) -> bool:
    values = [claim, *claim] if isinstance(claim, list) else [claim]
    # To Python, 1 equals true.
    return any(
        value == required and isinstance(value, bool) == isinstance(required, bool) for value in values
    )


def _invalid_token(cause: str) -> GatewayError:
    return unauthenticated("invalid_token", f"This sign-in token was refused: {cause}.")
