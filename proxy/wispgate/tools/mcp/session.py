"""One connection to a server. The SDK's client must be entered and left in one task, so each has its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context, ContextVar
from importlib.metadata import version
from typing import Any

from mcp import Client, ClientSession, types
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

Ask = Callable[[types.ElicitRequestFormParams], Awaitable[types.ElicitResult]]
Transport = Callable[[Callable[[], None]], AbstractAsyncContextManager[Any]]
"""Takes what to call if the other side goes away."""

_CLOSING_SECONDS = 8
_OURSELVES = types.Implementation(name="wispgate", version=version("wispgate"))
_UNATTRIBUTABLE = types.ErrorData(
    code=types.INVALID_REQUEST, message="The gateway can't tell which call this question belongs to."
)

_asker: ContextVar[Ask | None] = ContextVar("asker", default=None)

# They quote whole messages, which may hold a user's token. Failures are reported in our own words.
for _name in ("client", "mcp.client", "mcp.shared"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)


class WrongTransportError(Exception):
    """The server does not have this transport, so the failure of the one tried before is what to report."""


class Session:
    def __init__(
        self,
        attempts: Sequence[tuple[Transport, str]],
        patience: float,
        idle: float | None,
        on_tools_changed: Callable[[], None],
    ) -> None:
        """Tries each transport and SDK mode in turn. After `idle` seconds without use it closes itself."""
        self.is_usable = True
        self.is_stateless = False
        """Whether it speaks a revision in which the server remembers nothing between calls."""
        self.names_listed: list[str] = []
        """Including those of tools that were too malformed to be passed on."""
        self.max_tools = 0
        self._idle = idle
        self._on_tools_changed = on_tools_changed
        self._ready: asyncio.Future[ClientSession | Exception] = asyncio.Future()
        self._uses: list[Ask | None] = []
        self._has_left_a_call = False
        self._closing = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._own(attempts, patience), context=Context())

    @property
    def is_open(self) -> bool:
        return self._ready.done() and not isinstance(self._ready.result(), Exception)

    @property
    def is_busy(self) -> bool:
        return bool(self._uses)

    @asynccontextmanager
    async def using(self, ask: Ask | None) -> AsyncIterator[ClientSession]:
        self._uses.append(ask)
        _asker.set(ask)
        if self._timer:
            self._timer.cancel()
        try:
            if isinstance(session := await asyncio.shield(self._ready), Exception):
                raise session
            yield session
        except asyncio.CancelledError:
            self._has_left_a_call |= ask is not None
            raise
        finally:
            self._uses.remove(ask)
            if not self.is_usable:
                self.retire()
            elif self._idle and not self._uses:
                self._timer = asyncio.get_running_loop().call_later(self._idle, self.retire)

    def retire(self) -> None:
        """It closes once the calls under way have ended."""
        self.is_usable = False
        if self._timer:
            self._timer.cancel()
        if not self._uses:
            self._closing.set()

    def close(self) -> None:
        self._closing.set()
        if not self._ready.done():
            self.task.cancel()

    async def _own(self, attempts: Sequence[tuple[Transport, str]], patience: float) -> None:
        failure: Exception = ConnectionAbortedError()
        try:
            for transport, mode in attempts:
                try:
                    return await self._hold_open(transport, mode, patience)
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

    async def _hold_open(self, transport: Transport, mode: str, patience: float) -> None:
        client = Client(
            transport(lambda: self.retire() if self._ready.done() else None),
            mode=mode,
            client_info=_OURSELVES,
            elicitation_callback=self._pass_question_on,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            message_handler=self._note,
            middleware=[self._without_malformed_tools, _complete_by_default],
            # It would list the tools after a call, and so could fail one that has run.
            validate_tool_results=False,
        )
        async with asyncio.timeout(patience) as deadline, client:
            deadline.reschedule(None)
            self.is_stateless = client.session.protocol_version in MODERN_PROTOCOL_VERSIONS
            self._ready.set_result(client.session)
            await self._closing.wait()
            deadline.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)

    async def _pass_question_on(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        """Only Streamable HTTP says whose a question is, by sending it on its call's own stream."""
        if ask := _asker.get():
            return await ask(params)
        if self._has_left_a_call:
            # The server may have gone on with that one. On a new session, questions can be placed again.
            self.retire()
            return _UNATTRIBUTABLE
        calls = [ask for ask in self._uses if ask]
        return await calls[0](params) if len(calls) == 1 else _UNATTRIBUTABLE

    async def _note(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _without_malformed_tools(self, message: Any, call_next: Any) -> Any:
        """The SDK would refuse the whole list for one."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        session, sound = self._ready.result(), []
        assert isinstance(session, ClientSession)
        tools = [each for each in page["tools"] if isinstance(each, dict)]
        for tool in tools[: self.max_tools + 1]:  # One more is enough to have the list refused.
            self.names_listed.append(str(tool.get("name"))[:200])
            with suppress(ValueError):
                validate_server_result("tools/list", session.protocol_version or "", page | {"tools": [tool]})
                sound.append(tool)
        return page | {"tools": sound}


async def _complete_by_default(message: Any, call_next: Any) -> Any:
    """The specification says to take a result without a type so, and the SDK would refuse it."""
    return {"resultType": "complete"} | await call_next(message)
