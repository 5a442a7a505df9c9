"""For each full page of the log, where in it each type, key, user and function is.

A listing for each value would cost a write for almost every record. A sketch is one write a page: a 4-byte
hash of those fields of each record. It only narrows a search, which still checks every record.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from zlib import crc32

import msgspec
from msgspec import Struct

from wispgate.audit.seals import BESIDE_THE_LOG, PAGE, rank, read_range
from wispgate.store import ConflictError, Put, Store


class _Fields(Struct, gc=False):
    type: str | None = None
    key_id: str | None = None
    user: str | None = None
    function: str | None = None


FIELDS = _Fields.__struct_fields__

_WIDTH = 4 * len(FIELDS)
_decode = msgspec.json.Decoder(_Fields).decode


def page_of(position: int) -> int:
    return (position - 1) // PAGE


async def positions(store: Store, page: int, wanted: Mapping[str, str]) -> list[int] | None:
    """Those that may match, in order. None if the page isn't whole, and so has to be read."""
    if not (sketch := await ensure(store, page)):
        return None
    rows = (set(_rows(sketch, name, value)) for name, value in wanted.items() if name in FIELDS)
    return [page * PAGE + row + 1 for row in sorted(set.intersection(*rows))]


async def ensure(store: Store, page: int) -> bytes:
    """Makes it if it is missing, as after an erasure."""
    stored = await store.get(_key(page))
    if stored and stored.value:
        return stored.value
    pages = read_range(store, page * PAGE, (page + 1) * PAGE)
    sketch = b"".join([_row(entry.value) async for entries in pages for entry in entries])
    if len(sketch) < PAGE * _WIDTH:
        return b""
    with suppress(ConflictError):
        await store.commit(_saving(page, sketch, stored.version if stored else 0))
    return sketch


def blanking(page: int) -> Put:
    """An erased user could be guessed from a hash. The new version also refuses a sketch being made now."""
    return _saving(page, b"", None)


def _saving(page: int, sketch: bytes, version: int | None) -> Put:
    return Put(_key(page), sketch, version, indexes={BESIDE_THE_LOG: f"{rank((page + 1) * PAGE)}/sketch"})


def _key(page: int) -> str:
    return f"audit-sketch/{page}"


def _row(record: bytes) -> bytes:
    try:
        return b"".join(map(_mark, msgspec.structs.astuple(_decode(record))))
    except (ValueError, RecursionError):
        return bytes(_WIDTH)


def _mark(value: str | None) -> bytes:
    return crc32(value.encode() if value else b"").to_bytes(4)


def _rows(sketch: bytes, name: str, value: str) -> Iterator[int]:
    mark, column, at = _mark(value), 4 * FIELDS.index(name), -1
    while (at := sketch.find(mark, at + 1)) >= 0:
        if at % _WIDTH == column:
            yield at // _WIDTH
