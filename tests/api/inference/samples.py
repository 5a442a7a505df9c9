"""What the tests send, and how they read the gateway's books."""

import pytest

from tests.support.servers import eventually

BEEP = {
    "name": "beep",
    "description": "Beeps.",
    "parameters": {"type": "object", "properties": {"times": {"type": "integer"}}},
}
THOUGHT = "Let me weigh the marmalade."
COST = 0.00007
"""Of one call with the fakes' usual counts, at the usual price."""

each_api = pytest.mark.parametrize("speaks", ["chat", "messages", "responses"])
some_pairs = pytest.mark.parametrize(
    ("speaks", "upstream"),
    [
        *(("chat", "chat"), ("messages", "messages"), ("unstored", "responses")),
        *(("chat", "messages"), ("messages", "responses"), ("responses", "chat")),
    ],
    indirect=["upstream"],
)
"""Each API passed through, translated from and translated to: half of the matrix."""


def stub_functions(gateway, key):
    tools = gateway.get("/v1/tools", key).json()["data"]
    return [{name: tool[name] for name in ("name", "description", "parameters")} for tool in tools]


def model_calls(gateway, key, count=1):
    """The key's `model_call` records, once it has this many."""
    query = {"key_id": gateway.info(key)["token_id"], "type": "model_call"}
    return eventually(lambda: len(records := gateway.audit(**query)) >= count and records)


def spend(gateway, key, calls=1):
    model_calls(gateway, key, calls)
    return round(gateway.info(key)["spend"], 9)


def kinds(answer):
    """Of a response's items."""
    return [item.type for item in answer.raw.output]
