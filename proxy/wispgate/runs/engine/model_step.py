"""Asks the model for one turn, the run's own or a subagent's, and journals it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from wispgate import audit
from wispgate.agents.hooks import context_of
from wispgate.agents.hooks_on_request import through_hooks
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Answerer, Delta, Message, Prompt, Turn
from wispgate.core.usage import Usage
from wispgate.providers.call import Models
from wispgate.providers.reading import Emit
from wispgate.providers.valve import Listener
from wispgate.runs.context import hosted_tools
from wispgate.runs.context.history import with_recalled
from wispgate.runs.context.reply_filter import AllowedAddresses, TurnFilter, as_written
from wispgate.runs.context.taint import labels_of
from wispgate.runs.engine.subscribers import Audience
from wispgate.runs.gate.gate import Gate
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.store import StoreDownError

_PATIENCE = 65
_BRIEFING = Message(
    "system",
    "You are a subagent. Do the task, and end with its result: only your last message is passed on.",
    origin="gateway",
)


class _Heard:
    """A turn's text, kept back."""

    def __init__(self, require_room: Callable[[int], None]) -> None:
        self._require_room, self._size = require_room, 0
        self.answerer: Answerer | None = None
        self.pieces: list[str] = []

    def begin(self, answerer: Answerer) -> Emit:
        self.answerer = answerer
        return self._keep

    async def _keep(self, deltas: list[Delta]) -> None:
        self.pieces += (each.text for each in deltas if each.text)
        self._size += sum(len(each.text) + len(each.reasoning) for each in deltas)
        self._require_room(self._size)


@dataclass(frozen=True, slots=True)
class Speaker:
    models: Models
    gate: Gate
    journal: Journal
    audience: Audience

    async def ask(self, history: list[Message]) -> None:
        run, heard = self.journal.run, _Heard(self._require_room)
        prompt, done = run.asked.prompt, len(run.rounds) - run.counted_from
        prompt = replace(
            prompt,
            messages=with_recalled(history, run.first.recalled) + run.messages(),
            # A model that must call a tool in every round never answers.
            tool_choice="auto" if prompt.forces_tool and done else None,
        )
        prompt = hosted_tools.with_those_in_history(prompt)
        # A client can repeat a request that was refused, but not a reply that is half made.
        can_wait = len(run.rounds) > run.replied_from or run.is_background or not run.attended
        is_checked = self.gate.hooks.has(run.asked.caller.agent, "after_response")
        markup = self._filter(history, is_structured=prompt.structured)
        listener = Listener(
            begin=heard.begin if is_checked else markup.before(self._begin),
            run_id=run.id,
            before_sending=self.journal.admit,
            patience=0 if self.journal.is_proposed else _PATIENCE * can_wait,
            prefers=run.answerer,
        )
        turn, correction = await self.audience.while_present(
            partial(self._turn, prompt, listener, done, None)
        )
        if heard.answerer:
            text = "".join(heard.pieces)
            checked = text and await self.gate.hooks.apply(
                "after_response", text, context_of(run.asked.caller, run.id)
            )
            checked, turn = markup.whole(checked, turn)
            self.journal.say(ev.Said(checked, by=heard.answerer))
        await self.journal.commit(ev.TurnEnded(await markup.finish(turn), correction))

    async def ask_subagent(self, call: Call, history: list[Message]) -> None:
        assert call.subagent
        run, heard = self.journal.run, _Heard(self._require_room)
        task = Message("user", call.subagent.task, origin="model")
        prompt = Prompt(
            model=run.asked.prompt.model,
            stream=True,
            fields={"stream": True},
            picks=call.picks,
            messages=[_BRIEFING, task, *(message for each in call.rounds for message in each.messages())],
        )
        listener = Listener(begin=heard.begin, run_id=run.id, call_id=call.id, patience=_PATIENCE)
        listener = replace(listener, before_sending=self.journal.admit)
        try:
            turn, correction = await self._turn(prompt, listener, len(call.rounds), call)
        except (LeaseLostError, StoreDownError):
            raise
        except GatewayError as error:
            return await self.journal.commit(ev.CallAnswered(call.id, {"error": error.problem.message}))
        text, turn = self._filter(history, is_structured=False).whole("".join(heard.pieces), turn)
        events: list[ev.Event] = [ev.SubTurnEnded(call.id, turn, text, correction)]
        if not (turn.calls or correction) and (turn.finish != "stop" or not text.strip()):
            fault = (
                "It gave no answer."
                if turn.finish == "stop"
                else f"Its answer was cut short ({turn.finish})."
            )
            events.append(ev.CallAnswered(call.id, {"error": fault}))
        return await self.journal.commit(*events)

    def _filter(self, history: list[Message], *, is_structured: bool) -> TurnFilter:
        run = self.journal.run
        allowed = AllowedAddresses(history + run.messages(), self.gate.settings.runs.image_hosts)
        return TurnFilter(run, allowed, self._require_room, is_structured=is_structured)

    async def _turn(
        self, prompt: Prompt, listener: Listener, done: int, inside: Call | None
    ) -> tuple[Turn, str | None]:
        """Also gives what to tell the model, if its provider refused the turn."""
        run, gate = self.journal.run, self.gate
        self._require_room()
        caller = await gate.callers.renew(run.asked.caller)
        prompt = replace(prompt, messages=as_written(prompt.messages or ()))
        agent = gate.agents.get(caller.agent or "")
        if agent:
            instructions = await agent.instructions(caller)
            if gained := labels_of(instructions) - run.labels:
                await self.journal.commit(ev.Tainted(gained))
            told = [*instructions, *(prompt.messages or ())]
            prompt = replace(prompt, model=agent.config.model, defaults=agent.config.params, messages=told)
        # By name, since an MCP server may list its tools in any order, and a new one loses the prompt cache.
        tools = await gate.catalogue.offered(caller, prompt.picks)
        offered = sorted((tool.spec for tool in tools), key=lambda spec: spec.name)
        prompt = replace(
            prompt, server_tools=tuple(each for each in offered if not inside or inside.lets_use(each.name))
        )
        most = (agent and agent.config.max_rounds) or gate.settings.runs.max_rounds
        if is_last := done + 1 >= most:
            prompt = replace(prompt, tool_choice="none")
            await self._audit("max_tool_rounds_reached", rounds=most, parent_call_id=listener.call_id)
        prompt = await through_hooks(gate.hooks, prompt, context_of(caller, run.id, call_id=listener.call_id))
        try:
            return self._within_limits(await self.models.call(caller, prompt, listener), is_last), None
        except GatewayError as error:
            if error.problem.code != "tool_use_failed" or is_last:
                raise
            # Groq checks calls itself. Its refusal is the model's mistake, not an outage.
            await self._audit(
                "validation_failed", error=error.problem.message, parent_call_id=listener.call_id
            )
            return Turn((), "stop", Usage()), f"Your tool call was not valid: {error.problem.message}"

    def _within_limits(self, turn: Turn, is_last: bool) -> Turn:
        most = self.gate.settings.limits.calls_per_round
        if turn.finish != "tool_calls":
            return replace(turn, calls=())  # Cut short, so no call in it is to be trusted.
        if is_last:
            message = "The model still called tools in the run's last round (runs.max_rounds)."
            raise GatewayError(502, "max_tool_rounds_reached", message)
        if not 0 < len(turn.calls) <= most:
            message = f"The model made {len(turn.calls)} calls in one round; 1 to {most} are allowed"
            raise GatewayError(502, "too_many_tool_calls", f"{message} (limits.calls_per_round).")
        return turn

    def _begin(self, answerer: Answerer) -> Emit:
        self.journal.say(ev.Said(by=answerer))
        return self._say

    async def _say(self, deltas: list[Delta]) -> None:
        for said in _joined(deltas):
            self.journal.say(said)
        self._require_room()
        await self.audience.keep_pace(len(self.journal.run.events))

    def _require_room(self, held: int = 0) -> None:
        if self.journal.size + held > (most := self.gate.settings.limits.run_bytes):
            raise GatewayError(413, "run_too_large", f"The run grew past {most} bytes (limits.run_bytes).")

    async def _audit(self, kind: audit.RecordType, **fields: object) -> None:
        run = self.journal.run
        await self.journal.commit(also=[audit.record(kind, run.asked.caller, run_id=run.id, **fields)])


def _joined(deltas: list[Delta]) -> Iterator[ev.Said]:
    """As few events as keep their order."""
    for _, alike in groupby(deltas, lambda each: id(each) if each.block else bool(each.text)):
        group = list(alike)
        text, reasoning = "".join(each.text for each in group), "".join(each.reasoning for each in group)
        if text or reasoning or group[0].block:
            yield ev.Said(text, reasoning, group[0].block)
