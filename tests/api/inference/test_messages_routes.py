"""What is the Messages API's own: its headers, its errors, its list of models and its count of tokens."""

import anthropic
import pytest

from tests.api.inference.samples import BEEP, THOUGHT
from tests.support.clients import user
from tests.support.fixtures import ORIGIN, PROVIDER_KEY, new_user
from tests.support.providers.provider import calls, turn

HI = {"model": "via-chat", "max_tokens": 100, "messages": [user("Hi")]}
TOOL = {"name": "beep", "input_schema": BEEP["parameters"]}


@pytest.mark.parametrize("path", ["/v1/messages", "/messages", "/v1/messages?beta=true"])
def test_a_page_like_chidoris_gets_its_text_first(gateway, plain_key, provider, path):
    wanted = "x-api-key, anthropic-version, anthropic-dangerous-direct-browser-access"
    asking = {
        "origin": ORIGIN,
        "access-control-request-method": "POST",
        "access-control-request-headers": wanted,
    }
    assert gateway.http.options(path, headers=asking).headers["access-control-allow-headers"] == wanted
    provider.will(turn("Hello.", thought=THOUGHT))
    answer = gateway.http.post(path, json=HI, headers={"x-api-key": plain_key, "origin": ORIGIN})
    assert (answer.json()["content"][0]["text"], answer.headers["access-control-allow-origin"]) == (
        "Hello.",
        ORIGIN,
    )
    assert "x-api-key" not in provider.requests[-1].headers


def test_x_api_key_works_on_the_other_routes(gateway, key):
    statuses = [
        gateway.http.get("/v1/tools", headers={"x-api-key": it}).status_code for it in (key, "sk-wrong")
    ]
    assert statuses == [200, 401]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
@pytest.mark.parametrize(
    ("grant", "changes", "status", "kind"),
    [
        (None, {}, 401, "authentication_error"),
        ({"models": ["third"]}, {}, 403, "permission_error"),
        ({}, {"model": "nothing"}, 404, "not_found_error"),
        ({}, {"messages": "Hi"}, 400, "invalid_request_error"),
        ({}, {"messages": [user([5])]}, 400, "invalid_request_error"),
    ],
)
def test_the_gateways_own_errors_have_anthropics_shape(gateway, path, grant, changes, status, kind):
    key = "sk-wrong" if grant is None else gateway.key(**grant)
    answer = gateway.http.post(path, json=HI | changes, headers={"x-api-key": key})
    error = anthropic.types.ErrorResponse.model_validate(answer.json()).error
    assert (answer.status_code, error.type) == (status, kind)


def test_anthropics_sdk_lists_the_models(gateway, connect):
    key = gateway.key(models=["via-chat", "via-messages"])
    listed = connect("messages", "via-chat", key).sdk.models.list()
    assert sorted(model.id for model in listed) == ["via-chat", "via-messages"]


def test_anthropic_is_asked_to_count_and_nothing_is_billed(gateway, connect, plain_key, claude):
    claude.will(lambda exchange: exchange.reply({"input_tokens": 4321}))
    request = {"messages": [user([{"type": "text", "text": "Hi"}])], "system": "Be brief.", "tools": [TOOL]}
    count = connect("messages", claude, plain_key).sdk.messages.count_tokens(model="via-messages", **request)
    [asked] = claude.requests
    assert (count.input_tokens, asked.target) == (4321, "/v1/messages/count_tokens")
    assert (asked.json, asked.headers["x-api-key"]) == (request | {"model": "real"}, PROVIDER_KEY)
    assert gateway.info(plain_key)["spend"] == 0


@pytest.mark.parametrize("upstream", ["chat", "responses"], indirect=True)
def test_another_providers_count_is_estimated(connect, plain_key, upstream):
    messages = connect("messages", upstream, plain_key).sdk.messages

    def count(text, **fields):
        return messages.count_tokens(
            model=f"via-{upstream.api}", messages=[user(text)], **fields
        ).input_tokens

    assert 0 < count("Hi") < count("Hi", tools=[TOOL]) < 200
    assert (700 < count("word " * 1000) < 2000, upstream.requests) == (True, [])


def test_without_a_stub_the_reply_is_a_notice_and_the_next_turn_sees_the_outcome(
    gateway, connect, provider, api, streamed
):
    key = gateway.key(tools=["*"], user_id=new_user())
    provider.will(calls("delete_task", {"id": 22}), turn("Gone."), turn("Yes."))
    client = connect("messages", provider, key, stream=streamed)
    notice = client.say("Delete it.")
    [approval] = gateway.pending(key)
    assert (approval["id"] in notice.text, notice.finish, api.requests) == (True, "stop", [])
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    gateway.run_once(client.run_id, "completed")
    assert client.say("Did it go through?").text == "Yes."
    assert ("DELETE /tasks/22" in provider.results()[0], "Wispgate" in str(provider.last)) == (True, False)
