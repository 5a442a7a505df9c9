"""Decompresses an HTTP body by its `Content-Encoding`, without ever holding more than a limit."""

import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Protocol

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_GZIP = partial(zlib.decompressobj, 16 + zlib.MAX_WBITS)
DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": _GZIP,
    "x-gzip": _GZIP,
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}
# Each frame costs a copy of what follows it, and an empty one takes only a few bytes.
_MAX_FRAMES = 64


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """Decompress to at most `limit + 1` bytes, so a result longer than `limit` means a body too large.

    `encoding` is one of `DECOMPRESSORS`. Raises `ValueError` with the cause.
    """
    result = b""
    for _ in range(_MAX_FRAMES):
        decompressor = DECOMPRESSORS[encoding]()
        try:
            result += decompressor.decompress(data, limit + 1 - len(result))
        except (zlib.error, zstd.ZstdError) as error:
            raise ValueError(str(error)) from None
        if len(result) > limit:
            return result
        if not decompressor.eof:
            raise ValueError("it is cut short")
        if not (data := decompressor.unused_data):
            return result
    raise ValueError(f"it has more than {_MAX_FRAMES} frames")
