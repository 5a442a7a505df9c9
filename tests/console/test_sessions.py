"""An operator's cookie: where it counts, and what ends it."""

import copy
import json

import pytest

from tests.console.operators import ADA, KIM, PUBLIC_URL, Browser
from tests.server.observing import hang_up
from tests.support.clients import chat
from tests.support.fixtures import ORIGIN, new_user, on_both_stores
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually


def cookie_of(browser):
    [cookie] = [each for each in browser.cookies.values() if each.value]
    return cookie


def twin_of(browser):
    """Someone who has copied the cookie, and won't be told to forget it."""
    twin = copy.copy(browser)
    twin.cookies = copy.deepcopy(browser.cookies)
    return twin


def test_signing_in_and_out(browser, gateway):
    assert browser.session() == {"operator": None, "csrf": None, "methods": ["master_key", "oidc"]}
    assert not browser.is_admitted
    assert browser.with_master_key().session()["operator"] == {"name": "master key"}
    assert browser.get("/key/list").raise_for_status().headers["cache-control"] == "no-store"
    cookie, twin = cookie_of(browser), twin_of(browser)
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"].lower()) == (True, True, "strict")
    assert cookie.value.encode() not in gateway.stored_bytes() and cookie.value not in gateway.log

    assert browser.request("DELETE", "/console/session").json()["operator"] is None
    assert twin.get("/key/list").json()["error"]["code"] == "expired_session"
    records = [(each["type"], each["key_id"]) for each in gateway.audit() if "operator_" in each["type"]]
    assert records[-2:] == [("operator_signed_in", "master"), ("operator_signed_out", "master")]


def test_signing_in_again_ends_the_session_that_it_replaces(browser):
    twin = twin_of(browser.with_master_key())
    assert browser.with_master_key().is_admitted and not twin.is_admitted


def test_only_the_master_key_signs_in(browser, gateway):
    for wrong in ("", "sk-nope", "\ud800", gateway.key(can_approve=True, can_mint=True)):
        answer = browser.request("POST", "/console/session", content=json.dumps({"master_key": wrong}))
        assert (answer.status_code, "set-cookie" in answer.headers) == (401, False)
    assert "master_key" in browser.post("/console/session").json()["error"]["message"]


def test_guesses_are_braked(own_gateway):
    browser = Browser(own_gateway(limits={"auth_failures_per_minute": 2}))
    assert browser.session()["methods"] == ["master_key"]
    assert browser.get("/console/oidc").json()["error"]["code"] == "oidc_not_configured"
    keys = ["sk-1", "sk-2", "sk-3", MASTER_KEY]
    assert [browser.post("/console/session", master_key=key).status_code for key in keys] == [
        401,
        401,
        429,
        429,
    ]


def test_the_cookie_counts_only_with_its_own_csrf_token(browser, gateway):
    other = Browser(gateway).with_master_key()
    browser.with_master_key()
    for token in ("", "0" * 64, other.csrf):
        assert browser.get("/key/list", {"x-wispgate-csrf": token}).status_code == 401
    for path, status in [("/admin/audit/export", 200), ("/admin/audit", 401), ("/key/list", 401)]:
        assert browser.get(path, {"x-wispgate-csrf": ""}, csrf=browser.csrf).status_code == status
    assert browser.get("/admin/audit/export", {"x-wispgate-csrf": ""}, csrf=other.csrf).status_code == 401
    assert browser.csrf not in gateway.log


@pytest.mark.parametrize(
    "headers",
    [{"origin": ORIGIN}, {"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}],
    ids=str,
)
def test_the_cookie_never_counts_from_another_origin_even_an_allowed_one(browser, headers):
    browser.with_master_key()
    assert browser.get("/key/list", headers).status_code == 401
    shown = browser.get("/console/session", headers)
    assert shown.json()["csrf"] is None and "access-control-allow-credentials" not in shown.headers
    assert browser.request("DELETE", "/console/session", headers).status_code == 403
    assert (
        browser.request("POST", "/console/session", headers, json={"master_key": MASTER_KEY}).status_code
        == 403
    )
    own = {"origin": "https://gateway.example.com", "sec-fetch-site": "same-origin"}
    assert browser.get("/key/list", own).status_code == 200


def test_a_bearer_wins_over_the_cookie_and_the_cookie_is_no_bearer(browser, gateway):
    secret = cookie_of(browser.with_master_key()).value
    for key, status in [(gateway.key(), 403), ("sk-nope", 401), (secret, 401)]:
        assert browser.get("/key/list", {"authorization": f"Bearer {key}"}).status_code == status


@on_both_stores
def test_a_session_holds_on_every_replica_until_it_ends_on_any(own_gateway, issuer):
    settings = {"public_url": PUBLIC_URL, "console": issuer.console()}
    first, second = (
        own_gateway(**settings),
        own_gateway(**settings | {"console": issuer.console() | {"session": 1}}),
    )
    browser = Browser(first)
    back = issuer.answer_for(browser)
    browser.gateway = second
    assert browser.get(back).headers["location"] == f"{PUBLIC_URL}/console/"
    brief = Browser(second).with_master_key()
    brief.gateway = first
    eventually(lambda: not brief.is_admitted)

    twin = twin_of(browser := Browser(first).through(issuer))
    twin.gateway = second
    assert twin.is_admitted
    browser.request("DELETE", "/console/session")
    assert not twin.is_admitted


def test_a_change_of_config_ends_the_sessions_that_it_should_for_good(own_gateway, issuer):
    gateway = own_gateway(public_url=PUBLIC_URL, console=issuer.console())
    everyone = [
        Browser(gateway).with_master_key(),
        *(Browser(gateway).through(issuer, each) for each in (ADA, KIM)),
    ]

    def admitted_under(**settings):
        gateway.config |= settings
        gateway.write_config()
        assert hang_up(gateway)["event"] == "config reloaded"
        return [each.is_admitted for each in everyone]

    def stored():
        return gateway.stored_bytes().count(b'"basis"')

    assert admitted_under(console=issuer.console(ADA.upper())) == [True, True, False]
    eventually(lambda: stored() == 2)
    assert admitted_under(console=issuer.console()) == [True, True, False]
    assert admitted_under(master_key=MASTER_KEY[::-1]) == [False, False, False]
    eventually(lambda: stored() == 0)

    everyone = [Browser(gateway).through(issuer)]
    gateway.stop()
    gateway.config["console"] = issuer.console(KIM)
    gateway.start()
    eventually(lambda: stored() == 0)
    assert admitted_under(console=issuer.console()) == [False]


def test_the_audit_log_names_the_operator(browser, gateway, issuer, provider):
    browser.through(issuer, KIM)
    name = f"operator:{KIM}"
    key = browser.post("/key/generate", tools=["*"], policy="operator", user_id=new_user()).json()["key"]
    provider.will(calls("name_approver"), calls("delete_task", {"id": 1}))
    run_id = chat(gateway, key, "Go.").run_id
    [approval] = gateway.pending(key)
    decided = browser.post(f"/v1/approvals/{approval['id']}", approve=True).json()
    assert (decided["decided_by"], decided["decided_by_user"]) == (name, None)
    eventually(lambda: gateway.pending(key))
    assert provider.results() == [name]
    browser.post(f"/v1/runs/{run_id}/cancel").raise_for_status()
    browser.post("/key/block", key=key).raise_for_status()
    browser.post("/admin/erase", user=KIM).raise_for_status()

    [accepted] = gateway.audit(run_id=run_id, type="confirmation_accepted")
    assert accepted["decided_by"] == name
    acts = {each["type"]: each.get("user") for each in gateway.audit(key_id=name)}
    assert acts == dict.fromkeys(
        ["operator_signed_in", "key_created", "run_cancelled", "key_blocked", "user_erased"]
    )


@pytest.mark.parametrize(
    ("user", "named"),
    [
        (f"operator:{ADA}", f"user:operator:{ADA}"),
        ("master", "user:master"),
        ("user:master", "user:user:master"),
        ("user:7", "user:7"),
        ("mastery", "mastery"),
    ],
)
def test_no_user_passes_for_an_operator(gateway, provider, user, named):
    key = gateway.key(tools=["*"], user_id=user)
    provider.will(calls("name_approver"), turn("Done."))
    run_id = chat(gateway, key, "Go.").run_id
    decided = gateway.post(f"/v1/approvals/{gateway.pending(key)[0]['id']}", key, approve=True).json()
    assert decided["decided_by"].startswith("key_") and decided["decided_by_user"] == user
    gateway.run_once(run_id, "completed")
    assert provider.results() == [named]
