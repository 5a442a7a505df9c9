"""One connection to an MCP server, on top of the SDK's client."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import Context, ContextVar
from importlib.metadata import version
from typing import Any

from mcp import Client, ClientSession, types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.core.background import BackgroundTasks

ElicitationHandler = Callable[[types.ElicitRequestFormParams], Awaitable[types.ElicitResult]]
Transport = Callable[[Callable[[], None]], AbstractAsyncContextManager[Any]]
"""Opens a transport, given a function to call if the server goes away."""

_CLOSING_SECONDS = 8
_SDK_LOGGERS = ("mcp.client.", "mcp.shared.")
_CLIENT_INFO = types.Implementation(name="wispgate", version=version("wispgate"))
_UNATTRIBUTABLE = types.ErrorData(
    code=types.INVALID_REQUEST, message="The gateway can't tell which call this question belongs to."
)

_elicitation_handler: ContextVar[ElicitationHandler | None] = ContextVar("elicitation_handler", default=None)
_is_own_task: ContextVar[bool] = ContextVar("is_own_task", default=False)


class WrongTransportError(Exception):
    """The server does not have this transport, so the failure of the one tried before is what to report."""


class Session:
    """A connection with a task of its own, since the SDK's client must be entered and left in one task."""

    def __init__(
        self,
        attempts: Sequence[tuple[Transport, str]],
        connect_timeout: float,
        idle_timeout: float | None,
        on_tools_changed: Callable[[], None],
    ) -> None:
        """Try each transport and SDK mode in turn. Close after `idle_timeout` seconds without use."""
        self.is_usable = True
        self.is_stateless = False
        """Whether it speaks a revision in which the server remembers nothing between calls."""
        self.names_listed: list[str] = []
        """The names in the latest tool list, including those of malformed tools."""
        self._max_tools = 0
        self._idle_timeout = idle_timeout
        self._on_tools_changed = on_tools_changed
        self._ready: asyncio.Future[ClientSession | Exception] = asyncio.Future()
        self._uses: list[ElicitationHandler | None] = []
        self._has_abandoned_call = False
        self._closing = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        # In an empty context, since it outlives the request that opened it.
        work = self._run(attempts, connect_timeout)
        self.task = Context().run(BackgroundTasks().start, "mcp session", work)

    @property
    def is_open(self) -> bool:
        return self._ready.done() and not isinstance(self._ready.result(), Exception)

    @property
    def is_busy(self) -> bool:
        return bool(self._uses)

    def begin_listing(self, max_tools: int) -> None:
        self.names_listed = []
        self._max_tools = max_tools

    @asynccontextmanager
    async def use(self, on_elicit: ElicitationHandler | None) -> AsyncIterator[ClientSession]:
        """Yield the SDK's session once it is open, and keep it open while it is in use."""
        self._uses.append(on_elicit)
        _elicitation_handler.set(on_elicit)
        was_own = _is_own_task.set(True)
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            session = await asyncio.shield(self._ready)
            if isinstance(session, Exception):
                raise session
            yield session
        except asyncio.CancelledError:
            self._has_abandoned_call |= on_elicit is not None
            raise
        finally:
            _is_own_task.reset(was_own)
            self._uses.remove(on_elicit)
            if not self.is_usable:
                self.retire()
            elif self._idle_timeout and not self._uses:
                self._idle_timer = asyncio.get_running_loop().call_later(self._idle_timeout, self.retire)

    def retire(self) -> None:
        """Take no more calls, and close once those under way have ended."""
        self.is_usable = False
        if self._idle_timer:
            self._idle_timer.cancel()
        if not self._uses:
            self._closing.set()

    def close(self) -> None:
        self._closing.set()
        if not self._ready.done():
            self.task.cancel()

    async def _run(self, attempts: Sequence[tuple[Transport, str]], connect_timeout: float) -> None:
        failure: Exception = ConnectionAbortedError()
        _is_own_task.set(True)
        try:
            for transport, mode in attempts:
                try:
                    with _drop_own_sdk_logs():
                        return await self._hold_open(transport, mode, connect_timeout)
                except WrongTransportError:
                    continue
                except Exception as error:
                    failure = error
                if self._ready.done() or isinstance(failure, TimeoutError):
                    break
        finally:
            self.is_usable = False
            if not self._ready.done():
                self._ready.set_result(failure)

    async def _hold_open(self, transport: Transport, mode: str, connect_timeout: float) -> None:
        client = Client(
            transport(lambda: self.retire() if self._ready.done() else None),
            mode=mode,
            client_info=_CLIENT_INFO,
            elicitation_callback=self._route_elicitation,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            message_handler=self._on_message,
            middleware=[self._without_malformed_tools, _complete_by_default],
            # It would list the tools after a call, and so could fail one that has run.
            validate_tool_results=False,
        )
        async with asyncio.timeout(connect_timeout) as deadline, client:
            deadline.reschedule(None)
            self.is_stateless = client.session.protocol_version in MODERN_PROTOCOL_VERSIONS
            self._ready.set_result(client.session)
            await self._closing.wait()
            deadline.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)

    async def _route_elicitation(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        """Pass a server's question to its call. Only Streamable HTTP says which call that is."""
        if on_elicit := _elicitation_handler.get():
            return await on_elicit(params)
        if self._has_abandoned_call:
            # The server may have gone on with that one. On a new session, questions can be placed again.
            self.retire()
            return _UNATTRIBUTABLE
        calls = [on_elicit for on_elicit in self._uses if on_elicit]
        return await calls[0](params) if len(calls) == 1 else _UNATTRIBUTABLE

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _without_malformed_tools(self, message: Any, call_next: Any) -> Any:
        """Remove malformed tools from a list, since the SDK would refuse the whole list for one."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        session = self._ready.result()
        valid = []
        assert isinstance(session, ClientSession)
        tools = [tool for tool in page["tools"] if isinstance(tool, dict)]
        for tool in tools[: self._max_tools + 1]:  # One more is enough to have the list refused.
            self.names_listed.append(str(tool.get("name"))[:200])
            with suppress(ValueError):
                validate_server_result("tools/list", session.protocol_version or "", page | {"tools": [tool]})
                valid.append(tool)
        return page | {"tools": valid}


@contextmanager
def _drop_own_sdk_logs() -> Iterator[None]:
    """Drop what the SDK logs about the gateway's sessions, since it quotes messages that may hold tokens.

    A host app's own use of these loggers passes untouched, and no level or handler changes.
    """

    def is_foreign(record: logging.LogRecord) -> bool:
        return not _is_own_task.get()

    names = list(logging.root.manager.loggerDict)
    loggers = [logging.getLogger(name) for name in names if name == "client" or name.startswith(_SDK_LOGGERS)]
    for logger in loggers:
        logger.addFilter(is_foreign)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_foreign)


async def _complete_by_default(message: Any, call_next: Any) -> Any:
    """Treat a result without a type as complete, as the specification says. The SDK would refuse it."""
    return {"resultType": "complete"} | await call_next(message)
