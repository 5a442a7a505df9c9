"""Decides what a request is: a new run, the answer to a run's calls or question, or a repeat."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from wispgate import telemetry
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.config import Settings
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.ids import new_id
from wispgate.core.messages import Message
from wispgate.oauth import codes
from wispgate.providers.model_client import ModelClient
from wispgate.providers.output import CallOptions
from wispgate.runs.approvals import notices
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.context import history
from wispgate.runs.context.taint import TaintTracker, labels_in, last_user_text
from wispgate.runs.engine.scheduler import Scheduler
from wispgate.runs.gate import client_tools, signals
from wispgate.runs.intake.idempotency import IdempotencyRecord, find_record
from wispgate.runs.intake.request import ReplyCursor, RunRequest
from wispgate.runs.journal import messages, storage
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, run_id_for, run_in_notice
from wispgate.store import Change, Store

FALLBACK_WAKE_SECONDS = 2
"""A request that ends a wait resumes the run itself. A timer this far off covers its process dying first."""

_SLOW_START_SECONDS = 5
_RACE_PAUSE_SECONDS = 0.05


class _Prepared(NamedTuple):
    """A request made ready for the journal."""

    event: ev.RequestReceived
    changes: list[Change]
    """To be committed with the event."""
    history: list[Message]


@dataclass(frozen=True, slots=True)
class Intake:
    """Admits requests to runs. A step returns None if it lost a race, and `admit` then looks again."""

    store: Store
    scheduler: Scheduler
    approvals: Approvals
    taint: TaintTracker
    agents: Mapping[str, Agent]
    models: ModelClient
    hooks: Hooks

    @property
    def settings(self) -> Settings:
        return self.scheduler.settings

    async def admit(self, request: RunRequest) -> ReplyCursor:
        """Start, continue or rejoin a run, and return where the request's reply begins."""
        limit = self.settings.limits.request_items
        if request.prior_history and len(request.prior_history) + len(request.messages) > limit:
            message = f"With its earlier responses, the request has more than {limit} messages"
            raise GatewayError(413, "request_too_large", f"{message} (limits.request_items).")
        results, after = request.split_results()
        while True:
            record = await find_record(self.store, request)
            if run := record.run:
                return await self._rejoin(request, run, max(record.start, _after_decided_stubs(run)))
            if results:
                cursor = await self._continue_with_results(request, record, results, after)
            elif journal := await self._find_questioning_run(request):
                cursor = await self._continue_with_answer(request, record, journal)
            else:
                cursor = await self._start(request, record)
            if cursor:
                return cursor

    async def _start(self, request: RunRequest, record: IdempotencyRecord) -> ReplyCursor | None:
        await storage.require_room(self.store, self.settings.limits, request.caller)
        prepared = await self._prepare(request, None, {}, retry_key=record.retry_key)
        return await self._store_new_run(request, record, prepared)

    async def _start_branch(
        self,
        request: RunRequest,
        record: IdempotencyRecord,
        run: Run,
        handed_at: int,
        results: dict[str, Message],
    ) -> ReplyCursor | None:
        """Start a new run from the point where `run` handed over these calls.

        A fork of the conversation, such as a client's subagent, answered them first and went its own way.
        """
        await storage.require_room(self.store, self.settings.limits, request.caller)
        answers = _require_results(run, handed_at, results)
        shared = Run.fold(run.id, run.events[: handed_at + 1])
        for call_id, answer in answers.items():
            shared.calls[call_id].take_client_result(answer)
        prepared = await self._prepare(request, shared, answers, retry_key=record.retry_key)
        event = replace(
            prepared.event,
            results={},
            inherited=tuple(shared.messages()),
            labels=prepared.event.labels | shared.labels,
            recalled=run.initial_request.recalled,
        )
        return await self._store_new_run(request, record, prepared._replace(event=event))

    async def _store_new_run(
        self, request: RunRequest, record: IdempotencyRecord, prepared: _Prepared
    ) -> ReplyCursor | None:
        run = Run(new_id("run"), prepared.event, prepared.event)
        prepared.changes.extend(record.save_changes(run.id, 0))
        has_won = await self._propose(request, Journal(self.store, self.settings, run), prepared)
        return _cursor(request, run, 0) if has_won else None

    async def _rejoin(self, request: RunRequest, run: Run, start: int) -> ReplyCursor:
        """Attach a repeated request to its run, and resume that unless the reply is already complete."""
        if not run.has_handed_over(start):
            await self.scheduler.resume(run.id, request.hold_until, request.caller)
        return _cursor(request, run, start)

    async def _find_questioning_run(self, request: RunRequest) -> Journal | None:
        """Open the run whose question or link the user's last message answers, if it still waits for that."""
        answers = request.user_answers()
        match request.messages[: -len(answers)]:
            case [*_, Message(role="assistant") as question] if answers[-1].text:
                run_id = run_in_notice(question.text)
            case _:
                return None
        journal = run_id and await self.scheduler.open(run_id)
        if not journal or journal.run.owner != request.caller.owner or journal.run.ended:
            return None
        if request.has_connection_code:
            return journal if any(call.consent for call in journal.run.open_calls) else None
        # Match the question's words, or a resent answer to an earlier question would answer this one.
        waits = filter(None, (call.awaited for call in journal.run.open_calls))
        is_asked = any(notices.ends_with_question(question.text, wait) for wait in waits)
        is_open = is_asked and not await self.store.get(signals.key(journal.run.id, signals.ANSWER))
        return journal if is_open else None

    async def _continue_with_answer(
        self, request: RunRequest, record: IdempotencyRecord, journal: Journal
    ) -> ReplyCursor | None:
        """Resume a run with the user's answer to its question, or with a connection's code."""
        if journal.is_leased:
            return await _pause_for_race()
        run = journal.run
        start = len(run.events)
        answer = request.messages[-1]
        with_code = request.user_answers() if request.has_connection_code else []
        after = tuple(filter(codes.has_other_content, with_code))
        event, changes, restored = await self._prepare(request, run, {}, after, retry_key=record.retry_key)
        await self._require_affordable(request, run, [*restored, *(after or [answer])])
        if not request.has_connection_code:
            changes += await signals.send_changes(
                self.store, self.settings, run, signals.ANSWER, answer.text, request.caller
            )
        changes += record.save_changes(run.id, start)
        has_won = await self.scheduler.claim(journal, event, changes, restored)
        return _cursor(request, run, start) if has_won else None

    async def _continue_with_results(
        self,
        request: RunRequest,
        record: IdempotencyRecord,
        results: dict[str, Message],
        after: list[Message],
    ) -> ReplyCursor | None:
        """Resume a run with the results of the client's own tools, or with its decision on a server call."""
        call_id = next(iter(results))
        journal = await self.scheduler.open(run_id_for(call_id) or "")
        if after and not journal:
            return await self._start(request, record)  # The run has expired, and the conversation goes on.
        call = journal and journal.run.owner == request.caller.owner and journal.run.calls.get(call_id)
        if not journal or not call or call.handed_at is None:
            raise not_found("call", call_id)
        run = journal.run
        start = call.handed_at + 1

        first_answer = next(run.requests(start), None)
        has_handed_more = run.has_handed_over(start)
        if journal.is_leased and not first_answer and call.status == "waiting":
            return await _pause_for_race()
        if first_answer or has_handed_more or run.is_final or journal.is_leased:
            if after and tuple(after) != (first_answer.after if first_answer else ()):
                return await self._start(request, record)  # The user has said something new.
            if call.for_client and first_answer and first_answer.after and not after:
                return await self._start_branch(request, record, run, call.handed_at, results)
            # Until the model has taken an answer in, the client may correct it or choose another model.
            has_new_turn = any(isinstance(event, ev.TurnEnded) for event in run.events[start:])
            if run.status != "failed" or has_handed_more or has_new_turn:
                return await self._rejoin(request, run, start)
            after = []

        answers = _require_results(run, call.handed_at, results) if call.for_client else {}
        prepared = await self._prepare(request, run, answers, tuple(after))
        if record.is_explicit:
            prepared.changes.extend(record.save_changes(run.id, start))
        if call.for_client:
            has_won = await self._propose(request, journal, prepared)
        else:
            await self._require_affordable(request, run, [*prepared.history, *after])
            # Check now, since the decision can't be taken back.
            await journal.require_room(prepared.event, prepared.changes)
            await self._decide(request, call.approval_id or "", results[call_id])
            has_won = await self.scheduler.claim(journal, *prepared)
        return _cursor(request, run, start) if has_won else None

    async def _decide(self, request: RunRequest, approval_id: str, result: Message) -> None:
        approve = client_tools.is_stub_approval(result)
        reason = None if approve else result.text[:500]
        await self.approvals.decide(
            request.caller, approval_id, approve=approve, reason=reason, wake_in=FALLBACK_WAKE_SECONDS
        )

    async def _prepare(
        self,
        request: RunRequest,
        run: Run | None,
        results: dict[str, Message],
        after: tuple[Message, ...] = (),
        *,
        retry_key: str | None = None,
    ) -> _Prepared:
        """Restore the request's true history, work out its taint labels, and build its journal event."""
        caller = request.caller
        unmatched = self.taint.labels_for_unmatched(caller, request.prompt.client_tools, request.messages)
        stop_at = run.id if run else None
        restored, transcript = await history.restore(
            self.store, caller, request.messages, unmatched, before=request.prior_history, stop_at=stop_at
        )
        agent = self.agents.get(caller.agent or "")
        memory = agent.memory if agent and not request.prompt.without_memory else None
        version = await memory.version(caller) if memory else ""
        if memory:
            restored = memory.drop_stale_recalls(restored, version)
        else:
            restored = [message for message in restored if not message.memory]
        message_ids, changes = await messages.save_changes(self.store, self.settings, caller, restored)

        answered_tools = [run.calls[call_id].tool_call.name for call_id in results] if run else []
        labels = labels_in([*restored, *results.values(), *history.with_labels(after, unmatched)])
        labels |= self.taint.labels_for_client_tools(caller, answered_tools)
        if request.prompt.hosted_tools:
            labels |= {"untrusted"}  # The gate never sees what they bring in.
        if agent:
            labels |= labels_in(await agent.instructions(caller))
        recalled = None
        if memory and not run:
            recalled = await memory.recall(caller, last_user_text(request.messages), restored)
        if recalled:
            recalled = replace(recalled, memory=version)
            labels |= labels_in([recalled])

        event = ev.RequestReceived(
            at=time.time(),
            caller=caller,
            prompt=request.prompt,
            history=message_ids,
            hold_until=request.hold_until,
            stubs=request.stubs,
            transcript=transcript,
            retry_key=retry_key,
            results=results,
            after=after,
            trace=telemetry.current_trace(),
            labels=labels,
            background=request.background,
            recalled=recalled,
        )
        return _Prepared(event, changes, restored)

    async def _propose(self, request: RunRequest, journal: Journal, prepared: _Prepared) -> bool:
        """Start the run, and wait until the request is stored or refused. False if a duplicate came first.

        A slow MCP server or hook can hold up the first model call for a minute. A stream needs its
        heartbeats before that, and a background request its answer, so a trial call admits those instead.
        """
        proposal = asyncio.ensure_future(self.scheduler.propose(journal, *prepared))
        try:
            if request.prompt.stream or request.background:
                timeout = min(_SLOW_START_SECONDS, self.settings.limits.stream_headers)
                await asyncio.wait([proposal], timeout=timeout)
                if not proposal.done():
                    with suppress(GatewayError):  # The run's own call decides, and gives the refusal.
                        event = prepared.event
                        conversation = [
                            *prepared.history,
                            *event.inherited,
                            *event.results.values(),
                            *event.after,
                        ]
                        await self._require_affordable(request, journal.run, conversation)
                        await journal.accept_proposal()
            return await proposal
        finally:
            proposal.cancel()

    async def _require_affordable(self, request: RunRequest, run: Run, conversation: list[Message]) -> None:
        """Refuse an answer whose conversation the caller's budget or rate limits would refuse now.

        Tools run before an answer's next model call, so that call can't be what admits it, as for other
        requests. This makes the call as far as its reservation instead, without the run's own rounds.
        """
        caller = request.caller
        if all(account.budget is account.tokens is account.parallel is None for account in caller.accounts):
            return
        if self.hooks.has(caller.agent, "before_request"):
            conversation = conversation[-1:]  # A hook may shorten the history.
        prompt = replace(request.prompt, messages=conversation)
        if agent := self.agents.get(caller.agent or ""):
            prompt = replace(prompt, model=agent.config.model, defaults=agent.config.params)
        try:
            trial = CallOptions(on_start=_end_trial, before_sending=_end_trial, run_id=run.id)
            await self.models.call(caller, prompt, trial)
        except _TrialAdmittedError:
            pass
        except GatewayError as error:
            if error.problem.status != 400:  # A 400 may be only for what the trial's prompt lacks.
                raise


class _TrialAdmittedError(Exception):
    """Ends a trial model call before anything is sent."""


def _end_trial(*_: object) -> NoReturn:
    raise _TrialAdmittedError


async def _pause_for_race() -> ReplyCursor | None:
    """Give way to whatever has woken the run, which will soon wait for this request again."""
    await asyncio.sleep(_RACE_PAUSE_SECONDS)
    return None


def _cursor(request: RunRequest, run: Run, start: int) -> ReplyCursor:
    return ReplyCursor(run.id, start, request.hold_until, run.has_written)


def _require_results(run: Run, handed_at: int, results: dict[str, Message]) -> dict[str, Message]:
    """Return the result of every call that was handed over at that position, or refuse the request."""
    call_ids = [call.id for call in run.calls.values() if call.handed_at == handed_at]
    for call_id in call_ids:
        if call_id not in results:
            raise bad_request(f"The tool call {call_id} needs a `tool` message with its result.", "messages")
    return {call_id: results[call_id] for call_id in call_ids}


def _after_decided_stubs(run: Run) -> int:
    """Return the earliest start for a repeated reply. A dialog for a decided call could stop nothing."""
    decided = (call for call in run.calls.values() if call.approval_id and call.status != "waiting")
    return max((call.handed_at + 1 for call in decided if call.handed_at is not None), default=0)
