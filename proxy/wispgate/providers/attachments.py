"""Measures the files, audio and images in a request, so that a budget can reserve what they may cost."""

import asyncio
import hashlib
import wave
from base64 import b64decode
from contextlib import suppress
from io import BytesIO
from math import ceil

import anyio
from msgspec import Raw, Struct

from wispgate.core import workers
from wispgate.providers.pdf_size import pdf_size
from wispgate.wire.media import read_base64

# The wall time that a request's files get, on top of the time limit for one of them.
_QUEUE_SECONDS = 10
_MAX_CACHED = 1024
# MP3's lowest bit rate. A file's own header may claim any length.
_MP3_BYTES_PER_SECOND = 1000
_ID3_HEADER = 10
# OpenAI cuts an image into squares of this many pixels a side.
_PATCH_PIXELS = 32
_MAX_PATCHES = 30_000
_TOKENS_PER_PATCH = 1.2


class Extent(Struct, frozen=True):
    """How much some attachments hold, at most."""

    pages: int = 0
    text_bytes: int = 0
    audio_seconds: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            self.pages + other.pages,
            self.text_bytes + other.text_bytes,
            self.audio_seconds + other.audio_seconds,
        )


# By digest, since each later turn of a conversation sends the same PDF again.
_pdf_cache: dict[bytes, Extent | None] = {}


async def measure(attachments: list[Raw]) -> Extent | None:
    """Return the attachments' total extent. None if any of them can't be measured in time, or at all."""
    total = Extent()
    with anyio.move_on_after(workers.time_limit() + _QUEUE_SECONDS):
        for attachment in attachments:
            data, digest = await asyncio.to_thread(_decode, attachment)
            is_pdf = data.startswith(b"%PDF-")
            extent = await _measure_pdf(data, digest) if is_pdf else _measure_audio_or_text(data)
            if extent is None:
                return None
            total += extent
        return total
    return None


def patch_tokens(image_urls: list[Raw]) -> list[int]:
    """Count each image's tokens, for a model that reads it at full size. This blocks, so use a thread."""
    import imagesize  # type: ignore[import-untyped]

    # Given a stream, since it would take anything else for a path or a URL to open.
    sizes = (imagesize.get(BytesIO(_inline_data(url)), exif_rotation=False) for url in image_urls)
    patches = (
        ceil(x / _PATCH_PIXELS) * ceil(y / _PATCH_PIXELS) if min(x, y) > 0 else _MAX_PATCHES for x, y in sizes
    )
    return [ceil(min(count, _MAX_PATCHES) * _TOKENS_PER_PATCH) for count in patches]


def _inline_data(attachment: Raw) -> bytes:
    """Decode an attachment's data. Empty if the data is not in the request."""
    try:
        return b64decode(read_base64(attachment) or "", validate=True)
    except ValueError:
        return b""


def _decode(attachment: Raw) -> tuple[bytes, bytes]:
    data = _inline_data(attachment)
    return data, hashlib.sha256(data).digest()


async def _measure_pdf(data: bytes, digest: bytes) -> Extent | None:
    if digest in _pdf_cache:
        return _pdf_cache[digest]
    try:
        size = await workers.run(pdf_size, data)
    except workers.WorkLimitError:
        size = None
    if len(_pdf_cache) >= _MAX_CACHED:
        del _pdf_cache[next(iter(_pdf_cache))]
    _pdf_cache[digest] = Extent(*size) if size else None
    return _pdf_cache[digest]


def _measure_audio_or_text(data: bytes) -> Extent | None:
    if data.startswith(b"RIFF"):
        with suppress(wave.Error, EOFError, RuntimeError, ZeroDivisionError), wave.open(BytesIO(data)) as wav:
            byte_rate = wav.getframerate() * wav.getnchannels() * wav.getsampwidth()
            return Extent(audio_seconds=ceil(len(data) / byte_rate))
        return None
    if _is_mp3(data):
        return Extent(audio_seconds=ceil(len(data) / _MP3_BYTES_PER_SECOND))
    # Office documents and other compressed formats have zero bytes near their start, and text has none.
    is_text = data and b"\0" not in data and b"%PDF-" not in data
    return Extent(text_bytes=len(data)) if is_text else None


def _is_mp3(data: bytes) -> bool:
    """True if the first thing after any ID3 tag is a frame of MPEG layer 3."""
    start = 0
    if data.startswith(b"ID3"):
        start = _ID3_HEADER + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
    return int.from_bytes(data[start : start + 2]) & 0xFFE6 == 0xFFE2
