"""An exported run, and playing it again with no store, model or tool."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from wispgate.core.messages import Message
from wispgate.policy import Decision, Policy
from wispgate.runs.context import taint
from wispgate.runs.state import events as ev
from wispgate.runs.state import views
from wispgate.runs.state.run import Run


class Export(Struct, frozen=True):
    wispgate_run: Literal[1]
    """The format's version."""
    run: dict[str, Any]
    """As `GET /v1/runs/{id}` showed it."""
    history: list[Message]
    journal: list[ev.Event]


class Difference(Struct, frozen=True):
    call_id: str
    tool: str
    arguments: Any
    was: str
    now: str
    rule: int | None
    reason: str


def play(export: Export) -> tuple[list[dict[str, Any]], list[str]]:
    """The events that followers saw, and the fields of the run that don't come out as they were exported."""
    run, events = _unstarted(export), []
    for number, event in enumerate(export.journal, 1):
        if told := views.advance(run, event):
            events.append({"event_id": number, **told})
    again = msgspec.json.decode(msgspec.json.encode(views.whole(run, export.history)))
    stable = (name for name in export.run if name != "duration_ms" or run.ended)
    return events, [name for name in stable if again.get(name) != export.run[name]]


def differences(export: Export, policy: Policy) -> Iterator[Difference]:
    """Each call is judged as the run really stood: what the model would have done instead is unknown."""
    run, counts = _unstarted(export), Counter[str]()
    rejected = {e.call_id for e in export.journal if isinstance(e, ev.CallEnded) and e.outcome == "rejected"}
    for event in export.journal:
        if isinstance(event, ev.CallRuled):
            call = run.calls[event.call_id]
            arguments = views.call(call)["arguments"]
            said = taint.user_words([*export.history, *run.messages()])
            facts = taint.facts_of(run, call, run.asked.caller, event.tier, event.labels, arguments, said)
            facts = msgspec.structs.replace(
                facts, undeclared_names=event.undeclared_names, unsent_arguments=event.unsent_arguments
            )
            decision = _within_caps(policy.decide(facts, as_if_enforced=True), event, counts)
            if call.id not in rejected:
                counts.update({cap.counter for cap in decision.caps})
            if decision.verdict != event.verdict:
                now = (decision.verdict, decision.rule, decision.reason)
                yield Difference(call.id, call.asked.name, arguments, event.verdict, *now)
        run.apply(event)


def _within_caps(decision: Decision, ruled: ev.CallRuled, counts: Counter[str]) -> Decision:
    for cap in decision.caps:
        # A day's count includes other runs, so of that only the record can tell.
        if counts[cap.counter] >= cap.most or (cap.per == "day" and ruled.over_daily_cap):
            return cap.refusal
    return decision


def policy_of(export: Export) -> str:
    return _unstarted(export).first.caller.grant.policy


def _unstarted(export: Export) -> Run:
    if not (export.journal and isinstance(first := export.journal[0], ev.Asked)):
        raise ValueError("its journal doesn't begin with a request")
    return Run(export.run["id"], first, first)
