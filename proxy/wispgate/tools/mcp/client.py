"""The client for one MCP server and credential: its sessions, tokens, retries and error messages."""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import httpx2
from mcp import ClientSession, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from wispgate.config import LimitsConfig, McpServerConfig, Settings
from wispgate.core.background import BackgroundTasks, repeat
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import MASK, Secrets
from wispgate.core.tool import InternalCallContext, NotConnectedError, OutcomeUnknownError, ToolError
from wispgate.oauth.connections import Connections
from wispgate.store import Store
from wispgate.tools.mcp import http, stdio, transport
from wispgate.tools.mcp.session import ElicitationHandler, Session, Transport

T = TypeVar("T")
TokenProvider = Callable[[str | None], Awaitable[str]]
"""Returns an access token other than its argument, which the server has refused."""

_MIN_SECRET_CHARS = 8
# What the SDK says of an unreadable event, and what a server says that stopped, or lost its own upstream.
_CUT_OFF = re.compile(r"^SSE stream failed|Connection closed$")
_MAX_HTTP_SESSIONS = 200
_MAX_PROGRAMS = 20
_FIRST_POLL_SECONDS = 1
_MAX_POLL_SECONDS = 10


@dataclass(slots=True)
class McpDeps:
    """What all MCP servers depend on. A reload updates it in place, so that sessions can stay open."""

    store: Store
    secrets: Secrets
    settings: Settings
    connections: Connections
    is_live: Callable[[str], Awaitable[bool]]
    """Returns whether the run with this id is still running or waiting."""
    tasks: BackgroundTasks = field(default_factory=BackgroundTasks)
    """Runs the work that outlasts the request that began it."""
    _sessions: set[Session] = field(default_factory=set)

    @property
    def limits(self) -> LimitsConfig:
        return self.settings.limits

    @property
    def approval_expiry(self) -> float:
        return self.settings.approvals.expires

    def reconfigure(self, settings: Settings, connections: Connections) -> None:
        self.settings = settings
        self.connections = connections

    def track(self, session: Session) -> Session:
        """Remember a session until it ends, so that `close` can close it."""
        self._sessions.add(session)
        session.task.add_done_callback(lambda _: self._sessions.discard(session))
        return session

    async def close(self) -> None:
        # Tasks first, so that a call is cancelled while its session is open, and no task opens another.
        await asyncio.gather(self.tasks.close(), self._close_sessions())

    async def _close_sessions(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions), return_exceptions=True)


class ServerError(ToolError):
    """The server refused a request. The text quotes its message, so it is untrusted."""


class ServerClient:
    """Sends requests to one server with one credential. It retries only what the server didn't act on."""

    def __init__(
        self, name: str, config: McpServerConfig, deps: McpDeps, tokens: TokenProvider | None
    ) -> None:
        self.name = name
        self.config = config
        self.deps = deps
        self.timeout = config.timeout or deps.limits.tool_call
        self.session: Session | None = None
        """Lists the tools. It makes the calls too, unless each user has a session."""
        self._has_same_tools = True
        sessions = config.sessions or ("shared" if config.command else "per_user")
        # With OAuth, the whole client is one user's.
        is_split = sessions == "per_user" and config.auth != "oauth"
        self._user_sessions = UserSessions(name, config, deps) if is_split else None
        self._tokens = tokens
        self._recent_tokens = deque([""], maxlen=3)

    async def send(
        self,
        request: Callable[[ClientSession], Awaitable[T]],
        on_elicit: ElicitationHandler | None = None,
        context: InternalCallContext | None = None,
    ) -> T:
        """Send a request, on the calling user's session if there is one. Raises `ToolError`."""
        refused = None
        was_lost = False
        while True:
            await self._refresh_token(refused)
            session = self._session_for(context)
            try:
                async with session.use(on_elicit) as sdk:
                    return await request(sdk)
            except Exception as error:
                cause = http.root_cause(error)
            match cause:
                case transport.RejectedError() if self._tokens and not (
                    refused or cause.challenge.insufficient_scope
                ):
                    refused = cause.token
                case transport.RejectedError() if self.config.auth == "oauth":
                    raise NotConnectedError(self.name, cause.challenge.scopes)
                case transport.SessionLostError() if not was_lost:
                    was_lost = True
                    session.retire()
                case _:
                    was_sent = session.is_open and not _was_never_accepted(cause)
                    raise self._to_tool_error(cause, was_sent=was_sent)

    def scrub(self, text: str) -> str:
        """Mask secrets in a server's text, including the tokens that it was recently sent."""
        for token in self._recent_tokens:
            if len(token) >= _MIN_SECRET_CHARS:
                text = text.replace(token, MASK)
        return self.deps.secrets.scrub(text)

    @property
    def is_list_current(self) -> bool:
        """True if the session that listed the tools is still usable, and has announced no change."""
        return bool(self.session and self.session.is_usable and self._has_same_tools)

    def begin_listing(self, max_tools: int) -> Session:
        """Prepare to read the tool list, and return the session that reads it."""
        assert self.session
        self._has_same_tools = True
        self.session.begin_listing(max_tools)
        return self.session

    def retire(self) -> None:
        if self.session:
            self.session.retire()
        if self._user_sessions:
            self._user_sessions.retire()

    def _session_for(self, context: InternalCallContext | None) -> Session:
        shared = self.session if self.session and self.session.is_usable else None
        # A program can remember things whatever its revision.
        can_share = shared and shared.is_stateless and not self.config.command
        if context and self._user_sessions and not can_share:
            return self._user_sessions.get(context, partial(self._open, self.config.session_idle))
        self.session = shared or self._open(self.config.session_idle if self.config.auth == "oauth" else None)
        return self.session

    async def _refresh_token(self, refused: str | None) -> None:
        try:
            if self._tokens and (token := await self._tokens(refused)) != self._recent_tokens[-1]:
                self._recent_tokens.append(token)
        except GatewayError as error:
            raise ToolError(f"The gateway has no token for the MCP server {self.name}. {error}") from None

    def _open(self, idle: float | None) -> Session:
        config = self.config
        limits = self.deps.limits
        attempts: list[tuple[Transport, str]]
        if config.command:
            # Some programs exit if their first message is not the older revisions' greeting.
            program = partial(stdio.connect, self.name, config, limits.mcp_message, self.timeout)
            attempts = [(program, "auto"), (program, "legacy")]
        else:
            remote = http.HttpTransports(config, lambda: self._recent_tokens[-1], limits.mcp_message)
            attempts = [(remote.streamable, "auto"), (remote.sse, "legacy")]
        return self.deps.track(Session(attempts, limits.mcp_connect, idle, self._note_changed_tools))

    def _note_changed_tools(self) -> None:
        self._has_same_tools = False

    def _to_tool_error(self, cause: BaseException, *, was_sent: bool) -> ToolError:
        """Describe a failure in our own words, since a library's may quote the URL."""
        is_program = bool(self.config.command)
        match cause:
            case ToolError():
                return cause
            case MCPError(code=types.CONNECTION_CLOSED) if _was_cut_off(cause):
                reason = "its program exited" if is_program else "its answer was cut off or too large"
            case MCPError(code=code) if code != types.PARSE_ERROR:
                message = self.scrub(cause.message)[:2000].rstrip(".")
                return ServerError(f"The MCP server {self.name} failed: {message}.")
            case transport.NotAcceptedError() | transport.BadResponseError():
                reason = str(cause)
            case httpx2.ConnectError() | httpx2.ConnectTimeout():
                reason = "it can't be reached, or its certificate is not trusted"
            case httpx2.RequestError():
                reason = "the connection broke"
            case TimeoutError():
                reason = "it did not answer in time (limits.mcp_connect)"
            case OSError(strerror=str(reason)) if is_program:
                reason = f"its `command` can't be started in its `cwd` ({reason})"
            case _:
                reason = f"its answer is not valid MCP ({type(cause).__name__})"
        error_type = OutcomeUnknownError if was_sent else ToolError
        return error_type(f"The MCP server {self.name} failed: {reason}.")


@dataclass(frozen=True, slots=True)
class _UserSession:
    session: Session
    quotas: dict[str, int]
    """The groups that it counts against, narrowest first, and how many sessions each may have."""
    is_named: bool


class UserSessions:
    """Gives each user a session of their own, so that nobody sees what a server remembers of another.

    A named user has one session. Callers who can be many people at once share a quota.
    """

    def __init__(self, name: str, config: McpServerConfig, deps: McpDeps) -> None:
        self._name = name
        self._deps = deps
        self._limit = config.max_sessions or (_MAX_PROGRAMS if config.command else _MAX_HTTP_SESSIONS)
        self._entries: dict[str, _UserSession] = {}
        """The least recently used first."""

    def get(self, context: InternalCallContext, open_session: Callable[[], Session]) -> Session:
        """Return the session for a call. Raises `ToolError` if it needs one and there is no room."""
        caller = context.caller
        # Strangers may share a key that has no user, so each of its runs stands for a user.
        owner = context.run_id if caller.user_id is None else caller.owner
        entry = self._entries.pop(owner, None)
        if not (entry and entry.session.is_usable):
            quotas = self._quotas(caller)
            self._make_room(quotas)
            entry = _UserSession(open_session(), quotas, is_named=len(quotas) == 1)
            if caller.user_id is None:
                self._close_after_run(entry.session, context.run_id)
        self._entries[owner] = entry
        return entry.session

    def retire(self) -> None:
        for entry in self._entries.values():
            entry.session.retire()

    def _quotas(self, caller: Caller) -> dict[str, int]:
        quotas = {}
        is_visitor = bool(caller.token and caller.token.visitor)
        if is_visitor:
            quotas[f"address {caller.payer}"] = max(1, self._limit // 20)
        if is_visitor or caller.user_id is None:
            quotas[f"key {caller.key_id}"] = max(1, self._limit // 2)
        return quotas | {"all": self._limit}

    def _make_room(self, quotas: dict[str, int]) -> None:
        """Close an idle session in each group that is full, sparing named users' if it can."""
        self._entries = {owner: entry for owner, entry in self._entries.items() if entry.session.is_usable}
        for group, limit in quotas.items():
            members = [e for e in self._entries.values() if group in e.quotas and e.session.is_usable]
            if len(members) < limit:
                continue
            idle = [entry for entry in members if not entry.session.is_busy]
            if not idle:
                raise ToolError(
                    f"Too many calls to the MCP server {self._name} are under way (its `max_sessions`). "
                    "This one was not sent. Try it again shortly."
                )
            min(idle, key=lambda entry: entry.is_named).session.retire()

    def _close_after_run(self, session: Session, run_id: str) -> None:
        """Poll the store until the run ends, since it may end in another process."""
        pause = _FIRST_POLL_SECONDS

        async def check() -> None:
            nonlocal pause
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_POLL_SECONDS)
            if not await self._deps.is_live(run_id):
                session.retire()

        watch = self._deps.tasks.start("mcp session watch", repeat("mcp session watch", check, every=0))
        session.task.add_done_callback(lambda _: watch.cancel())


def _was_cut_off(error: MCPError) -> bool:
    """Tell a lost answer from a server's refusal, since -32000 is the usual code for both."""
    return isinstance(error, ConnectionClosedError) or bool(_CUT_OFF.search(error.message))


def _was_never_accepted(cause: BaseException) -> bool:
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return cause.request.method == "POST"  # A GET would have resumed a call under way.
    return isinstance(cause, transport.NotAcceptedError)
