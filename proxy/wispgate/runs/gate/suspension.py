"""Turns a handler's request to suspend into a stored wait, within the limits on waits and nested work.

Nested work is a subagent's conversation, or a call that code makes. It is journalled in the same run, so it
shares the run's budget, policy, taint, waits and end.
"""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from wispgate.config import Settings
from wispgate.core.errors import GatewayError
from wispgate.core.messages import ToolCall
from wispgate.core.tool import Consent, Question, Signal, Subagent, Suspend, Timer, ToolUse
from wispgate.runs.gate import signals
from wispgate.runs.gate.call_record import CallRecorder, RefusedError
from wispgate.runs.journal.reader import count_waiting
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import ConsentWait, NestedWait, QuestionWait, SignalWait, TimerWait, Wait
from wispgate.store import StoreDownError
from wispgate.tools.catalogue import Catalogue
from wispgate.wire import json

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections

_MAX_SIGN_INS = 3


@dataclass(frozen=True, slots=True)
class Suspender:
    """Suspends calls, each for the kind of wait that its handler asked for."""

    catalogue: Catalogue
    connections: "Connections | None"
    settings: Settings

    async def suspend(self, recorder: CallRecorder, suspend: Suspend) -> None:
        """Commit a call's suspension, or raise `RefusedError` if a limit forbids it."""
        run = recorder.run
        call = recorder.call
        match suspend.wait:
            case ToolUse() as use:
                self._require_room_for_call(run, recorder.journal.size)
                tool_call = ToolCall(call.id, use.name, json.encode(use.arguments).decode())
                await recorder.commit(ev.CallSuspended(NestedWait(call.id, 0), suspend.state, use=tool_call))
            case Subagent() as requested:
                subagent = await self._admit_subagent(run, call, requested)
                await recorder.commit(ev.CallSuspended(NestedWait(call.id, 0), subagent=subagent))
            case requested:
                limit = self.settings.limits.open_waits
                if await count_waiting(recorder.store, run.owner, limit) >= limit:
                    message = "Too many of this user's runs are waiting (limits.open_waits)."
                    raise RefusedError("errored", message)
                wait = await self._begin_wait(run, call, requested)
                await recorder.commit(ev.CallSuspended(wait, suspend.state), durable=True)

    async def _begin_wait(self, run: Run, call: Call, requested: Timer | Signal | Question | Consent) -> Wait:
        match requested:
            case Timer(until):
                return TimerWait(call.id, until)
            case Signal(until, name):
                return SignalWait(call.id, until, name)
            case Question(until, text, server, schema):
                encoded = None if schema is None else msgspec.json.encode(schema)
                return QuestionWait(call.id, until, signals.ANSWER, text, server, encoded)
            case Consent():
                return await self._begin_sign_in(run, call, requested)

    async def _begin_sign_in(self, run: Run, call: Call, consent: Consent) -> ConsentWait:
        caller = run.request.caller
        name = consent.connection
        may_connect = name in self.settings.connections and caller.grant.may_connect(f"{name}__")
        if not (self.connections and may_connect):
            message = f"The user has not connected {name}, and can't with this credential."
            raise RefusedError("errored", message)
        if call.consent_count >= _MAX_SIGN_INS:
            raise RefusedError("errored", f"{name} still refuses this call after {_MAX_SIGN_INS} sign-ins.")
        until = time.time() + self.settings.approvals.expires
        try:
            link = await self.connections.flows.begin(caller, consent, until, call_id=call.id)
        except StoreDownError:
            raise
        except GatewayError as error:
            raise RefusedError("errored", f"The user can't connect {name} just now. {error}") from None
        return ConsentWait(call.id, until, signals.consent_signal(call.id), name, link)

    def _require_room_for_call(self, run: Run, run_bytes: int) -> None:
        limits = self.settings.limits
        made = sum(call.is_made_by_code for call in run.calls.values())
        if made >= limits.nested_calls:
            raise RefusedError("errored", f"Code has made {made} calls in this run (limits.nested_calls).")
        if run_bytes > limits.run_bytes:
            raise RefusedError("errored", f"The run grew past {limits.run_bytes} bytes (limits.run_bytes).")

    async def _admit_subagent(self, run: Run, call: Call, requested: Subagent) -> Subagent:
        """Check a subagent against the limits, and return it with the exact tools that it gets."""
        limits = self.settings.limits
        spawner = call.tool_call.name
        if run.initial_request.call:
            raise RefusedError("errored", "A subagent needs a model, and this call came from none.")
        depth = 1 + sum(bool(outer.subagent) for outer in call.lineage())
        if depth > limits.subagent_depth:
            raise RefusedError("errored", "A subagent this deep can't spawn another (limits.subagent_depth).")
        # Counted by position, since the subagents of one turn start together.
        spawns = [
            other.id
            for other in run.calls.values()
            if other.tool_call.name == spawner and (other.subagent or other.state != "ended")
        ]
        if spawns.index(call.id) >= limits.subagents:
            raise RefusedError("errored", f"A run may have {limits.subagents} subagents (limits.subagents).")
        offered = await self.catalogue.offered(run.request.caller, call.tool_filters)
        available = [tool.spec.name for tool in offered if call.allows_tool(tool.spec.name)]
        if unknown := [name for name in requested.tools or () if name not in available]:
            message = f"There is no server tool {unknown[0][:100]!r} to give."
            raise RefusedError("errored", f"{message} There are: {', '.join(available)}.")
        names = available if requested.tools is None else requested.tools
        may_spawn = depth < limits.subagent_depth
        return Subagent(requested.task, tuple(name for name in names if may_spawn or name != spawner))
