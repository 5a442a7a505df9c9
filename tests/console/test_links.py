"""The link in a notice: who gets one, what it can do, and where its secret never goes."""

import json

import pytest

from tests.console.links import link_in, waiting
from tests.console.operators import PUBLIC_URL
from tests.server.observing import hang_up
from tests.support.clients import assistant, chat, user
from tests.support.fixtures import new_user, on_both_stores
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually

CALL = "/approval/call"


def secret_in(text):
    return link_in(text).partition("#")[2]


def test_a_link_shows_its_call_and_confirms_it_as_the_user(gateway, provider, api, key):
    reply = waiting(gateway, provider, key)
    secret = secret_in(reply.text)
    assert f"open {PUBLIC_URL}/approval#{secret} or run `wispgate approvals approve" in reply.text
    shown = gateway.get(CALL, secret)
    assert shown.headers["cache-control"] == "no-store" and 0 < shown.json()["seconds_left"] <= 24 * 3600
    assert shown.json().keys() == {"tool", "tier", "arguments", "reason", "status", "seconds_left"}
    assert (shown.json()["arguments"], len(gateway.pending(key)), api.requests) == ({"id": 22}, 1, [])

    provider.will(turn("Gone."))
    closed = {"tool": "delete_task", "tier": "destructive", "status": "approved"}
    assert [gateway.post(CALL, secret, approve=each).json() for each in (True, False, True)] == [closed] * 3
    gateway.run_once(reply.run_id, "completed")
    assert api.saw("DELETE") == ["/tasks/22"]
    [record] = gateway.audit(run_id=reply.run_id, type="confirmation_accepted")
    assert (record["decided_by"], record["decided_by_user"], record["via"]) == (
        record["key_id"],
        record["user"],
        "link",
    )


@pytest.mark.parametrize("kind", ["shared key", "token", "jwt"])
def test_every_kind_of_user_can_reject_with_a_reason(gateway, provider, api, issuer, kind):
    key = gateway.key(tools=["*"], can_mint=True)
    key = {"token": gateway.token(key, user=new_user()), "jwt": issuer.token(new_user())}.get(kind, key)
    reply = waiting(gateway, provider, key, stream=False)
    provider.will(turn("Kept."))
    assert (
        gateway.post(CALL, secret_in(reply.text), approve=False, reason="Wrong task.").json()["status"]
        == "rejected"
    )
    gateway.run_once(reply.run_id, "completed")
    assert "Wrong task." in provider.results()[0] and api.requests == []


def test_a_secret_opens_its_own_call_and_nothing_else(gateway, provider, key):
    one, other = (
        secret_in(waiting(gateway, provider, each).text) for each in (key, gateway.key(tools=["*"]))
    )
    flipped = one[:-1] + ("0" if one[-1] != "0" else "1")
    for wrong in (one[:28], one[:-1], flipped, other[:28] + one[28:], one.upper(), key, MASTER_KEY):
        assert gateway.get(CALL, wrong).json()["error"]["code"] == "link_not_found"
        assert gateway.post(CALL, wrong, approve=True).status_code == 404
    [approval] = gateway.pending(key)
    assert gateway.post(f"/v1/approvals/{approval['id']}", one, approve=True).status_code == 401
    assert gateway.post(CALL, one).status_code == 400
    assert gateway.pending(key) == [approval]


def test_each_waiting_call_has_a_link_of_its_own(gateway, provider):
    key = gateway.key(tools=["*"], policy="wary")
    provider.will(turn("", call("list_tasks"), call("py_read", {"do": "context"})))
    sentences = chat(gateway, key, "Look.").text.split("has not run yet")[1:]
    assert [gateway.get(CALL, secret_in(each)).json()["tool"] for each in sentences] == [
        "list_tasks",
        "py_read",
    ]


def test_no_link_acts_for_an_operator(gateway, provider):
    assert not link_in(waiting(gateway, provider, gateway.key(tools=["*"], policy="operator")).text)
    assert not link_in(waiting(gateway, provider, MASTER_KEY, model="clerk").text)
    assert link_in(waiting(gateway, provider, gateway.key(tools=["*"]), model="clerk").text)


def test_a_reader_of_the_run_gets_the_link_only_if_they_could_confirm(gateway, provider):
    minter, name = gateway.key(tools=["*"], can_mint=True), new_user()
    wide, narrow = gateway.token(minter, user=name), gateway.token(minter, user=name, tools=["list_tasks"])
    same = {"headers": {"idempotency-key": "same"}}
    first = waiting(gateway, provider, wide, **same)
    repeated = chat(gateway, narrow, "Do it.", **same)
    assert link_in(first.text) and "has not run yet" in repeated.text and not link_in(repeated.text)


def test_a_call_that_joins_another_keys_approval_gets_no_link_to_act_as_that_key(gateway, provider):
    name = new_user()
    keys = [gateway.key(tools=tools, user_id=name) for tools in (["*"], ["delete_task"])]
    links = [link_in(waiting(gateway, provider, each).text) for each in keys]
    assert len(gateway.pending(keys[0])) == 1 and links[0] and not links[1]


@pytest.mark.parametrize("as_token", [False, True])
@pytest.mark.parametrize("act", ["block", "regenerate", "delete"])
def test_what_ends_a_key_ends_its_links(gateway, provider, api, act, as_token):
    key = gateway.key(tools=["*"], can_mint=True)
    secret = secret_in(waiting(gateway, provider, gateway.token(key, user="ada") if as_token else key).text)
    gateway.post(f"/key/{act}", **{"keys": [key]} if act == "delete" else {"key": key}).raise_for_status()
    assert (gateway.get(CALL, secret).status_code, gateway.post(CALL, secret, approve=True).status_code) == (
        404,
        404,
    )


def test_a_link_keeps_to_what_its_key_may_do_now(gateway, provider, key):
    reply = waiting(gateway, provider, key)
    gateway.post("/key/regenerate", key=key, grace_period="1h", tools=["list_tasks"]).raise_for_status()
    assert (
        gateway.post(CALL, secret_in(reply.text), approve=True).json()["error"]["code"] == "tool_not_granted"
    )
    provider.will(turn("Kept."))
    assert gateway.post(CALL, secret_in(reply.text), approve=False).json()["status"] == "rejected"
    gateway.run_once(reply.run_id, "completed")


def test_a_client_with_a_model_of_its_own_is_told_no_link(gateway, key):
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "delete_task", "arguments": {"id": 22}},
    }
    headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}
    told = gateway.http.post("/mcp", json=message, headers=headers).text
    assert "has not run yet" in told and "wga_" not in told


def test_the_secret_goes_nowhere_however_it_comes_back(gateway, provider, api, key, webhook):
    reply = waiting(gateway, provider, key)
    secret, plain = secret_in(reply.text), gateway.key()
    history = [user("Do it."), assistant(reply.text), user("Well?")]
    provider.otherwise = turn("Hello.")
    for credential in (key, plain, gateway.key(tools=["*"], user_id=new_user())):
        for messages in (history, f"Title this chat: {reply.text}", reply.text.replace("_", r"\_")):
            assert chat(gateway, credential, messages).text == "Hello."
    gateway.post("/v1/messages", plain, model="chat", max_tokens=9, messages=history).raise_for_status()
    gateway.post("/v1/responses", key, model="chat", input=history).raise_for_status()
    gateway.post("/v1/responses", plain, model="chat", input=history).raise_for_status()
    assert gateway.http.get(f"/approval%23{secret}").status_code == 404

    # A tool that reads the app's own copy of the chat.
    (gateway.directory / "chat.txt").write_text(reply.text)
    provider.will(calls("read_chat"))
    chat(gateway, key, "What did we say?")
    assert "/approval#[redacted]" in provider.results()[0]
    gateway.post(CALL, secret, approve=False, reason=link_in(reply.text)).raise_for_status()
    gateway.run_once(reply.run_id, "completed")
    eventually(lambda: sum(reply.run_id.encode() in each.body for each in webhook.requests) == 2)

    places = {
        "prompts": str([each.body for each in provider.requests]),
        "webhooks": str([each.body for each in webhook.requests]),
        "log": gateway.log,
        "audit log": json.dumps(gateway.audit()),
        "store": gateway.stored_bytes().decode(),
        "events": gateway.get(f"/v1/runs/{reply.run_id}/events", key).text,
    }
    assert [name for name, held in places.items() if secret[-32:] in held] == []


@on_both_stores
def test_a_link_works_on_any_replica_that_has_links(own_gateway, provider):
    settings = {"public_url": PUBLIC_URL, "approvals": {"hold": 0}}
    first, second = own_gateway(**settings), own_gateway(**settings)
    secret = secret_in(waiting(first, provider, first.key(tools=["*"])).text)
    assert second.get(CALL, secret).json()["status"] == "pending"
    for change in ({"approvals": {"hold": 0, "links": False}}, {"public_url": ""}):
        second.config |= settings | change
        second.write_config()
        hang_up(second)
        assert second.get(CALL, secret).status_code == 404
        assert not link_in(waiting(second, provider, second.key(tools=["*"])).text)
