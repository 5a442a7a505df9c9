"""What a caller can make the store keep: nothing when refused, and never more than their share."""

import asyncio
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.server.observing import hang_up, logged
from tests.support.clients import APPROVED, assistant, chat, function, in_background, result, stubs, user
from tests.support.fixtures import ORIGIN, new_user, on_both_stores, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.provider import call, calls, error, turn
from tests.support.servers import eventually
from wispgate.access.storage import receipts
from wispgate.access.storage.shares import public_key_meter
from wispgate.core.ids import digest, new_id
from wispgate.core.units import DAY, HOUR
from wispgate.store import Delete, open_store

SHARE = 1_000_000
ITEMS = 2000
_addresses = (f"198.51.100.{number}" for number in itertools.count(1))


@pytest.fixture(scope="module")
def _gateways(request, tmp_path_factory, _peers):
    running = {}

    def on(store):
        if store not in running:
            directory = tmp_path_factory.mktemp("storage")
            config = standard_config(directory, *_peers) | {"data_dir": str(directory / "data")}
            config["limits"] |= {"user_storage": SHARE, "public_key_storage": SHARE, "request_items": ITEMS}
            config["trusted_proxies"] = ["127.0.0.1"]
            config["approvals"] = {"hold": 0}
            config["agents"] = {"helper": {"model": "chat", "memory": True}}
            if store == "redis":
                config["store"] = request.getfixturevalue("_shared_redis").removesuffix("/0") + "/9"
            running[store] = stack.enter_context(Gateway(directory, config))
        return running[store]

    with ExitStack() as stack:
        yield on


@pytest.fixture
def gateway(_gateways, store_kind, provider, api):
    provider.otherwise = turn("Fine.")
    with (gateway := _gateways(store_kind)).without_crashes():
        yield gateway


def in_store(gateway, work):
    async def opened():
        store = await open_store(gateway.config.get("store", ""), Path(gateway.config["data_dir"]))
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(opened())


def meter(gateway, name):
    return in_store(gateway, lambda store: store.readings([name]))[0].reserved


def used_by(gateway, name):
    return meter(gateway, receipts.METER_PREFIX + digest(f"user:{name}"))


def age(gateway, kind, seconds):
    """Backdates every receipt of one kind."""

    async def backdate(store):
        for each in await receipts.older_than(store, kind, 2**40, 100):
            older = replace(each, since=each.since - seconds, needed_until=each.needed_until - seconds)
            await store.commit(older.save_change())

    in_store(gateway, backdate)


def text(size):
    """Unlike any other, so that the store keeps it."""
    return new_id("word").ljust(size, "x")


def fill(gateway, key):
    """Sends ever smaller prompts until even a short one is refused, and gives that refusal."""
    for size in (200_000, 20_000, 100):
        while (reply := chat(gateway, key, text(size), stream=False)).status == 200:
            pass
    return reply


def ask(gateway, key, way, words, **fields):
    path, body = {
        "chat": ("/v1/chat/completions", {"messages": [user(words)]}),
        "stream": ("/v1/chat/completions", {"messages": [user(words)], "stream": True}),
        "background": ("/v1/chat/completions", {"messages": [user(words)], "background": True}),
        "messages": ("/v1/messages", {"messages": [user(words)], "max_tokens": 100}),
        "responses": ("/v1/responses", {"input": words}),
        "background response": ("/v1/responses", {"input": words, "background": True}),
    }[way]
    return gateway.post(path, key, **{"model": "chat"} | body | fields)


def call_at_mcp(gateway, key, name, /, **arguments):
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    headers = {"x-api-key": key, "accept": "application/json, text/event-stream"}
    return gateway.http.post("/mcp", json=message, headers=headers).text


@pytest.mark.parametrize(
    ("terms", "model", "status"),
    [
        ({"max_budget": 0.001}, "chat", 402),
        ({"tpm_limit": 100}, "chat", 413),
        ({"max_budget": 1}, "any/x", 403),
    ],
    ids=["budget", "tokens", "no price"],
)
def test_a_refused_request_keeps_nothing_in_any_api(gateway, provider, terms, model, status):
    key = gateway.key(tools=["*"], user_id=(name := new_user()), **terms)
    for way in ("chat", "stream", "background", "messages", "responses", "background response"):
        assert ask(gateway, key, way, "quagga " * 1000, model=model).status_code == status, way
    assert (gateway.get("/v1/runs", key).json()["data"], used_by(gateway, name)) == ([], 0)
    assert b"quagga" not in gateway.stored_bytes()
    assert (provider.requests, gateway.info(key)["spend"]) == ([], 0)


@on_both_stores
def test_of_many_requests_at_once_only_the_admitted_one_is_stored(gateway, provider):
    key = gateway.key(tools=["*"], user_id=new_user(), max_parallel_requests=1)
    answers, others_refused = [], threading.Event()
    provider.will(lambda exchange: others_refused.wait(30) and turn("First.")(exchange))

    def send(_):
        answers.append(chat(gateway, key, text(1000)).status)
        if len(answers) == 9:
            others_refused.set()

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(send, range(10)))
    assert answers == [*[429] * 9, 200]
    assert len(gateway.get("/v1/runs", key).json()["data"]) == 1


@pytest.mark.parametrize("kind", ["result", "question", "dialog"])
def test_a_refused_answer_keeps_nothing_and_can_be_sent_again(gateway, provider, api, kind):
    key = gateway.key(tools=["*", "ask_user"], user_id=(name := new_user()), max_budget=0.1)
    tools = [function("locate"), *stubs(gateway, key)] if kind != "question" else []
    asked = {
        "result": calls("locate"),
        "question": calls("ask_user", {"question": "Where?"}),
        "dialog": calls("delete_task", {"id": 22}),
    }
    provider.will(asked[kind])
    first = chat(gateway, key, "Go.", tools=tools)
    before = used_by(gateway, name), gateway.get(f"/admin/runs/{first.run_id}/export").json()["journal"]

    def answer(words):
        last = {
            "result": lambda: [result(first.calls[0], words)],
            "question": lambda: [user(words)],
            "dialog": lambda: [result(first.calls[0], APPROVED), user(words)],
        }
        return chat(gateway, key, [user("Go."), first.message, *last[kind]()], tools=tools)

    assert answer("okapi " * 20_000).status == 402
    assert (
        used_by(gateway, name),
        gateway.get(f"/admin/runs/{first.run_id}/export").json()["journal"],
    ) == before
    assert api.saw("DELETE") == []
    again = answer("Here.")
    assert (again.text, again.run_id) == ("Fine.", first.run_id)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": [user("a")] * (ITEMS + 1)}),
        ("/v1/chat/completions", {"messages": [user([{"type": "text", "text": "a"}] * ITEMS)]}),
        ("/v1/chat/completions", {"messages": [user("a")], "tools": [function("f")] * ITEMS}),
        (
            "/v1/messages",
            {"messages": [user([{"type": "tool_result", "content": [{"type": "text"}] * ITEMS}])]},
        ),
        ("/v1/messages/count_tokens", {"messages": [user("a")] * (ITEMS + 1)}),
        ("/v1/responses", {"input": [{"type": "function_call_output", "output": [{}] * ITEMS}]}),
        ("/v1/responses", {"input": "a", "tools": [{"type": "namespace", "tools": [{}] * ITEMS}]}),
        ("/v1/embeddings", {"input": ["a"] * (ITEMS + 1)}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_request_with_too_many_items_is_refused(gateway, either_key, path, body):
    refusal = gateway.post(path, either_key, model="chat", **body)
    assert (refusal.status_code, "limits.request_items" in refusal.text) == (413, True)


def test_a_dialog_stays_undecided_if_the_rest_of_its_request_is_too_large_to_store(gateway, provider, api):
    key = gateway.key(tools=["*"], user_id=new_user())
    tools = stubs(gateway, key)
    provider.will(calls("delete_task", {"id": 22}))
    first = chat(gateway, key, "Go.", tools=tools)
    answer = [user("Go."), first.message, result(first.calls[0], APPROVED)]
    assert chat(gateway, key, [*answer, user(text(SHARE))], tools=tools).status == 413
    assert len(gateway.pending(key)) == 1
    assert (chat(gateway, key, answer, tools=tools).text, api.saw("DELETE")) == ("Fine.", ["/tasks/22"])


def test_a_slow_hook_holds_up_neither_heartbeats_nor_a_background_request(own_gateway, provider):
    limits = {"stream_headers": 0.1}
    gateway = own_gateway(limits=limits, hooks={"before_request": ["hooks:before_request"]})
    key = gateway.key(user_id=new_user(), max_budget=1)
    body = {"model": "chat", "messages": [user("request:hang")], "stream": True}
    with gateway.http.stream("POST", "/v1/chat/completions", json=body, headers={"x-api-key": key}) as reply:
        assert (reply.status_code, next(reply.iter_raw())[:1]) == (200, b":")
    run_id = ask(gateway, key, "background response", "request:hang").headers["x-wispgate-run-id"]
    assert gateway.post(f"/v1/runs/{run_id}/cancel", key).is_success
    assert provider.requests == []


def test_earlier_responses_count_among_a_requests_items(gateway):
    key = gateway.key(user_id=new_user())
    first = gateway.post("/v1/responses", key, model="chat", input=[user("a")] * (ITEMS - 1)).json()
    more = {"input": [user("b")] * 2, "previous_response_id": first["id"]}
    assert "limits.request_items" in gateway.post("/v1/responses", key, model="chat", **more).text


@on_both_stores
def test_the_longest_history_takes_few_records_and_is_not_stored_again(gateway, provider):
    key = gateway.key(tools=["*"], user_id=(name := new_user()))
    history = [(user, assistant)[number % 2](f"{number}, {number}") for number in range(ITEMS + 99)]
    first = chat(gateway, key, history[: ITEMS - 1])
    assert provider.last["messages"] == history[: ITEMS - 1]
    assert [each["content"] for each in gateway.run(first.run_id)["messages"][:-1]] == [
        each["content"] for each in history[: ITEMS - 1]
    ]
    once = used_by(gateway, name)
    assert chat(gateway, key, history[100:]).status == 200  # A client that drops its oldest turns.
    assert used_by(gateway, name) < once * 1.6
    assert gateway.post("/admin/erase", user=name).json()["messages"] < ITEMS / 5


@on_both_stores
def test_a_users_share_holds_under_concurrency_and_erasure_frees_it(gateway):
    key = gateway.key(tools=["*"], user_id=(name := new_user()))
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: chat(gateway, key, text(150_000)), range(12)))
    stored = [each for each in replies if each.status == 200]
    assert 4 * 150_000 <= len(stored) * 150_000 < used_by(gateway, name) <= SHARE
    for refusal in (each for each in replies if each.status != 200):
        assert (refusal.status, refusal.error["code"]) == (429, "storage_limit")
        assert "limits.user_storage" in refusal.error["message"]
    assert len(gateway.get("/v1/runs", key).json()["data"]) == len(stored)
    assert logged(gateway, "storage_share_filling")
    assert chat(gateway, gateway.key(tools=["*"], user_id=new_user()), text(150_000)).status == 200
    assert chat(gateway, key, text(SHARE)).status == 413

    gateway.post("/admin/erase", user=name).raise_for_status()
    assert used_by(gateway, name) == 0
    assert digest(f"user:{name}").encode() not in gateway.stored_bytes()


def test_a_photo_that_is_sent_on_every_turn_counts_once(gateway):
    key = gateway.key(tools=["*"], user_id=(name := new_user()))
    history = [user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}])]
    for number in range(5):
        history += [chat(gateway, key, history).message, user(f"And {number}?")]
    assert (history[-2], 400_000 < used_by(gateway, name) < 500_000) == (assistant("Fine."), True)


def test_a_key_without_a_user_is_not_held_to_a_users_share(gateway):
    key = gateway.key(tools=["*"])
    assert [chat(gateway, key, text(SHARE)).status for _ in range(2)] == [200, 200]


def test_a_user_at_their_share_can_still_read_decide_and_delete(gateway, provider, api):
    minter = gateway.key(tools=["*", "kv", "get_time"], can_mint=True)
    key, tools = gateway.token(minter, user="ada"), stubs(gateway, minter)
    provider.will(calls("delete_task", {"id": 22}), calls("delete_task", {"id": 23}))
    waiting = gateway.run_once(in_background(gateway, key, "Delete one."), "waiting")["id"]
    dialog = chat(gateway, key, "Delete another.", tools=tools)
    response = ask(
        gateway, key, "responses", "Hi", instructions=text(100_000), metadata={"a": text(50_000)}
    ).json()
    assert fill(gateway, key).error["code"] == "storage_limit"
    assert any("limits.user_storage" in call_at_mcp(gateway, key, "get_time") for _ in range(5))
    assert gateway.post(f"/v1/runs/{waiting}/signals/note", key, text=text(20_000)).status_code == 429

    key = gateway.token(minter, user="ada")
    [approval] = gateway.pending(key, run_id=waiting)
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True).raise_for_status()
    assert gateway.run_once(waiting, "completed")["output_text"] == "Fine."
    answer = [user("Delete another."), dialog.message, result(dialog.calls[0], APPROVED)]
    assert chat(gateway, key, answer, tools=tools).text == "Fine."
    assert api.saw("DELETE") == ["/tasks/22", "/tasks/23"]
    assert "limits.user_storage" not in call_at_mcp(gateway, key, "kv_delete", key="old")
    assert chat(gateway, key, "Again").status == 429
    gateway.http.delete(f"/v1/responses/{response['id']}", headers={"x-api-key": key}).raise_for_status()
    assert chat(gateway, key, "Again").status == 200


def test_a_run_stops_growing_at_the_share_and_each_started_write_has_its_outcome(gateway, provider):
    key = gateway.key(tools=["*"], user_id=(name := new_user()), policy="open")
    provider.otherwise = turn(
        "", *(call("py_write", {"do": "repeat", "text": "y", "times": 30_000}) for _ in range(50))
    )
    reply = chat(gateway, key, "Go.")
    assert reply.error["code"] == "storage_limit"
    kinds = [each["type"] for each in gateway.audit(run_id=reply.run_id)]
    assert 15 < kinds.count("function_started") == kinds.count("function_executed") < 50
    assert used_by(gateway, name) <= SHARE


def test_files_and_memories_count_until_they_are_deleted(gateway, provider):
    key = gateway.key(tools=["files"], user_id=(name := new_user()), policy="open")
    saved = [call_at_mcp(gateway, key, "write_file", path=path, content=text(100_000)) for path in "abc"]
    assert ["limits.user_storage" in each for each in saved] == [False, True, True]
    before = used_by(gateway, name)
    call_at_mcp(gateway, key, "delete_file", path="a")
    assert 85_000 < before - used_by(gateway, name) < 110_000

    key = gateway.key(user_id=(name := new_user()))
    assert chat(gateway, key, text(3000), model="helper").text == "Fine."
    before = used_by(gateway, name)
    gateway.http.delete("/v1/memory?agent=helper", headers={"x-api-key": key}).raise_for_status()
    assert 3000 < before - used_by(gateway, name) < 6000


@on_both_stores
def test_a_public_keys_visitors_have_one_share_from_any_number_of_addresses(gateway):
    public = gateway.post("/key/generate", public=True, origins=[ORIGIN], max_budget=100, tools=["*"]).json()

    def mint(address):
        headers = {"x-api-key": public["key"], "x-forwarded-for": address}
        return gateway.http.post("/v1/tokens", json={}, headers=headers).json()["token"]

    address = next(_addresses)
    one, same_address = (chat(gateway, mint(address), text(110_000)) for _ in range(2))
    assert (one.status, same_address.status) == (200, 429)
    assert "visitor's share" in same_address.error["message"]
    tokens = [mint(next(_addresses)) for _ in range(10)]
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda token: chat(gateway, token, text(110_000)), tokens))
    refusals = [each.error["message"] for each in replies if each.error]
    assert 3 <= len(refusals) <= 6 and all("public key's share" in each for each in refusals)
    name = public_key_meter(gateway.run(one.run_id)["key_id"])
    before = meter(gateway, name)
    mint(next(_addresses))
    assert before < meter(gateway, name) <= SHARE


def test_a_visitors_usage_counts_for_the_key_until_it_joins_the_other_visitors(gateway):
    public = gateway.key(public=True, origins=[ORIGIN], max_budget=100)
    minted = gateway.post("/v1/tokens", public).json()
    name = public_key_meter(gateway.audit(type="token_created")[-1]["key_id"])
    before = meter(gateway, name)
    assert chat(gateway, minted["token"], "Hi").text == "Fine."

    def users():
        usage = gateway.get("/admin/usage", group_by="user").json()
        return [row["user"] for row in usage["data"]], usage["total"]["cost"]

    eventually(lambda: minted["user"] in users()[0])
    assert meter(gateway, name) > before
    total = users()[1]
    age(gateway, "usage", 31 * DAY)
    eventually(lambda: meter(gateway, name) == before)
    assert (minted["user"] in users()[0], users()[1]) == (False, total)


def test_made_up_model_names_share_one_row_of_usage(gateway, provider):
    key = gateway.key(user_id=(name := new_user()))
    provider.will(*[error(404)] * 14)
    for number in range(14):
        assert chat(gateway, key, "Hi", model=f"any/{number}").status >= 400
    assert chat(gateway, key, "Hi", model="any/real").text == "Fine."
    rows = gateway.get("/admin/usage", group_by="model", user=name).json()["data"]
    named = {f"any/{each}": 1 for each in (*range(10), "real")}
    assert {row["model"]: row["calls"] for row in rows} == named | {"(other models)": 4}


def test_a_command_with_another_config_deletes_nothing(own_gateway, provider):
    provider.otherwise = turn("Fine.")
    gateway = own_gateway()
    run_id = chat(gateway, gateway.key(tools=["*"], user_id="ada"), "Hi").run_id
    # With no trace of the server's retention, as after it has been stopped for long.
    gateway.stop()

    async def forget(store):
        await store.commit(*(Delete(each.key) for each in await store.scan("lifetimes")))

    in_store(gateway, forget)
    (gateway.directory / "other.yaml").write_text(
        json.dumps(gateway.config | {"runs": {"retention": "0.01s"}})
    )
    assert gateway.cli("chat", "-c", "other.yaml", "--model", "chat", input="Hi\n").stdout == "Fine.\n"
    assert in_store(gateway, lambda store: store.get(f"run/{run_id}"))


@on_both_stores
def test_a_lowered_retention_applies_to_what_is_already_stored(own_gateway, provider):
    agents = {"helper": {"model": "chat", "memory": True}}
    gateway = own_gateway(agents=agents, approvals={"hold": 0, "expires": 0.5})
    key = gateway.key(tools=["*"], user_id="ada")

    def reload(**settings):
        gateway.config |= settings
        gateway.write_config()
        assert hang_up(gateway)["event"] == "config reloaded"

    provider.will(calls("delete_task", {"id": 22}))
    provider.otherwise = turn("Fine.")
    gateway.run_once(in_background(gateway, key, "Delete."), "completed")
    chat(gateway, key, "A tapir", model="helper")
    # As the last release left it: with no receipt.
    older = chat(gateway, gateway.key(tools=["*"], user_id="bob"), "Hi").run_id
    in_store(gateway, lambda store: store.commit(Delete(f"receipt/run/{older}")))
    reload(approvals={"hold": 0})
    provider.will(calls("wait_for_signal", {"name": "go"}))
    patient = gateway.key(tools=["wait_for_signal"])
    waiting = gateway.run_once(in_background(gateway, patient, "Wait."), "waiting")["id"]
    age(gateway, "message", 4 * HOUR)
    assert len(gateway.get("/v1/approvals").json()["data"]) == 1
    assert len(gateway.get("/v1/memory", key, agent="helper").json()["data"]) == 1

    agents["helper"]["memory_retention"] = "0.2s"
    reload(runs={"retention": "0.2s"}, approvals={"hold": 0, "expires": 0.1})
    eventually(lambda: [each["id"] for each in gateway.get("/v1/runs").json()["data"]] == [waiting])
    eventually(lambda: not gateway.get("/v1/approvals").json()["data"])
    eventually(lambda: used_by(gateway, "ada") == 0)
    assert b"A tapir" not in gateway.stored_bytes()
    assert gateway.run(waiting)["messages"][0]["content"] == "Wait."
