"""Using, refreshing and ending grants, against oidc-provider and over two replicas."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import BrowserAgent, in_background
from tests.support.servers import eventually
from tests.system.interop.oauth_people import link_in

pytest_plugins = ["tests.system.interop.oauth_fixtures"]


def fifty_calls(*people):
    """Spread over the people and both replicas. Gives each caller with what they were told."""

    def ask(number):
        who = people[number // 2 % len(people)]
        return who.name, who.ask(f'notes__me {{"number": {number}}}', at=number % 2).text

    with ThreadPoolExecutor(50) as pool:
        return set(pool.map(ask, range(50)))


@pytest.mark.parametrize("known", ["by the clock", "by a refusal"])
def test_fifty_calls_on_an_expired_token_refresh_once(person, authority, notes, known):
    if known == "by the clock":
        ada, token = person("brief-").connect(), authority.issued("access_token")[-1]
        eventually(lambda: not authority.introspect(token)["active"])
    else:
        ada = person().connect()
        assert [ada.ask("Hi", at).text for at in (0, 1)] == ["Hello."] * 2
        authority.destroy("access_token", account=ada.name)
    before = len(authority.requests())
    assert fifty_calls(ada) == {(ada.name, f"This is {ada.name}.")}
    assert authority.requests()[before:] == ["refresh_token success"] and len(notes.served) == 50

    # The rotated refresh token was kept.
    authority.destroy("access_token", account=ada.name)
    assert ada.ask("notes__me").text == f"This is {ada.name}."
    assert authority.requests()[before:] == ["refresh_token success"] * 2


def test_each_user_has_their_own_token_and_list(person, replicas, notes):
    ada, bob, eve = person().connect(), person().connect(), person()
    assert fifty_calls(ada, bob) == {(each.name, f"This is {each.name}.") for each in (ada, bob)}
    for replica in replicas:
        for each, own in [
            (ada, [f"notes__diary_{ada.name}"]),
            (bob, [f"notes__diary_{bob.name}"]),
            (eve, []),
        ]:
            names = [tool["name"] for tool in replica.get("/v1/tools", each.key).json()["data"]]
            assert [name for name in names if "diary" in name] == own
    assert "There is no tool" in bob.ask(f"notes__diary_{ada.name}").text
    assert link_in(eve.ask("notes__me").text) and len(notes.served) == 50


def test_a_minted_token_does_not_get_the_grant_of_a_keys_user_of_that_name(person, replicas):
    ada, namesake = person().connect(), person(can_mint=True)
    namesake.key = replicas[0].token(namesake.key, user=ada.name)
    assert link_in(namesake.ask("notes__me").text)


def test_a_dead_grant_makes_the_run_wait_and_go_on(person, authority, notes):
    ada = person().connect()
    assert ada.say("notes__me").text == f"This is {ada.name}."
    authority.destroy("access_token", "refresh_token", account=ada.name)
    asking = ada.say("notes__me")
    assert not ada.connection["connected"]
    answer = ada.say(ada.sign_in(link_in(asking.text)), at=1)
    assert (answer.run_id, answer.text) == (asking.run_id, f"This is {ada.name}.")
    assert ada.steps == ["requested", "created", "lost", "requested", "created"] and len(notes.served) == 2


def test_an_outage_of_the_authorization_server_costs_no_grant(person, authority):
    ada = person().connect()
    assert ada.ask("Hi").text == "Hello."
    authority.destroy("access_token", account=ada.name)
    with authority.outage():
        assert "would not give a token (503)" in ada.ask("notes__me").text
    assert ada.ask("notes__me").text == f"This is {ada.name}."


def test_an_approved_write_waits_for_a_grant_that_was_revoked_meanwhile(person, notes):
    ada = person().connect()
    gateway = ada.replicas[0]
    run_id = in_background(gateway, ada.key, "notes__save")
    [approval] = eventually(lambda: gateway.pending(ada.key))
    gateway.http.delete("/v1/connections/notes", headers={"authorization": f"Bearer {ada.key}"})
    gateway.post(f"/v1/approvals/{approval['id']}", ada.key, approve=True).raise_for_status()
    used = [None]

    def new_link():
        return next((w["link"] for w in gateway.run(run_id)["waits"] if w.get("link") not in used), None)

    for _ in ("connect", "scope"):
        used.append(eventually(new_link))
        ada.confirm(ada.sign_in(used[-1])).raise_for_status()
    assert gateway.run_once(run_id, "completed")["output_text"] == f"This is {ada.name}."
    assert notes.served == [(ada.name, "save")]


def test_a_write_asked_for_before_the_sign_in_still_needs_confirming(person, notes):
    ada = person()
    gateway = ada.replicas[0]
    run_id = in_background(gateway, ada.key, "notes__save")
    ada.confirm(ada.sign_in(gateway.run_once(run_id, "waiting")["waits"][0]["link"]))
    [approval] = eventually(lambda: gateway.pending(ada.key))
    assert approval["tool"] == "notes__save" and notes.served == []


def test_a_cancelled_run_stays_cancelled_when_its_link_is_used(person, notes):
    ada = person()
    gateway, asking = ada.replicas[0], ada.say("notes__me")
    gateway.post(f"/v1/runs/{asking.run_id}/cancel", ada.key).raise_for_status()
    gateway.run_once(asking.run_id, "cancelled")
    assert ada.say(ada.sign_in(link_in(asking.text))).text == "Hello."
    assert gateway.run(asking.run_id)["status"] == "cancelled" and notes.served == []


@pytest.mark.parametrize("dies", [False, True])
def test_a_confirmed_write_that_lacks_a_scope_runs_once_after_a_sign_in(person, authority, notes, dies):
    ada = person().connect()
    gateway, dialogs = ada.replicas[0], []

    def confirm(name, arguments):
        dialogs.append(name)
        if dies:
            authority.destroy("access_token", "refresh_token", account=ada.name)
        return True

    agent = BrowserAgent(gateway, ada.key, confirm=confirm)
    agent.register_server_tools()
    told = agent.run("notes__save")
    for _ in range(1 + dies):
        assert notes.served == []
        told = agent.run(ada.sign_in(link_in(told)))
    assert told == f"This is {ada.name}." and len({each.run_id for each in agent.replies}) == 1
    assert notes.served == [(ada.name, "save")] and dialogs == ["notes__save"]
    assert {"notes:read", "notes:write"} <= set(ada.connection["scopes"])


def test_a_scope_that_is_never_given_is_asked_for_three_times(person, notes):
    ada = person().connect()
    reply = ada.say("notes__purge")
    for _ in range(3):
        reply = ada.say(ada.sign_in(link_in(reply.text)))
    assert "still refuses this call after 3 sign-ins" in reply.text and notes.served == []
    assert ada.say("notes__me").text == f"This is {ada.name}."


@pytest.mark.parametrize("how", ["returned", "structured", "failed", "raised"])
def test_a_token_that_the_server_quotes_is_masked(person, authority, how):
    ada = person().connect()
    reply = ada.ask(f"notes__quote {json.dumps({'how': how})}")
    assert "You sent" in reply.text and authority.issued("access_token")[-1] not in reply.text


def test_a_connection_is_listed_and_revoked(person, replicas, authority):
    ada = person()
    unconnected = ada.connection
    assert unconnected == {
        "name": "notes", "description": "The user's notes.",
        "connected": False, "connected_at": None, "scopes": [],
    }  # fmt: skip
    assert "notes:read" in ada.connect().connection["scopes"] and ada.connection["connected_at"]
    assert ada.ask("notes__me").text == f"This is {ada.name}."

    def revoke(key):
        return replicas[1].http.delete("/v1/connections/notes", headers={"authorization": f"Bearer {key}"})

    assert revoke(person().key).status_code == 404
    assert revoke(ada.key).json() == unconnected | {"revoked_at_issuer": True}
    for kind in ("access_token", "refresh_token"):
        assert authority.introspect(authority.issued(kind)[-1]) == {"active": False}
    assert link_in(ada.ask("notes__me").text) and "revoked" in ada.steps


def test_erasing_a_user_takes_their_grant_links_and_codes(person, replicas):
    ada, bob = person().connect(), person().connect()
    link = ada.link()
    code, back = ada.sign_in(link), ada.authorize(link)
    assert replicas[1].post("/admin/erase", user=ada.name).json()["connections"] == 1
    ada.key = replicas[0].key(tools=["notes__*"], user_id=ada.name)
    assert [each.status_code for each in (ada.visit(link), ada.visit(back), ada.confirm(code))] == [
        404,
        400,
        400,
    ]
    assert not ada.connection["connected"] and bob.connection["connected"]


def test_client_credentials_serve_every_user_and_are_renewed(person, authority):
    ada, bob = person(tools=["office__*"]), person(tools=["office__*"])
    assert ada.ask("office__me").text == "This is gateway."
    before = len(authority.requests())
    assert bob.ask("office__me").text == "This is gateway." and authority.requests()[before:] == []
    authority.destroy("client_credentials")
    assert "You sent" in ada.ask('office__quote {"how": "returned"}').text
    assert authority.requests()[before:] == ["client_credentials success"]
    assert "refused the gateway's credential (403)" in ada.ask("office__purge").text
