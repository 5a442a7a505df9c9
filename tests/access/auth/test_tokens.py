import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.clients import APPROVED, chat, result, stubs, user
from tests.support.fixtures import ORIGIN, new_user, on_both_stores
from tests.support.issuer import Issuer
from tests.support.providers.provider import calls, error, turn
from tests.support.servers import eventually, within_one_minute
from wispgate.access.auth.keys import Key
from wispgate.access.auth.tokens import caller_for
from wispgate.core.caller import Grant, Token
from wispgate.core.usage_limits import UsageLimits

SHOP, BLOG = "https://shop.example", "https://blog.example"


@pytest.fixture
def minter(gateway):
    return gateway.key(can_mint=True, models=["chat", "impatient"], tools=["*_task*"])


def names(gateway, path, credential):
    return [each.get("id") or each["name"] for each in gateway.get(path, credential).json()["data"]]


def seconds_left(answer):
    return datetime.fromisoformat(answer.json()["expires_at"]).timestamp() - time.time()


def from_page(gateway, origin, credential, method="GET", path="/v1/models", **headers):
    headers |= {"origin": origin, "authorization": f"Bearer {credential}".strip()}
    return gateway.http.request(method, path, headers=headers)


def test_a_token_has_its_keys_rights_unless_narrowed(gateway, minter):
    whole = gateway.token(minter, user="ada")
    narrow = gateway.token(minter, user="ada", models=["c*", "any/*"], tools=[])
    assert names(gateway, "/v1/tools", whole) == ["list_tasks", "add_task", "delete_task"]
    assert (names(gateway, "/v1/models", narrow), names(gateway, "/v1/tools", narrow)) == (["chat"], [])
    assert chat(gateway, narrow, "Hi", model="any/thing").status == 403
    gateway.post("/key/update", key=minter, tools=["list_tasks"])
    assert names(gateway, "/v1/tools", whole) == ["list_tasks"]


_NAMES = st.text("ab/", min_size=1, max_size=3)
_GLOBS = st.lists(st.text("ab/*?[]!", min_size=1, max_size=4), max_size=3).map(tuple)
_ORIGINS = st.lists(st.sampled_from([SHOP, BLOG, ORIGIN]), max_size=2).map(tuple)
_RIGHTS = {"models": _GLOBS, "tools": _GLOBS, "origins": _ORIGINS, "can_approve": st.booleans()}
_BUDGETS = st.none() | st.floats(0, 100)


@given(
    grant=st.builds(Grant, **_RIGHTS, policy=_NAMES, max_output_tokens=st.none() | st.integers(1, 99)),
    token=st.builds(Token, **_RIGHTS, id=_NAMES, user_id=_NAMES, max_budget=_BUDGETS),
    budget=_BUDGETS,
    probes=st.lists(_NAMES, min_size=20, max_size=20),
)
def test_no_token_has_a_right_that_its_key_lacks(grant, token, budget, probes):
    allowance = UsageLimits(max_budget=budget)
    key = Key(id="k", hash="", name="", grant=grant, created_at=0, budget_since=0, limits=allowance)
    caller = caller_for(token, key)
    has = caller.grant
    for name in probes:
        assert has.has_model(name) <= grant.has_model(name)
        assert has.has_tool(name) <= grant.has_tool(name)
    for origin in (SHOP, BLOG, ORIGIN):
        usual = origin == ORIGIN
        assert has.has_origin(origin, by_default=usual) <= grant.has_origin(origin, by_default=usual)
    assert (has.policy, has.max_output_tokens, has.can_mint) == (grant.policy, grant.max_output_tokens, False)
    assert has.can_approve <= grant.can_approve
    assert key.account in caller.accounts
    assert caller.owner != key.caller.owner


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"models": ["any/thing"]}, 403, "`models`: any/thing"),
        ({"tools": ["py_write"]}, 403, "`tools`: py_write"),
        ({"origins": [BLOG]}, 403, f"`origins`: {BLOG}"),
        ({"can_approve": True}, 403, "`can_approve`"),
        ({"can_mint": True}, 400, "unknown field `can_mint`"),
        ({"policy": "open"}, 400, "unknown field `policy`"),
        ({"user": None}, 400, "`user`"),
        ({"ttl": "2d"}, 400, "at most 86400"),
        ({"ttl": 0}, 400, "more than 0"),
        ({"origins": []}, 400, "$.origins"),
        ({"max_budget": -1}, 400, "$.max_budget"),
        ({"claims": {"bio": "x" * 9000}}, 413, "8192 bytes"),
    ],
)
def test_a_token_that_asks_for_more_is_refused(gateway, minter, fields, status, words):
    answer = gateway.post("/v1/tokens", minter, **{"user": "ada"} | fields)
    assert (answer.status_code, words in answer.json()["error"]["message"]) == (status, True), answer.text


def test_a_token_lasts_15_minutes_and_no_longer_than_its_key(gateway, minter):
    assert 880 < seconds_left(gateway.post("/v1/tokens", minter, user="ada")) <= 900
    brief = gateway.key(can_mint=True, duration="1m")
    assert 40 < seconds_left(gateway.post("/v1/tokens", brief, user="ada", ttl="1h")) <= 60
    token = gateway.token(minter, user="ada", ttl=0.3)
    eventually(
        lambda: gateway.get("/v1/models", token).json().get("error", {}).get("code") == "expired_token"
    )


@on_both_stores
def test_a_change_to_a_key_reaches_its_tokens_on_every_replica(own_gateway):
    here, there = own_gateway(), own_gateway()
    changes = [("block", {}), ("delete", {}), ("regenerate", {}), ("update", {"can_mint": False})]
    for route, fields in changes:
        key = here.key(can_mint=True)
        token = here.token(key, user="ada")
        assert there.get("/v1/models", token).status_code == 200
        here.post(f"/key/{route}", **{"keys": [key]} if route == "delete" else {"key": key} | fields)
        assert here.get("/v1/models", token).status_code == 401
        time.sleep(0.6)
        assert there.get("/v1/models", token).status_code == 401


def test_users_of_different_keys_are_different_users(gateway, minter, provider):
    name = new_user()
    provider.will(turn("Hello."))
    run = f"/v1/runs/{chat(gateway, gateway.token(minter, user=name), 'Hi', user='root').run_id}"
    others = [
        gateway.token(minter, user="root"),
        gateway.token(gateway.key(can_mint=True), user=name),
        gateway.key(user_id=name),
        minter,
    ]
    assert [gateway.get(run, each).status_code for each in others] == [404] * 4
    assert gateway.get(run, gateway.token(minter, user=name)).status_code == 200


def test_a_run_outlives_its_token_and_the_next_one_reaches_it(gateway, minter, provider, api):
    first, tools = gateway.token(minter, user="ada", ttl=1.5), stubs(gateway, minter)
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    reply = chat(gateway, first, "Delete 7.", tools=tools)
    eventually(lambda: gateway.get("/v1/models", first).status_code == 401)
    [approval] = gateway.pending(run_id=reply.run_id)
    without_the_tool = gateway.token(minter, user="ada", tools=["list_tasks"])
    assert gateway.post(f"/v1/approvals/{approval['id']}", without_the_tool, approve=True).status_code == 403
    answered = [user("Delete 7."), reply.message, result(reply.calls[0], APPROVED)]
    assert chat(gateway, gateway.token(minter, user="ada"), answered, tools=tools).text == "Deleted."
    assert api.saw("DELETE") == ["/tasks/7"]


def test_a_retry_with_a_fresh_token_repeats_no_write(gateway, provider, api):
    minter = gateway.key(can_mint=True, tools=["*"], policy="open")
    provider.will(calls("add_task", {"title": "Milk"}), error(500), turn("Added."))
    assert chat(gateway, gateway.token(minter, user="ada"), "Add milk.", stream=False).status == 502
    assert chat(gateway, gateway.token(minter, user="ada"), "Add milk.", stream=False).text == "Added."
    assert api.saw("POST") == ["/tasks"]


def test_blocking_the_key_stops_a_waiting_run(gateway, minter, provider, api):
    provider.will(calls("delete_task", {"id": 7}))
    reply = chat(gateway, gateway.token(minter, user="ada"), "Delete 7.", tools=stubs(gateway, minter))
    gateway.post("/key/block", key=minter)
    [approval] = gateway.pending(run_id=reply.run_id)
    gateway.post(f"/v1/approvals/{approval['id']}", approve=True)
    assert gateway.run_once(reply.run_id, "failed")["error"]["code"] == "blocked_api_key"
    assert api.requests == []


def test_a_tokens_spend_counts_against_it_its_user_and_its_key(gateway, meter):
    key = gateway.key(can_mint=True, max_budget=0.05, per_user={"max_budget": 0.03})

    def spend_all(**fields):
        token = gateway.token(key, **fields)
        while (reply := chat(gateway, token, "Hi")).status == 200:
            pass
        return reply.error["message"].split("'")[0], round(sum(meter.owed) / 10**9, 2)

    assert spend_all(user="ada", max_budget=0.01) == ("The token", 0.01)
    assert spend_all(user="ada") == ("The user", 0.03)
    assert spend_all(user="ada", max_budget=9) == ("The user", 0.03)
    assert spend_all(user="bob") == ("The key", 0.05)
    assert gateway.info(key)["spend"] == sum(meter.owed) / 10**9


def test_a_users_rate_limit_holds_across_their_tokens(gateway, provider):
    key = gateway.key(can_mint=True, rpm_limit=100, per_user={"rpm_limit": 1})
    provider.otherwise = turn("Hello.")
    within_one_minute()
    replies = [chat(gateway, gateway.token(key, user=name), "Hi") for name in ("ada", "ada", "bob")]
    assert [each.status for each in replies] == [200, 429, 200]
    assert replies[0].headers["x-ratelimit-limit-requests"] == "1"


def test_origins_narrow_from_config_to_key_to_token(gateway):
    key = gateway.key(can_mint=True, origins=[SHOP + "/", BLOG])
    token, plain = gateway.token(key, user="ada", origins=[SHOP]), gateway.key()
    tried = [(credential, origin) for credential in (plain, key, token) for origin in (ORIGIN, SHOP, BLOG)]
    allowed = [pair for pair in tried if from_page(gateway, pair[1], pair[0]).status_code == 200]
    assert allowed == [(plain, ORIGIN), (key, SHOP), (key, BLOG), (token, SHOP)]
    assert from_page(gateway, SHOP, "", "OPTIONS").headers["access-control-allow-origin"] == SHOP
    assert from_page(gateway, SHOP, "wgt-unknown").headers["access-control-allow-origin"] == SHOP
    assert from_page(gateway, "https://evil.example", "", "OPTIONS").status_code == 403


def test_an_issuers_users_have_its_origins_and_limits(own_gateway, meter):
    with Issuer() as issuer:
        grant = {"models": ["chat"], "origins": [SHOP]}
        limits = {"per_user": {"max_budget": 0.01}, "total": {"max_budget": 0.015}}
        gateway = own_gateway(issuers={"app": issuer.config(grant=grant, **limits)})
        assert [from_page(gateway, each, issuer.token()).status_code for each in (SHOP, ORIGIN)] == [200, 403]
        for name, whose in [("ada", "The user's"), ("bob", "The app's")]:
            while (reply := chat(gateway, issuer.token(name), "Hi")).status == 200:
                pass
            assert reply.error["message"].startswith(whose)
    assert 0.014e9 < sum(meter.owed) <= 0.015e9
