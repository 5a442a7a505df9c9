"""A hosted tool in the rounds that the gateway restores needs its grant, as one in the request does."""

import pytest

from tests.support.fixtures import new_user
from tests.support.providers.provider import call
from tests.support.providers.responses_items import items

GO = {"role": "user", "content": "Go."}
SEARCH = {"type": "web_search"}
each_grant = pytest.mark.parametrize(
    ("grant", "status", "cause"),
    [
        ({}, 403, "hosted_tool_not_granted"),
        ({"hosted_tools": ["*"], "max_budget": 1}, 400, "Under a budget"),
        ({"hosted_tools": ["*"]}, 200, "Again."),
    ],
)


@each_grant
@pytest.mark.parametrize("by_reference", [True, False], ids=["item_reference", "item"])
def test_one_that_a_tool_search_found(gateway, gpt, by_reference, grant, status, cause):
    user = new_user()
    granted = gateway.key(user_id=user, hosted_tools=["*"])
    request = {"model": "via-responses", "tools": [{"type": "tool_search", "execution": "client"}]}
    gpt.will(
        items({"type": "tool_search_call", "call_id": "a", "execution": "client", "arguments": {}}),
        gpt.turn("Found."),
        *[gpt.turn("Again.")] * (status == 200),
    )
    first = gateway.post("/v1/responses", granted, input=[GO], **request).json()
    found = {"type": "tool_search_output", "execution": "client", "tools": [SEARCH]}
    found["call_id"] = first["output"][-1]["call_id"]
    second = gateway.post("/v1/responses", granted, input=[GO, *first["output"], found], **request)
    [said] = second.raise_for_status().json()["output"]

    history = [GO, {"type": "item_reference", "id": said["id"]} if by_reference else said, GO]
    answer = gateway.post("/v1/responses", gateway.key(user_id=user, **grant), input=history, **request)
    assert (answer.status_code, cause in answer.text) == (status, True), answer.text


@each_grant
def test_one_that_a_tool_addition_brought(gateway, claude, grant, status, cause):
    user = {"user_id": new_user(), "tools": ["list_tasks"]}
    granted = gateway.key(**user, hosted_tools=["*"])
    beep = {"name": "beep", "input_schema": {"type": "object"}}
    request = {"model": "via-messages", "max_tokens": 100, "tools": [beep]}
    claude.will(
        claude.turn("", call("beep")), claude.turn("Done."), *[claude.turn("Again.")] * (status == 200)
    )
    made = gateway.post("/v1/messages", granted, messages=[GO], **request).json()["content"]
    result = {"type": "tool_result", "tool_use_id": made[-1]["id"], "content": "Beeped."}
    history = [GO, {"role": "assistant", "content": made}, {"role": "user", "content": [result]}]
    addition = {"type": "tool_addition", "tool": {"type": "web_search_20250305", "name": "web_search"}}
    added = [*history, {"role": "system", "content": [addition]}]
    gateway.post("/v1/messages", granted, messages=added, **request).raise_for_status()

    history += [{"role": "assistant", "content": "Done."}, GO]
    answer = gateway.post("/v1/messages", gateway.key(**user, **grant), messages=history, **request)
    assert (answer.status_code, cause in answer.text) == (status, True), answer.text
