"""Public keys, whose anonymous visitors are told apart by address."""

import pytest

from tests.support.clients import chat
from tests.support.fixtures import ORIGIN
from tests.support.servers import within_one_minute

PUBLIC = {"public": True, "origins": [ORIGIN], "max_budget": 0.2}


@pytest.fixture
def gateway(own_gateway):
    return own_gateway(trusted_proxies=["127.0.0.1", "10.0.0.0/8"], limits={"anonymous_tokens_per_minute": 3})


def mint(gateway, key, *forwarded, **body):
    headers = [("authorization", f"Bearer {key}"), *(("x-forwarded-for", each) for each in forwarded)]
    return gateway.http.post("/v1/tokens", headers=headers, json=body)


def test_one_visitor_can_not_drain_it(gateway, meter):
    key = gateway.key(**PUBLIC)
    for _ in range(2):
        token = mint(gateway, key, "203.0.113.7").json()["token"]
        while (reply := chat(gateway, token, "Hi")).status == 200:
            pass
        assert reply.status == 402
    assert 0.009 < gateway.info(key)["spend"] <= 0.01
    assert chat(gateway, mint(gateway, key, "203.0.113.8").json()["token"], "Hi").status == 200


def test_an_address_is_one_visitor_however_it_is_written(gateway):
    key = gateway.key(**PUBLIC)
    within_one_minute(8)
    ipv4 = [["1.1.1.1, 203.0.113.7"], ["203.0.113.7:5000, 10.0.0.2"], ["2.2.2.2", "::ffff:203.0.113.7"]]
    ipv6 = [["2001:db8::1"], ["[2001:db8::2]:443"], ["2001:DB8:0:0:ffff::3"]]
    for spellings in (ipv4, ipv6):
        assert [mint(gateway, key, *each).status_code for each in spellings * 2] == [200] * 3 + [429] * 3
    assert mint(gateway, key, "2001:db8:0:1::1").status_code == 200


def test_without_trusted_proxies_the_header_is_ignored(own_gateway):
    gateway = own_gateway(limits={"anonymous_tokens_per_minute": 1})
    key = gateway.key(**PUBLIC)
    within_one_minute()
    assert [mint(gateway, key, each).status_code for each in ("203.0.113.7", "203.0.113.8")] == [200, 429]


def test_a_visitor_stays_one_user_by_renewing_from_the_same_address(gateway):
    key = gateway.key(**PUBLIC)
    first, second = (mint(gateway, key, "203.0.113.7").json() for _ in range(2))
    assert first["user"] != second["user"]
    assert mint(gateway, key, "203.0.113.7", renew=first["token"]).json()["user"] == first["user"]
    assert mint(gateway, key, "203.0.113.8", renew=first["token"]).json()["user"] != first["user"]
    assert b"203.0.113" not in b"".join(file.read_bytes() for file in gateway.directory.parent.glob("data/*"))


def test_a_visitor_chooses_no_identity_and_no_long_life(gateway):
    key = gateway.key(**PUBLIC)
    wishes = [{"user": "admin"}, {"claims": {"role": "admin"}}, {"can_approve": True}, {"ttl": "1h"}]
    assert [mint(gateway, key, **each).status_code for each in wishes] == [403, 403, 403, 400]


def test_it_can_never_lack_origins_or_a_budget(gateway):
    key = gateway.key(**PUBLIC)
    for change in ({"origins": []}, {"max_budget": None}, {"user_id": "ada"}, {"can_approve": True}):
        assert gateway.post("/key/generate", **PUBLIC | change).status_code == 400
        assert gateway.post("/key/update", key=key, **change).status_code == 400
