"""Keeps operators' sessions in the console. The store holds only a hash of each one's secret."""

import hmac
import re
import time
from secrets import token_urlsafe

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.auth.keys import hash_secret
from wispgate.config import Settings
from wispgate.core.caller import MASTER, Caller
from wispgate.store import Delete, Put, Store

_OPERATOR = "operator:"
_INDEX = "sessions"
_LIKE_AN_OPERATOR = re.compile(rf"(user:)*(master$|{_OPERATOR})")
_PAGE = 200


class SessionSecret(str):
    """A cookie's value. It has its own type so that the same text is no credential in a header."""

    __slots__ = ()

    @property
    def csrf(self) -> str:
        return hmac.new(self.encode(), b"csrf", "sha256").hexdigest()


class _Session(Struct, frozen=True):
    operator: str | None
    """An e-mail address, or None for the master key."""
    basis: str
    """A keyed hash of the master key, and of the issuer that vouched for an operator."""

    @property
    def caller(self) -> Caller:
        """An operator is a key, never a user, so that no user's runs, memory or erasure are theirs."""
        return replace(MASTER, key_id=_OPERATOR + self.operator) if self.operator else MASTER


def operator_email(caller: Caller) -> str | None:
    """Return the e-mail address of a caller of kind `master`. None for the master key itself."""
    return caller.key_id.removeprefix(_OPERATOR) if caller.key_id.startswith(_OPERATOR) else None


def actor_name(caller: Caller) -> str:
    """Name who acted in one string, which no user id that an app chooses can make look like an operator."""
    if not caller.user_id:
        return caller.key_id
    return f"user:{caller.user_id}" if _LIKE_AN_OPERATOR.match(caller.user_id) else caller.user_id


class Sessions:
    """Signs operators in and out, and finds the caller that a cookie stands for."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        # Browsers share cookies among all of a host's ports and paths, where other gateways may be.
        self.cookie_name = f"wispgate-{self.keyed_hash('cookie')[:8]}"

    def keyed_hash(self, text: str) -> str:
        return hmac.new(self._settings.secret_key.encode(), f"session {text}".encode(), "sha256").hexdigest()

    def is_operator(self, email: str) -> bool:
        console = self._settings.console
        return bool(console.enabled and console.oidc and email in console.oidc.operators)

    async def sign_in(self, operator: str | None, *, address: str) -> SessionSecret:
        secret = SessionSecret(token_urlsafe(32))
        session = _Session(operator, self._basis(operator))
        key = _key(secret)
        expires_at = time.time() + self._settings.console.session
        await self._store.commit(
            Put(key, msgspec.json.encode(session), 0, expires_at, {_INDEX: key}),
            audit.record("operator_signed_in", session.caller, address=address),
        )
        return secret

    async def caller_for(self, secret: SessionSecret) -> Caller | None:
        """Look up a session, uncached, so that signing out counts on every replica at once."""
        record = await self._store.get(_key(secret))
        session = msgspec.json.decode(record.value, type=_Session) if record else None
        return session.caller if session and self._is_valid(session) else None

    async def sign_out(self, secret: SessionSecret) -> None:
        if caller := await self.caller_for(secret):
            record = audit.record("operator_signed_out", caller)
            await self._store.commit(Delete(_key(secret)), record, durable=True)

    async def delete_revoked(self) -> None:
        """Delete sessions of operators who are no longer allowed, so re-adding one doesn't restore them."""
        after = None
        while page := await self._store.scan(_INDEX, after=after, limit=_PAGE):
            sessions = {record.key: msgspec.json.decode(record.value, type=_Session) for record in page}
            if revoked := [Delete(key) for key, session in sessions.items() if not self._is_valid(session)]:
                await self._store.commit(*revoked)
            after = page[-1].key

    def _is_valid(self, session: _Session) -> bool:
        operator = session.operator
        is_allowed = self.is_operator(operator) if operator else self._settings.console.enabled
        return is_allowed and hmac.compare_digest(session.basis, self._basis(operator))

    def _basis(self, operator: str | None) -> str:
        oidc = self._settings.console.oidc
        issuer = oidc.issuer if operator and oidc else ""
        return self.keyed_hash(f"basis {issuer} {self._settings.master_key}")


def _key(secret: SessionSecret) -> str:
    return f"session/{hash_secret(secret)}"
