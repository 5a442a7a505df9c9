"""A run as its operator sees it: round by round, with the work inside each call."""

from typing import Any

from wispgate.runs.state import views
from wispgate.runs.state.calls import Call, Round
from wispgate.wire.chat.usage import encode_usage


def rounds(made: list[Round]) -> list[dict[str, Any]]:
    return [
        {
            "text": each.text,
            "usage": encode_usage(each.turn.usage),
            "tool_calls": list(map(_call, each.calls)),
        }
        for each in made
    ]


def _call(call: Call) -> dict[str, Any]:
    task = call.subagent.task if call.subagent else None
    return views.call(call) | {"tier": call.tier, "task": task, "rounds": rounds(call.rounds)}
