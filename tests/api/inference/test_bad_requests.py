"""A value of the wrong type, anywhere in a request, is never the gateway's own failure."""

import pytest

from tests.support.clients import assistant, user

SCHEMA = {"type": "object"}
MESSAGES = {
    "max_tokens": 2000,
    "system": [{"type": "text", "text": "Be brief."}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "tools": [{"name": "beep", "input_schema": SCHEMA}],
    "tool_choice": {"type": "auto"},
    "messages": [
        user([{"type": "image", "source": {"type": "url", "url": "https://example.com/a"}}]),
        assistant([{"type": "tool_use", "id": "a", "name": "beep", "input": {}}]),
        user([{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]),
    ],
}
RESPONSES = {
    "instructions": "Be brief.",
    "max_output_tokens": 100,
    "previous_response_id": None,
    "reasoning": {"effort": "low"},
    "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
    "tools": [
        {"type": "function", "name": "beep", "parameters": SCHEMA},
        {
            "type": "mcp",
            "server_label": "notes",
            "allowed_tools": ["give"],
            "require_approval": {"never": {"tool_names": ["give"]}},
        },
    ],
    "tool_choice": {"type": "function", "name": "beep"},
    "input": [
        user([{"type": "input_image", "image_url": "https://example.com/a"}]),
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "a", "name": "beep", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
    ],
}


def spoiled(value, wrong, path=""):
    """A copy for each place in the value, with `wrong` there."""
    places = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for place, inner in places:
        for where, changed in [(f"{path}/{place}", wrong), *spoiled(inner, wrong, f"{path}/{place}")]:
            copy = value.copy()
            copy[place] = changed
            yield where, copy


@pytest.mark.parametrize("wrong", [5, [[]]], ids=["a number", "a list"])
@pytest.mark.parametrize(("path", "body"), [("/v1/messages", MESSAGES), ("/v1/responses", RESPONSES)])
def test_it_is_answered_or_refused(gateway, provider, path, body, wrong):
    key = gateway.key(tools=["notes__*"])
    provider.otherwise = provider.turn("Hello.")

    def status(fields):
        return gateway.post(path, key, model="via-chat", **fields).status_code

    assert status(body) == 200
    statuses = {where: status(fields) for where, fields in spoiled(body, wrong)}
    provider.faults.clear()  # Refusing is the provider's right too.
    assert {where: each for where, each in statuses.items() if each >= 500} == {}
