"""Exports a run, and replays an export with no store, model or tool."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from wispgate.core.messages import Message
from wispgate.policy import Decision, Policy
from wispgate.runs import views
from wispgate.runs.context import taint
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.runs.stream import RunEventStream


class Export(Struct, frozen=True):
    """The file that `wispgate runs export` writes."""

    wispgate_run: Literal[1]
    """The format's version."""
    run: dict[str, Any]
    """As `GET /v1/runs/{id}` showed it."""
    history: list[Message]
    journal: list[ev.Event]


class Difference(Struct, frozen=True):
    """A call that another policy would decide differently."""

    call_id: str
    tool: str
    arguments: Any
    was: str
    now: str
    rule: int | None
    reason: str


def export_to_json(run: Run, history: list[Message]) -> dict[str, Any]:
    return dict(msgspec.to_builtins(Export(1, views.run_to_json(run, history), history, run.events)))


def play(export: Export) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the events that clients saw, and the run's fields that don't come out as they were exported."""
    stream = RunEventStream(_unstarted(export).id)
    events = []
    for event in stream.feed(export.journal):
        if data := views.event_to_json(event):
            events.append({"event_id": event.number, **data})
    run = stream.run
    replayed = msgspec.json.decode(msgspec.json.encode(views.run_to_json(run, export.history)))
    stable = (name for name in export.run if name != "duration_ms" or run.ended)
    return events, [name for name in stable if replayed.get(name) != export.run[name]]


def find_differences(export: Export, policy: Policy) -> Iterator[Difference]:
    """Judge each call under another policy, as the run really stood: what else it would do is unknown."""
    run = _unstarted(export)
    counts = Counter[str]()
    ends = (event for event in export.journal if isinstance(event, ev.CallEnded))
    rejected = {end.call_id for end in ends if end.outcome == "rejected"}
    for event in export.journal:
        if isinstance(event, ev.PolicyEvaluated):
            call = run.calls[event.call_id]
            arguments = views.parse_arguments(call.arguments)
            typed = taint.user_texts([*export.history, *run.messages()])
            facts = taint.facts_for(run, call, run.request.caller, event.tier, event.labels, arguments, typed)
            facts = msgspec.structs.replace(
                facts, undeclared_names=event.undeclared_names, unsent_arguments=event.unsent_arguments
            )
            decision = _apply_caps(policy.decide(facts, as_if_enforced=True), event, counts)
            if call.id not in rejected:
                counts.update({cap.counter for cap in decision.caps})
            if decision.verdict != event.verdict:
                now = (decision.verdict, decision.rule, decision.reason)
                yield Difference(call.id, call.tool_call.name, arguments, event.verdict, *now)
        run.apply(event)


def _apply_caps(decision: Decision, recorded: ev.PolicyEvaluated, counts: Counter[str]) -> Decision:
    for cap in decision.caps:
        # A day's count includes other runs, so of that only the record can tell.
        if counts[cap.counter] >= cap.limit or (cap.per == "day" and recorded.over_daily_cap):
            return cap.refusal
    return decision


def policy_name_for(export: Export) -> str:
    """Return the name of the policy that the run's credential had."""
    return _unstarted(export).initial_request.caller.grant.policy


def _unstarted(export: Export) -> Run:
    """Return the run before any event, or raise `ValueError` if the journal is not a run's."""
    if not (export.journal and isinstance(first := export.journal[0], ev.RequestReceived)):
        raise ValueError("its journal doesn't begin with a request")
    return Run(export.run["id"], first, first)
