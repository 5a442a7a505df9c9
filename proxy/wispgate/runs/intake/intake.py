"""Decides what a request is: a new run, the answer to a run's calls or question, or a repeat."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from wispgate import telemetry
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.ids import new_id
from wispgate.core.messages import Message
from wispgate.oauth import codes
from wispgate.providers.call import Models
from wispgate.providers.valve import Listener
from wispgate.runs.approvals import notices
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.context import history
from wispgate.runs.context.taint import Flow, labels_of, last_words
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.gate import signals, stubs
from wispgate.runs.intake.idempotency import Precedent, Request, precedent_of
from wispgate.runs.journal import messages, storage
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, run_of
from wispgate.store import Change

# The request that decides takes the run up itself; the timer is only for if it dies first.
WAKE_IN = 2
_SLOW_START_SECONDS = 5


class Place(Struct, frozen=True):
    """Where in a run a request's reply begins."""

    run_id: str
    after: int = 0
    wrote: bool = False


@dataclass(frozen=True, slots=True)
class Intake:
    runner: Runner
    approvals: Approvals
    flow: Flow
    agents: Mapping[str, Agent]
    models: Models
    hooks: Hooks

    async def admit(self, request: Request) -> Place:
        most = self.runner.settings.limits.request_items
        if request.before and len(request.before) + len(request.messages) > most:
            message = f"With its earlier responses, the request has more than {most} messages"
            raise GatewayError(413, "request_too_large", f"{message} (limits.request_items).")
        results, after = _answers(request.messages)
        # An attempt gives None if another request won a race, and the next then finds that one's work.
        while True:
            precedent = await precedent_of(self.runner.store, request)
            if run := precedent.run:
                start = max(precedent.after, _after_answered_stubs(run))
                return await self._repeat(request, run, start)
            if results:
                place = await self._continue(request, precedent, results, after)
            elif journal := await self._run_that_asked(request):
                place = await self._answer(request, precedent, journal)
            else:
                place = await self._begin(request, precedent)
            if place:
                return place

    async def _begin(self, request: Request, precedent: Precedent) -> Place | None:
        await self.require_room(request.caller)
        run_id, retry_key = new_id("run"), precedent.retry_key
        asked, writes, restored = await self._asked(request, retry_key=retry_key)
        journal = Journal(self.runner.store, self.runner.settings, Run(run_id, asked, asked))
        writes += precedent.setting(run_id, 0)
        is_ours = await self._propose(request, journal, asked, writes, restored)
        return Place(run_id) if is_ours else None

    async def _run_that_asked(self, request: Request) -> Journal | None:
        """The run whose question or link the user's last message answers, if it still waits for that."""
        said = _said_in_answer(request)
        match request.messages[: -len(said)]:
            case [*_, Message(role="assistant") as asking] if said[-1].text:
                run_id = notices.run_in(asking.text)
            case _:
                return None
        journal = run_id and await self.runner.open(run_id)
        if not journal or journal.run.owner != request.caller.owner or journal.run.ended:
            return None
        if request.brings_code:
            return journal if any(call.consent for call in journal.run.open_calls) else None
        # By its words, or an earlier question's answer, sent again, would answer this one.
        waiting = filter(None, (call.awaited for call in journal.run.open_calls))
        is_asked = any(notices.asks(asking.text, wait) for wait in waiting)
        is_open = is_asked and not await self.runner.store.get(signals.key(journal.run.id, signals.ANSWER))
        return journal if is_open else None

    async def _answer(self, request: Request, precedent: Precedent, journal: Journal) -> Place | None:
        if journal.is_leased:
            return await _in_a_moment()
        run, start, answer = journal.run, len(journal.run.events), request.messages[-1]
        more = filter(codes.says_more, _said_in_answer(request)) if request.brings_code else ()
        asked, writes, restored = await self._asked(
            request, run, results={}, retry_key=precedent.retry_key, after=tuple(more)
        )
        await self._require_affordable(request, run, [*restored, *(asked.after or [answer])])
        if not request.brings_code:
            store, settings = self.runner.store, self.runner.settings
            writes += await signals.sending(store, settings, run, signals.ANSWER, answer.text, request.caller)
        writes += precedent.setting(run.id, start)
        is_ours = await self.runner.claim(journal, asked, writes, restored)
        return Place(run.id, start, run.wrote) if is_ours else None

    async def _continue(
        self, request: Request, precedent: Precedent, results: dict[str, Message], after: list[Message]
    ) -> Place | None:
        call_id = next(iter(results))
        journal = await self.runner.open(run_of(call_id) or "")
        if after and not journal:
            return await self._begin(request, precedent)  # The run has expired, and the conversation goes on.
        call = journal and journal.run.owner == request.caller.owner and journal.run.calls.get(call_id)
        if not journal or not call or call.handed_at is None:
            raise not_found("call", call_id)
        run, start = journal.run, call.handed_at + 1

        since = run.events[start:]
        first_answer = next((event for event in since if isinstance(event, ev.Asked)), None)
        handed_more = any(isinstance(event, ev.Parked) and event.handed for event in since)
        if journal.is_leased and not first_answer and call.status == "waiting":
            return await _in_a_moment()
        if first_answer or handed_more or run.is_over or journal.is_leased:
            if after and tuple(after) != (first_answer.after if first_answer else ()):
                return await self._begin(request, precedent)  # The user has said something new.
            # Until the model has taken an answer in, the client may correct it or choose another model.
            if run.status != "failed" or handed_more or any(isinstance(e, ev.TurnEnded) for e in since):
                return await self._repeat(request, run, start)
            after = []

        if call.for_client:
            handed = [each.id for each in run.calls.values() if each.handed_at == call.handed_at]
            for missing in (each for each in handed if each not in results):
                raise bad_request(
                    f"The tool call {missing} needs a `tool` message with its result.", "messages"
                )
            answers = {each: results[each] for each in handed}
        else:
            answers = {}
        asked, writes, restored = await self._asked(request, run, results=answers, after=tuple(after))
        writes += precedent.setting(run.id, start) if precedent.is_named else []
        if call.for_client:
            is_ours = await self._propose(request, journal, asked, writes, restored)
        else:
            await self._require_affordable(request, run, [*restored, *after])
            await journal.require_room(asked, writes)  # Now, since the decision can't be taken back.
            approve = stubs.approves(results[call_id])
            reason = None if approve else results[call_id].text[:500]
            await self.approvals.decide(
                request.caller, call.approval_id or "", approve=approve, reason=reason, wake_in=WAKE_IN
            )
            is_ours = await self.runner.claim(journal, asked, writes, restored)
        return Place(run.id, start, run.wrote) if is_ours else None

    async def _propose(
        self,
        request: Request,
        journal: Journal,
        asked: ev.Asked,
        writes: list[Change],
        restored: list[Message],
    ) -> bool:
        """Start the run, and wait until the request is stored or refused. False if a twin came first.

        A slow MCP server or hook can hold up the first model call for a minute. A stream needs its
        heartbeats before that, and a background request its answer, so a trial call admits those instead.
        """
        proposing = asyncio.ensure_future(self.runner.propose(journal, asked, writes, restored))
        try:
            if request.prompt.stream or request.background:
                seconds = min(_SLOW_START_SECONDS, self.runner.settings.limits.stream_headers)
                await asyncio.wait([proposing], timeout=seconds)
                if not proposing.done():
                    with suppress(GatewayError):  # The run's own call decides, and gives the refusal.
                        conversation = [*restored, *asked.results.values(), *asked.after]
                        await self._require_affordable(request, journal.run, conversation)
                        await journal.store_early()
            return await proposing
        finally:
            proposing.cancel()

    async def _repeat(self, request: Request, run: Run, start: int) -> Place:
        if not any(isinstance(event, ev.Parked) and event.handed for event in run.events[start:]):
            await self.runner.revive(run.id, request.hold_until, request.caller)
        return Place(run.id, start, run.wrote)

    async def _asked(
        self, request: Request, run: Run | None = None, **more: Any
    ) -> tuple[ev.Asked, list[Change], list[Message]]:
        store, caller = self.runner.store, request.caller
        unmatched = self.flow.of_unmatched(caller, request.prompt.client_tools, request.messages)
        restored, transcript = await history.restore(
            store, caller, request.messages, unmatched, before=request.before, stop_at=run.id if run else None
        )
        agent = self.agents.get(caller.agent or "")
        memory = agent.memory if agent and not request.prompt.without_memory else None
        version = await memory.version(caller) if memory else ""
        if memory:
            restored = memory.still_recalled(restored, version)
        else:
            restored = [each for each in restored if not each.memory]
        answered = [run.calls[each].asked.name for each in more["results"]] if run else []
        brought = [
            *restored,
            *more.get("results", {}).values(),
            *history.labelled(more.get("after", ()), unmatched),
        ]
        more["labels"] = labels_of(brought) | self.flow.of_client_tools(caller, answered)
        ids, writes = await messages.keep(store, self.runner.settings, caller, restored)
        if agent:
            told = await agent.instructions(caller)
            said = last_words(request.messages)
            if memory and not run and (recalled := await memory.recall(caller, said, restored)):
                more["recalled"] = replace(recalled, memory=version)
                told = [*told, recalled]
            more["labels"] |= labels_of(told)
        if request.prompt.hosted_tools:
            more["labels"] |= {"untrusted"}  # The gate never sees what they bring in.
        more["trace"] = telemetry.current_trace()
        more["background"] = request.background
        asked = ev.Asked(
            time.time(), caller, request.prompt, ids, request.hold_until, request.stubs, transcript, **more
        )
        return asked, writes, restored

    async def require_room(self, caller: Caller) -> None:
        await storage.require_room(self.runner.store, self.runner.settings.limits, caller)

    async def _require_affordable(self, request: Request, run: Run, conversation: list[Message]) -> None:
        """Refuse an answer whose conversation the caller's budget or rate limits would refuse now.

        Tools run before an answer's next model call, so that call can't be what admits it, as for other
        requests. This makes the call as far as its reservation instead, without the run's own rounds.
        """
        caller = request.caller
        if all(each.budget is each.tokens is each.parallel is None for each in caller.accounts):
            return
        if self.hooks.has(caller.agent, "before_request"):
            conversation = conversation[-1:]  # A hook may shorten the history.
        prompt = replace(request.prompt, messages=conversation)
        if agent := self.agents.get(caller.agent or ""):
            prompt = replace(prompt, model=agent.config.model, defaults=agent.config.params)
        try:
            await self.models.call(caller, prompt, Listener(begin=_stop, before_sending=_stop, run_id=run.id))
        except _AdmittedError:
            pass
        except GatewayError as error:
            if error.problem.status != 400:  # That may be only for what this prompt lacks.
                raise


class _AdmittedError(Exception):
    """Ends a trial model call before anything is sent."""


def _stop(*_: object) -> NoReturn:
    raise _AdmittedError


async def _in_a_moment() -> Place | None:
    """Something else has woken the run, which will soon wait for this request again."""
    await asyncio.sleep(0.05)
    return None


def _said_in_answer(request: Request) -> list[Message]:
    """The user's last message. With a code, also those just before it: a mistyped one gets no reply."""
    latest = reversed(request.messages if request.brings_code else request.messages[-1:])
    return [*takewhile(lambda message: message.role == "user", latest)][::-1]


def _after_answered_stubs(run: Run) -> int:
    """Where a replay begins. A dialog for a call that has been decided could stop nothing."""
    decided = (call for call in run.calls.values() if call.approval_id and call.status != "waiting")
    return max((call.handed_at + 1 for call in decided if call.handed_at is not None), default=0)


def _answers(visible: list[Message]) -> tuple[dict[str, Message], list[Message]]:
    """The results for our calls since the model last spoke, the latest run's only, and what follows them."""
    results: dict[str, Message] = {}
    after: list[Message] = []
    for message in reversed(visible):
        if message.role == "assistant":
            break
        if message.role == "tool" and message.call_id and run_of(message.call_id):
            results.setdefault(message.call_id, message)
        elif message.role == "function" or (message.role != "tool" and not results):
            after.insert(0, message)
    return results, after
