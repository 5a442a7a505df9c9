"""Reads a request's body, decompressed and within the limits."""

import asyncio
from typing import Any, TypeVar

import msgspec
from litestar import Request, post
from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation
from msgspec import Struct

from wispgate.api.http.context import RequestContext, context_for
from wispgate.core import sanitize
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.sanitize import MASK
from wispgate.core.units import MIB
from wispgate.wire import compression, json

T = TypeVar("T")
Body = NamedDependency[SkipValidation[T]]
"""The type of a `post_json` handler's `payload` parameter."""

_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Any])
# HTTP's registered codings that can't be decoded here.
_UNSUPPORTED_CODINGS = ("aes128gcm", "br", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress")
_MIN_BYTES_PER_SECOND = 4096
_EMPTY_VALUES: tuple[Any, ...] = (None, [], {})


async def read_body(
    context: RequestContext, receive: Any, limit: int, limit_name: str = "limits.request_body"
) -> bytes:
    """Read the body, wait for the sender's turn, and mask any approval link's secret in it."""
    services = context.services
    body = await receive_body(context, receive, limit, limit_name)
    await services.admission.admit_body(context, body, receive)
    # Clients send notices back, and quote them anywhere: in a request for a chat's title, say.
    return sanitize.LINK_SECRET_IN_BYTES.sub(MASK.encode(), body) if services.settings.public_url else body


async def receive_body(
    context: RequestContext, receive: Any, limit: int, limit_name: str = "limits.request_body"
) -> bytes:
    """Read the body, which may have `limit` bytes both as sent and once decompressed."""
    declared = int(context.headers.get(b"content-length", 0))
    if declared > limit:
        raise _too_large("The request", limit, limit_name)
    if context.body is not None:
        return context.body
    body = await _receive_raw(context, receive, declared, limit)
    if len(body) > limit:
        raise _too_large("The request", limit, limit_name)
    if body and b"content-encoding" in context.headers:
        sent = len(body)
        body = await _decompress(body, context.header(b"content-encoding").strip().lower(), limit)
        if len(body) > limit:
            raise _too_large("Decompressed, the request", limit, limit_name)
        context.hold_memory(max(0, len(body) - sent))
    return body


def _too_large(subject: str, limit: int, limit_name: str) -> GatewayError:
    return GatewayError(413, "request_too_large", f"{subject} is larger than {limit} bytes ({limit_name}).")


async def _receive_raw(context: RequestContext, receive: Any, declared: int, limit: int) -> bytes:
    """Receive the body in time and within the sender's share of memory. Stop once it is past `limit`."""
    max_pause = context.services.settings.limits.request_read
    clock = asyncio.get_running_loop().time
    body = bytearray()  # Not a list of chunks, which may each be one byte.
    held = declared
    context.hold_memory(held)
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
        chunk: bytes = message.get("body", b"")
        size = len(body) + len(chunk)
        if held < size <= limit:  # It declared no length.
            step = min(max(size, 2 * held), limit) - held
            context.hold_memory(step)
            held += step
        if size > limit or not message.get("more_body"):
            return b"".join((body, chunk)) if body else chunk
        body += chunk
        deadline = min(deadline + len(chunk) / _MIN_BYTES_PER_SECOND, clock() + max_pause)


async def _decompress(body: bytes, header: str, limit: int) -> bytes:
    # Some clients put a charset here, or other words that name no coding.
    words = (word.strip() for word in header.split(","))
    encoding = ", ".join(
        word for word in words if word in compression.DECOMPRESSORS or word in _UNSUPPORTED_CODINGS
    )
    if not encoding:
        return body
    if encoding not in compression.DECOMPRESSORS:
        text = f"The Content-Encoding {encoding[:50]!r} is not supported. Use gzip, deflate, zstd or none."
        headers = {"accept-encoding": "gzip, deflate, zstd"}
        raise GatewayError(415, "unsupported_content_encoding", text, headers=headers)
    try:
        return await asyncio.to_thread(compression.decompress, body, encoding, limit)
    except ValueError as error:
        text = f"The body is not valid {encoding}, which its Content-Encoding names: {error}."
        raise bad_request(text) from None


def post_json(path: str, schema: type[Struct], access: dict[str, str]) -> post:
    """Declare a POST route whose JSON body is decoded as `schema` into the `payload` parameter."""
    options = {**access, "body": schema}
    return post(path, opt=options, dependencies={"payload": Provide(_read_json)}, status_code=200)


async def _read_json(request: Request[Any, Any, Any]) -> Any:
    """Decode the body as JSON whatever its Content-Type, which curl sets wrongly by default."""
    context = context_for(request.scope)
    schema = request.route_handler.opt["body"]
    limits = context.services.settings.limits
    body = await read_body(context, request.receive, min(MIB, limits.request_body))
    try:
        fields = json.decode(body or b"{}", _OBJECT_DECODER, max_depth=limits.json_depth)
        # Clients generated for LiteLLM send all of its fields, most of them empty.
        given = {
            name: value
            for name, value in fields.items()
            if name in schema.__struct_fields__ or value not in _EMPTY_VALUES
        }
        return msgspec.convert(given, schema)
    except (ValueError, msgspec.ValidationError) as error:
        raise bad_request(f"The request body is not valid: {str(error)[:300]}.") from None
