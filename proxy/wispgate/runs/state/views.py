"""A run and its events as the API shows them. These shapes are public, where the journal's are not."""

import time
from typing import Any

import msgspec

from wispgate.core.messages import Message
from wispgate.core.units import iso_time
from wispgate.runs.context.markup import filter_text
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import WITHHELD, Call
from wispgate.runs.state.run import Run
from wispgate.wire import json
from wispgate.wire.chat.conversation import REASONING_FIELDS, encode_call, encode_message
from wispgate.wire.chat.reasoning import is_thinking
from wispgate.wire.chat.usage import encode_usage

_ANY = msgspec.json.Decoder()
_DEEPEST_SHOWN = 256


def whole(run: Run, history: list[Message], *, hide_reasoning: bool = False) -> dict[str, Any]:
    """`messages` is the conversation as the model saw it, hidden rounds included."""
    return {
        "id": run.id,
        "created_at": iso_time(run.first.at),
        "key_id": run.first.caller.key_id,
        "user": run.first.caller.user_id,
        "model": run.asked.prompt.model or None,
        **outcome(run),
        "waits": [wait(run, each) for each in run.waits] if run.status == "waiting" else [],
        "messages": [_message(each, hide_reasoning) for each in history + run.messages()],
        "tool_calls": list(map(call, run.calls.values())),
        "model_calls": sum(isinstance(each, ev.TurnEnded | ev.SubTurnEnded) for each in run.events),
        "duration_ms": round(((run.ended.at if run.ended else time.time()) - run.first.at) * 1000),
    }


def _message(message: Message, hide_reasoning: bool) -> dict[str, Any]:
    fields = encode_message(message)
    if message.is_withheld:
        fields["content"] = WITHHELD
    elif hide_reasoning:
        # The client of another key may have sent its reasoning back.
        for name in (*REASONING_FIELDS, "thinking_blocks"):
            fields.pop(name, None)
        if isinstance(message.content, list):
            fields["content"] = [part for part in message.content if not is_thinking(part)]
    return fields


def outcome(run: Run) -> dict[str, Any]:
    problem = run.ended and run.ended.problem
    return {
        "status": run.status,
        "output_text": "\n\n".join(each.text for each in run.rounds if each.text),
        "usage": encode_usage(run.usage),
        "error": problem and {"code": problem.code, "message": problem.message, "status": problem.status},
    }


def call(call: Call) -> dict[str, Any]:
    try:
        arguments = json.decode(call.arguments.encode(), _ANY, max_depth=_DEEPEST_SHOWN)
    except ValueError:
        arguments = call.arguments
    return {
        "id": call.id,
        "name": call.asked.name,
        "arguments": arguments,
        "runs_on": "client" if call.for_client else "server",
        "status": call.status,
        "approval_id": call.approval_id,
        "result": call.shown_result,
    } | ({"parent_id": call.parent.id} if call.parent else {})


def wait(run: Run, wait: ev.Wait) -> dict[str, Any]:
    details = {
        "approval_id": wait.approval_id,
        "signal": None if wait.link else wait.signal,
        "question": wait.question,
        "server": wait.server,
        "schema": wait.schema and _ANY.decode(wait.schema),
        "link": wait.link,
    }
    return {
        "kind": wait.kind,
        "call_id": wait.call_id,
        "tool": run.calls[wait.call_id].asked.name,
        "until": iso_time(wait.until),
        **{name: value for name, value in details.items() if value},
    }


def advance(run: Run, event: ev.Event, *, hide_reasoning: bool = False) -> dict[str, Any] | None:
    """Applies an event, and gives what to tell a follower of it, if anything."""
    restarts = run.is_in_mid_round
    run.apply(event)
    match event:
        case ev.Asked() | ev.Resumed():
            return {"type": "running", "restarts_round": restarts}
        case ev.Said():
            reasoning = "" if hide_reasoning else event.reasoning
            if event.text or reasoning:
                return {"type": "delta", "text": event.text, "reasoning": reasoning}
        case ev.TurnEnded(turn):
            calls = list(map(call, run.rounds[-1].calls))
            return {
                "type": "round",
                "finish_reason": turn.finish,
                "usage": encode_usage(turn.usage),
                "tool_calls": calls,
            }
        case ev.ApprovalRequested() | ev.CallStarted() | ev.CallEnded():
            return {"type": "tool_call", **call(run.calls[event.call_id])}
        case ev.CallProgressed():
            told = {"type": "progress", **msgspec.structs.asdict(event)}
            if event.message and "untrusted" in run.labels:
                told["message"] = filter_text(event.message)
            return told
        case ev.Parked():
            waits, handed = [wait(run, each) for each in event.waits], list(map(encode_call, event.handed))
            return {"type": "waiting", "waits": waits, "tool_calls": handed}
        case ev.Ended():
            return {"type": "ended", **outcome(run)}
    return None
