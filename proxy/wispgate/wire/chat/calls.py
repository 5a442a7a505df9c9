"""Puts tool calls together from the pieces that providers send, and passes them on in a regular form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.ids import new_id
from wispgate.core.messages import ToolCall
from wispgate.wire import json
from wispgate.wire.chat.conversation import encode_call

_KNOWN_FIELDS = ("index", "id", "type", "function")


class _FunctionDelta(Struct):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None


class _ArgumentBuffer:
    """Collects a call's arguments. Most providers send the next piece; some send everything so far.

    The first piece begins the text either way, so it can go out at once. Later ones are held back only
    for as long as both readings are possible.
    """

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._sent = 0
        self._may_repeat = True

    def add(self, piece: str) -> None:
        if piece:
            self._may_repeat = self._may_repeat and (not self.pieces or piece.startswith(self.pieces[-1]))
            self.pieces.append(piece)

    def unsent(self) -> str:
        certain = min(len(self.pieces), 1) if self._may_repeat else len(self.pieces)
        text = "".join(self.pieces[self._sent : certain])
        self._sent = certain
        return text

    def close(self, *, clean: bool) -> None:
        if self._may_repeat and len(self.pieces) > 1 and not _is_json(self.text):
            first, *_, last = self.pieces
            self.pieces = [first, last[len(first) :]]
        if clean and not self.text.strip():
            self.pieces.append("{}")
        self._may_repeat = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class _PendingCall:
    position: int
    id: str
    provider_id: str | None
    name: str = ""
    arguments: _ArgumentBuffer = field(default_factory=_ArgumentBuffer)
    opaque: dict[str, Any] = field(default_factory=dict)


class CallAssembler:
    """Assembles the calls of one choice: numbered from 0, each with a fresh id and its name sent once."""

    def __init__(self, request: bytes, real_names: Mapping[str, str]) -> None:
        self._request = request
        self._real_names = real_names
        self._calls: list[_PendingCall] = []
        self._by_index: dict[int | None, _PendingCall] = {}
        self._by_id: dict[str | None, _PendingCall] = {}
        self._announced = 0

    def add(self, pieces: list[dict[str, Any]], *, is_complete: bool = False) -> list[dict[str, Any]]:
        """Take a provider's deltas, or its complete calls, and return the deltas for the client."""
        deltas = []
        for fields in pieces:
            piece = msgspec.convert(fields, _CallDelta)
            function = piece.function or _FunctionDelta()
            name = function.name or ""
            arguments = function.arguments
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.encode(arguments).decode()
            call = (None if is_complete else self._find(piece, name, arguments)) or self._open(piece.id)
            self._by_index[piece.index] = call
            if name != call.name and call.position >= self._announced:
                call.name += name
            call.arguments.add(arguments)
            opaque = {key: value for key, value in fields.items() if key not in _KNOWN_FIELDS}
            call.opaque |= opaque
            if call.position < self._announced:
                deltas += self._continuation(call, opaque)
            elif call.name and call.arguments.pieces:
                deltas += self._announce(call.position + 1)
        return deltas

    def close(self, *, clean: bool) -> list[dict[str, Any]]:
        """Return the deltas not yet sent. Only at a `clean` end do no arguments mean `{}`."""
        deltas = []
        for call in self._calls:
            call.arguments.close(clean=clean)
            if call.position < self._announced:
                deltas += self._continuation(call, {})
        return deltas + self._announce(len(self._calls))

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(self._to_tool_call(call, call.arguments.text) for call in self._calls)

    def _find(self, piece: _CallDelta, name: str, arguments: str) -> _PendingCall | None:
        """Return the call that a piece belongs to, or None if it opens one."""
        call = self._by_index.get(piece.index)
        if call is None and (piece.index is None or not name) and self._calls:
            call = self._by_id.get(piece.id, self._calls[-1])
        if call is None or not name:
            return self._by_id.get(piece.id, call) if piece.index is None else call
        if piece.id and piece.id != call.provider_id:
            return self._by_id.get(piece.id)
        # With no id to go by, a name after complete arguments starts another call.
        follows = not piece.id and (arguments or name != call.name) and _is_json(call.arguments.text)
        return None if follows else call

    def _open(self, provider_id: str | None) -> _PendingCall:
        usable = provider_id and provider_id not in self._by_id
        fresh = provider_id if usable and json.encode(provider_id) not in self._request else None
        call = _PendingCall(len(self._calls), fresh or new_id("call"), provider_id)
        self._calls.append(call)
        if provider_id:
            self._by_id[provider_id] = call
        return call

    def _announce(self, count: int) -> list[dict[str, Any]]:
        """Return the opening deltas of the first `count` calls, in order, since SDKs list calls by index."""
        calls = self._calls[self._announced : count]
        self._announced = count
        return [
            {"index": call.position, **encode_call(self._to_tool_call(call, call.arguments.unsent()))}
            for call in calls
        ]

    def _continuation(self, call: _PendingCall, opaque: dict[str, Any]) -> list[dict[str, Any]]:
        text = call.arguments.unsent()
        return [{"index": call.position, "function": {"arguments": text}, **opaque}] if text or opaque else []

    def _to_tool_call(self, call: _PendingCall, arguments: str) -> ToolCall:
        return ToolCall(call.id, self._real_names.get(call.name, call.name), arguments, call.opaque)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(json.replace_lone_surrogates(text.encode()), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
