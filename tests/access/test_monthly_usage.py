"""A month's usage, from its running sums."""

import time
from collections import Counter

import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import turn
from wispgate.access import usage
from wispgate.access.usage import Totals, UsageRow
from wispgate.audit.archives import USAGE_CURSOR
from wispgate.store import Put, open_store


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


def users_in(answer):
    return [(row["user"], row["user_key_alias"], row["calls"]) for row in answer["data"]]


@on_both_stores
def test_two_apps_users_with_one_id_are_told_apart(own_gateway, provider):
    gateway, provider.otherwise = own_gateway(), turn("Hello.")
    shop, blog = (gateway.key(can_mint=True, key_alias=alias) for alias in ("shop", "blog"))
    # Keys that share a `user_id` are one user.
    own = [gateway.key(user_id="1") for _ in range(3)]
    for key in (*[gateway.token(shop, user="1")] * 2, gateway.token(blog, user="1"), *own):
        assert chat(gateway, key, "Hi").done
    expected = [("1", None, 3), ("1", "shop", 2), ("1", "blog", 1)]
    assert users_in(of_month(gateway, "user")) == expected
    assert set(users_in(gateway.get("/admin/usage", group_by="user").json())) == set(expected)
    printed = gateway.cli("usage", "--by", "user", "--user", "1", "--key-id", "shop").stdout
    assert [line.split()[:3] for line in printed.splitlines()[1:-1]] == [["1", "shop", "2"]]

    gateway.post("/key/delete", keys=[blog]).raise_for_status()  # Its name outlasts it.
    gateway.post("/admin/erase", user="1", key_id=gateway.info(shop)["token_id"]).raise_for_status()
    assert users_in(of_month(gateway, "user")) == [("1", None, 3), (None, None, 2), ("1", "blog", 1)]


@pytest.mark.anyio
async def test_sums_that_were_stored_by_a_users_id_alone_are_split(tmp_path):
    store = await open_store("", tmp_path)
    today, count = time.strftime("%Y-%m-%d", time.gmtime()), 300
    old = [
        UsageRow(today, f"issuer:{app}", str(user), "chat", Totals(calls=calls))
        for user in range(count)
        for app, calls in (("shop", 2), ("blog", 1))
    ]
    await store.commit(Put(USAGE_CURSOR, b"0"), *await usage._row_changes(store, old))
    for _ in range(2):
        sums = await usage.read_month(store, today[:7], "user", None, 1000)
        found = Counter((each.user_key_id, each.totals.calls) for each in sums)
        assert found == {("issuer:shop", 2): count, ("issuer:blog", 1): count}
        [day] = await usage.read_month(store, today[:7], "day", None, 31)
        assert (
            day.totals.calls
            == sum([row.totals.calls async for row in usage.read_rows(store, today, today)])
            == 900
        )
    await store.close()


@pytest.mark.parametrize(
    "query", [{"group_by": "day,key"}, {"user": "ada"}, {"start": "2026-01-01"}, {"month": "2026-13"}]
)
def test_a_month_takes_one_group_and_no_filter(gateway, query):
    answer = gateway.get("/admin/usage", **{"month": "2026-12", "group_by": "day"} | query)
    assert (answer.status_code, "month" in answer.text) == (400, True)


def test_a_deleted_keys_alias_still_filters_usage(gateway, provider):
    key = gateway.key(key_alias=(alias := new_user()))
    provider.will(turn("Hello."))
    chat(gateway, key, "Hi")
    gateway.post("/key/delete", keys=[key]).raise_for_status()
    assert gateway.get(f"/admin/usage?key_id={alias}").json()["total"]["calls"] == 1
