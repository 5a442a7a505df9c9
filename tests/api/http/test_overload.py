"""A process that can't keep up refuses new work, fairly, and goes on with the rest."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.support.clients import APPROVED, chat, in_background, open_request, result, stubs, user
from tests.support.fixtures import ORIGIN
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.api.http.fairness import FairQueue, Sender
from wispgate.store import Put, open_store

# Makes each turn of the gateway's event loop take 10 ms, until its file is deleted.
HOG = """
import asyncio, pathlib, time

async def hog(args, context):
    (flag := pathlib.Path("hogging")).touch()
    while flag.exists():
        time.sleep(0.01)
        await asyncio.sleep(0)
"""


def test_requests_start_in_rotation_among_keys_and_then_among_their_users():
    arrivals = [("a", "ann")] * 4 + [("a", "bob")] * 2 + [("b", "")] * 2
    started = []

    async def request(queue, key, name):
        await queue.wait_for_turn(Sender(key, name))
        started.append(name or key)

    async def all_at_once():
        queue = FairQueue()
        await asyncio.gather(*(request(queue, *each) for each in arrivals))

    asyncio.run(all_at_once())
    assert started == ["ann", "ann", "b", "bob", "b", "ann", "bob", "ann"]


def test_a_cancelled_request_holds_up_no_other():
    async def scene():
        queue = FairQueue()
        tasks = [asyncio.create_task(queue.wait_for_turn(Sender("a"))) for _ in range(4)]
        await asyncio.sleep(0)
        tasks[2].cancel()
        await asyncio.wait(tasks, timeout=10)
        return [task.done() and not task.cancelled() for task in tasks]

    assert asyncio.run(scene()) == [True, True, False, True]


def test_no_request_starts_while_the_store_is_behind(tmp_path):
    async def scene():
        store = await open_store("", tmp_path)
        queue = FairQueue(is_paused=store.is_behind)
        commits = [asyncio.create_task(store.commit(Put(f"record/{n}", b"x"))) for n in range(600)]
        await asyncio.sleep(0)
        was_behind = store.is_behind()
        await queue.wait_for_turn(Sender("a"))
        unfinished = sum(not each.done() for each in commits)
        await asyncio.gather(*commits)
        await store.close()
        return was_behind, unfinished < 600, store.is_behind()

    assert asyncio.run(scene()) == (True, True, False)


@pytest.fixture
def busy_gateway(own_gateway):
    gateway = own_gateway(limits={"queue_wait": 0.05}, approvals={"hold": 0})
    (gateway.directory / "hog.py").write_text(HOG)
    gateway.config["tools"]["hog"] = {"tier": "read", "python": "hog:hog"}
    gateway.write_config()
    eventually(lambda: "config reloaded" in gateway.log)
    return gateway


def test_a_flood_is_refused_while_other_users_decisions_and_health_checks_go_on(busy_gateway, provider, api):
    gateway = busy_gateway
    minter = gateway.key(can_mint=True, tools=["add_task"])
    greedy, other = (gateway.token(minter, user=name) for name in ("greedy", "other"))
    tools = stubs(gateway, greedy)
    provider.will(*(calls("add_task", {"title": title}) for title in ("by dialog", "out of band")))
    dialog = chat(gateway, greedy, "Add one.", tools=tools)
    chat(gateway, greedy, "Add another.")
    [approval] = [each for each in gateway.pending(greedy) if each["arguments"]["title"] == "out of band"]
    gateway.get("/v1/models", other).raise_for_status()
    provider.will(calls("hog"))
    provider.otherwise = turn("Done.")
    in_background(gateway, gateway.key(tools=["hog"]))
    eventually((gateway.directory / "hogging").exists)

    with ExitStack() as flood, ThreadPoolExecutor(2) as pool:
        for _ in range(800):
            flood.enter_context(open_request(gateway, greedy, model="unknown"))
        refused = eventually(lambda: _refusal(gateway, greedy))
        answer = [user("Add one."), dialog.message, result(dialog.calls[0], APPROVED)]
        replies = [
            pool.submit(chat, gateway, greedy, answer, tools=tools),
            pool.submit(chat, gateway, other, "Hello."),
        ]
        decision = gateway.post(f"/v1/approvals/{approval['id']}", greedy, approve=True)
        health = gateway.http.get("/health/readiness")
        texts = [each.result().text for each in replies]
        is_still_refused = bool(_refusal(gateway, greedy))
        (gateway.directory / "hogging").unlink()

    assert (refused.json()["error"]["code"], is_still_refused) == ("overloaded", True)
    assert 1 <= int(refused.headers["retry-after"]) <= 3
    assert refused.headers["access-control-allow-origin"] == ORIGIN
    assert (decision.status_code, health.status_code, texts) == (200, 200, ["Done.", "Done."])
    eventually(lambda: len(api.saw("POST")) == 2)
    assert eventually(lambda: chat(gateway, greedy, "And now?").text) == "Done."


def _refusal(gateway, key):
    """A request that isn't refused waits behind the flood, so this gives up on it."""
    headers = {"authorization": f"Bearer {key}", "origin": ORIGIN}
    body = {"model": "unknown", "messages": [user("Hi")]}
    with suppress(httpx.ReadTimeout):
        response = gateway.http.post("/v1/chat/completions", json=body, headers=headers, timeout=0.5)
        return response if response.status_code == 503 else None
