"""The only way that a tool runs: validated, allowed, and recorded before it starts."""

import dataclasses
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wispgate import telemetry
from wispgate.access.callers import Callers
from wispgate.access.sessions import name_of
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import HookError, Hooks
from wispgate.config import Settings
from wispgate.core.secrets import Secrets
from wispgate.core.tool import Consent, InnerContext, NotConnectedError, Resumed, Subagent, Suspend, ToolUse
from wispgate.policy import Policy
from wispgate.runs.approvals.approvals import Approval, Approvals
from wispgate.runs.gate import approval_step, consent, nesting, progress, signals
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.gate.checks import Checks, Ruling
from wispgate.runs.gate.execution import UNKNOWN, Ending, execute
from wispgate.runs.journal import index
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.waits import ApproveWait, ConfirmWait, Wait
from wispgate.store import ConflictError, OverLimitError
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.definition import Tool

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections


@dataclass(frozen=True, slots=True)
class Pause:
    """A call has to wait. Its approval is as the gate last saw it."""

    wait: Wait
    approval: Approval | None = None


@dataclass(frozen=True, slots=True)
class Gate:
    catalogue: Catalogue
    policies: Mapping[str, Policy]
    callers: Callers
    approvals: Approvals
    secrets: Secrets
    settings: Settings
    connections: "Connections | None"
    hooks: Hooks
    agents: Mapping[str, Agent]

    @property
    def checks(self) -> Checks:
        return Checks(
            self.catalogue, self.policies, self.callers, self.approvals.store, self.settings, self.hooks
        )

    async def take(self, journal: Journal, call: Call) -> Pause | None:
        """Take a call to its end, a wait or work inside it. After those it comes here again, whole."""
        while call.result is None and not call.has_work_inside:
            trail = Trail(journal, call)
            try:
                if pause := await self._step(trail, call):
                    return pause
            except RefusedError as refusal:
                await self._end(trail, refusal.ending)
            except (ConflictError, OverLimitError):
                continue  # Another call changed the approval first, or took the last place under a cap.
        return None

    async def _step(self, trail: Trail, call: Call) -> Pause | None:
        if call.status == "started" and call.tier != "read":
            raise RefusedError("unknown", f"The gateway stopped while this call was running. {UNKNOWN}")
        if call.status == "waiting" and (wait := call.awaited):
            if await signals.deliver(trail, wait):
                return None
            if time.time() < wait.until:
                return Pause(wait)
            if call.consent:
                raise RefusedError("errored", f"The user did not connect {call.consent.server} in time.")
        approval = await approval_step.approval_of(self.approvals, call)
        if approval and approval.status == "pending":
            kind = ConfirmWait if approval.verdict == "confirm" else ApproveWait
            return Pause(kind(call.id, approval.expires_at, approval.id), approval)
        if approval and approval.consumed_by not in (None, call.id):
            wait = await approval_step.share_ending(self.approvals, trail, approval)
            return Pause(wait, approval) if wait else None

        try:
            tool, ruling = await self.checks.server_call(trail)
        except NotConnectedError as error:
            await self._suspend(trail, Suspend(error.consent))
            return None
        if approval:
            approval_step.require_same_terms(approval, tool, ruling)
        elif ruling.decision.verdict != "allow":
            await approval_step.ask(self.approvals, trail, tool, ruling)
            return None
        await self._run(trail, tool, ruling, approval)
        return None

    async def _run(self, trail: Trail, tool: Tool, ruling: Ruling, approval: Approval | None) -> None:
        call, approver = trail.call, approval.approver if approval else None
        arguments = approval.arguments if approval else ruling.facts.arguments
        consume = [self.approvals.saving(replace(approval, consumed_by=call.id))] if approval else []
        if tool.tier != "read":
            # An intent that is stored but not acknowledged would leave the outcome unknown. This leaves none.
            await trail.journal.store.require_replicas()
        trail.note("function_started", args=arguments)
        started = ev.CallStarted(call.id, tool.tier, labels=tool.labels)
        await trail.commit(started, *consume, *ruling.counting, durable=tool.tier != "read")

        reports = progress.Recorder(trail.journal, call.id, self.secrets)
        context = InnerContext(
            call_id=call.id,
            run_id=trail.journal.run.id,
            user=ruling.facts.caller.user,
            key_id=ruling.facts.caller.key_id,
            approver=name_of(approver) if approver else None,
            resumed=Resumed(call.suspended.state, call.answer) if call.suspended else None,
            progress=reports.take,
            caller=ruling.facts.caller,
            labels=ruling.facts.run_labels,
        )
        with closing(reports), telemetry.ToolWatch(tool.spec.name, tool.tier, context) as watch:
            ending = await execute(tool, arguments, context, self.secrets, self.settings.limits)
            watch.outcome = "suspended" if isinstance(ending, Suspend) else ending.outcome
        if isinstance(ending, Suspend):
            await self._suspend(trail, ending)
        else:
            await self._end(trail, await self._through_hooks(trail, ending))

    async def _through_hooks(self, trail: Trail, ending: Ending) -> Ending:
        """They can change what is said of a call, but not whether it ran."""
        if ending.outcome != "executed":
            return dataclasses.replace(ending, text=await self.hooks.reword(ending.text, trail.for_hooks()))
        try:
            text = await self.hooks.apply("after_tool", ending.text, trail.for_hooks())
        except HookError as error:
            text = f"The tool ran, but its result was withheld: {error.problem.message}"
        return ending if text == ending.text else dataclasses.replace(ending, text=text, images=())

    async def _suspend(self, trail: Trail, suspend: Suspend) -> None:
        limits, most = self.settings.limits, self.settings.limits.open_waits
        if isinstance(suspend.wait, ToolUse):
            return await trail.commit(nesting.use(trail, suspend.wait, suspend, limits))
        if isinstance(suspend.wait, Subagent):
            caller = trail.journal.run.asked.caller
            return await trail.commit(
                await nesting.spawn(trail, suspend.wait, self.catalogue, caller, limits)
            )
        if await index.count_waiting(trail.journal.store, trail.journal.run.owner, most) >= most:
            raise RefusedError("errored", "Too many of this user's runs are waiting (limits.open_waits).")
        if isinstance(suspend.wait, Consent):
            wait = await consent.ask(self.connections, self.settings, trail, suspend.wait)
        else:
            wait = signals.wait_of(trail.call.id, suspend.wait)
        return await trail.commit(ev.CallSuspended(wait, suspend.state), durable=True)

    async def _end(self, trail: Trail, ending: Ending) -> None:
        for_joiners = await approval_step.telling_joiners(self.approvals, trail, ending)
        await trail.end(ending, self.settings.limits.tool_result_chars, for_joiners)
