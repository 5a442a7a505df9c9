import json
from datetime import UTC, datetime

from tests.support.clients import chat
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import DONE, chunk, stream, text, turn


@on_both_stores
def test_spend_adds_up_by_key_user_model_and_day(own_gateway, provider):
    gateway, other = own_gateway(), own_gateway()
    key = gateway.key(can_mint=True)
    provider.will(turn("A."), turn("B."), turn("C."), stream(text("D."), chunk(finish="stop"), DONE))
    for where, name, model in [(gateway, "ada", "chat"), (other, "ada", "chat"), (other, "ada", "any/x")]:
        chat(where, gateway.token(key, user=name), "Hi", model=model)
        other.get("/admin/usage")
    chat(gateway, gateway.token(key, user="bob\x1b[2J"), "Hi")

    answer = json.loads(gateway.cli("usage", "--by", "day,key,user,model", "--json").stdout)
    info, today = gateway.info(key), datetime.now(UTC).date().isoformat()
    assert {(row["day"], row["key_id"]) for row in answer["data"]} == {(today, info["token_id"])}
    unpriced, priced, estimated = answer["data"]
    assert (unpriced["model"], unpriced["unpriced_calls"], unpriced["cost"]) == ("any/x", 1, 0)
    assert [priced[each] for each in ("user", "calls", "prompt_tokens", "cost")] == ["ada", 2, 20, 0.00014]
    assert estimated["cost"] == estimated["estimated_cost"] == answer["total"]["estimated_cost"] > 0
    assert answer["total"]["cost"] == info["spend"]

    printed = gateway.cli("usage", "--by", "user", "--start", today, "--end", today)
    *lines, total = (line.split() for line in printed.stdout.splitlines())
    assert [line[:3] for line in lines] == [
        ["USER", "USER_OF", "CALLS"],
        ["ada", info["token_id"], "3"],
        [r"bob\u001b[2J", info["token_id"], "1"],
    ]
    assert total[:2] == ["total", "4"]
    assert ("estimated" in printed.stderr, "no price" in printed.stderr) == (True, True)
    assert gateway.get("/admin/usage", user="ada", model="chat").json()["total"]["calls"] == 2
    assert gateway.get("/admin/usage", end="2020-01-01").json()["data"] == []
    assert gateway.get("/admin/usage", group_by="team").status_code == 400
    assert gateway.get("/admin/usage", start="yesterday").status_code == 400


def test_cached_tokens_are_shown(own_gateway, provider):
    gateway = own_gateway()
    details = {"cached_tokens": 700, "cache_write_tokens": 200}
    provider.otherwise = turn("A.", usage={"prompt_tokens": 1000, "prompt_tokens_details": details})
    for _ in range(2):
        chat(gateway, gateway.key(), "Hi")
    month = datetime.now(UTC).strftime("%Y-%m")
    for query in ({}, {"month": month, "group_by": "model"}):
        total = gateway.get("/admin/usage", **query).json()["total"]
        assert (total["cached_tokens"], total["cache_write_tokens"]) == (1400, 400)
    names, row, _ = (line.split() for line in gateway.cli("usage", "--by", "model").stdout.splitlines())
    assert dict(zip(names, row, strict=True))["CACHED"] == "1400"
