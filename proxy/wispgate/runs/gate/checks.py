"""Authorizes a call: checks its credential, tool, arguments, policy and caps, as they are at this moment."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.auth.authenticator import Authenticator
from wispgate.agents.hooks import HookError, Hooks
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.tool import NotConnectedError, ToolError
from wispgate.core.units import DAY
from wispgate.policy import Cap, Decision, Facts, Policy, leak_guard
from wispgate.runs.context import taint
from wispgate.runs.gate.call_record import CallRecorder, RefusedError
from wispgate.runs.journal import messages
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.store import Reserve, Store, StoreDownError
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.definition import Tool
from wispgate.tools.json_schema.untrusted import validate_untrusted
from wispgate.wire import json

_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


class Authorization(msgspec.Struct, frozen=True):
    """The policy's decision on a call that it doesn't deny. The call may still need approval."""

    facts: Facts
    decision: Decision
    cap_reservations: list[Reserve]
    """For the commit that lets the call through."""


@dataclass(frozen=True, slots=True)
class Authorizer:
    """Judges calls, and raises `RefusedError` for one that fails. It commits nothing."""

    catalogue: Catalogue
    policies: Mapping[str, Policy]
    authenticator: Authenticator
    hooks: Hooks
    settings: Settings

    async def authorize_server_call(self, recorder: CallRecorder) -> tuple[Tool, Authorization]:
        """Judge a server tool's call. Raises `NotConnectedError` if the tool is unknown before a sign-in."""
        call = recorder.call
        name = call.tool_call.name
        arguments, fault = self._read_arguments(recorder)
        caller = await self._refresh_caller(recorder)
        try:
            tool = await self.catalogue.find(caller, name)
        except NotConnectedError:
            raise
        except ToolError as error:
            raise RefusedError("errored", str(error)) from None
        tool_filter = tool and self.catalogue.filter_for(tool, call.tool_filters)
        if not (tool and tool_filter) or (call.parent and not call.parent.allows_tool(name)):
            raise RefusedError("denied", f"There is no tool {name[:100]!r} for this credential.")
        recorder.add_fields(tier=tool.tier)
        if tool.unavailable:
            raise RefusedError("denied", tool.unavailable)
        _require_valid(recorder, fault or await tool.validate(arguments))
        if call.state == "new" and not call.amended_arguments and self.hooks.has(caller.agent, "before_tool"):
            arguments = await self._amend(recorder, tool)
        facts = taint.facts_for(recorder.run, call, caller, tool.tier, tool.labels, arguments)
        if leak_guard.is_exposed(facts):
            undeclared = leak_guard.undeclared_names(arguments, tool.spec.parameters)
            facts = replace(facts, undeclared_names=undeclared, unsent_arguments=tool.unsent_arguments)
        authorization = await self._apply_policy(recorder, facts)
        is_allowed = authorization.decision.verdict == "allow"
        if is_allowed and tool_filter.needs_confirmation(self.catalogue.split_name(name)[1], tool.tier):
            confirm = Decision("confirm", "The request asked to approve this tool's calls.")
            authorization = replace(authorization, decision=confirm)
        return tool, authorization

    async def governs_client_calls(self, caller: Caller) -> bool:
        return are_governed(self.policies, await self.authenticator.refresh(caller))

    async def authorize_client_call(self, recorder: CallRecorder, schema: Any) -> Authorization:
        """Judge a call of one of the client's own tools, whose declared schema is given."""
        arguments, fault = self._read_arguments(recorder)
        caller = await self._refresh_caller(recorder)
        policy = self._policy_for(caller)
        schema_fault = None if fault else await validate_untrusted("client", schema, arguments)
        if schema_fault and policy.only_reports_on_clients:
            reason = f"The arguments are not valid: {schema_fault}"
            recorder.note_if_new(
                "policy_reported", would="deny", enforced="allow", policy=policy.name, reason=reason
            )
        else:
            _require_valid(recorder, fault or schema_fault)
        labels = policy.labels_of_client_tool(recorder.call.tool_call.name)
        facts = taint.facts_for(recorder.run, recorder.call, caller, "client", labels, arguments)
        return await self._apply_policy(recorder, facts)

    def _decode(self, data: bytes) -> dict[str, Any]:
        return json.decode(data, _ARGUMENTS, max_depth=self.settings.limits.json_depth)

    def _read_arguments(self, recorder: CallRecorder) -> tuple[dict[str, Any], str | None]:
        """Return the call's arguments, and what is wrong with them if they can't be read."""
        text = recorder.call.arguments
        fault = None
        try:
            arguments = self._decode(text.encode())
        except ValueError as error:
            arguments = {}
            fault = f"they are not a JSON object: {error}"
        if not recorder.call.consent_count:
            recorder.note_if_new("function_requested", args=audit.preview(text) if fault else arguments)
        return arguments, fault

    async def _amend(self, recorder: CallRecorder, tool: Tool) -> dict[str, Any]:
        """Run the `before_tool` hooks. They run once, before the policy or any person sees the call."""
        original = recorder.call.arguments.encode()
        try:
            amended = await self.hooks.apply(
                "before_tool",
                self._decode(original),
                recorder.hook_context(),
                lambda value: self._decode(json.encode(value)),
            )
        except HookError as error:
            raise RefusedError("denied", error.problem.message) from None
        encoded = json.encode(amended)
        recorder.add_event(ev.CallAmended(recorder.call.id, encoded.decode()))
        arguments = self._decode(encoded)
        if arguments != self._decode(original):
            recorder.note("function_amended", args=arguments)
        if fault := await tool.validate(arguments):
            raise RefusedError("invalid", f"The arguments, as a hook changed them, are not valid: {fault}")
        return arguments

    async def _refresh_caller(self, recorder: CallRecorder) -> Caller:
        try:
            return await self.authenticator.refresh(recorder.run.request.caller)
        except StoreDownError:
            raise
        except GatewayError as error:
            raise RefusedError("denied", error.problem.message) from None

    def _policy_for(self, caller: Caller) -> Policy:
        if not (policy := self.policies.get(caller.grant.policy)):
            raise RefusedError("denied", f"The key's policy {caller.grant.policy!r} no longer exists.")
        return policy

    async def _apply_policy(self, recorder: CallRecorder, facts: Facts) -> Authorization:
        caller = facts.caller
        policy = self._policy_for(caller)
        if policy.reads_messages(facts):
            facts = replace(facts, said=await _user_words(recorder.journal))
        uncapped = policy.decide(facts)
        decision, counters = await self._apply_caps(recorder, caller, uncapped)
        if recorder.call.state == "new":
            evaluated = ev.PolicyEvaluated(
                recorder.call.id,
                facts.tier,
                facts.tool_labels,
                decision.verdict,
                over_daily_cap=any(cap.per == "day" and cap.refusal == decision for cap in uncapped.caps),
                undeclared_names=facts.undeclared_names,
                unsent_arguments=facts.unsent_arguments,
            )
            recorder.add_event(evaluated)
        watched = counters
        if policy.has_report_only_rules:
            as_if_enforced = policy.decide(facts, as_if_enforced=True)
            would, watched = await self._apply_caps(recorder, caller, as_if_enforced)
            if would.verdict != decision.verdict:
                verdicts = {"would": would.verdict, "enforced": decision.verdict}
                fields = {"policy": policy.name, "rule": would.rule, "reason": would.reason}
                recorder.note_if_new("policy_reported", **verdicts, **fields)
        recorder.add_fields(policy=policy.name, rule=decision.rule, labels=sorted(facts.run_labels) or None)
        if decision.verdict == "deny":
            raise RefusedError("denied", decision.reason)
        return Authorization(facts, decision, counters.reserve_changes(watched))

    async def _apply_caps(
        self, recorder: CallRecorder, caller: Caller, decision: Decision
    ) -> tuple[Decision, "CapCounters"]:
        # A call that wakes from a sleep or a crash was counted the first time.
        caps = () if recorder.call.was_authorized else decision.caps
        counters = CapCounters.for_call(caps, recorder.run.id, caller.payer, self.settings)
        spent = await counters.find_spent(recorder.store)
        return spent.refusal if spent else decision, counters


def are_governed(policies: Mapping[str, Policy], caller: Caller) -> bool:
    """Return whether the caller's policy judges the calls of a client's own tools.

    A policy that has gone may have had rules for them, so it counts as one that refuses them all.
    """
    policy = policies.get(caller.grant.policy)
    return policy is None or policy.governs_clients


def _require_valid(recorder: CallRecorder, fault: str | None) -> None:
    if fault:
        raise RefusedError("invalid", f"The arguments are not valid: {fault}")
    recorder.note_if_new("validation_passed")


@dataclass(frozen=True, slots=True)
class CapCounters:
    """The meters in the store that count one call towards its policy's caps."""

    caps: dict[str, Cap]
    """By meter."""
    expiries: dict[str, float]

    @classmethod
    def for_call(cls, caps: Iterable[Cap], run_id: str, payer: str, settings: Settings) -> "CapCounters":
        now = time.time()
        scopes = {"run": run_id, "day": f"{int(now // DAY)}/{payer}"}
        # The longest that a run can wait between two calls is an approval's life in each of its rounds.
        longest_wait = settings.runs.max_rounds * settings.approvals.expires
        expiries = {"run": now + longest_wait + settings.runs.retention, "day": now + DAY}
        # Two rules may count the same calls. The lower cap comes last, and stands.
        lowest_last = sorted(caps, key=lambda cap: -cap.limit)
        return cls({f"calls/{cap.counter}/{scopes[cap.per]}": cap for cap in lowest_last}, expiries)

    async def find_spent(self, store: Store) -> Cap | None:
        """Return a cap that is used up, so that nobody is asked about a call that can't run.

        This is only a forecast. The commit of `reserve_changes` decides.
        """
        readings = await store.readings(list(self.caps)) if self.caps else []
        pairs = zip(self.caps.values(), readings, strict=True)
        return next((cap for cap, reading in pairs if reading.reserved >= cap.limit), None)

    def reserve_changes(self, watched: "CapCounters") -> list[Reserve]:
        """Return the changes that add the call to each counter, and to the `watched` ones with no limit."""
        return [
            Reserve(meter, 1, cap.limit if meter in self.caps else None, self.expiries[cap.per])
            for meter, cap in (watched.caps | self.caps).items()
        ]


@dataclass(slots=True)
class _HistoryWords:
    """What the user typed before a run began, loaded once for all of its parallel calls."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    ids: tuple[str, ...] = ()
    words: list[str] = field(default_factory=list)

    async def load(self, store: Store, ids: tuple[str, ...]) -> list[str]:
        async with self.lock:
            if self.ids != ids:
                self.words = taint.user_texts(await messages.load(store, ids, allow_gaps=True))
                self.ids = ids
        return self.words


_HISTORY_WORDS: WeakKeyDictionary[Journal, _HistoryWords] = WeakKeyDictionary()


async def _user_words(journal: Journal) -> list[str]:
    cache = _HISTORY_WORDS.setdefault(journal, _HistoryWords())
    earlier = await cache.load(journal.store, journal.run.request.history)
    return [*earlier, *taint.user_texts(journal.run.messages())]
