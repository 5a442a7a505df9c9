"""The latest verification, kept since a long log is slow to verify. Signed, so that it can't be made up."""

import time

import msgspec
from msgspec import Struct

from wispgate.audit.chain import Chain
from wispgate.audit.seals import decoded
from wispgate.audit.verifier import Report
from wispgate.core.units import iso_time
from wispgate.store import Put, Store

_KEY = "audit-verified"


class Verified(Struct, frozen=True):
    timestamp: str
    report: Report


async def save(store: Store, chain: Chain, report: Report) -> None:
    text = msgspec.json.encode(Verified(iso_time(time.time()), report)).decode()
    await store.commit(Put(_KEY, msgspec.json.encode([text, chain.sign("verified", text)])))


async def load(store: Store, chain: Chain) -> Verified | None:
    stored = await store.get(_KEY)
    text, proof = (stored and decoded(stored, tuple[str, str])) or ("", "")
    return msgspec.json.decode(text, type=Verified) if chain.has_signed(proof, "verified", text) else None
