import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.clients import (
    chat,
    events,
    in_background,
    user,
)
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually


def test_erasing_one_keys_user_leaves_the_other_keys_run_whole(gateway, provider):
    name = new_user()
    one, two = (
        gateway.post("/key/generate", tools=["wait_for_signal"], user_id=name).json() for _ in range(2)
    )
    provider.will(turn("Hello."), calls("wait_for_signal", {"name": "go"}), turn("Gone."))
    system = {"role": "system", "content": "Be brief."}
    first = chat(gateway, one["key"], [system, user("Hi")]).run_id
    run_id = in_background(gateway, two["key"], [system, user("Wait.")])
    gateway.run_once(run_id, "waiting")
    gateway.post("/admin/erase", user=name, key_id=gateway.run(first)["key_id"]).raise_for_status()
    gateway.post(f"/v1/runs/{run_id}/signals/go", two["key"])
    last = list(events(gateway, two["key"], run_id))[-1]
    assert (last["status"], last["error"]) == ("completed", None)


def test_a_held_reply_ends_when_its_user_is_erased(own_gateway, provider):
    gateway = own_gateway(approvals={"hold": 2})
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(calls("delete_task", {"id": 22}))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(chat, gateway, key, "Delete.", stream=False)
        eventually(lambda: gateway.get("/v1/runs", status="waiting").json()["data"])
        gateway.post("/admin/erase", user="ada").raise_for_status()
    assert held.result().status == 410


@on_both_stores
def test_erasing_a_user_leaves_nothing_of_theirs_and_all_of_the_others(own_gateway, provider):
    gateway = own_gateway()
    key = gateway.key(
        tools=["*", "wait_for_signal"], can_mint=True, per_user={"max_budget": 1, "rpm_limit": 99}
    )
    leaving = gateway.token(key, user="marguerite", claims={"city": "Timbuktu"})
    staying = gateway.token(key, user="bartholomew")
    provider.will(calls("add_task", {"title": "Xylophone"}), calls("add_task", {"title": "Bassoon"}))
    provider.will(lambda exchange: exchange.peer_leaves())
    gone = gateway.run_once(in_background(gateway, leaving, "My secret is quinoa."), "waiting")["id"]
    gateway.post(f"/v1/runs/{gone}/signals/note", leaving, text="Zeppelin")
    kept = gateway.run_once(in_background(gateway, staying, "Mine is barley."), "waiting")["id"]
    in_background(gateway, leaving, "Still running, about quinoa.")
    traces = [b"marguerite", b"Timbuktu", b"Xylophone", b"quinoa", b"Zeppelin"]
    assert all(each in gateway.stored_bytes() for each in traces)

    erased = gateway.cli("erase", "marguerite", "--yes", "--json")
    assert json.loads(erased.stdout).items() >= {"runs": 2, "approvals": 1, "tokens": 1}.items(), (
        erased.stderr
    )
    spend = gateway.get("/admin/usage", group_by="user").json()
    assert [each for each in traces if each in gateway.stored_bytes()] == []
    assert [row["user"] for row in spend["data"]] == [None, "bartholomew"]
    assert spend["total"]["cost"] == gateway.info(key)["spend"]
    assert gateway.get(f"/v1/runs/{gone}").status_code == 404
    assert gateway.get(f"/v1/runs/{kept}", staying).json()["messages"][0]["content"] == "Mine is barley."
    assert gateway.cli("audit", "verify").returncode == 0
