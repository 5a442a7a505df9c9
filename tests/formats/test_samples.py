"""What each release stored still opens whole, and its users go on from where they were."""

import json
from types import SimpleNamespace

import pytest

from tests.formats import dumps
from tests.formats.sample import CHANGED, FOLDER, gateway_in, mcp_server, place_of
from tests.support.clients import assistant, chat, user
from tests.support.providers.provider import call, turn
from wispgate.store import FORMAT


@pytest.fixture(params=sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def old(request, tmp_path, provider):
    sample = json.loads(request.param.read_text())
    store = request.getfixturevalue("redis_url") if request.param.stem.endswith("redis") else None
    with mcp_server(CHANGED) as shed:
        gateway = gateway_in(tmp_path, store, provider.url, sample["held"]["router_url"], shed.url)
        dumps.load(place_of(gateway), sample)
        with gateway, gateway.without_crashes():
            yield SimpleNamespace(gateway=gateway, answers=sample["answers"], **sample["held"])


def without_additions(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        if then.get("status") == "waiting":
            now = now | {"duration_ms": then.get("duration_ms")}  # It is still counting.
        return {name: without_additions(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_the_present_format_has_a_sample(kind):
    assert list(FOLDER.glob(f"{FORMAT}.*{kind}.json"))


def test_it_reads_as_it_did(old):
    for path, who, then in old.answers:
        assert without_additions(old.gateway.get(path, who).json(), then) == then, path
    assert old.gateway.post("/admin/audit/verify").json()["ok"]


def test_a_months_users_are_those_of_its_days(old):
    days = old.gateway.get("/admin/usage", group_by="day,user").json()["data"]
    month = old.gateway.get("/admin/usage", group_by="user", month=days[0]["day"][:7]).json()["data"]
    assert {(row["user"], row["user_key_id"], row["calls"]) for row in month} == {
        (row["user"], row["user_key_id"], row["calls"]) for row in days
    }


def test_credentials_are_worth_what_they_were(old):
    assert old.gateway.get("/v1/models", old.blocked).json()["error"]["code"] == "blocked_api_key"
    assert [each["id"] for each in old.gateway.get("/v1/models", old.token).json()["data"]] == ["chat"]


def test_a_changed_mcp_tool_stays_withheld_until_it_is_accepted(old):
    def offered():
        return [each["name"] for each in old.gateway.get("/admin/mcp").json()["data"][0]["tools"]]

    [[shed]] = (then["data"] for path, _, then in old.answers if path == "/admin/mcp")
    assert offered() == ["shed__hoe"]
    old.gateway.post("/admin/mcp/shed/accept", hashes=[shed["changes"][0]["hash"]]).raise_for_status()
    assert offered() == ["shed__hoe", "shed__rake"]


def test_waiting_runs_go_on(old, provider):
    gateway, provider.otherwise = old.gateway, turn("Done.")
    [approval] = gateway.pending(old.key)
    gateway.post(f"/v1/approvals/{approval['id']}", old.key, approve=True).raise_for_status()
    gateway.run_once(old.awaits_approval, "completed")
    assert ((gateway.directory / "added").read_text(), provider.results()) == ("Weed", ['{"id":7301}'])
    headers = {"x-api-key": old.key}
    gateway.http.post(f"/v1/runs/{old.awaits_answer}/signals/answer", json="The third", headers=headers)
    gateway.run_once(old.awaits_answer, "completed")
    assert "The third" in provider.results()[0]


def test_the_model_finds_what_was_kept(old, provider):
    def sent():
        return json.dumps(provider.last["messages"], ensure_ascii=False)

    reads = call("read_file", {"path": "notes.md"}), call("kv_get", {"key": "bed"}), call("list_plans")
    provider.will(turn("", *reads))
    provider.otherwise = turn("Done.")
    chat(old.gateway, old.key, "What have I saved?")
    assert all(each in sent() for each in ("Sow the 🥕", "north", "Spring"))
    chat(old.gateway, old.key, [user("Which bed?"), assistant("I looked."), user("And?")])
    assert "north" in provider.results()[0]
    old.gateway.post("/v1/responses", old.key, model="chat", input="And?", previous_response_id=old.response)
    assert "I like leeks." in sent()
    chat(old.gateway, old.key, "About the garden", model="helper")
    assert "Thinly." in sent() and "Use write_skill for my garden." in sent()
