"""The keyed hash chain that makes the log tamper-evident, and signed statements about it. It does no I/O.

seal(n) = tag of the key + MAC(seal(n - 1), n, digest of the salt and personal fields, lasting fields)
"""

import hashlib
import hmac
import re
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from wispgate.core.units import iso_time
from wispgate.wire import json

_TAG_BYTES = 4
_MAC_BYTES = 16
SEAL_BYTES = _TAG_BYTES + _MAC_BYTES
FIRST_SEAL = bytes(SEAL_BYTES)

_SALT = b',"salt":"'
_ERASED = b',"erased":{'
_ERASURE = re.compile(rb'"by":([1-9][0-9]{0,15}),"digest":"([0-9a-f]{64})","proof":"([0-9a-f]{40})"\}\}')
_EMPTY_DIGEST = bytes(32)

Purpose = Literal["head", "archived", "checkpoint"]
"""The purpose is signed too, so that a published checkpoint can't be used to move an end of the log."""


class Checkpoint(Struct, frozen=True):
    """A signed copy of one record's seal, which fixes the whole log up to that record."""

    id: int
    seal: str
    timestamp: str
    proof: str


class SealedParts(Struct, frozen=True):
    """The parts of a record that its seal covers. Erasure changes neither `lasting` nor `digest`."""

    lasting: bytes
    digest: bytes
    erased_by: int = 0
    erasure_proof: str = ""


def sealed_parts(value: bytes) -> SealedParts:
    """Split a stored record into its lasting fields and a digest of its personal ones."""
    lasting, found, personal = value.partition(_SALT)
    if found:
        return SealedParts(lasting, hashlib.blake2b(personal, digest_size=32).digest())
    lasting, found, rest = value.partition(_ERASED)
    if found and (erasure := _ERASURE.fullmatch(rest)):
        return SealedParts(lasting, bytes.fromhex(erasure[2].decode()), int(erasure[1]), erasure[3].decode())
    return SealedParts(value, _EMPTY_DIGEST)


class _ChainKey:
    def __init__(self, secret_key: str) -> None:
        key = hmac.digest(secret_key.encode(), b"wispgate audit chain", "sha256")
        self.tag = hmac.digest(key, b"tag", "sha256")[:_TAG_BYTES]
        self._hasher = hashlib.blake2b(key=key, digest_size=_MAC_BYTES)

    def seal(self, previous: bytes, position: int, record: SealedParts) -> bytes:
        return self.mac(b"seal%b%016d%b%b" % (previous, position, record.digest, record.lasting))

    def mac(self, message: bytes) -> bytes:
        mac = self._hasher.copy()
        mac.update(message)
        return self.tag + mac.digest()


class Chain:
    """Seals and signs with the current key, and also accepts what the other keys signed."""

    def __init__(self, secret_key: str, other_keys: Iterable[str] = ()) -> None:
        self._key = _ChainKey(secret_key)
        self._keys = {key.tag: key for key in (self._key, *map(_ChainKey, other_keys))}
        self.seal = self._key.seal

    def knows_key_of(self, seal: bytes) -> bool:
        return seal[:_TAG_BYTES] in self._keys

    def is_seal(self, seal: bytes, previous: bytes, position: int, record: SealedParts) -> bool:
        key = self._keys.get(seal[:_TAG_BYTES], self._key)
        return hmac.compare_digest(seal, key.seal(previous, position, record))

    def sign(self, *statement: object) -> str:
        return self._key.mac(json.encode(statement)).hex()

    def has_signed(self, proof: str, *statement: object) -> bool:
        signature = from_hex(proof)
        key = self._keys.get(signature[:_TAG_BYTES], self._key)
        return hmac.compare_digest(signature, key.mac(json.encode(statement)))

    def checkpoint(self, purpose: Purpose, position: int, seal: str) -> Checkpoint:
        now = iso_time(time.time())
        return Checkpoint(position, seal, now, self.sign(purpose, position, seal, now))

    def has_signed_checkpoint(self, purpose: Purpose, point: Checkpoint) -> bool:
        return self.has_signed(point.proof, purpose, point.id, point.seal, point.timestamp)

    def erase(self, position: int, value: bytes, by: int) -> bytes:
        """Return the record without its salt and personal fields, and with a signature for the erasure."""
        record = sealed_parts(value)
        digest = record.digest.hex()
        erasure = {"by": by, "digest": digest, "proof": self.sign("erased", position, digest, by)}
        return b'%b,"erased":%b}' % (record.lasting, json.encode(erasure))

    def has_erased(self, position: int, record: SealedParts) -> bool:
        digest = record.digest.hex()
        return self.has_signed(record.erasure_proof, "erased", position, digest, record.erased_by)


def from_hex(seal: str) -> bytes:
    """Decode a seal. Malformed text gives an empty seal, which matches nothing."""
    try:
        return bytes.fromhex(seal)
    except ValueError:
        return b""
