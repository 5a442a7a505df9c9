"""What an operator types about keys: durations without a unit, stale edits and pasted secrets."""

import pytest

from tests.support.fixtures import new_user
from tests.support.gateway import MASTER_KEY


@pytest.mark.parametrize(
    ("terms", "field"),
    [
        ({"duration": "30"}, "duration"),
        ({"budget_duration": " 30 "}, "budget_duration"),
        ({"per_user": {"budget_duration": "30"}, "can_mint": True}, "per_user.budget_duration"),
        ({"grace_period": "30"}, "grace_period"),
    ],
)
def test_a_duration_written_without_a_unit_is_refused(gateway, key, terms, field):
    before = gateway.info(key)
    error = gateway.post("/key/regenerate", key=key, **terms).json()["error"]
    assert (error["param"], "needs a unit: 30d for days" in error["message"]) == (field, True)
    assert gateway.info(key) == before


def test_a_json_number_is_seconds_and_zero_needs_no_unit(gateway, key):
    assert gateway.post("/key/regenerate", key=key, duration=3600, grace_period="0").json()["expires"]


def test_a_change_is_refused_if_the_key_is_not_as_expected(gateway):
    key = gateway.key(models=["a"], rpm_limit=7)
    stale = gateway.post("/key/update", key=key, models=["a", "b", "c"], expected={"models": ["a", "b"]})
    assert (stale.status_code, stale.json()["error"]["param"]) == (409, "models")
    assert gateway.post("/key/update", key=key, expected={"modles": []}).status_code == 400
    fresh = gateway.post("/key/update", key=key, models=["c"], expected={"models": ["a"], "rpm_limit": 7})
    assert fresh.json()["models"] == ["c"]


def test_secrets_are_masked_and_other_text_is_left_alone(gateway):
    secret = gateway.key(key_alias=(alias := f"sk-team-of-{new_user()}"))
    key_id = gateway.info(secret)["token_id"]
    expected = {
        secret: key_id,
        f'"Bearer {secret}",': key_id,
        MASTER_KEY: "[redacted]",
        "sk-0123456789abcdef": "sk-...cdef",
        "wgt-0123456789abcdef": "wgt-...cdef",
        alias: alias,
        " task-runner-of-the-north ": "task-runner-of-the-north",
    }
    masked = gateway.post("/admin/mask", values={str(n): text for n, text in enumerate(expected)}).json()
    assert list(masked["values"].values()) == list(expected.values())
    assert gateway.get("/key/list", search=secret).json()["keys"] == [gateway.info(secret)["token"]]
