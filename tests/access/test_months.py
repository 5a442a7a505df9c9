"""A month's usage, from its running sums."""

import time

import pytest

from tests.support.clients import chat
from tests.support.fixtures import on_both_stores
from tests.support.provider import turn


def of_month(gateway, group_by, **query):
    query = {"month": time.strftime("%Y-%m", time.gmtime())} | query
    return gateway.get("/admin/usage", group_by=group_by, **query).raise_for_status().json()


def calls_by_user(gateway):
    return [(row["user"], row["calls"]) for row in of_month(gateway, "user")["data"]]


@pytest.fixture
def spent(own_gateway, provider):
    gateway, provider.otherwise = own_gateway(), turn("Hello.")
    for user, calls in {"ada": 2, "bob": 3, "cy": 1}.items():
        key = gateway.key(user_id=user, key_alias=f"{user}'s")
        for _ in range(calls):
            assert chat(gateway, key, "Hi").done
    return gateway


@on_both_stores
def test_sums_come_dearest_first_and_agree_with_the_days(spent):
    for name in ("day", "key", "user", "model"):
        month, days = of_month(spent, name), spent.get("/admin/usage", group_by=name).json()
        rows = [{field: row[field] for field in days["data"][0]} for row in month["data"]]
        assert (rows, month["total"]) == (sorted(days["data"], key=lambda row: -row["cost"]), days["total"])

    first = of_month(spent, "key", limit=2)
    rest = of_month(spent, "key", limit=2, after=first["next"])
    assert [row["key_alias"] for row in first["data"] + rest["data"]] == ["bob's", "ada's", "cy's"]
    assert (rest["next"], of_month(spent, "key", month="2001-01")["data"]) == (None, [])


@on_both_stores
def test_an_erased_user_leaves_the_sums_and_their_spend_stays(spent):
    total = of_month(spent, "user")["total"]
    spent.post("/admin/erase", user="bob").raise_for_status()
    assert calls_by_user(spent) == [(None, 3), ("ada", 2), ("cy", 1)]
    assert of_month(spent, "user")["total"] == total


@pytest.mark.parametrize(
    "query", [{"group_by": "day,key"}, {"user": "ada"}, {"start": "2026-01-01"}, {"month": "2026-13"}]
)
def test_a_month_takes_one_group_and_no_filter(gateway, query):
    answer = gateway.get("/admin/usage", **{"month": "2026-12", "group_by": "day"} | query)
    assert (answer.status_code, "month" in answer.text) == (400, True)
