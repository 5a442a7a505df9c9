"""A server as one credential reaches it: requests are sent again only if it did nothing with them."""

import re
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import httpx2
from mcp import ClientSession, MCPError, types
from mcp.shared._per_request_error import PerRequestError
from mcp.shared.exceptions import ConnectionClosedError

from wispgate.config import McpServerConfig
from wispgate.core.errors import GatewayError
from wispgate.core.secrets import MASK
from wispgate.core.tool import InnerContext, NotConnectedError, OutcomeUnknownError, ToolError
from wispgate.tools.mcp import stdio, transports
from wispgate.tools.mcp.answers import BadAnswerError, NotTakenError, SessionLostError, TurnedAwayError
from wispgate.tools.mcp.bodies import TooLargeError
from wispgate.tools.mcp.session import Ask, Session, Transport
from wispgate.tools.mcp.shared import Shared
from wispgate.tools.mcp.user_sessions import UserSessions

T = TypeVar("T")
Tokens = Callable[[str | None], Awaitable[str]]
"""Gives a token, other than the one that it is told was refused."""

_SHORTEST_SECRET = 8
# What the SDK says of an unreadable event, and what a server says that stopped, or lost its own upstream.
_CUT_OFF = re.compile(r"^SSE stream failed|Connection closed$")


class ServerError(ToolError):
    """The server refused a request. The text quotes its message, so it is untrusted."""


class Peer:
    def __init__(self, name: str, config: McpServerConfig, shared: Shared, tokens: Tokens | None) -> None:
        self.name, self.config, self.shared = name, config, shared
        self.timeout = config.timeout or shared.settings.limits.tool_call
        self.session: Session | None = None
        """Lists the tools. It makes the calls too, unless each user has a session."""
        self.has_same_tools = True
        sessions = config.sessions or ("shared" if config.command else "per_user")
        # With OAuth, the whole peer is one user's.
        is_split = sessions == "per_user" and config.auth != "oauth"
        self._user_sessions = UserSessions(name, config, shared) if is_split else None
        self._tokens = tokens
        self._recent = deque([""], maxlen=3)

    async def send(
        self,
        request: Callable[[ClientSession], Awaitable[T]],
        ask: Ask | None = None,
        context: InnerContext | None = None,
    ) -> T:
        """Makes a request, on the session of the user whose call it is, if any. Raises `ToolError`."""
        refused, was_lost = None, False
        while True:
            await self._take_token(refused)
            session = self._session_for(context)
            try:
                async with session.using(ask) as client:
                    return await request(client)
            except Exception as error:
                cause = _root_of(error)
            match cause:
                case TurnedAwayError() if self._tokens and not (refused or cause.challenge.wants_more):
                    refused = cause.token
                case TurnedAwayError() if self.config.auth == "oauth":
                    raise NotConnectedError(self.name, cause.challenge.scopes)
                case SessionLostError() if not was_lost:
                    was_lost = True
                    session.retire()
                case _:
                    raise self._failure(cause, was_sent=session.is_open and not _was_never_taken(cause))

    def scrub(self, text: str) -> str:
        """A server may quote the token that it was sent."""
        for token in (each for each in self._recent if len(each) >= _SHORTEST_SECRET):
            text = text.replace(token, MASK)
        return self.shared.secrets.scrub(text)

    def retire(self) -> None:
        if self.session:
            self.session.retire()
        if self._user_sessions:
            self._user_sessions.retire()

    def _session_for(self, context: InnerContext | None) -> Session:
        common = self.session if self.session and self.session.is_usable else None
        # A program can remember things whatever its revision.
        can_share = common and common.is_stateless and not self.config.command
        if context and self._user_sessions and not can_share:
            return self._user_sessions.get(context, partial(self._open, self.config.session_idle))
        self.session = common or self._open(self.config.session_idle if self.config.auth == "oauth" else None)
        return self.session

    async def _take_token(self, refused: str | None) -> None:
        try:
            if self._tokens and (token := await self._tokens(refused)) != self._recent[-1]:
                self._recent.append(token)
        except GatewayError as error:
            raise ToolError(f"The gateway has no token for the MCP server {self.name}. {error}") from None

    def _open(self, idle: float | None) -> Session:
        config, limits = self.config, self.shared.settings.limits
        attempts: list[tuple[Transport, str]]
        if config.command:
            # Some programs exit if their first message is not the older revisions' greeting.
            program = partial(stdio.connect, self.name, config, limits.mcp_message, self.timeout)
            attempts = [(program, "auto"), (program, "legacy")]
        else:
            http = transports.Http(config, lambda: self._recent[-1], limits.mcp_message)
            attempts = [(http.streamable, "auto"), (http.sse, "legacy")]
        return self.shared.keep(Session(attempts, limits.mcp_connect, idle, self._note_changed_tools))

    def _note_changed_tools(self) -> None:
        self.has_same_tools = False

    def _failure(self, cause: BaseException, *, was_sent: bool) -> ToolError:
        """In our own words wherever a library's might quote the URL."""
        match cause:
            case ToolError():
                return cause
            case MCPError(code=types.CONNECTION_CLOSED) if _was_cut_off(cause):
                why = "its program exited" if self.config.command else "its answer was cut off or too large"
            case MCPError(code=code) if code != types.PARSE_ERROR:
                said = self.scrub(cause.message)[:2000].rstrip(".")
                return ServerError(f"The MCP server {self.name} failed: {said}.")
            case NotTakenError() | BadAnswerError() | TooLargeError():
                why = str(cause)
            case httpx2.ConnectError() | httpx2.ConnectTimeout():
                why = "it can't be reached, or its certificate is not trusted"
            case httpx2.RequestError():
                why = "the connection broke"
            case TimeoutError():
                why = "it did not answer in time (limits.mcp_connect)"
            case OSError(strerror=str(reason)) if self.config.command:
                why = f"its `command` can't be started in its `cwd` ({reason})"
            case _:
                why = f"its answer is not valid MCP ({type(cause).__name__})"
        return (OutcomeUnknownError if was_sent else ToolError)(f"The MCP server {self.name} failed: {why}.")


def _was_cut_off(error: MCPError) -> bool:
    """Tells a lost answer from a server's refusal, since -32000 is the usual code for both."""
    return isinstance(error, ConnectionClosedError) or bool(_CUT_OFF.search(error.message))


def _was_never_taken(cause: BaseException) -> bool:
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return cause.request.method == "POST"  # A GET would have resumed a call under way.
    return isinstance(cause, NotTakenError)


def _root_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MCPError | PerRequestError) and error.__cause__:
        return _root_of(error.__cause__)
    return error
