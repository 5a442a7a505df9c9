"""Reads a request's body, decompressed and within the limits."""

import asyncio
from typing import Any, TypeVar

import msgspec
from litestar import Request, post
from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation
from msgspec import Struct

from wispgate.api.http.context import Visit, visit_of
from wispgate.core import link_secrets
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.secrets import MASK
from wispgate.core.units import MIB
from wispgate.wire import compression, json

T = TypeVar("T")
Body = NamedDependency[SkipValidation[T]]

_OBJECT = msgspec.json.Decoder(dict[str, Any])
# HTTP's registered codings that can't be decoded here.
_OTHER_CODINGS = ("aes128gcm", "br", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress")
_MIN_BYTES_PER_SECOND = 4096
_EMPTY: tuple[Any, ...] = (None, [], {})


async def read_body(visit: Visit, receive: Any, most: int, why: str = "limits.request_body") -> bytes:
    """Reads the body, waits for the sender's turn, and masks any approval link's secret in it."""
    body = await receive_body(visit, receive, most, why)
    await visit.gateway.admission.admit_body(visit, body, receive)
    # Clients send notices back, and quote them anywhere: in a request for a chat's title, say.
    return (
        link_secrets.IN_BYTES.sub(MASK.encode(), body) if visit.gateway.config.settings.public_url else body
    )


async def receive_body(visit: Visit, receive: Any, most: int, why: str = "limits.request_body") -> bytes:
    """Reads the body, which may have `most` bytes both as sent and once decompressed."""
    too_large = f"larger than {most} bytes ({why})."
    declared = int(visit.headers.get(b"content-length", 0))
    if declared > most:
        raise GatewayError(413, "request_too_large", f"The request is {too_large}")
    if visit.body is not None:
        return visit.body
    body = await _upload(visit, receive, declared, most)
    if len(body) > most:
        raise GatewayError(413, "request_too_large", f"The request is {too_large}")
    if body and b"content-encoding" in visit.headers:
        sent = len(body)
        body = await _decompressed(body, visit.header(b"content-encoding").strip().lower(), most)
        if len(body) > most:
            raise GatewayError(413, "request_too_large", f"Decompressed, the request is {too_large}")
        visit.hold_memory(max(0, len(body) - sent))
    return body


async def _upload(visit: Visit, receive: Any, declared: int, most: int) -> bytes:
    """Receives the body in time and within the sender's share of memory. Stops once it is past `most`."""
    max_pause = visit.gateway.config.settings.limits.request_read
    clock = asyncio.get_running_loop().time
    body = bytearray()  # Not a list of pieces, which may each be one byte.
    held = declared
    visit.hold_memory(held)
    deadline = clock() + max_pause
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            text = f"The body stalled or came too slowly, after {len(body)} bytes (limits.request_read)."
            raise GatewayError(408, "request_timeout", text, headers={"connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise GatewayError(499, "client_left", "The client left before its request was complete.")
        piece: bytes = message.get("body", b"")
        size = len(body) + len(piece)
        if held < size <= most:  # It declared no length.
            step = min(max(size, 2 * held), most) - held
            visit.hold_memory(step)
            held += step
        if size > most or not message.get("more_body"):
            return b"".join((body, piece)) if body else piece
        body += piece
        deadline = min(deadline + len(piece) / _MIN_BYTES_PER_SECOND, clock() + max_pause)


async def _decompressed(body: bytes, header: str, most: int) -> bytes:
    # Some clients put a charset here, or other words that name no coding.
    words = (each.strip() for each in header.split(","))
    encoding = ", ".join(
        each for each in words if each in compression.DECOMPRESSORS or each in _OTHER_CODINGS
    )
    if not encoding:
        return body
    if encoding not in compression.DECOMPRESSORS:
        text = f"The Content-Encoding {encoding[:50]!r} is not supported. Use gzip, deflate, zstd or none."
        headers = {"accept-encoding": "gzip, deflate, zstd"}
        raise GatewayError(415, "unsupported_content_encoding", text, headers=headers)
    try:
        return await asyncio.to_thread(compression.decompress, body, encoding, most)
    except ValueError as error:
        raise bad_request(
            f"The body is not valid {encoding}, which its Content-Encoding names: {error}."
        ) from None


def post_json(path: str, kind: type[Struct], access: dict[str, str]) -> post:
    """Declares a POST route whose `wanted` parameter is of this kind."""
    return post(
        path, opt={**access, "body": kind}, dependencies={"wanted": Provide(_read_json)}, status_code=200
    )


async def _read_json(request: Request[Any, Any, Any]) -> Any:
    """Whatever its Content-Type, which curl sets wrongly unless told."""
    visit, kind = visit_of(request.scope), request.route_handler.opt["body"]
    limits = visit.gateway.config.settings.limits
    body = await read_body(visit, request.receive, min(MIB, limits.request_body))
    try:
        fields = json.decode(body or b"{}", _OBJECT, max_depth=limits.json_depth)
        # Clients generated for LiteLLM send all of its fields, most of them empty.
        given = {
            name: value
            for name, value in fields.items()
            if name in kind.__struct_fields__ or value not in _EMPTY
        }
        return msgspec.convert(given, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise bad_request(f"The request body is not valid: {str(error)[:300]}.") from None
