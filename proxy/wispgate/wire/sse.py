"""Writes and parses server-sent events, on bytes, as the HTML standard says."""

from codecs import BOM_UTF8
from collections.abc import Callable

from wispgate.core.errors import GatewayError

HEARTBEAT = b": waiting\n\n"
ERROR_PREFIX = b"\0error "
"""What `EventReader` puts before the data of an event that is named as an error."""
CR, LF = b"\r\n"
"""Line ends as numbers, which `in` finds several times faster than it does one-byte strings."""


frame: Callable[[bytes], bytes] = b"data: %b\n\n".__mod__
"""Frames one event, from data that holds no line break."""


def named_frame(name: str, data: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)


def read_named_frame(piece: bytes) -> bytes | None:
    """Return the data if the piece is exactly one named event, as nearly all are, and else None."""
    lines = piece.split(b"\n")
    if len(lines) != 4 or lines[2] or lines[3] or CR in piece or lines[0][:7] != b"event: ":
        return None
    return lines[1][6:] if lines[1][:6] == b"data: " else None


class EventReader:
    """Takes a stream in pieces of any size, and gives the data of each event that they complete."""

    def __init__(self, max_event: int) -> None:
        self._max_event = max_event
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._is_error = False
        self.is_between_events = True
        """While this is true, a piece that is exactly one event may bypass `feed`."""

    def feed(self, piece: bytes) -> list[bytes]:
        ends_crlf = self._after_cr and piece.startswith(b"\n")
        self._after_cr = piece.endswith(b"\r")
        if ends_crlf:
            piece = piece[1:]
        if b"\r" in piece:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

        *lines, rest = piece.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line + lines[0])
            self._line.clear()
        self._line += rest

        events = []
        for line in lines:
            if line:
                name, _, value = line.removeprefix(BOM_UTF8).partition(b":")
                # llama.cpp has sent its errors in a field of their own.
                if name in (b"data", b"error"):
                    self._data.append(value.removeprefix(b" "))
                    self._size += len(line)
                self._is_error |= name == b"error" or (name == b"event" and value.strip() == b"error")
            elif self._data or self._is_error:
                self._check(self._size)
                data = b"\n".join(self._data)
                events.append(ERROR_PREFIX + data if self._is_error else data)
                self._data = []
                self._size = 0
                self._is_error = False
        self._check(self._size + len(self._line))
        self.is_between_events = not (self._line or self._data or self._is_error or self._after_cr)
        return events

    def _check(self, size: int) -> None:
        if size > self._max_event:
            raise event_too_large(self._max_event)


def event_too_large(max_size: int, limit: str = "provider_event") -> GatewayError:
    message = f"The provider sent more than {max_size} bytes in one piece (limits.{limit})."
    return GatewayError(502, "provider_event_too_large", message, source="provider")
