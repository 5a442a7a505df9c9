"""The gate: the only way that a tool runs. Each call is validated, authorized and recorded before it starts.

The gate keeps nothing in memory between steps. Each step reads the call's state, commits to the journal, and
starts again from the top; a `Call` changes only when a commit succeeds. So a process that resumes a run after
a crash needs no recovery code: it takes the same steps from whatever was committed.

A policy's verdict is `allow`, `deny`, `confirm` (the call's own user decides) or `approve` (an operator or
approver does). A write that needs a decision passes four commits. Each is atomic and synced to disk:

1. `ApprovalRequested`, with the new approval. The loop then suspends the run, and the reply asks the user.
   A reply is a projection of the journal, so a client that missed it gets it by retrying.
2. The person's decision, on the approval alone.
3. `CallStarted`, which uses up the approval. Only after this does the handler run.
4. `CallEnded`, with the result.

    A crash       leaves the call      and when the run is resumed
    before 1      new                  it is checked again, and then asks. Nobody had been asked.
    from 1 to 2   awaiting_approval    it waits on the same approval, until that is decided or expires.
    from 2 to 3   awaiting_approval    it is checked again, as things are by then, and runs if it passes.
    from 3 to 4   started              it ends as `unknown`, and the model is told to check what happened.
    after 4       ended                the model is given the stored result.

From 3 to 4, the journal can't tell whether the handler had not begun, was running or had returned. It is
never run again, so a write happens at most once. A read in that state is simply run again. A process that
was only paused there can commit nothing more, but may still finish the write after it was called `unknown`.
"""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from wispgate import telemetry
from wispgate.access.auth.sessions import actor_name
from wispgate.agents.hooks import HookError, Hooks
from wispgate.config import LimitsConfig
from wispgate.core.messages import ToolCall
from wispgate.core.sanitize import Secrets
from wispgate.core.tool import InternalCallContext, NotConnectedError, Resumed, Suspend
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.gate import client_tools, signals
from wispgate.runs.gate.approval_step import ApprovalStep, require_same_terms, wait_for_decision
from wispgate.runs.gate.call_record import CallRecorder, RefusedError, errored_audit_change
from wispgate.runs.gate.checks import Authorization, Authorizer
from wispgate.runs.gate.execution import UNKNOWN_ADVICE, CallResult, ProgressReporter, execute
from wispgate.runs.gate.suspension import Suspender
from wispgate.runs.journal.cancellation import CANCELLED
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import error_result
from wispgate.runs.state.waits import Wait
from wispgate.store import Change, ConflictError, OverLimitError
from wispgate.tools.definition import Tool


@dataclass(frozen=True, slots=True)
class Pause:
    """Says that a call has to wait. Its approval is as the gate last saw it."""

    wait: Wait
    approval: Approval | None = None


@dataclass(frozen=True, slots=True)
class Gate:
    """Takes the calls of any run through their steps, under one version of the config."""

    authorizer: Authorizer
    approval_step: ApprovalStep
    suspender: Suspender
    hooks: Hooks
    secrets: Secrets
    limits: LimitsConfig

    async def process(self, journal: Journal, call: Call) -> Pause | None:
        """Advance a server tool's call until it ends, starts nested work, or has to wait."""
        while call.state not in ("ended", "nested"):
            recorder = CallRecorder(journal, call)
            try:
                if pause := await self._step(recorder):
                    return pause
            except RefusedError as refusal:
                await self._end(recorder, refusal.result)
            except (ConflictError, OverLimitError):
                continue  # Before this call could start, another changed the approval or used up a cap.
        return None

    async def _step(self, recorder: CallRecorder) -> Pause | None:
        call = recorder.call
        # A write that gets here as started lost its process, since `_run` would have moved it on.
        if call.is_started_write:
            message = f"The gateway stopped while this call was running. {UNKNOWN_ADVICE}"
            raise RefusedError("unknown", message)

        # Is it waiting for a timer, a signal or a sign-in? A wait that has run out falls through.
        if call.state != "started" and (wait := call.awaited):
            if await signals.deliver(recorder, wait):
                return None
            if time.time() < wait.until:
                return Pause(wait)
            if call.consent:
                raise RefusedError("errored", f"The user did not connect {call.consent.server} in time.")

        # Has it asked for approval? One that was rejected or has expired ends the call here.
        approval = await self.approval_step.load(call)
        if approval and approval.status == "pending":
            return Pause(wait_for_decision(call, approval), approval)
        if approval and approval.consumed_by not in (None, call.id):
            # A duplicate ran. This call runs nothing, so there is nothing more to authorize.
            wait = await self.approval_step.adopt_shared_result(recorder, approval)
            return Pause(wait, approval) if wait else None

        # Credential, tool, arguments and policy are checked afresh every time, even after an approval.
        try:
            tool, authorization = await self.authorizer.authorize_server_call(recorder)
        except NotConnectedError as error:
            await self.suspender.suspend(recorder, Suspend(error.consent))
            return None

        if approval:
            require_same_terms(approval, tool, authorization)
        elif authorization.decision.verdict != "allow":
            await self.approval_step.request(recorder, tool, authorization)
            return None
        await self._run(recorder, tool, authorization, approval)
        return None

    async def _run(
        self, recorder: CallRecorder, tool: Tool, authorization: Authorization, approval: Approval | None
    ) -> None:
        """Commit the call's start, run its handler, and commit what came of it."""
        call = recorder.call
        facts = authorization.facts
        arguments = approval.arguments if approval else facts.arguments
        is_write = tool.tier != "read"

        if is_write:
            # Fail early: a start that is stored but not acknowledged would leave the outcome unknown.
            await recorder.store.require_replicas()
        consumed = [self.approval_step.consume_change(call, approval)] if approval else []
        recorder.note("function_started", args=arguments)
        started = ev.CallStarted(call.id, tool.tier, labels=tool.labels)
        await recorder.commit(started, *consumed, *authorization.cap_reservations, durable=is_write)

        progress = ProgressReporter(recorder.journal, call.id, self.secrets)
        context = InternalCallContext(
            call_id=call.id,
            run_id=recorder.run.id,
            user=facts.caller.user,
            key_id=facts.caller.key_id,
            approver=actor_name(approval.approver) if approval and approval.approver else None,
            resumed=Resumed(call.suspended.state, call.answer) if call.suspended else None,
            progress=progress.report,
            caller=facts.caller,
            labels=facts.run_labels,
        )
        with closing(progress), telemetry.ToolSpan(tool.spec.name, tool.tier, context) as span:
            result = await execute(tool, arguments, context, self.secrets, self.limits.tool_result)
            span.outcome = "suspended" if isinstance(result, Suspend) else result.outcome

        if isinstance(result, Suspend):
            await self.suspender.suspend(recorder, result)
        else:
            await self._end(recorder, await self._apply_hooks(recorder, result))

    async def _apply_hooks(self, recorder: CallRecorder, result: CallResult) -> CallResult:
        """Let the hooks change a result's text. They can't change whether the call ran."""
        context = recorder.hook_context()
        if result.outcome != "executed":
            return replace(result, text=await self.hooks.rewrite_error(result.text, context))
        try:
            text = await self.hooks.apply("after_tool", result.text, context)
        except HookError as error:
            text = f"The tool ran, but its result was withheld: {error.problem.message}"
        return result if text == result.text else replace(result, text=text, images=())

    async def _end(self, recorder: CallRecorder, result: CallResult) -> None:
        """Commit the call's end. If a shared approval has just changed, try again with the same result."""
        while recorder.call.state != "ended":
            shared = await self.approval_step.share_result_changes(recorder.run, recorder.call, result)
            with suppress(ConflictError):
                await recorder.end(result, self.limits.tool_result_chars, shared)

    async def screen_client_calls(self, journal: Journal, calls: Sequence[Call]) -> tuple[ToolCall, ...]:
        """Return the calls of the client's own tools that it may be handed, and end the others."""
        return await client_tools.screen(self.authorizer, journal, calls, self.limits.tool_result_chars)

    async def cancel_open_calls(self, journal: Journal) -> tuple[list[ev.CallEnded], list[Change]]:
        """Wind up a cancelled run's calls. Return the events and changes to commit with the run's end."""
        run = journal.run
        unfinished = CallResult("errored", "The run was cancelled before this call finished.")
        changes: list[Change] = []
        for call in run.open_calls:
            if call.is_started_write:
                await self.process(journal, call)  # Its process died, so this ends it as `unknown`.
            elif call.has_started:
                changes += await self.approval_step.share_result_changes(run, call, unfinished)
            else:
                changes += await self.approval_step.withdraw(run, call)
        result = error_result(unfinished.text)
        ends = []
        for call in run.open_calls:
            ends.append(ev.CallEnded(call.id, "errored" if call.has_started else "rejected", result))
            if call.has_started:
                changes.append(errored_audit_change(run, call, CANCELLED.message))
        return ends, changes
