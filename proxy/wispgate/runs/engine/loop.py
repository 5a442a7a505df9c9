"""The loop: ask the model, take its calls through the gate, and go on until it answers or has to wait."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from wispgate.agents.hooks import context_of
from wispgate.core import workers
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Message, ToolCall
from wispgate.core.stalls import Timed
from wispgate.core.tool import ToolError
from wispgate.providers.call import Models
from wispgate.runs.approvals import links, notices
from wispgate.runs.context import taint
from wispgate.runs.context.markup import filter_text
from wispgate.runs.context.reply_filter import AllowedAddresses, filter_question
from wispgate.runs.engine import ending, webhooks
from wispgate.runs.engine.model_step import Speaker
from wispgate.runs.engine.subscribers import Audience, DesertedError
from wispgate.runs.gate import client_calls, signals
from wispgate.runs.gate.gate import Gate, Pause
from wispgate.runs.journal import cancellation, messages
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import error_result
from wispgate.runs.state.waits import ApprovalWait, ClientWait, QuestionWait
from wispgate.store import Change, ConflictError, StoreDownError
from wispgate.wire import json

_CRASHED = Problem(500, "internal_error", "The run failed inside the gateway. See its log.")

log = structlog.get_logger()


class _Step(NamedTuple):
    call: Call
    can_be_dropped: bool
    """If the client leaves."""


@dataclass(slots=True)
class Loop:
    """Drives one run for as long as this process holds its lease."""

    models: Models
    gate: Gate
    journal: Journal
    audience: Audience
    history: list[Message] | None = None

    async def drive(self) -> None:
        workers.current_caller.set(self.journal.run.asked.caller)
        try:
            await Timed(self._go_on())
        except cancellation.StoppedError:
            await ending.stop(self.journal, self.gate)

    async def _go_on(self) -> None:
        journal, run = self.journal, self.journal.run
        try:
            if len(run.events) > 1 and await journal.store.get(cancellation.key(run.id)):
                raise cancellation.StoppedError
            while run.status == "running":
                if any(not call.for_client for call in run.open_calls):
                    await self._run_server_calls()
                elif run.open_calls:
                    await self._hand_over(run.open_calls)
                elif run.answered or run.first.call:
                    await self._remember()
                    await ending.complete(journal)
                else:
                    await self._speaker.ask(await self._history())
        except DesertedError:
            await ending.abandon(journal)
        except (cancellation.StoppedError, LeaseLostError, StoreDownError):
            raise
        except GatewayError as error:
            await self._fail(error.problem)
        except Exception:
            log.exception("run crashed", run_id=run.id)
            await self._fail(_CRASHED)

    async def _run_server_calls(self) -> None:
        """Until each has ended or has to wait: all the reads that are ready together, or else one write."""
        run, pauses = self.journal.run, dict[str, Pause]()
        while True:
            own = [call for call in run.rounds[-1].open_calls if not call.for_client]
            ready = [step for step in await self._ready(own) if step.call.id not in pauses]
            if not ready:
                break
            try:
                pauses |= {pause.wait.call_id: pause for pause in await self._take(ready) if pause}
            except DesertedError:
                if self.audience.is_stopped or run.is_echo or not any(c.approval_id for c in run.open_calls):
                    raise
                # An approval outlasts its client, so the run goes on unattended.
                self.audience.deserted = False
                await self.journal.commit(ev.Resumed(time.time(), left=True))
        if pauses:
            await self._park(list(pauses.values()))

    async def _ready(self, calls: list[Call]) -> list[_Step]:
        """Of one turn's calls, the reads before its next write, or else that write; and so inside each."""
        reads, steps = await self._leading_reads(calls), list[_Step]()
        for call in reads or calls[:1]:
            if not call.has_work_inside:
                steps.append(_Step(call, can_be_dropped=bool(reads)))
            elif call.rounds and call.rounds[-1].open_calls:
                steps += await self._ready(call.rounds[-1].open_calls)
            else:
                steps.append(_Step(call, can_be_dropped=True))  # Its subagent's next turn.
        return steps

    async def _take(self, ready: list[_Step]) -> list[Pause | None]:
        if together := [step.call for step in ready if step.can_be_dropped]:
            return await self.audience.while_present(lambda: _all(list(map(self._step, together))))
        if ready[0].call.status == "new" and (self.audience.deserted or self.journal.run.is_echo):
            raise DesertedError
        return [await self._step(ready[0].call)]

    async def _leading_reads(self, calls: list[Call]) -> list[Call]:
        reads = []
        with suppress(ToolError):  # The gate deals with that.
            for call in calls:
                tool = await self.gate.catalogue.find(self.journal.run.asked.caller, call.asked.name)
                if not (tool and tool.tier == "read" and call.approval_id is None):
                    break
                reads.append(call)
        return reads

    async def _step(self, call: Call) -> Pause | None:
        if call.has_work_inside:
            await self._speaker.ask_subagent(call, await self._history())
            return None
        return await self.gate.take(self.journal, call)

    @property
    def _speaker(self) -> Speaker:
        return Speaker(self.models, self.gate, self.journal, self.audience)

    async def _history(self) -> list[Message]:
        if self.history is None:
            self.history = await messages.load(self.audience.store, self.journal.run.asked.history)
        return self.history

    async def _remember(self) -> None:
        """Before the run ends, so that the user's next request can recall it."""
        run = self.journal.run
        agent = self.gate.agents.get(run.asked.caller.agent or "")
        if (
            agent
            and run.answered
            and not (run.first.prompt.without_memory or run.asked.prompt.without_memory)
        ):
            said = taint.last_words(await self._history())
            await agent.remember(run.asked.caller, run.id, said, run.rounds[-1].text, run.labels)

    async def _fail(self, problem: Problem) -> None:
        run = self.journal.run
        message = await self.gate.hooks.reword(problem.message, context_of(run.asked.caller, run.id))
        if "untrusted" in run.labels:
            message = filter_text(message)  # A provider's error may quote the model.
        await ending.fail(self.journal, replace(problem, message=message))

    async def _park(self, pauses: list[Pause]) -> None:
        run = self.journal.run
        pending = [
            (p.wait.call_id, p.approval) for p in pauses if p.approval and isinstance(p.wait, ApprovalWait)
        ]
        stubs = [
            ToolCall(call_id, approval.tool, json.encode(approval.arguments).decode())
            for call_id, approval in pending
            if run.attended and approval.verdict == "confirm" and run.asked.confirms_itself(approval.tool)
        ]
        waits = [pause.wait for pause in pauses]
        if any(isinstance(wait, QuestionWait) and wait.question for wait in waits):
            said = await self._history() + run.messages()
            allowed = AllowedAddresses(said, self.gate.settings.runs.image_hosts)
            waits = [filter_question(run, wait, allowed) for wait in waits]
        notice = notices.write(run.id, [approval for _, approval in pending], waits)
        confirmable = tuple(filter(None, (links.confirmable(approval) for _, approval in pending)))
        # One at a time, because clients open a dialog for each call at once.
        parked = ev.Parked(tuple(waits), notice, handed=tuple(stubs[:1]), confirmable=confirmable)
        guards = {pause.approval.id: pause.approval.unchanged() for pause in pauses if pause.approval}
        also: list[Change] = [
            *guards.values(),
            *signals.still_absent(run.id, waits),
            *webhooks.of_waits(run, parked, self.gate.settings),
        ]
        if run.waits:
            also += await messages.renew(self.journal.store, self.gate.settings, run.asked)
        with suppress(ConflictError):  # Decided or signalled meanwhile, so the loop goes round again.
            await self.journal.commit(parked, also=also)

    async def _hand_over(self, calls: list[Call]) -> None:
        run, now = self.journal.run, time.time()
        if calls[0].handed_at is not None:
            if now < run.waits[0].until:
                await self.journal.commit(ev.Parked(run.waits))
            else:
                await ending.abandon(self.journal)
        elif run.attended or (run.is_background and run.asked.prompt.api == "chat"):
            # Such a run's client reads its calls from the events, however long ago its reply ended.
            until = now + self.gate.settings.approvals.expires
            if handed := await client_calls.screen(self.gate.checks, self.journal, calls):
                waits = tuple(ClientWait(call.id, until) for call in handed)
                await self.journal.commit(ev.Parked(waits, handed=handed))
        else:
            gone = error_result("This tool runs in the user's client, which is no longer connected.")
            await self.journal.commit(*(ev.CallEnded(call.id, "errored", gone) for call in calls))


async def _all(takes: list[Coroutine[None, None, Pause | None]]) -> list[Pause | None]:
    """Unlike `gather` alone, leaves none running when one fails."""
    tasks = [asyncio.create_task(Timed(take)) for take in takes]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
