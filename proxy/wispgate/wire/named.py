"""Reading an answer whose events are named by their `type`, as those of Messages and Responses are."""

from abc import abstractmethod
from typing import Any

import msgspec

from wispgate.core.ids import new_id
from wispgate.core.messages import Delta, ToolCall
from wispgate.wire import json, sse
from wispgate.wire.answer import UNREADABLE, Reader, Reading
from wispgate.wire.failures import read_error, read_error_body
from wispgate.wire.halves import Halves

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class NamedEventReader(Reader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._halves = Halves()
        self._held = b""
        self._call_ids: set[str] = set()

    def read_event(self, data: bytes) -> Delta | None:
        if self.done or data.strip() in (b"", b"[DONE]"):
            return None
        if data.startswith(sse.ERROR):
            raise read_error_body(None, data.removeprefix(sse.ERROR), None, self._reading.request)
        try:
            try:
                event = _decode(data)
            except msgspec.DecodeError:
                event = _decode(data := self._halves.mend(data))
            if event.get("type") == "error" or ("type" not in event and event.get("error")):
                raise read_error(event, request=self._reading.request)
            if not (isinstance(name := event["type"], str) and name.isprintable()):
                raise ValueError("no name")
            return self._take(event, sse.named_frame(name, data.replace(b"\n", b" ")))
        except (*UNREADABLE, KeyError, TypeError):
            self.malformed += 1
            return None

    @abstractmethod
    def _take(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        """Raises `ValueError` or `KeyError` for an event that makes no sense."""

    def _hold(self, wire: bytes) -> Delta:
        """Clients act on an answer's end, so it waits until the stream is known to be whole."""
        self._held += wire
        return Delta()

    def _whole(self, data: bytes) -> dict[str, Any]:
        try:
            answer = _decode(json.mend_surrogates(data))
        except UNREADABLE:
            return {}
        if answer.get("error"):
            raise read_error(answer, request=self._reading.request)
        self.done = True
        return answer

    def _call(self, call_id: Any, name: Any, arguments: str, opaque: dict[str, Any]) -> ToolCall:
        is_fresh = (
            call_id
            and str(call_id) not in self._call_ids
            and json.encode(call_id) not in self._reading.request
        )
        self._call_ids.add(call_id := call_id if isinstance(call_id, str) and is_fresh else new_id("call"))
        return ToolCall(call_id, self._reading.real_names.get(str(name), str(name)), arguments, opaque)
