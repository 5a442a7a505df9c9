"""Signs the JWTs with which the gateway tells a tool's API who is calling."""

import re
import time
from functools import cached_property
from secrets import token_urlsafe
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from joserfc import jwk, jws

from wispgate.core.sanitize import MASK
from wispgate.wire import json

TOKEN_TTL = 60

# RSA keys can't be derived with standard tools, and many JWT libraries lack EdDSA.
_ALGORITHM = "ES256"
_LABEL = b"wispgate tool call signing, ES256, v1"
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


class ToolCallSigner:
    def __init__(self, secret_key: str, public_url: str) -> None:
        self._secret_key = secret_key
        self._issuer = public_url or "wispgate"

    @property
    def public_key(self) -> dict[str, Any]:
        return {**self._key.as_dict(private=False), "kid": self._kid, "use": "sig", "alg": _ALGORITHM}

    def sign(self, claims: dict[str, Any]) -> str:
        now = int(time.time())
        stamps = {"iss": self._issuer, "iat": now, "exp": now + TOKEN_TTL, "jti": token_urlsafe(16)}
        header = {"alg": _ALGORITHM, "kid": self._kid, "typ": "JWT"}
        return jws.serialize_compact(header, json.encode(claims | stamps), self._key)

    def scrub(self, text: str, *, sent: str) -> str:
        """Mask every token of ours, whole or cut short, since an API may show one from an earlier call."""
        text = self._any_token.sub(MASK, text)
        # Error pages also show a token taken apart.
        return text.replace(sent.rpartition(".")[2], MASK) if sent else text

    @cached_property
    def _any_token(self) -> re.Pattern[str]:
        header = self.sign({}).partition(".")[0]
        return re.compile(rf"{header}(\.[\w-]*){{1,2}}", re.ASCII)

    @cached_property
    def _kid(self) -> str:
        return self._key.thumbprint()

    @cached_property
    def _key(self) -> jwk.ECKey:
        """The key, derived on first use: `wispgate check` builds tools before any root key exists."""
        if not self._secret_key:
            raise RuntimeError("there is no `secret_key` to derive the signing key from")
        # 16 bytes more than the order has, so that the remainder isn't biased.
        seed = HKDF(SHA256(), length=48, salt=None, info=_LABEL).derive(self._secret_key.encode())
        scalar = int.from_bytes(seed) % (_P256_ORDER - 1) + 1
        return jwk.ECKey.import_key(ec.derive_private_key(scalar, ec.SECP256R1()))
