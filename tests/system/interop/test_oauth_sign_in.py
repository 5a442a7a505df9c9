"""Getting a grant, against oidc-provider and over two replicas."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from mcp import Client, types
from mcp.client.oauth import BearerAuth

from tests.support.clients import chat, in_background
from tests.support.providers.provider import call, calls, turn
from tests.system.interop.oauth_people import PUBLIC_URL, Person, code_in, link_in, obliging_model

pytest_plugins = ["tests.system.interop.oauth_fixtures"]


def offered(provider):
    return [each["function"]["name"] for each in provider.last.get("tools", ())]


@pytest.mark.parametrize("stream", [True, False])
def test_a_pasted_code_connects_and_the_same_run_goes_on(person, provider, notes, stream):
    ada = person()
    provider.will(calls("notes__connect"), calls("notes__me"))
    asking = ada.say("Who am I in my notes?", stream=stream)
    assert offered(provider) == ["notes__connect"] and asking.finish == "stop"
    assert link_in(asking.text).startswith(PUBLIC_URL)

    code = ada.sign_in(link_in(asking.text))
    assert not ada.connection["connected"]
    answer = ada.say(f" `{code}`\n", at=1, stream=stream)
    assert (answer.run_id, answer.text) == (asking.run_id, f"This is {ada.name}.")
    assert "notes__me" in offered(provider) and "notes__connect" not in offered(provider)
    assert [each["role"] for each in provider.last["messages"]] == ["user", *["assistant", "tool"] * 2]
    assert notes.served == [(ada.name, "me")] and ada.steps == ["requested", "created"]

    # The client sends the code again with every later turn.
    assert ada.say("Thanks", stream=stream).text == "Hello."
    assert [each["role"] for each in provider.last["messages"]] == [
        "user", "assistant", "tool", "assistant", "tool", "assistant", "user",
    ]  # fmt: skip


def test_words_beside_the_code_reach_the_model(person, provider):
    ada = person()
    asking = ada.say("notes__connect")
    answer = ada.say(f"Here: {ada.sign_in(link_in(asking.text))} Be brief.")
    assert (answer.run_id, answer.text) == (asking.run_id, "Hello.")
    assert provider.last["messages"][-1]["content"] == "Here: [sign-in code, taken by the gateway] Be brief."


def test_a_mistyped_code_is_refused_and_the_right_one_still_goes_on(person, provider):
    ada = person()
    asking = ada.say("notes__me")
    code = ada.sign_in(link_in(asking.text))
    assert ada.say(code[:-3]).error["code"] == "invalid_connection_code" and len(provider.requests) == 1
    answer = ada.say(code)
    assert (answer.run_id, answer.text) == (asking.run_id, f"This is {ada.name}.")


def test_a_code_that_comes_later_in_the_conversation_still_wakes_the_run(person, notes):
    ada = person()
    asking = ada.say("notes__me")
    assert ada.say("What is this link?").text == "Hello."
    assert ada.say(ada.sign_in(link_in(asking.text))).text == "Hello."
    assert ada.replicas[0].run_once(asking.run_id, "completed")["output_text"] == f"This is {ada.name}."


def test_one_sign_in_serves_every_call_of_a_round(person, provider, notes):
    ada = person()
    provider.will(turn("", call("notes__me"), call("notes__connect"), call("notes__me")))
    asking = ada.say("Go")
    assert asking.text.count("ticket=") == 1
    assert ada.say(ada.sign_in(link_in(asking.text))).text == f"This is {ada.name}."
    assert notes.served == [(ada.name, "me")] * 2


def test_confirming_wakes_every_run_of_that_user_and_no_other(person, replicas):
    ada, bob = person(), person()
    runs = [in_background(replicas[0], each.key, "notes__me") for each in (ada, ada, bob)]
    waits = [replicas[1].run_once(each, "waiting")["waits"][0] for each in runs]
    assert {(wait["kind"], wait["server"]) for wait in waits} == {("consent", "notes")}
    assert ada.confirm(ada.sign_in(waits[0]["link"])).json()["connected"]
    for run_id in runs[:2]:
        assert replicas[0].run_once(run_id, "completed")["output_text"] == f"This is {ada.name}."
    assert replicas[0].run(runs[2])["status"] == "waiting"
    assert [ada.visit(wait["link"]).status_code for wait in waits] == [404, 404, 303]


def test_the_request_to_sign_in_has_pkce_and_names_the_resource(person, notes):
    ada = person()
    link = ada.link()
    first, second = (httpx.URL(ada.visit(link).headers["location"]).params for _ in range(2))
    assert (first["code_challenge_method"], first["resource"]) == ("S256", notes.url)
    assert (first["redirect_uri"], first["scope"]) == (
        f"{PUBLIC_URL}/oauth/callback",
        "notes:read offline_access",
    )
    assert first["state"] != second["state"] and first["code_challenge"] != second["code_challenge"]


@pytest.mark.parametrize("way", ["confirm", "say"])
def test_a_forwarded_link_connects_nobody(person, way):
    sender, victim = person(), person()
    code = victim.sign_in(sender.link())
    refusal = victim.confirm(code).json()["error"] if way == "confirm" else victim.say(code).error
    assert refusal["code"] == "invalid_connection_code"
    assert sender.confirm(code).status_code == 400
    assert not (sender.connection["connected"] or victim.connection["connected"])
    assert sender.steps == ["requested", "refused"]


def test_a_state_and_a_code_each_work_once(person, authority):
    ada = person()
    back, before = ada.authorize(ada.link()), len(authority.requests())
    with ThreadPoolExecutor(8) as pool:
        pages = list(pool.map(lambda number: ada.visit(back, number % 2), range(8)))
        [code] = [code_in(page) for page in pages if page.status_code == 200]
        statuses = [each.status_code for each in pool.map(ada.confirm, [code] * 8)]
    assert authority.requests()[before:] == ["authorization_code success"]
    assert sorted(statuses) == [200, *[409] * 7] and ada.steps == ["requested", "created"]


def test_a_user_who_denies_can_open_the_link_again(person):
    ada = person()
    link = link_in(ada.say("notes__me").text)
    page = ada.visit(ada.authorize(link, deny="1"))
    assert page.status_code == 400 and "access_denied" in page.text and "wgc_" not in page.text
    assert ada.steps == ["requested", "refused"]
    assert ada.say(ada.sign_in(link)).text == f"This is {ada.name}."


@pytest.mark.parametrize("issuer", ["https://other.example.com", None])
def test_a_code_from_another_issuer_is_not_redeemed(person, authority, issuer):
    ada = person()
    back, before = ada.authorize(ada.link()), authority.requests()
    page = ada.visit(back.copy_set_param("iss", issuer) if issuer else back.copy_remove_param("iss"))
    assert "did not come from" in page.text and authority.requests() == before


def test_only_a_user_who_was_granted_the_server_can_connect(person, replicas, provider):
    assert person(tools=["list_tasks"]).begin().status_code == 404
    assert person().begin(name="office").status_code == 404
    nobodys = replicas[0].key(tools=["notes__*"])
    assert replicas[0].post("/v1/connections", nobodys, name="notes").json()["error"]["code"] == "user_needed"
    assert chat(replicas[0], nobodys, "Hi").text == "Hello." and offered(provider) == []


def test_an_unanswered_link_expires_and_links_are_limited(own_gateway, oauth_settings, provider):
    limits = {"connection_links_per_hour": 1}
    gateway = own_gateway(**oauth_settings, approvals={"expires": 1, "hold": 0}, limits=limits)
    ada, provider.otherwise = Person([gateway]), obliging_model
    asking = ada.say("notes__me")
    assert "did not connect notes in time" in gateway.run_once(asking.run_id, "completed")["output_text"]
    assert ada.visit(link_in(asking.text)).status_code == 404
    # The hour may turn between two requests, but not twice.
    assert 429 in [ada.begin().status_code for _ in range(2)]


def test_an_inward_authorization_server_is_refused_unless_it_is_allowed(own_gateway, oauth_settings):
    error = Person([own_gateway(**oauth_settings | {"egress": {}})]).begin().json()["error"]
    assert error["code"] == "authorization_failed" and "egress.allow" in error["message"]


def call_at_mcp(ada, name, elicit):
    async def run():
        url = f"{ada.replicas[0].url}/mcp"
        async with Client(url, auth=BearerAuth(ada.key), elicitation_callback=elicit) as client:
            before = [each.name for each in (await client.list_tools()).tools]
            return before, await client.call_tool(name)

    return asyncio.run(run())


def test_an_mcp_client_connects_in_its_own_dialog(person):
    ada = person()

    async def elicit(context, params):
        code = await asyncio.to_thread(ada.sign_in, link_in(params.message))
        return types.ElicitResult(action="accept", content={"code": code})

    listed, result = call_at_mcp(ada, "notes__connect", elicit)
    assert listed == ["notes__connect"] and "has connected" in result.content[0].text
    listed, result = call_at_mcp(ada, "notes__me", None)
    assert "notes__me" in listed and result.content[0].text == f"This is {ada.name}."


def test_an_mcp_client_that_declines_or_cannot_ask_connects_nothing(person):
    ada = person()

    async def decline(context, params):
        return types.ElicitResult(action="decline")

    for elicit, told in [(decline, "did not go on"), (None, "wispgate mcp login notes")]:
        _, result = call_at_mcp(ada, "notes__connect", elicit)
        assert result.is_error and told in result.content[0].text
    assert "ticket" not in json.dumps(result.model_dump()) and not ada.connection["connected"]
