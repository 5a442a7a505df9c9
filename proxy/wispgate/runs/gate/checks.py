"""What the gate asks of a call: key, tool, arguments and policy, as they are at this moment."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from wispgate import audit
from wispgate.access.callers import Callers
from wispgate.agents.hooks import HookError, Hooks
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.tool import NotConnectedError, ToolError
from wispgate.policy import Decision, Facts, Policy, leak_guard
from wispgate.runs.context import taint
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.gate.caps import Counts
from wispgate.runs.journal import messages
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.store import Reserve, Store, StoreDownError
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.definition import Tool
from wispgate.tools.foreign_schema import foreign_faults
from wispgate.wire import json

_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


@dataclass(slots=True)
class _HistoryWords:
    """What the user typed before a run began, loaded once for all of its parallel calls."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ids: tuple[str, ...] = ()
    words: list[str] = field(default_factory=list)


_HISTORY_WORDS: WeakKeyDictionary[Journal, _HistoryWords] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Ruling:
    """On a call that isn't refused."""

    facts: Facts
    decision: Decision
    counting: list[Reserve]
    """For the commit that lets it through."""


@dataclass(frozen=True, slots=True)
class Checks:
    """Each raises `RefusedError`, and `NotConnectedError` if the tool can't be known before a sign-in."""

    catalogue: Catalogue
    policies: Mapping[str, Policy]
    callers: Callers
    store: Store
    settings: Settings
    hooks: Hooks

    async def server_call(self, trail: Trail) -> tuple[Tool, Ruling]:
        name = trail.call.asked.name
        arguments, fault = self._arguments(trail)
        caller = await self._caller(trail)
        try:
            tool = await self.catalogue.find(caller, name)
        except NotConnectedError:
            raise
        except ToolError as error:
            raise RefusedError("errored", str(error)) from None
        pick = tool and self.catalogue.pick_of(tool, trail.call.picks)
        if not (tool and pick) or (trail.call.parent and not trail.call.parent.lets_use(name)):
            raise RefusedError("denied", f"There is no tool {name[:100]!r} for this credential.")
        trail.facts["tier"] = tool.tier
        if tool.unavailable:
            raise RefusedError("denied", tool.unavailable)
        _require_valid(trail, fault or await tool.faults(arguments))
        if trail.call.is_new and not trail.call.amended and self.hooks.has(caller.agent, "before_tool"):
            arguments = await self._amend(trail, tool)
        facts = taint.facts_of(trail.journal.run, trail.call, caller, tool.tier, tool.labels, arguments)
        if leak_guard.is_exposed(facts):
            undeclared = leak_guard.undeclared_names(arguments, tool.spec.parameters)
            facts = msgspec.structs.replace(
                facts, undeclared_names=undeclared, unsent_arguments=tool.unsent_arguments
            )
        ruling = await self._rule(trail, facts)
        if ruling.decision.verdict == "allow" and pick.confirms(self.catalogue.label_of(name)[1], tool.tier):
            ruling = replace(
                ruling, decision=Decision("confirm", "The request asked to approve this tool's calls.")
            )
        return tool, ruling

    async def client_call(self, trail: Trail, schema: Any) -> Ruling:
        name = trail.call.asked.name
        trail.facts["runs_on"] = "client"
        arguments, fault = self._arguments(trail)
        caller = await self._caller(trail)
        policy = self._policy(caller)
        misfit = None if fault else await foreign_faults("client", schema, arguments)
        if misfit and policy.only_watches_clients:
            reason = f"The arguments are not valid: {misfit}"
            trail.note_if_new(
                "policy_reported", would="deny", enforced="allow", policy=policy.name, reason=reason
            )
        else:
            _require_valid(trail, fault or misfit)
        labels = policy.labels_of_client_tool(name)
        facts = taint.facts_of(trail.journal.run, trail.call, caller, "client", labels, arguments)
        return await self._rule(trail, facts)

    def _arguments(self, trail: Trail) -> tuple[dict[str, Any], str | None]:
        written, fault = trail.call.arguments, None
        try:
            arguments = json.decode(written.encode(), _ARGUMENTS, max_depth=self.settings.limits.json_depth)
        except ValueError as error:
            arguments, fault = {}, f"they are not a JSON object: {error}"
        if not trail.call.consents:
            trail.note_if_new("function_requested", args=audit.preview(written) if fault else arguments)
        return arguments, fault

    async def _amend(self, trail: Trail, tool: Tool) -> dict[str, Any]:
        """Once, before the policy or any person sees the call."""
        depth, written = self.settings.limits.json_depth, trail.call.arguments.encode()

        def read(data: bytes) -> dict[str, Any]:
            return json.decode(data, _ARGUMENTS, max_depth=depth)

        try:
            left = await self.hooks.apply(
                "before_tool", read(written), trail.for_hooks(), lambda each: read(json.encode(each))
            )
        except HookError as error:
            raise RefusedError("denied", error.problem.message) from None
        trail.note_arguments((amended := json.encode(left)).decode())
        if (arguments := read(amended)) != read(written):
            trail.note("function_amended", args=arguments)
        if fault := await tool.faults(arguments):
            raise RefusedError("invalid", f"The arguments, as a hook changed them, are not valid: {fault}")
        return arguments

    async def _caller(self, trail: Trail) -> Caller:
        try:
            return await self.callers.renew(trail.journal.run.asked.caller)
        except StoreDownError:
            raise
        except GatewayError as error:
            raise RefusedError("denied", error.problem.message) from None

    def _policy(self, caller: Caller) -> Policy:
        if not (policy := self.policies.get(caller.grant.policy)):
            raise RefusedError("denied", f"The key's policy {caller.grant.policy!r} no longer exists.")
        return policy

    async def _rule(self, trail: Trail, facts: Facts) -> Ruling:
        caller = facts.caller
        policy = self._policy(caller)
        if policy.reads_messages(facts):
            facts = msgspec.structs.replace(facts, said=await self._said(trail))
        decision, counts = await self._within_caps(trail, caller, by_rule := policy.decide(facts))
        over_daily_cap = any(cap.per == "day" and cap.refusal == decision for cap in by_rule.caps)
        ruled = ev.CallRuled(
            trail.call.id,
            facts.tier,
            facts.tool_labels,
            decision.verdict,
            over_daily_cap,
            undeclared_names=facts.undeclared_names,
            unsent_arguments=facts.unsent_arguments,
        )
        trail.note_ruling(ruled)
        watched = counts
        if policy.is_on_trial:
            would, watched = await self._within_caps(trail, caller, policy.decide(facts, as_if_enforced=True))
            if would.verdict != decision.verdict:
                about = {"policy": policy.name, "rule": would.rule, "reason": would.reason}
                trail.note_if_new("policy_reported", would=would.verdict, enforced=decision.verdict, **about)
        trail.facts |= {"policy": policy.name, "rule": decision.rule}
        trail.facts["labels"] = sorted(facts.run_labels) or None
        if decision.verdict == "deny":
            raise RefusedError("denied", decision.reason)
        return Ruling(facts, decision, counts.reserving(beside=watched))

    async def _said(self, trail: Trail) -> list[str]:
        run = trail.journal.run
        cached = _HISTORY_WORDS.setdefault(trail.journal, _HistoryWords())
        async with cached.lock:
            if cached.ids != (ids := run.asked.history):
                cached.words = taint.user_words(await messages.load(self.store, ids, allow_gaps=True))
                cached.ids = ids
        return [*cached.words, *taint.user_words(run.messages())]

    async def _within_caps(self, trail: Trail, caller: Caller, decision: Decision) -> tuple[Decision, Counts]:
        # A call that wakes from a sleep or a crash was counted the first time.
        caps = () if trail.call.was_let_through else decision.caps
        counts = Counts.of(caps, trail.journal.run.id, caller.payer, self.settings)
        spent = await counts.spent(self.store)
        return spent.refusal if spent else decision, counts


def _require_valid(trail: Trail, fault: str | None) -> None:
    if fault:
        raise RefusedError("invalid", f"The arguments are not valid: {fault}")
    trail.note_if_new("validation_passed")
