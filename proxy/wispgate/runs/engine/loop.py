"""The run loop: call the model, take its calls through the gate, and repeat until it answers or must wait.

A loop picks each step from the run's state alone, which is a fold of the journal. Starting a run and resuming
one are therefore the same thing. The scheduler, on any process, starts a loop whenever a run's timer is due:

- A running run's timer is at the end of its lease. If its process dies, the lease runs out, and another
  process resumes the run from its last commit. If the old one is alive, its commits fail from then on.
- When every call that could go next has to wait, `_suspend` commits `RunSuspended`. That gives up the lease
  and sets the timer to the earliest wait's end, and the loop returns. A waiting run is on no process, so no
  crash can touch it. A decision or a signal makes its timer due.

`gate/gate.py` says what a resumed loop does with a call in each state.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import structlog
from msgspec.structs import replace

from wispgate import audit
from wispgate.agents.hooks import hook_context_for
from wispgate.core import workers
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Message, ToolCall
from wispgate.core.stalls import StallTimer
from wispgate.core.tool import ToolError
from wispgate.runs.approvals import notices
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.context import history, taint
from wispgate.runs.context.markup import filter_text
from wispgate.runs.context.reply_filter import AllowedAddresses, filter_question
from wispgate.runs.engine import webhooks
from wispgate.runs.engine.model_step import ModelStep, RunDeps
from wispgate.runs.engine.subscribers import ClientGoneError, Subscribers
from wispgate.runs.gate import signals
from wispgate.runs.gate.call_record import errored_audit_change
from wispgate.runs.gate.gate import Pause
from wispgate.runs.journal import cancellation, messages
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run, error_result
from wispgate.runs.state.waits import ApprovalWait, ClientWait, QuestionWait
from wispgate.store import Change, ConflictError, StoreDownError
from wispgate.wire import json
from wispgate.wire.client_api import client_api_for

_CRASHED = Problem(500, "internal_error", "The run failed inside the gateway. See its log.")

log = structlog.get_logger()


class _Step(NamedTuple):
    call: Call
    is_interruptible: bool
    """True for a read or a subagent's turn, which is dropped if the client leaves. A write never is."""


class Loop:
    """Drives one run for as long as this process holds its lease."""

    def __init__(
        self,
        latest_deps: Callable[[], RunDeps],
        journal: Journal,
        subscribers: Subscribers,
        history: list[Message] | None,
    ) -> None:
        self._latest_deps = latest_deps
        self._deps: RunDeps = latest_deps()
        self._journal: Journal = journal
        self._run: Run = journal.run
        self._subscribers = subscribers
        self._history = history

    async def drive(self) -> None:
        """Advance the run until it ends or is suspended."""
        workers.current_caller.set(self._run.request.caller)
        try:
            await StallTimer(self._advance())
        except cancellation.RunCancelledError:
            await self._cancel()

    async def _advance(self) -> None:
        run = self._run
        try:
            if len(run.events) > 1 and await self._journal.store.get(cancellation.key(run.id)):
                raise cancellation.RunCancelledError
            while run.status == "running":
                self._refresh_deps()
                if any(not call.for_client for call in run.open_calls):
                    await self._run_server_calls()
                elif run.open_calls:
                    await self._hand_over(run.open_calls)
                elif run.answered or run.initial_request.call:
                    await self._complete()
                else:
                    await self._model_step.run_turn(await self._load_history())
        except ClientGoneError:
            await self._abandon()
        except (cancellation.RunCancelledError, LeaseLostError, StoreDownError):
            raise  # The last two record nothing: the run is resumed when its lease ends, as after a crash.
        except GatewayError as error:
            await self._fail(error.problem)
        except Exception:
            log.exception("run crashed", run_id=run.id)
            await self._fail(_CRASHED)

    def _refresh_deps(self) -> None:
        """Take up a reloaded config. This happens only between steps, so each step sees one version."""
        self._deps = self._latest_deps()
        self._journal.reconfigure(self._deps.settings)

    # Tool calls

    async def _run_server_calls(self) -> None:
        """Advance the latest round's server calls until each has ended or has to wait."""
        run = self._run
        pauses: dict[str, Pause] = {}
        while True:
            self._refresh_deps()
            calls = [call for call in run.rounds[-1].open_calls if not call.for_client]
            steps = [step for step in await self._next_steps(calls) if step.call.id not in pauses]
            if not steps:
                break
            try:
                pauses |= {pause.wait.call_id: pause for pause in await self._take_steps(steps) if pause}
            except ClientGoneError:
                has_approval = any(call.approval_id for call in run.open_calls)
                if self._subscribers.is_cancelled or run.is_detached_duplicate or not has_approval:
                    raise
                # An approval outlasts its client, so the run goes on without one.
                self._subscribers.carry_on()
                await self._journal.commit(ev.RunResumed(time.time(), left=True))
        if pauses:
            await self._suspend(list(pauses.values()))

    async def _next_steps(self, calls: list[Call]) -> list[_Step]:
        """Pick which of a turn's calls go next: the reads before its first write, or else that write.

        So a write that waits for approval holds up the calls after it. Nested calls follow the same rule.
        """
        reads = await self._leading_reads(calls)
        steps: list[_Step] = []
        for call in reads or calls[:1]:
            if call.state != "nested":
                steps.append(_Step(call, is_interruptible=bool(reads)))
            elif call.rounds and call.rounds[-1].open_calls:
                steps += await self._next_steps(call.rounds[-1].open_calls)
            else:
                steps.append(_Step(call, is_interruptible=True))  # Its subagent's next turn.
        return steps

    async def _leading_reads(self, calls: list[Call]) -> list[Call]:
        reads = []
        with suppress(ToolError):  # The gate deals with that.
            for call in calls:
                tool = await self._deps.catalogue.find(self._run.request.caller, call.tool_call.name)
                if not (tool and tool.tier == "read" and call.approval_id is None):
                    break
                reads.append(call)
        return reads

    async def _take_steps(self, steps: list[_Step]) -> list[Pause | None]:
        """Take all the interruptible steps together, or else one write by itself."""
        if calls := [step.call for step in steps if step.is_interruptible]:
            return await self._subscribers.cancel_on_disconnect(lambda: self._advance_together(calls))
        call = steps[0].call
        if call.status == "new" and (self._subscribers.is_abandoned or self._run.is_detached_duplicate):
            raise ClientGoneError
        return [await self._advance_call(call)]

    async def _advance_together(self, calls: list[Call]) -> list[Pause | None]:
        tasks = [asyncio.create_task(StallTimer(self._advance_call(call))) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:  # `gather` alone would leave the others running when one fails.
                task.cancel()

    async def _advance_call(self, call: Call) -> Pause | None:
        if call.state == "nested":
            await self._model_step.run_subagent_turn(call, await self._load_history())
            return None
        return await self._deps.gate.process(self._journal, call)

    # Waiting

    async def _suspend(self, pauses: list[Pause]) -> None:
        """Commit that the run waits, with its notice and its webhook, and give up its lease."""
        run = self._run
        settings = self._deps.settings
        waits = [pause.wait for pause in pauses]
        if any(isinstance(wait, QuestionWait) and wait.question for wait in waits):
            allowed = AllowedAddresses(await self._load_history() + run.messages(), settings.runs.image_hosts)
            waits = [filter_question(run, wait, allowed) for wait in waits]
        pending = {
            pause.wait.call_id: pause.approval
            for pause in pauses
            if pause.approval and isinstance(pause.wait, ApprovalWait)
        }
        confirmable = (
            ev.Confirmable(approval.id, approval.tool, approval.caller.key_id)
            for approval in pending.values()
            if approval.may_have_link
        )
        suspended = ev.RunSuspended(
            tuple(waits),
            notices.compose(run.id, list(pending.values()), waits),
            handed=self._calls_for_dialog(pending),
            confirmable=tuple(confirmable),
        )
        # Without these guards, the run would sleep through a decision or a signal that has just come.
        guards = {pause.approval.id: pause.approval.guard_unchanged() for pause in pauses if pause.approval}
        changes: list[Change] = [*guards.values(), *signals.guard_absent(run.id, waits)]
        changes += webhooks.waiting_changes(run, suspended, settings)
        if run.waits:
            changes += await messages.renew_changes(self._journal.store, settings, run.request)
        with suppress(ConflictError):  # A guard failed, so the loop goes round again.
            await self._journal.commit(suspended, also=changes)

    def _calls_for_dialog(self, pending: Mapping[str, Approval]) -> tuple[ToolCall, ...]:
        """Return the pending calls that the client will ask its user about, in its own dialog."""
        run = self._run
        calls = [
            ToolCall(call_id, approval.tool, json.encode(approval.arguments).decode())
            for call_id, approval in pending.items()
            if run.client_connected
            and approval.verdict == "confirm"
            and run.request.confirms_itself(approval.tool)
        ]
        return tuple(calls[:1])  # One at a time, because clients open a dialog for each call at once.

    async def _hand_over(self, calls: list[Call]) -> None:
        """Hand the calls of the client's own tools to it, and suspend the run until it answers."""
        run = self._run
        now = time.time()
        api = client_api_for(run.request.prompt.api)
        if calls[0].state == "with_client":
            if now < run.waits[0].until:
                await self._journal.commit(ev.RunSuspended(run.waits))
            else:
                await self._abandon()
        # A background chat's client reads its calls from the events, however long ago its reply ended.
        elif run.client_connected or (run.is_background and api.reads_calls_from_events):
            until = now + self._deps.settings.approvals.expires
            if handed := await self._deps.gate.screen_client_calls(self._journal, calls):
                waits = tuple(ClientWait(call.id, until) for call in handed)
                await self._journal.commit(ev.RunSuspended(waits, handed=handed))
        else:
            result = error_result("This tool runs in the user's client, which is no longer connected.")
            await self._journal.commit(*(ev.CallEnded(call.id, "errored", result) for call in calls))

    # The model

    @property
    def _model_step(self) -> ModelStep:
        return ModelStep(self._deps, self._journal, self._subscribers)

    async def _load_history(self) -> list[Message]:
        if self._history is None:
            self._history = await messages.load(self._journal.store, self._run.request.history)
        return self._history

    # The ways that a run ends

    async def _complete(self) -> None:
        run = self._run
        caller = run.request.caller
        agent = self._deps.agents.get(caller.agent or "")
        without_memory = run.initial_request.prompt.without_memory or run.request.prompt.without_memory
        if agent and run.answered and not without_memory:
            # Before the run ends, so that the user's next request can recall it.
            user_text = taint.last_user_text(await self._load_history())
            await agent.remember(caller, run.id, user_text, run.rounds[-1].text, run.labels)
        expires_at = time.time() + self._deps.settings.runs.retention
        await self._end("completed", None, history.transcript_changes(run, expires_at))

    async def _fail(self, problem: Problem) -> None:
        run = self._run
        context = hook_context_for(run.request.caller, run.id)
        message = await self._deps.hooks.rewrite_error(problem.message, context)
        if "untrusted" in run.labels:
            message = filter_text(message)  # A provider's error may quote the model.
        record = audit.record("run_failed", run.request.caller, run_id=run.id, error=message)
        await self._end("failed", replace(problem, message=message), [record])

    async def _abandon(self) -> None:
        """End a run that nobody waits for. The same request, sent again, resumes it where it was."""
        run = self._run
        reads = [call for call in run.open_calls if call.state == "started" and call.tier == "read"]
        records = [errored_audit_change(run, call, "Cancelled, because the client left.") for call in reads]
        await self._end("cancelled", None, records)

    async def _cancel(self) -> None:
        """End the run for good, on request."""
        ends, changes = await self._deps.gate.cancel_open_calls(self._journal)
        await self._end("cancelled", cancellation.CANCELLED, changes, ends)

    async def _end(
        self,
        status: Literal["completed", "failed", "cancelled"],
        problem: Problem | None,
        changes: Sequence[Change],
        call_ends: Sequence[ev.CallEnded] = (),
    ) -> None:
        run = self._run
        # An end that a retry could undo must give way to a request to cancel.
        is_final = status == "completed" or problem is cancellation.CANCELLED
        on_request = cancellation.clear_change if is_final else cancellation.guard_not_requested
        also = [*changes, on_request(run.id), *webhooks.ended_changes(run, status, self._deps.settings)]
        await self._journal.commit(*call_ends, ev.RunEnded(time.time(), status, problem), also=also)
