"""What one credential of a user can see and do in a run that another began."""

import json

import pytest

from tests.support.clients import assistant, chat, events, user
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn

THOUGHT = "Unspeakable"


@pytest.fixture
def keys(gateway):
    """Two keys of one user. The second hides reasoning."""
    name = new_user()
    return [gateway.key(tools=["list_tasks"], user_id=name, hide_reasoning=each) for each in (False, True)]


def test_reasoning_is_withheld_from_another_keys_run(gateway, keys, provider):
    provider.will(turn("Hello.", thought=THOUGHT))
    messages = [user("Hi"), assistant("Yes?") | {"reasoning_content": THOUGHT}, user("Go on.")]
    run_id = chat(gateway, keys[0], messages, model="via-chat").run_id
    for key, is_shown in zip(keys, (True, False), strict=True):
        views = [
            json.dumps([*events(gateway, key, run_id)]),
            gateway.get(f"/v1/runs/{run_id}/events", key, live=True).text,
            gateway.get(f"/v1/runs/{run_id}", key).text,
            gateway.get("/v1/runs", key, with_messages=True).text,
            gateway.post(f"/v1/runs/{run_id}/cancel", key).text,
        ]
        assert [("Hello." in each, THOUGHT in each) for each in views] == [(True, is_shown)] * 5


@pytest.mark.parametrize("first", [0, 1], ids=["begun-showing", "begun-hiding"])
def test_reasoning_is_withheld_from_a_repeat(connect, keys, upstream, speaks, first):
    upstream.will(upstream.turn("Hello.", thought=THOUGHT))
    options = {"effort": "high", "stream": True, "extra_headers": {"idempotency-key": "once"}}
    begun, repeated = (connect(speaks, upstream, keys[n], **options).say("Hi") for n in (first, 1 - first))
    assert (begun.reasoning, repeated.reasoning, repeated.text) == ("" if first else THOUGHT, "", "Hello.")


def test_reasoning_is_withheld_from_another_keys_stored_response(gateway, keys, gpt):
    gpt.will(gpt.turn("Hello.", thought=THOUGHT))
    asked = {"model": "via-responses", "input": "Hi", "background": True, "reasoning": {"summary": "auto"}}
    path = "/v1/responses/" + gateway.post("/v1/responses", keys[0], **asked).json()["id"]
    for key, is_shown in zip(keys, (True, False), strict=True):
        for view in (gateway.get(path, key, stream=True).text, gateway.get(path, key).text):
            assert ("Hello." in view, THOUGHT in view, "encrypted" in view) == (True, is_shown, is_shown)


def test_a_narrower_credential_cannot_steer_a_run(gateway, provider):
    minter = gateway.key(tools=["*", "ask_user"], can_mint=True, policy="open")
    narrowings = ({}, {"tools": ["ask_user", "list_tasks"]}, {"models": ["via-messages"]}, {})
    first, fewer_tools, fewer_models, equal = (gateway.token(minter, user="ada", **n) for n in narrowings)
    provider.will(calls("ask_user", {"question": "What?"}), turn("Done."))
    run_id = chat(gateway, first, "Go.", model="via-chat").run_id
    path = f"/v1/runs/{run_id}/signals/answer"
    codes = [
        gateway.post(path, each, do="Delete.").json()["error"]["code"] for each in (fewer_tools, fewer_models)
    ]
    assert codes == ["tool_not_granted", "model_not_granted"]
    assert gateway.post(path, equal, do="Nothing.").status_code == 202
    assert "Nothing." in gateway.run_once(run_id, "completed")["tool_calls"][0]["result"]
