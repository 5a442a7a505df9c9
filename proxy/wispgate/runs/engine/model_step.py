"""One model call of a run: builds the prompt, calls the model, and journals the turn."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from wispgate import audit
from wispgate.access.auth.authenticator import Authenticator
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks, apply_before_request, hook_context_for
from wispgate.config import Settings
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Delta, Message, Prompt, ServedBy, Turn
from wispgate.core.usage import Usage
from wispgate.providers.model_client import ModelClient
from wispgate.providers.output import CallOptions, Emit
from wispgate.runs.context.history import add_hosted_tools, insert_recalled
from wispgate.runs.context.reply_filter import AllowedAddresses, TurnFilter, restore_unfiltered
from wispgate.runs.context.taint import labels_in
from wispgate.runs.engine.subscribers import Subscribers
from wispgate.runs.gate.gate import Gate
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.store import StoreDownError
from wispgate.tools.catalogue import Catalogue

_RATE_LIMIT_WAIT_SECONDS = 65
_SUBAGENT_INSTRUCTIONS = Message(
    "system",
    "You are a subagent. Do the task, and end with its result: only your last message is passed on.",
    origin="gateway",
)


@dataclass(frozen=True, slots=True)
class RunDeps:
    """Everything that runs use from one version of the config. A reload replaces all of it at once."""

    settings: Settings
    models: ModelClient
    gate: Gate
    catalogue: Catalogue
    authenticator: Authenticator
    hooks: Hooks
    agents: Mapping[str, Agent]


@dataclass(frozen=True, slots=True)
class ModelStep:
    """Gets one turn from the model, for the run itself or for a subagent."""

    deps: RunDeps
    journal: Journal
    subscribers: Subscribers

    async def run_turn(self, history: list[Message]) -> None:
        """Get the run's next turn. It is streamed to the journal, unless a hook must see its text first."""
        run = self.journal.run
        rounds_done = len(run.rounds) - run.counted_from
        prompt = replace(
            run.request.prompt,
            messages=insert_recalled(history, run.initial_request.recalled) + run.messages(),
            # A model that must call a tool in every round never answers.
            tool_choice="auto" if run.request.prompt.forces_tool and rounds_done else None,
        )
        prompt = add_hosted_tools(prompt)
        # A client can repeat a request that was refused, but not a reply that is half made.
        can_wait = len(run.rounds) > run.replied_from or run.is_background or not run.client_connected
        has_hook = self.deps.hooks.has(run.request.caller.agent, "after_response")
        turn_filter = self._turn_filter(history, is_structured=prompt.structured)
        buffer = _BufferedOutput(self._require_room)
        options = CallOptions(
            on_start=buffer.begin if has_hook else turn_filter.wrap(self._begin_streaming),
            run_id=run.id,
            before_sending=self.journal.admit_model_call,
            limit_timeout=_RATE_LIMIT_WAIT_SECONDS if can_wait and not self.journal.is_proposed else 0,
            preferred=run.served_by,
        )
        call_model = partial(self._call_model, prompt, options, rounds_done, None)
        turn, correction = await self.subscribers.cancel_on_disconnect(call_model)
        if buffer.served_by:
            if text := buffer.text:
                context = hook_context_for(run.request.caller, run.id)
                text = await self.deps.hooks.apply("after_response", text, context)
            text, turn = turn_filter.filter_buffered(text, turn)
            self.journal.append_delta(ev.OutputDelta(text, by=buffer.served_by))
        await self.journal.commit(ev.TurnEnded(await turn_filter.finish(turn), correction))

    async def run_subagent_turn(self, call: Call, history: list[Message]) -> None:
        """Get the next turn of a call's subagent. A failure answers that call, and the run goes on."""
        assert call.subagent
        run = self.journal.run
        task = Message("user", call.subagent.task, origin="model")
        earlier = (message for round in call.rounds for message in round.messages())
        prompt = Prompt(
            model=run.request.prompt.model,
            stream=True,
            fields={"stream": True},
            tool_filters=call.tool_filters,
            messages=[_SUBAGENT_INSTRUCTIONS, task, *earlier],
        )
        buffer = _BufferedOutput(self._require_room)
        options = CallOptions(
            on_start=buffer.begin,
            run_id=run.id,
            call_id=call.id,
            before_sending=self.journal.admit_model_call,
            limit_timeout=_RATE_LIMIT_WAIT_SECONDS,
        )
        try:
            turn, correction = await self._call_model(prompt, options, len(call.rounds), call)
        except (LeaseLostError, StoreDownError):
            raise
        except GatewayError as error:
            await self.journal.commit(ev.CallAnswered(call.id, {"error": error.problem.message}))
            return
        text, turn = self._turn_filter(history, is_structured=False).filter_buffered(buffer.text, turn)
        events: list[ev.Event] = [ev.SubagentTurnEnded(call.id, turn, text, correction)]
        is_answer = not (turn.calls or correction)
        if is_answer and turn.finish != "stop":
            events.append(ev.CallAnswered(call.id, {"error": f"Its answer was cut short ({turn.finish})."}))
        elif is_answer and not text.strip():
            events.append(ev.CallAnswered(call.id, {"error": "It gave no answer."}))
        await self.journal.commit(*events)

    async def _call_model(
        self, prompt: Prompt, options: CallOptions, rounds_done: int, parent: Call | None
    ) -> tuple[Turn, str | None]:
        """Add the agent's instructions and the server's tools to a prompt, and call the model.

        Returns the turn, and what to tell the model if its provider refused that turn.
        """
        run = self.journal.run
        self._require_room()
        caller = await self.deps.authenticator.refresh(run.request.caller)
        messages = restore_unfiltered(prompt.messages or ())
        agent = self.deps.agents.get(caller.agent or "")
        if agent:
            instructions = await agent.instructions(caller)
            if gained := labels_in(instructions) - run.labels:
                await self.journal.commit(ev.Tainted(gained))
            messages = [*instructions, *messages]
            prompt = replace(prompt, model=agent.config.model, defaults=agent.config.params)
        tools = await self.deps.catalogue.offered(caller, prompt.tool_filters)
        specs = (tool.spec for tool in tools if not parent or parent.allows_tool(tool.spec.name))
        # Sorted, since an MCP server may list its tools in any order, and a new order loses the prompt cache.
        prompt = replace(prompt, messages=messages, server_tools=tuple(sorted(specs, key=attrgetter("name"))))
        max_rounds = (agent and agent.config.max_rounds) or self.deps.settings.runs.max_rounds
        is_last = rounds_done + 1 >= max_rounds
        if is_last:
            prompt = replace(prompt, tool_choice="none")
            await self._audit("max_tool_rounds_reached", rounds=max_rounds, parent_call_id=options.call_id)
        context = hook_context_for(caller, run.id, call_id=options.call_id)
        prompt = await apply_before_request(self.deps.hooks, prompt, context)
        try:
            return self._check_calls(await self.deps.models.call(caller, prompt, options), is_last), None
        except GatewayError as error:
            if error.problem.code != "tool_use_failed" or is_last:
                raise
            # Groq checks calls itself. Its refusal is the model's mistake, not an outage.
            fault = error.problem.message
            await self._audit("validation_failed", error=fault, parent_call_id=options.call_id)
            return Turn((), "stop", Usage()), f"Your tool call was not valid: {fault}"

    def _check_calls(self, turn: Turn, is_last: bool) -> Turn:
        """Hold a turn's calls to the limits, and return the turn with those that can be trusted."""
        limit = self.deps.settings.limits.calls_per_round
        if turn.finish != "tool_calls":
            return replace(turn, calls=())  # It was cut short, so any call in it may be incomplete.
        if is_last:
            message = "The model still called tools in the run's last round (runs.max_rounds)."
            raise GatewayError(502, "max_tool_rounds_reached", message)
        if not 0 < len(turn.calls) <= limit:
            message = f"The model made {len(turn.calls)} calls in one round; 1 to {limit} are allowed"
            raise GatewayError(502, "too_many_tool_calls", f"{message} (limits.calls_per_round).")
        return turn

    def _turn_filter(self, history: list[Message], *, is_structured: bool) -> TurnFilter:
        run = self.journal.run
        allowed = AllowedAddresses(history + run.messages(), self.deps.settings.runs.image_hosts)
        return TurnFilter(run, allowed, self._require_room, is_structured=is_structured)

    def _begin_streaming(self, served_by: ServedBy) -> Emit:
        self.journal.append_delta(ev.OutputDelta(by=served_by))
        return self._stream

    async def _stream(self, deltas: list[Delta]) -> None:
        for event in _coalesce(deltas):
            self.journal.append_delta(event)
        self._require_room()
        await self.subscribers.apply_backpressure(len(self.journal.run.events))

    def _require_room(self, buffered: int = 0) -> None:
        limit = self.deps.settings.limits.run_bytes
        if self.journal.size + buffered > limit:
            raise GatewayError(413, "run_too_large", f"The run grew past {limit} bytes (limits.run_bytes).")

    async def _audit(self, kind: audit.RecordType, **fields: object) -> None:
        run = self.journal.run
        await self.journal.commit(also=[audit.record(kind, run.request.caller, run_id=run.id, **fields)])


class _BufferedOutput:
    """Collects a turn's text without streaming it, for a hook or from a subagent."""

    def __init__(self, require_room: Callable[[int], None]) -> None:
        self.served_by: ServedBy | None = None
        self._require_room = require_room
        self._pieces: list[str] = []
        self._size = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def begin(self, served_by: ServedBy) -> Emit:
        self.served_by = served_by
        return self._add

    async def _add(self, deltas: list[Delta]) -> None:
        self._pieces += (delta.text for delta in deltas if delta.text)
        self._size += sum(len(delta.text) + len(delta.reasoning) for delta in deltas)
        self._require_room(self._size)


def _coalesce(deltas: list[Delta]) -> Iterator[ev.OutputDelta]:
    """Join deltas into as few events as keep their order."""
    for _, alike in groupby(deltas, lambda delta: id(delta) if delta.block else bool(delta.text)):
        group = list(alike)
        text = "".join(delta.text for delta in group)
        reasoning = "".join(delta.reasoning for delta in group)
        if text or reasoning or group[0].block:
            yield ev.OutputDelta(text, reasoning, group[0].block)
