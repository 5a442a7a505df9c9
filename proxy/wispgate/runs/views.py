"""Runs and run events as JSON, for `/v1/runs`, webhooks and replays. These shapes are public."""

import time
from typing import Any

import msgspec

from wispgate.core.messages import Message
from wispgate.core.sanitize import escape_unprintable
from wispgate.core.units import iso_time
from wispgate.runs import stream
from wispgate.runs.context.markup import escape_json
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import WITHHELD, Call, Round
from wispgate.runs.state.run import Run
from wispgate.wire import json
from wispgate.wire.chat.conversation import REASONING_FIELDS, encode_call, encode_message
from wispgate.wire.chat.reasoning import is_thinking
from wispgate.wire.chat.usage import encode_usage

_ANY = msgspec.json.Decoder()
_MAX_ARGUMENT_DEPTH = 256


def run_to_json(run: Run, history: list[Message], *, hide_reasoning: bool = False) -> dict[str, Any]:
    """Serialise a run. Its `messages` are the conversation as the model saw it, hidden rounds included."""
    waits = run.waits if run.status == "waiting" else ()
    return {
        "id": run.id,
        "created_at": iso_time(run.initial_request.at),
        "key_id": run.initial_request.caller.key_id,
        "user": run.initial_request.caller.user_id,
        "model": run.request.prompt.model or None,
        **_outcome_to_json(stream.describe_outcome(run)),
        "waits": [wait.to_json(run.calls[wait.call_id].tool_call.name) for wait in waits],
        "messages": [_message_to_json(message, hide_reasoning) for message in history + run.messages()],
        "tool_calls": [_call_to_json(stream.describe_call(run, call)) for call in run.calls.values()],
        "model_calls": sum(isinstance(event, ev.TurnEnded | ev.SubagentTurnEnded) for event in run.events),
        "duration_ms": round(((run.ended.at if run.ended else time.time()) - run.initial_request.at) * 1000),
    }


def event_to_json(event: stream.RunEvent) -> dict[str, Any] | None:
    """Serialise an event for `/v1/runs/{id}/events`. Return None for one that it leaves out."""
    match event:
        case stream.DeltaEvent() if event.text or event.reasoning:
            return {"type": "delta", "text": event.text, "reasoning": event.reasoning}
        case stream.StartEvent():
            return {"type": "running", "restarts_round": event.restarts_round}
        case stream.RoundEvent():
            return {
                "type": "round",
                "finish_reason": event.turn.finish,
                "usage": encode_usage(event.turn.usage),
                "tool_calls": list(map(_call_to_json, event.calls)),
            }
        case stream.ApprovalEvent() | stream.CallStartEvent() | stream.CallResultEvent():
            return {"type": "tool_call", **_call_to_json(event.call)}
        case stream.ProgressEvent():
            return {
                "type": "progress",
                "call_id": event.call_id,
                "progress": event.progress,
                "total": event.total,
                "message": event.message,
            }
        case stream.SuspendEvent():
            waits = [wait.to_json(event.calls[wait.call_id].name) for wait in event.waits]
            handed = event.tool_calls if isinstance(event, stream.HandoverEvent) else ()
            return {"type": "waiting", "waits": waits, "tool_calls": list(map(encode_call, handed))}
        case stream.EndEvent():
            return {"type": "ended", **_outcome_to_json(event.outcome)}
    return None


def rounds_to_json(run: Run, rounds: list[Round]) -> list[dict[str, Any]]:
    """Serialise rounds for an operator, with the subagent's or code's work nested inside each call."""

    def with_nested_work(call: Call) -> dict[str, Any]:
        task = call.subagent.task if call.subagent else None
        nested = {"tier": call.tier, "task": task, "rounds": rounds_to_json(run, call.rounds)}
        return _call_to_json(stream.describe_call(run, call)) | nested

    return [
        {
            "text": round_.text,
            "usage": encode_usage(round_.turn.usage),
            "tool_calls": list(map(with_nested_work, round_.calls)),
        }
        for round_ in rounds
    ]


def parse_arguments(arguments: str) -> Any:
    """Return a call's arguments as a JSON value, or as text if they aren't one."""
    try:
        return json.decode(arguments.encode(), _ANY, max_depth=_MAX_ARGUMENT_DEPTH)
    except ValueError:
        return arguments


def format_arguments(arguments: dict[str, Any]) -> str:
    """Return a call's arguments as one line of JSON that is safe to show to a person, even as Markdown."""
    return escape_json(escape_unprintable(msgspec.json.encode(arguments).decode()))


def _message_to_json(message: Message, hide_reasoning: bool) -> dict[str, Any]:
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


def _outcome_to_json(outcome: stream.RunOutcome) -> dict[str, Any]:
    problem = outcome.problem
    return {
        "status": outcome.status,
        "output_text": outcome.output_text,
        "usage": encode_usage(outcome.usage),
        "error": problem and {"code": problem.code, "message": problem.message, "status": problem.status},
    }


def _call_to_json(call: stream.CallInfo) -> dict[str, Any]:
    return {
        "id": call.id,
        "name": call.name,
        "arguments": parse_arguments(call.arguments),
        "runs_on": "client" if call.runs_on_client else "server",
        "status": call.status,
        "approval_id": call.approval_id,
        "result": call.result,
    } | ({"parent_id": call.parent_id} if call.parent_id else {})
