"""Passes embeddings through in OpenAI's shape, and in the encoding that the client asked for."""

import base64
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wispgate.core.messages import Delta, Prompt, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json
from wispgate.wire.billing import read_count, read_reported_cost
from wispgate.wire.chat.client_request import ChatClientApi
from wispgate.wire.client_api import ClientRequest, Count, field_decoders
from wispgate.wire.fields import parse_raw
from wispgate.wire.json import DECODE_ERRORS
from wispgate.wire.provider_api import ResponseReader, Target, malformed_response_error
from wispgate.wire.provider_errors import read_error
from wispgate.wire.translation import EncodedRequest


class EmbeddingsRequest(ClientRequest):
    REQUIRED = ("model", "input")
    DECODERS = field_decoders(input=str | list[Raw], dimensions=Count | None)

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        sent = {name: raw for name, raw in fields.items() if name not in ("model", "stream")}
        return Prompt(api="embeddings", model=known["model"], stream=False, fields=sent)


class EmbeddingsClientApi(ChatClientApi):
    """Has a request of its own. Its response is always relayed, and its errors are chat's."""

    request_type = EmbeddingsRequest
    cap_fields = ()


def encode_embeddings(prompt: Prompt, target: Target) -> EncodedRequest:
    fields = {**target.defaults, **prompt.fields, "model": target.model}
    return EncodedRequest("/embeddings", json.encode(fields))


class _SentRequest(Struct):
    encoding_format: Any = None


class _Item(Struct):
    embedding: Raw = Raw()


class _Response(Struct):
    data: list[Raw] | None = None
    model: Any = None
    usage: Any = None
    error: Any = None


_decode_request = msgspec.json.Decoder(_SentRequest).decode


class EmbeddingsReader(ResponseReader):
    rewrites_events = True  # It has no reasoning or aliases to remove.

    @property
    def finished(self) -> bool:
        return self.done

    @property
    def finish_reasons(self) -> list[str]:
        return []

    def read_event(self, data: bytes) -> None:
        return None

    def read_body(self, data: bytes) -> list[Delta]:
        try:
            response = msgspec.json.decode(data, type=_Response)
        except DECODE_ERRORS:
            response = _Response()
        if response.error:
            raise read_error(response.error, request=self._options.request)
        if response.data is None:
            raise malformed_response_error("a list of embeddings")
        self._begin(None, response.model)
        tokens = read_count(response.usage, "prompt_tokens") or read_count(response.usage, "total_tokens")
        self.done = True
        self.usage = Usage(tokens, reported_cost=read_reported_cost(response.usage)) if tokens else None
        return [Delta(wire=self._in_requested_encoding(data, response.data))]

    def _in_requested_encoding(self, data: bytes, items: list[Raw]) -> bytes:
        """Convert the vectors to the requested `encoding_format`, which many compatible servers ignore."""
        requested = parse_raw(self._options.prompt.fields.get("encoding_format"))
        # The request that was sent has the model's default, if the client named no encoding.
        encoding = requested or _decode_request(self._options.request).encoding_format or "float"
        wrong_start = b"[" if encoding == "base64" else b'"' if encoding == "float" else None
        if not any(_first_byte_of_vector(item) == wrong_start for item in items):
            return data
        try:
            response = msgspec.json.decode(data, type=dict[str, Raw])
            converted = [
                item | {"embedding": _convert_vector(item["embedding"], to_base64=encoding == "base64")}
                for item in msgspec.json.decode(response["data"], type=list[dict[str, Raw]])
            ]
        except (*DECODE_ERRORS, KeyError, OverflowError, struct.error):
            return data  # Such as a vector for each token, or one with null for NaN.
        return json.encode(response | {"data": converted})

    def end_stream(self, usage: Usage) -> list[Delta]:
        return []

    def build_turn(self, usage: Usage) -> Turn:
        return Turn((), "stop", usage)


def _first_byte_of_vector(item: Raw) -> bytes:
    """Return the byte that shows a vector's encoding, without parsing it. Empty for an unknown shape."""
    try:
        return bytes(memoryview(msgspec.json.decode(item, type=_Item).embedding)[:1])
    except DECODE_ERRORS:
        return b""


def _convert_vector(embedding: Raw, *, to_base64: bool) -> Raw:
    """Convert one vector. Its base64 form holds little-endian 32-bit floats."""
    vector = msgspec.json.decode(embedding, type=str | list[float])
    if isinstance(vector, str) == to_base64:
        return embedding
    if isinstance(vector, str):
        packed = base64.b64decode(vector, validate=True)
        return Raw(json.encode(struct.unpack(f"<{len(packed) // 4}f", packed)))
    return Raw(b'"%b"' % base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)))
