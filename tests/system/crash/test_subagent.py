"""kill -9 at the steps that only a subagent has."""

import signal

import pytest

from tests.support.clients import user
from tests.support.providers.provider import call, turn
from tests.system.crash.scene import Scene

SPAWN, WRITE, DELETE = 1, 2, 3
POINTS = [
    *(f"{when} {step} {SPAWN}" for when in ("before", "after") for step in ("CallSuspended", "SubTurnEnded")),
    f"after CallEnded {WRITE}",
    f"after ApprovalRequested {DELETE}",
    f"before CallEnded {SPAWN}",
]


class Delegating(Scene):
    def model(self, exchange):
        messages = exchange.received.json["messages"]
        parent = [turn("", call("spawn_subagent", {"task": "Swap."})), turn("All done.")]
        child = [
            turn("", call("add_task", {"title": "Milk"}), call("delete_task", {"id": 22})),
            turn("Swapped."),
        ]
        rounds = child if user("Swap.") in messages else parent
        return rounds[sum(message["role"] == "assistant" for message in messages)](exchange)


@pytest.mark.parametrize("point", POINTS)
def test_a_subagents_writes_run_once(gateway, provider, api, point):
    scene = Delegating(gateway, provider, api, point)
    run = scene.play()
    assert (scene.deaths, run["output_text"], provider.results()) == (
        [-signal.SIGKILL],
        "All done.",
        ["Swapped."],
    )
    assert (len(api.saw("POST")), len(api.saw("DELETE"))) == (1, 1)
