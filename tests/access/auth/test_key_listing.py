"""Paging, counting and searching keys."""

import pytest

from tests.support.fixtures import new_user, on_both_stores


def listed(gateway, **query):
    return gateway.get("/key/list", return_full_object=True, **query).raise_for_status().json()


def aliases(gateway, **query):
    """Through every page, two keys at a time."""
    page = listed(gateway, size=2, **query)
    found = page["keys"]
    while page["next"]:
        page = listed(gateway, size=2, after=page["next"], **query)
        found += page["keys"]
    return [key["key_alias"] for key in found]


@on_both_stores
def test_cursors_and_page_numbers_agree_and_the_count_follows(own_gateway):
    gateway = own_gateway()
    keys = [gateway.key(key_alias=f"k{n}") for n in range(5)]
    by_number = [key["key_alias"] for n in (1, 2, 3) for key in listed(gateway, size=2, page=n)["keys"]]
    assert aliases(gateway) == by_number
    assert sorted(by_number) == ["k0", "k1", "k2", "k3", "k4"]

    gateway.post("/key/update", key=keys[0], rpm_limit=5).raise_for_status()
    gateway.post("/key/regenerate", key=keys[1]).raise_for_status()
    assert gateway.post("/key/generate", key_alias="k0").status_code == 400
    gateway.post("/key/delete", keys=[keys[2], keys[2]], key_aliases=["k3"]).raise_for_status()
    assert listed(gateway)["total_count"] == len(aliases(gateway)) == 3


@on_both_stores
def test_a_search_finds_each_key_once_by_how_its_alias_user_or_name_begins(gateway):
    word = f"Straße {new_user()} ~"
    first = gateway.key(key_alias=f"{word}a")
    gateway.key(key_alias=f"{word}b", user_id=word)
    gateway.key(key_alias=f"{word}c")
    gateway.key(key_alias=f"not {word}", user_id=f"{word}\N{GRINNING FACE}")
    gateway.key(key_alias=f"nor {word}")
    assert aliases(gateway, search=word.upper()) == [f"{word}a", f"{word}b", f"{word}c", f"not {word}"]

    info = gateway.info(first)
    assert aliases(gateway, search=info["token_id"]) == [f"{word}a"]
    assert f"{word}a" in aliases(gateway, search=info["key_name"])
    gateway.post("/key/update", key=first, key_alias=f"was {word}").raise_for_status()
    assert aliases(gateway, search=f"{word}a") == []


@pytest.mark.parametrize(
    "query", [{"search": "a", "page": 2}, {"after": "a", "user_id": "a"}, {"search": "a", "after": "?"}]
)
def test_a_listing_that_makes_no_sense_is_refused(gateway, query):
    answer = gateway.get("/key/list", **query)
    assert (answer.status_code, "`after`" in answer.json()["error"]["message"]) == (400, True)
