"""Gives each user their own session with a server, so that nobody sees what it remembers of another."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from wispgate.config import McpServerConfig
from wispgate.core.caller import Caller
from wispgate.core.tool import InnerContext, ToolError
from wispgate.store import StoreDownError
from wispgate.tools.mcp.session import Session
from wispgate.tools.mcp.shared import Shared

_MAX_OVER_HTTP = 200
_MAX_PROGRAMS = 20
_FIRST_POLL_SECONDS = 1
_LAST_POLL_SECONDS = 10


@dataclass(frozen=True, slots=True)
class _Entry:
    session: Session
    quotas: dict[str, int]
    """The groups that it counts against, narrowest first, and how many sessions each may have."""
    is_named: bool


class UserSessions:
    """A named user has one session. Callers who can be many people at once share a quota."""

    def __init__(self, name: str, config: McpServerConfig, shared: Shared) -> None:
        self._name = name
        self._shared = shared
        self._limit = config.max_sessions or (_MAX_PROGRAMS if config.command else _MAX_OVER_HTTP)
        self._entries: dict[str, _Entry] = {}
        """The least recently used first."""

    def get(self, context: InnerContext, open_session: Callable[[], Session]) -> Session:
        """Returns the session for a call. Raises `ToolError` if it needs one and there is no room."""
        caller = context.caller
        # Strangers may share a key that has no user, so each of its runs stands for a user.
        owner = context.run_id if caller.user_id is None else caller.owner
        entry = self._entries.pop(owner, None)
        if not (entry and entry.session.is_usable):
            quotas = self._quotas(caller)
            self._make_room(quotas)
            entry = _Entry(open_session(), quotas, is_named=len(quotas) == 1)
            if caller.user_id is None:
                self._shared.spawn(self._close_after_run(entry.session, context.run_id))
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
        """Closes an idle session in each group that is full, sparing named users' if it can."""
        self._entries = {owner: each for owner, each in self._entries.items() if each.session.is_usable}
        for group, limit in quotas.items():
            members = [e for e in self._entries.values() if group in e.quotas and e.session.is_usable]
            if len(members) < limit:
                continue
            idle = [each for each in members if not each.session.is_busy]
            if not idle:
                raise ToolError(
                    f"Too many calls to the MCP server {self._name} are under way (its `max_sessions`). "
                    "This one was not sent. Try it again shortly."
                )
            min(idle, key=lambda each: each.is_named).session.retire()

    async def _close_after_run(self, session: Session, run_id: str) -> None:
        # The run may end in another process, so only the store can tell.
        pause = _FIRST_POLL_SECONDS
        while session.is_usable:
            await asyncio.wait([session.task], timeout=pause)
            pause = min(pause * 2, _LAST_POLL_SECONDS)
            with suppress(StoreDownError):
                if not await self._shared.is_live(run_id):
                    session.retire()
