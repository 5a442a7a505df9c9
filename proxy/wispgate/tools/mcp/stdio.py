"""The stdio transport. It replaces the SDK's, which reads lines of any length and never times out."""

import asyncio
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
import structlog
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client import stdio as sdk
from mcp.shared.message import SessionMessage

from wispgate.config import McpServerConfig
from wispgate.core.background import BackgroundTasks
from wispgate.core.units import MIB, MINUTE
from wispgate.tools.mcp.transport import BadResponseError, RateLimit, ReadPacer
from wispgate.wire.json import replace_lone_surrogates

# A line of this many times `limits.mcp_message` is taken to be endless.
_RUNAWAY_LINE_FACTOR = 16
_BYTES_PER_SECOND = 100 * MIB
_UNSOLICITED_PER_SECOND = 100
_METHODS_WE_USE = (
    "elicitation/create",
    "notifications/cancelled",
    "notifications/progress",
    "notifications/tools/list_changed",
)
_PING_ID = "wispgate-ping"
_PING = msgspec.json.encode({"jsonrpc": "2.0", "id": _PING_ID, "method": "ping"}) + b"\n"

# Servers write a response's id either before its result or after it.
_EDGE_BYTES = 200
_ID_AT_START = re.compile(
    rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,'
    rb'\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"(?:result|error)"'
)
_RESULT_AT_START = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"(?:result|error)"')
_METHOD_AT_START = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"method"')
_ID_AT_END = re.compile(rb',\s*"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$')

_MAX_LOG_LINE = 2000
_LOG_LINES_PER_MINUTE = 200

log = structlog.get_logger()

_Sender = MemoryObjectSendStream[SessionMessage]
_Receiver = MemoryObjectReceiveStream[SessionMessage]


@asynccontextmanager
async def connect(
    name: str, server: McpServerConfig, max_bytes: int, timeout: float, on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """Start the program, which gets only a few harmless variables besides `env`."""
    reading, writing = os.pipe()
    threading.Thread(target=_log_stderr, args=(name, reading), daemon=True).start()
    with os.fdopen(writing, "w") as errors:
        command = await sdk._get_executable_command(server.command)
        environment = sdk._get_server_environment(server.env)
        process = await sdk._create_platform_compatible_process(
            command, [*server.args], environment, errors, server.cwd
        )
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    program = _Program(name, process, max_bytes, timeout, on_exit)
    exchange = BackgroundTasks().start("mcp program", program.exchange(to_client, from_client))
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        exchange.cancel()
        with anyio.CancelScope(shield=True):
            await sdk._stop_server_process(process)


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


_ENVELOPE = msgspec.json.Decoder(_Envelope)


class _BrokenProgramError(Exception):
    """The program has to be replaced. The text says why."""


class _Program:
    """Passes messages between the SDK's client and one process."""

    def __init__(
        self, name: str, process: Any, max_bytes: int, timeout: float, retire: Callable[[], None]
    ) -> None:
        self._name = name
        self._process = process
        self._max_bytes = max_bytes
        self._timeout = timeout
        self._retire = retire
        self._unanswered: set[str] = set()
        self._called = asyncio.Event()
        self._answered = asyncio.Event()
        self._writing = asyncio.Lock()
        self._rates = {method: RateLimit(_UNSOLICITED_PER_SECOND, 1) for method in _METHODS_WE_USE}
        self._other_requests = RateLimit(_UNSOLICITED_PER_SECOND, 1)

    async def exchange(self, to_client: _Sender, from_client: _Receiver) -> None:
        """Run until the program exits or has to be replaced. The calls under way then fail."""
        with to_client, from_client:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._read(to_client))
                    tasks.create_task(self._write(from_client))
                    tasks.create_task(self._watch())
            except* _BrokenProgramError as errors:
                log.warning("mcp program stopped", server=self._name, cause=str(errors.exceptions[0]))
                for request_id in tuple(self._unanswered):
                    with suppress(anyio.BrokenResourceError):
                        await to_client.send(_error_response(request_id, str(errors.exceptions[0])))
            except* (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                pass
            finally:
                self._retire()

    async def _read(self, to_client: _Sender) -> None:
        throttle = ReadPacer()
        line = _Line(self._max_bytes)
        while True:
            chunk = await self._process.stdout.receive()
            started = time.thread_time()
            *ends, rest = chunk.split(b"\n")
            messages = []
            for end in ends:
                line.add(end)
                messages.append(self._parse_line(line))
                line = _Line(self._max_bytes)
            line.add(rest)
            spent = time.thread_time() - started
            for message in filter(None, messages):
                await to_client.send(message)
            # A program gets at most about a quarter of the event loop's time.
            await throttle.charge(4 * spent + len(chunk) / _BYTES_PER_SECOND)

    def _parse_line(self, line: "_Line") -> SessionMessage | None:
        """Return what the client should get of a whole line, if anything."""
        if line.is_too_long:
            if _METHOD_AT_START.match(line.data):
                return None
            reason = f"its answer is larger than {self._max_bytes} bytes (limits.mcp_message)"
            if (request_id := line.response_id()) is None:
                raise _BrokenProgramError(reason)
            return _error_response(request_id, reason) if self._note_answer(request_id) else None
        text = replace_lone_surrogates(bytes(line.data)).decode(errors="replace")
        try:
            envelope = _ENVELOPE.decode(text)
        except (ValueError, RecursionError):
            envelope = _Envelope(line.response_id())
        if not self._is_wanted(envelope):
            return None
        try:
            return SessionMessage(types.jsonrpc_message_adapter.validate_json(text, by_name=False))
        except ValueError:
            is_answer = envelope.method is None and envelope.id is not None
            return _error_response(envelope.id, "its answer is not valid MCP") if is_answer else None

    def _is_wanted(self, envelope: _Envelope) -> bool:
        if envelope.method is None:
            return envelope.id is not None and self._note_answer(envelope.id)
        if envelope.method in self._rates:
            return self._rates[envelope.method].admit()
        return envelope.id is not None and self._other_requests.admit()

    def _note_answer(self, request_id: int | str) -> bool:
        """Take a response as a sign of life. Return whether a request still waits for it."""
        self._answered.set()
        self._called.clear()
        is_awaited = str(request_id) in self._unanswered
        self._unanswered.discard(str(request_id))
        return is_awaited

    async def _write(self, from_client: _Receiver) -> None:
        async for item in from_client:
            match message := item.message:
                case types.JSONRPCRequest():
                    self._unanswered.add(str(message.id))
                    if message.method == "tools/call":
                        self._answered.clear()
                        self._called.set()
                case types.JSONRPCNotification(
                    method="notifications/cancelled", params={"requestId": cancelled}
                ):
                    self._unanswered.discard(str(cancelled))
            await self._send(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def _send(self, data: bytes) -> None:
        try:
            async with self._writing, asyncio.timeout(self._timeout):
                await self._process.stdin.send(data)
        except TimeoutError:
            raise _BrokenProgramError("its program does not read its input") from None

    async def _watch(self) -> None:
        """Retire a program that answers nothing, not even a ping, for as long as a call may take.

        Calls under way are left to end by themselves, while new ones go to a new program.
        """
        while True:
            await self._called.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout * 0.5):
                    await self._answered.wait()
                continue
            # Ends just before the call's own timeout, so that the next call finds it retired.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout * 0.45):
                    await self._send(_PING)
                    await self._answered.wait()
                continue
            log.warning("mcp program stopped", server=self._name, cause="it answers nothing")
            return self._retire()


class _Line:
    """Collects one line of output. Of one that is too long, it keeps only the two ends."""

    def __init__(self, max_bytes: int) -> None:
        self.data = bytearray()
        self._max_bytes = max_bytes
        self._size = 0

    @property
    def is_too_long(self) -> bool:
        return self._size > self._max_bytes

    def add(self, part: bytes) -> None:
        self._size += len(part)
        self.data += part
        if self.is_too_long:
            del self.data[_EDGE_BYTES:-_EDGE_BYTES]
        if self._size > self._max_bytes * _RUNAWAY_LINE_FACTOR:
            raise _BrokenProgramError(
                f"it wrote a line far longer than {self._max_bytes} bytes (limits.mcp_message)"
            )

    def response_id(self) -> int | None:
        """Find which request a line answers, without parsing it."""
        start = self.data[:_EDGE_BYTES]
        found = _ID_AT_START.match(start)
        if not found and _RESULT_AT_START.match(start):
            found = _ID_AT_END.search(self.data[-_EDGE_BYTES:])
        return int(found[1]) if found else None


def _error_response(request_id: int | str | None, reason: str) -> SessionMessage:
    """Fail one request as the HTTP transports do, so that its outcome counts as unknown."""
    # `data` reaches `root_cause` as it is, and no server can forge a Python object there.
    error = types.ErrorData(code=types.PARSE_ERROR, message=reason, data=BadResponseError(reason))
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error))


def _log_stderr(name: str, descriptor: int) -> None:
    """Copy a program's standard error to the log, up to a rate. It runs in a thread of its own."""
    rate = RateLimit(_LOG_LINES_PER_MINUTE, MINUTE)
    was_admitted = True
    unfinished = b""
    with os.fdopen(descriptor, "rb", buffering=0) as errors:
        while chunk := errors.read(MIB) or (unfinished and b"\n"):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            unfinished = unfinished[: _MAX_LOG_LINE + 1]
            for line in lines:
                if not rate.admit():
                    if was_admitted:
                        log.warning("mcp stderr cut", server=name, lines_per_minute=_LOG_LINES_PER_MINUTE)
                    was_admitted = False
                    break
                was_admitted = True
                # A long one is left out whole, since half a secret would not be recognised.
                text = line if len(line) <= _MAX_LOG_LINE else b"(a line of over %d bytes)" % _MAX_LOG_LINE
                log.info("mcp stderr", server=name, message=text.decode(errors="replace").rstrip())
            time.sleep(0.005)  # Or a flood would take the interpreter from the event loop.
