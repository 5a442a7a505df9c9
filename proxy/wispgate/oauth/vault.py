"""Encrypts the records that hold tokens, under a key derived from `secret_key`."""

from base64 import urlsafe_b64encode
from collections import Counter
from contextlib import suppress
from typing import TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import Raw, Struct

from wispgate.config import Settings
from wispgate.store import ConflictError, Put, Record, Store

T = TypeVar("T")

_LABEL = b"wispgate token sealing, v1"
_INDEX = "sealed"


class _Envelope(Struct, frozen=True):
    key: str
    """The record's own key, so that whoever can write to the store can't give it to another user."""
    expires_at: float
    indexes: dict[str, str]
    value: Raw


class Vault:
    """Encrypts with `secret_key`, and decrypts with it or any of `other_secret_keys`."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._cipher = MultiFernet(map(_derive_cipher, (settings.secret_key, *settings.other_secret_keys)))

    async def get(self, key: str, kind: type[T]) -> tuple[T | None, int]:
        """Return a record's value, or None if it is absent or can't be decrypted, and its version."""
        record = await self._store.get(key)
        return (self.decrypt(record, kind), record.version) if record else (None, 0)

    def decrypt(self, record: Record, kind: type[T]) -> T | None:
        envelope = self._decrypt_envelope(record)
        return msgspec.json.decode(envelope.value, type=kind) if envelope else None

    def save_change(
        self,
        key: str,
        value: object,
        expires_at: float,
        indexes: dict[str, str] | None = None,
        if_version: int | None = None,
    ) -> Put:
        envelope = _Envelope(key, expires_at, indexes or {}, Raw(msgspec.json.encode(value)))
        sealed = self._cipher.encrypt(msgspec.json.encode(envelope))
        return Put(key, sealed, if_version, expires_at, envelope.indexes | {_INDEX: key})

    async def reseal(self) -> Counter[str]:
        """Encrypt every record again under `secret_key`. Count those `resealed` and those `unreadable`."""
        counts = Counter(resealed=0, unreadable=0)
        after = None
        while page := await self._store.scan(_INDEX, after=after):
            for record in page:
                if envelope := self._decrypt_envelope(record):
                    put = self.save_change(
                        envelope.key, envelope.value, envelope.expires_at, envelope.indexes, record.version
                    )
                    with suppress(ConflictError):  # It has just been rewritten or deleted.
                        await self._store.commit(put)
                counts["resealed" if envelope else "unreadable"] += 1
            after = page[-1].key
        return counts

    def _decrypt_envelope(self, record: Record) -> _Envelope | None:
        try:
            envelope = msgspec.json.decode(self._cipher.decrypt(record.value), type=_Envelope)
        except InvalidToken:
            return None
        return envelope if envelope.key == record.key else None


def _derive_cipher(secret_key: str) -> Fernet:
    return Fernet(urlsafe_b64encode(HKDF(SHA256(), 32, None, _LABEL).derive(secret_key.encode())))
