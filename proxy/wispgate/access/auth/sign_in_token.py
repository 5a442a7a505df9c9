"""Reads an app's sign-in JWT, and checks all of it that takes no I/O."""

import re
from base64 import urlsafe_b64decode
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from joserfc import jwk, jws
from joserfc.errors import JoseError

from wispgate.wire import json

T = TypeVar("T")

_MAX_CHARS = 16 * 1024
_COMPACT = re.compile(r"([\w-]+)\.([\w-]+)\.[\w-]*", re.ASCII)
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA", "Ed25519"),
)
# The first four would let a token choose its own key, and the others change what the signature means.
_REFUSED_IN_HEADER = ("jwk", "jku", "x5c", "x5u", "crit", "b64")
# Issuers sign these with the same key and audience as their ID tokens.
_NOT_SIGN_INS = ("logout+jwt", "secevent+jwt")


class _Header(msgspec.Struct, frozen=True):
    alg: str
    kid: str | None = None
    typ: str = ""


class _RegisteredClaims(msgspec.Struct, frozen=True):
    iss: str
    sub: str
    exp: float
    nbf: float = 0
    iat: float = 0


@dataclass(frozen=True, slots=True)
class SignInToken:
    """A parsed JWT. Nothing in it can be trusted until `is_signed_by` says so."""

    text: str
    header: _Header
    registered: _RegisteredClaims
    claims: dict[str, Any]

    def is_signed_by(self, key: jwk.Key) -> bool:
        # Services add header fields of their own.
        registry = jws.JWSRegistry(algorithms=[self.header.alg], strict_check_header=False)
        registry.max_header_length = registry.max_signature_length = _MAX_CHARS
        try:
            jws.deserialize_compact(self.text, key, registry=registry)
        except (JoseError, ValueError):
            return False
        return True


def parse_token(text: str) -> SignInToken:
    """Parse a JWT and check its form, or raise `ValueError` with the cause."""
    if len(text) > _MAX_CHARS:
        raise ValueError(f"it is longer than {_MAX_CHARS} characters")
    if not (parts := _COMPACT.fullmatch(text)):
        raise ValueError("it is not a signed JWT")
    fields, header = _decode(parts[1], _Header, "header")
    if header.alg not in _ALGORITHMS:
        raise ValueError(
            f"its algorithm is {header.alg[:20]!r}, and only asymmetric ones such as RS256 and ES256 will do"
        )
    for name in _REFUSED_IN_HEADER:
        if name in fields:
            raise ValueError(f"its header has `{name}`")
    if header.typ.lower().removeprefix("application/") in _NOT_SIGN_INS:
        raise ValueError("its `typ` says that it is not for signing in")
    claims, registered = _decode(parts[2], _RegisteredClaims, "payload")
    if not (0 < len(registered.sub) <= 255 and registered.sub.isprintable()):
        raise ValueError("its `sub` is not 1 to 255 printable characters")
    return SignInToken(text, header, registered, claims)


def _decode(part: str, shape: type[T], what: str) -> tuple[dict[str, Any], T]:
    try:
        fields = json.decode(urlsafe_b64decode(part + "=="), _OBJECT, max_depth=32)
        return fields, msgspec.convert(fields, shape)
    except (ValueError, msgspec.ValidationError) as error:
        # The hint names a setting that doesn't apply to tokens.
        cause = str(error).removesuffix(" (limits.json_depth)")
        raise ValueError(f"its {what} is malformed ({cause})") from None
