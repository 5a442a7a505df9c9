"""npm's `openai` and `ai` stream a run."""

import json
import os
import subprocess

import pytest

from tests.support.providers.provider import call
from tests.system.interop.peers import HERE, NODE


@pytest.fixture
def stream_with(gateway, open_key, upstream):
    def run(client):
        command = [
            *NODE,
            str(HERE / "libraries" / "node_clients.mjs"),
            client,
            f"{gateway.url}/v1",
            f"via-{upstream.api}",
        ]
        environment = {"PATH": os.environ["PATH"], "KEY": open_key}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("client", ["openai-chat", "openai-responses"])
def test_openai_streams_a_run_with_a_server_tool(stream_with, upstream, api, client):
    upstream.will(upstream.turn("Looking.", call("list_tasks"), thought="Hm."), upstream.turn("Two."))
    got = stream_with(client)
    assert (got["streamed"].split(), got["text"], got["tokens"]) == (
        ["Looking.", "Two."],
        got["streamed"],
        30,
    )
    assert (api.saw("GET"), "Buy milk" in upstream.seen.results[0]) == (["/tasks"], True)


@pytest.mark.parametrize("client", ["ai-responses", "ai-chat"])
def test_ai_takes_several_steps_with_its_own_tool_between_server_calls(stream_with, upstream, api, client):
    upstream.will(
        upstream.turn("Looking.", call("list_tasks"), thought="Hm."),
        upstream.turn("", call("beep", {"times": 2}), thought="Now a beep."),
        upstream.turn("", call("add_task", {"title": "x"}), call("beep", {"times": 3})),
        upstream.turn(" Three."),
    )
    got = stream_with(client)
    assert (got["streamed"].split(), got["beeps"], got["tokens"]) == (["Looking.", "Three."], [2, 3], 60)
    assert got["finishes"] == ["tool-calls", "tool-calls", "stop"]
    assert (api.saw("GET"), api.saw("POST")) == (["/tasks"], ["/tasks"])
    made = [each[1] for each in upstream.seen.said if each[0] == "call"]
    assert (made, upstream.seen.results[1::2]) == (["list_tasks", "beep", "add_task", "beep"], ["beeped"] * 2)
    assert upstream.api != "messages" or upstream.seen.thoughts == ["Hm.", "Now a beep."]
