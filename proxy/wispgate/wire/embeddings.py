"""Embeddings, which pass through in OpenAI's shape, and in the encoding that the client asked for."""

import base64
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wispgate.core.messages import Delta, Prompt, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, request
from wispgate.wire.answer import UNREADABLE, Reader, count_in, not_an_answer
from wispgate.wire.billing import reported_cost_in
from wispgate.wire.codec import Target
from wispgate.wire.failures import read_error
from wispgate.wire.fields import plain
from wispgate.wire.outgoing import Outgoing


class EmbeddingsRequest(request.Request):
    REQUIRED = ("model", "input")
    DECODERS = request.decoders(input=str | list[Raw], dimensions=request.Count | None)

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        sent = {name: raw for name, raw in fields.items() if name not in ("model", "stream")}
        return Prompt(api="embeddings", model=known["model"], stream=False, fields=sent)


def encode_prompt(prompt: Prompt, target: Target) -> Outgoing:
    return Outgoing("/embeddings", json.encode({**target.defaults, **prompt.fields, "model": target.model}))


class _Asked(Struct):
    encoding_format: Any = None


class _Item(Struct):
    embedding: Raw = Raw()


class _Answer(Struct):
    data: list[Raw] | None = None
    model: Any = None
    usage: Any = None
    error: Any = None


class EmbeddingsReader(Reader):
    @property
    def finished(self) -> bool:
        return self.done

    @property
    def finish_reasons(self) -> list[str]:
        return []

    def read_plain_frame(self, piece: bytes, most: int) -> None:
        return None

    def read_event(self, data: bytes) -> None:
        return None

    def read_whole(self, data: bytes) -> list[Delta]:
        try:
            answer = msgspec.json.decode(data, type=_Answer)
        except UNREADABLE:
            answer = _Answer()
        if answer.error:
            raise read_error(answer.error, request=self._reading.request)
        if answer.data is None:
            raise not_an_answer("a list of embeddings")
        self._begin(None, answer.model)
        counted = count_in(answer.usage, "prompt_tokens") or count_in(answer.usage, "total_tokens")
        self.done = True
        self.usage = Usage(counted, reported_cost=reported_cost_in(answer.usage)) if counted else None
        return [Delta(wire=self._in_asked_encoding(data, answer.data))]

    def _in_asked_encoding(self, data: bytes, items: list[Raw]) -> bytes:
        """Many compatible servers ignore `encoding_format`."""
        # The request that was sent has the model's default, if the client named no encoding.
        asked = plain(self._reading.prompt.fields.get("encoding_format"))
        asked = asked or msgspec.json.decode(self._reading.request, type=_Asked).encoding_format or "float"
        wrong_start = b"[" if asked == "base64" else b'"' if asked == "float" else None
        if not any(_first_byte_of_vector(item) == wrong_start for item in items):
            return data
        try:
            answer = msgspec.json.decode(data, type=dict[str, Raw])
            converted = [
                item | {"embedding": _converted(item["embedding"], to_base64=asked == "base64")}
                for item in msgspec.json.decode(answer["data"], type=list[dict[str, Raw]])
            ]
        except (*UNREADABLE, KeyError, OverflowError, struct.error):
            return data  # Such as a vector for each token, or one with null for NaN.
        return json.encode(answer | {"data": converted})

    def end_stream(self, usage: Usage) -> list[Delta]:
        return []

    def turn(self, usage: Usage) -> Turn:
        return Turn((), "stop", usage)


def _first_byte_of_vector(item: Raw) -> bytes:
    """Shows the encoding without parsing the numbers. Empty for an item of an unknown shape."""
    try:
        return bytes(memoryview(msgspec.json.decode(item, type=_Item).embedding)[:1])
    except UNREADABLE:
        return b""


def _converted(embedding: Raw, *, to_base64: bool) -> Raw:
    """Converts one vector. Its base64 form holds little-endian 32-bit floats."""
    vector = msgspec.json.decode(embedding, type=str | list[float])
    if isinstance(vector, str) == to_base64:
        return embedding
    if isinstance(vector, str):
        packed = base64.b64decode(vector, validate=True)
        return Raw(json.encode(struct.unpack(f"<{len(packed) // 4}f", packed)))
    return Raw(b'"%b"' % base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)))
