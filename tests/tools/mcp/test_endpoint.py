"""/mcp, with the official SDK's client."""

import asyncio
import json
import re
import shlex

import pytest
from mcp import Client, types
from mcp.client.oauth import BearerAuth

from tests.support.fixtures import new_user, patient
from tests.support.mcp_server import PIXEL
from tests.support.servers import eventually

either_mode = pytest.mark.parametrize("mode", ["auto", "legacy"])


def with_client(gateway, key, work, **options):
    async def run():
        async with Client(f"{gateway.url}/mcp", auth=BearerAuth(key), **options) as client:
            return await work(client)

    return asyncio.run(run())


def call(gateway, key, name, arguments=None, **options):
    result = with_client(gateway, key, lambda client: client.call_tool(name, arguments), **options)
    return result.is_error, result.content[0].text


def replying(asked, *responses):
    async def elicit(context, params):
        asked.append(params.message)
        return types.ElicitResult(**responses[len(asked) - 1])

    return {"elicitation_callback": elicit}


@either_mode
def test_a_client_lists_and_calls_what_it_was_granted(gateway, api, mode):
    key = gateway.key(
        tools=["list_tasks", "delete_task", "old__work", "new__give"], user_id=(user := new_user())
    )
    reports = []

    async def report(*fields):
        reports.append(fields)

    async def work(client):
        listed = (await client.list_tools()).tools
        assert {each.name: each.annotations.read_only_hint for each in listed} == {
            "list_tasks": True, "delete_task": False, "new__give": True, "old__work": True,
        }  # fmt: skip
        assert "Buy milk" in (await client.call_tool("list_tasks")).content[0].text
        await client.call_tool("old__work", progress_callback=report)
        image = {"type": "image", "mimeType": "image/png", "data": PIXEL}
        assert (await client.call_tool("new__give", {"content": [image]})).content[1].data == PIXEL
        for name, arguments in [("add_task", {"title": "x"}), ("delete_task", {"id": "1"})]:
            assert (await client.call_tool(name, arguments)).is_error

    with_client(gateway, key, work, mode=mode)
    assert reports == [(1, 2, "Half way")] and [each.method for each in api.requests] == ["GET"]
    ends = [each["type"] for each in gateway.audit(user=user) if "result" in each or "error" in each]
    assert ends == ["function_executed"] * 3 + ["policy_denied", "validation_failed"]


@pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
def test_a_client_that_can_ask_its_user_confirms_in_its_own_dialog(gateway, api, key, action):
    asked = []
    failed, _ = call(gateway, key, "delete_task", {"id": 3}, **replying(asked, {"action": action}))
    assert asked == ['Run delete_task with {"id":3}?']
    assert (failed, api.saw("DELETE")) == ((False, ["/tasks/3"]) if action == "accept" else (True, []))


def test_a_dialog_cannot_stand_in_for_an_operator(gateway, api):
    key, asked = gateway.key(tools=["*"], user_id=new_user(), policy="operator"), []
    failed, told = call(gateway, key, "delete_task", {"id": 3}, **replying(asked, {"action": "accept"}))
    assert failed and "an operator's approval" in told and asked == [] and api.requests == []


@either_mode
def test_a_call_that_outlasts_the_hold_is_picked_up_by_calling_again(gateway, api, key, mode):
    for _ in range(2):
        failed, told = call(gateway, key, "delete_task", {"id": 3}, mode=mode)
        assert failed and "has not run yet" in told
    [approval] = gateway.pending(key)
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    eventually(lambda: api.requests)
    assert call(gateway, key, "delete_task", {"id": 3}, mode=mode) == (False, '{"done": "DELETE /tasks/3"}')
    # Delivered, so the same call now means another deletion.
    assert call(gateway, key, "delete_task", {"id": 3}, mode=mode)[0]
    assert api.saw("DELETE") == ["/tasks/3"]


def test_a_client_that_left_during_the_hold_gets_its_result_by_calling_again(gateway, api, key):
    async def leave(client):
        task = asyncio.create_task(client.call_tool("delete_task", {"id": 3}))
        await asyncio.to_thread(eventually, lambda: gateway.pending(key))
        await asyncio.sleep(0.2)
        task.cancel()

    with_client(gateway, key, leave)
    gateway.post(f"/v1/approvals/{gateway.pending(key)[0]['id']}", key, approve=True)
    eventually(lambda: api.requests)
    assert call(gateway, key, "delete_task", {"id": 3}) == (False, '{"done": "DELETE /tasks/3"}')
    assert len(api.requests) == 1


def test_a_read_that_was_answered_as_its_notice_says_is_picked_up_by_calling_again(gateway):
    key, arguments = patient(gateway), {"question": "Colour?"}
    [command] = re.findall("`wispgate (runs signal .+?)`", call(gateway, key, "ask_user", arguments)[1])
    words = shlex.split(command.replace("THEIR ANSWER", "Blue"))
    assert gateway.cli(*words).returncode == 0
    gateway.run_once(words[2], "completed")
    failed, told = call(gateway, key, "ask_user", arguments)
    assert not failed and "Blue" in told


def test_equal_calls_made_at_once_each_run(gateway, api, open_key):
    async def work(client):
        return await asyncio.gather(*(client.call_tool("add_task", {"title": "x"}) for _ in range(3)))

    with_client(gateway, open_key, work)
    assert len(api.saw("POST")) == 3


@pytest.mark.parametrize("kind", ["new", "old"])
def test_a_confirmation_and_then_a_servers_question_reach_the_user(gateway, key, kind):
    asked, responses = [], [{"action": "accept"}, {"action": "accept", "content": {"city": "Oslo"}}]
    failed, told = call(gateway, key, f"{kind}__book", **replying(asked, *responses))
    assert not failed and json.loads(told)["content"] == {"city": "Oslo", "nights": 2}
    assert f"The MCP server {kind} asks: Where to?" in asked[1]


def test_the_models_own_question_reaches_the_user(gateway):
    key, answer = patient(gateway), {"action": "accept", "content": {"answer": "Blue"}}
    assert "Blue" in call(gateway, key, "ask_user", {"question": "Colour?"}, **replying([], answer))[1]


def test_a_request_state_leads_only_to_the_same_users_same_call(gateway, api, key, open_key):
    def session_call(key, arguments, **fields):
        def work(client):
            return client.session.call_tool("delete_task", arguments, allow_input_required=True, **fields)

        return with_client(gateway, key, work, **replying([]))

    asking = session_call(key, {"id": 3})
    yes = {name: types.ElicitResult(action="accept") for name in asking.input_requests}
    for who, arguments in [(open_key, {"id": 3}), (key, {"id": 4})]:
        result = session_call(who, arguments, request_state=asking.request_state, input_responses=yes)
        assert result.is_error and "There is no run" in result.content[0].text
    assert api.requests == []


@either_mode
def test_a_client_that_leaves_cancels_its_read(gateway, servers, key, mode):
    async def work(client):
        task = asyncio.create_task(client.call_tool("new__hang"))
        await asyncio.to_thread(eventually, lambda: servers["new"].calls)
        task.cancel()

    with_client(gateway, key, work, mode=mode)
    assert servers["new"].cancelled.wait(15)
