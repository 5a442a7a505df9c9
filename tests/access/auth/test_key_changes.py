"""Changing, rotating and bringing keys."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat
from tests.support.fixtures import ORIGIN, new_user, on_both_stores
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import turn
from tests.support.servers import eventually


def works(gateway, credential):
    return gateway.get("/v1/models", credential).status_code == 200


def test_litellms_fields_come_back_as_they_were_sent(gateway):
    sent = {
        "models": ["chat"],
        "max_budget": 10.5,
        "budget_duration": "1mo",
        "rpm_limit": 60,
        "tpm_limit": 9000,
        "max_parallel_requests": 4,
        "key_alias": new_user(),
        "user_id": "ada",
        "metadata": {"team": "core"},
    }
    empty = {"team_id": None, "aliases": {}, "allowed_routes": [], "spend": 0}
    made = gateway.post("/key/generate", duration="30d", **sent, **empty).json()
    assert (sent | {"duration": "30d"}).items() <= made.items()
    assert (sent | {"spend": 0, "token_id": made["token_id"]}).items() <= gateway.info(made["key"]).items()
    assert gateway.get("/key/list", key_alias=sent["key_alias"]).json()["keys"] == [made["token"]]


@on_both_stores
def test_an_update_changes_what_it_names_and_null_clears(gateway):
    old, new = new_user(), new_user()
    key = gateway.key(models=["chat"], rpm_limit=5, max_budget=1, duration="1h", key_alias=old)
    row = gateway.post("/key/update", key=key, rpm_limit=None, duration=None, key_alias=new).json()
    assert (row["models"], row["max_budget"], row["rpm_limit"], row["expires"]) == (["chat"], 1, None, None)
    assert gateway.post("/key/generate", key_alias=old).status_code == 200
    assert gateway.post("/key/generate", key_alias=new).json()["error"]["code"] == "alias_taken"


def test_hosted_tools_and_hidden_reasoning_stay_until_they_are_changed(gateway):
    def terms(key):
        return (info := gateway.info(key))["hosted_tools"], info["hide_reasoning"]

    assert terms(gateway.key()) == ([], False)
    key = gateway.key(hosted_tools=["web_search*"], hide_reasoning=True)
    gateway.post("/key/update", key=key, rpm_limit=5)
    assert terms(key) == (["web_search*"], True)
    gateway.post("/key/update", key=key, hosted_tools=None, hide_reasoning=None)
    assert terms(key) == ([], False)


@on_both_stores
def test_changes_made_at_once_all_stand(gateway):
    key = gateway.key()
    changes = [{"rpm_limit": 1}, {"tpm_limit": 2}, {"max_budget": 3}, {"blocked": True}, {"tools": ["x"]}]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda change: gateway.post("/key/update", key=key, **change), changes))
    info = gateway.info(key)
    assert all(change.items() <= info.items() for change in changes)


def test_a_blocked_key_comes_back_with_its_tokens(gateway):
    key = gateway.key(can_mint=True)
    token = gateway.token(key, user="ada")
    assert gateway.post("/key/block", key=key).json()["blocked"]
    assert gateway.get("/v1/models", key).json()["error"]["code"] == "blocked_api_key"
    key_id = gateway.post("/key/unblock", key=key).json()["token_id"]
    assert (works(gateway, key), works(gateway, token)) == (True, True)
    changes = [each["type"] for each in gateway.audit(key_id="master") if each.get("key") == key_id]
    assert changes == ["key_created", "key_blocked", "key_unblocked"]


@on_both_stores
def test_rotation_keeps_id_spend_and_users_and_the_old_secret_for_a_while(gateway, provider):
    old = gateway.key(can_mint=True, tools=["*"])
    token = gateway.token(old, user="ada")
    provider.will(turn("Hello."))
    run_id, before = chat(gateway, token, "Hi").run_id, gateway.info(old)
    new = gateway.post("/key/regenerate", key=old, grace_period=2).json()
    assert (new["token_id"], new["spend"]) == (before["token_id"], 0.00007)
    assert [works(gateway, each) for each in (old, token, new["key"])] == [True] * 3
    eventually(lambda: not works(gateway, old) and not works(gateway, token))
    assert gateway.get(f"/v1/runs/{run_id}", gateway.token(new["key"], user="ada")).status_code == 200


def test_rotating_again_or_deleting_ends_an_overlap(gateway):
    first = gateway.key()
    second = gateway.post("/key/regenerate", key=first, grace_period="1h").json()["key"]
    third = gateway.post("/key/regenerate", key=second, grace_period="1h").json()["key"]
    assert [works(gateway, each) for each in (first, second, third)] == [False, True, True]
    gateway.post("/key/delete", keys=[third])
    assert not works(gateway, second)


def test_a_key_is_brought_by_its_secret_or_its_hash(gateway):
    secret, other = f"sk-brought-along-{new_user()}", f"sk-only-hashed-{new_user()}"
    assert gateway.key(key=secret) == secret
    assert gateway.key(key_hash=hashlib.sha256(other.encode()).hexdigest()) is None
    assert (works(gateway, secret), works(gateway, other)) == (True, True)
    assert gateway.post("/key/generate", key=other).json()["error"]["code"] == "key_exists"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"team_id": "core"}, "unknown field `team_id`"),
        ({"model_max_budget": {"chat": 1}}, "unknown field `model_max_budget`"),
        ({"tpd_limit": 0}, "unknown field `tpd_limit`"),
        ({"metadata": {"model_rpm_limit": {"chat": 1}}}, "`metadata.model_rpm_limit`"),
        ({"max_budget": -1}, "`max_budget` must be"),
        ({"max_budget": "10"}, "$.max_budget"),
        ({"rpm_limit": -1}, "`rpm_limit` must be"),
        ({"budget_duration": "monthly"}, "not a duration"),
        ({"per_user": {"max_budget": 1}}, "needs `can_mint`"),
        ({"per_user": {"rpm": 1}, "can_mint": True}, "unknown field `rpm`"),
        ({"origins": ["*"]}, "wildcard"),
        ({"key": "sk-1234"}, "13 or more"),
        ({"key": MASTER_KEY}, "the master key"),
        ({"key_hash": "abc"}, "$.key_hash"),
    ],
)
def test_terms_that_would_not_hold_are_refused(gateway, fields, words):
    answer = gateway.post("/key/generate", **fields)
    assert (answer.status_code, words in answer.json()["error"]["message"]) == (400, True), answer.text


@pytest.mark.parametrize(("before", "after"), [("30d", "60d"), ("30d", None), (None, "30d")])
def test_changing_the_period_keeps_the_spend(gateway, before, after):
    key = gateway.key(max_budget=1, budget_duration=before, spend=1)
    assert chat(gateway, key, "Hi").status == 402
    assert gateway.post("/key/update", key=key, budget_duration=after).json()["spend"] == 1


def test_a_visitors_share_follows_the_budget_after_another_limit_is_set(gateway):
    key = gateway.key(public=True, origins=[ORIGIN], max_budget=100)
    for change in (["--user-rpm-limit", "10"], ["--max-budget", "5"]):
        assert gateway.cli("keys", "update", key, *change, timeout=60).returncode == 0
    assert gateway.info(key)["per_user_in_effect"]["max_budget"] == 0.25


def test_a_deleted_keys_tokens_stay_dead(gateway):
    secret = "sk-brought-along-0123456789"
    token = gateway.token(gateway.key(key=secret, can_mint=True, models=["chat"]), user="ada")
    gateway.post("/key/delete", keys=[secret]).raise_for_status()
    gateway.key(key=secret, can_mint=True, tools=["*"])
    assert gateway.get("/v1/tools", token).status_code == 401


def test_importing_again_does_not_revive_a_secret_that_was_rotated_away(gateway, tmp_path):
    secret, file = "sk-leaked-0123456789abcdef", tmp_path / "keys.csv"
    file.write_text(f"token,max_budget\n{hashlib.sha256(secret.encode()).hexdigest()},10\n")
    assert gateway.cli("keys", "import", str(file), timeout=60).returncode == 0
    gateway.post("/key/regenerate", key=secret).raise_for_status()
    gateway.cli("keys", "import", str(file), timeout=60)
    assert gateway.get("/v1/models", secret).status_code == 401


@pytest.mark.parametrize("expires", ["9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59-05:00"])
def test_the_last_day_as_an_expiry_is_refused(gateway, expires):
    assert gateway.post("/key/generate", expires=expires).status_code == 400
