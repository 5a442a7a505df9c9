"""Any conversation, however broken, is repaired into one that a provider takes, and loses no result."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support.clients import assistant, user
from tests.support.providers import chat_rules
from wispgate.wire.chat.client_request import ChatRequest
from wispgate.wire.provider_api import Target
from wispgate.wire.translation import encode_prompt

ids = st.sampled_from("abc")
calls = st.lists(
    ids.map(lambda id: {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}),
    min_size=1,
    max_size=3,
)
messages = st.one_of(
    st.sampled_from([user("Hi"), assistant("Hello."), assistant(None)]),
    calls.map(lambda made: assistant(None) | {"tool_calls": made}),
    ids.map(lambda id: {"role": "tool", "tool_call_id": id}),
)


def sent(history):
    body = json.dumps({"model": "m", "messages": history}).encode()
    prompt = ChatRequest(body, max_depth=20, headers={}).prompt
    return json.loads(encode_prompt(prompt, Target(api="chat", model="m")).body)["messages"]


@given(st.lists(messages, max_size=10))
def test_every_call_gets_one_result_and_every_result_stays(rest):
    history = [
        user("Go."),
        *(
            each | {"content": f"result {n}"} if each["role"] == "tool" else each
            for n, each in enumerate(rest)
        ),
    ]
    repaired = sent(history)
    chat_rules.check_pairs(repaired)
    results = [
        [each["content"] for each in side if each["role"] == "tool" and "interrupted" not in each["content"]]
        for side in (history, repaired)
    ]
    assert sorted(results[0]) == sorted(results[1])
    assert all(each["content"] or each.get("tool_calls") for each in repaired)
    assert sent(repaired) == repaired
