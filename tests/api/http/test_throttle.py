"""A sender whose requests stall the process has to wait, and the others don't."""

import asyncio
import json
import select
import sys
import time
from contextlib import ExitStack

import pytest

from tests.support.clients import chat, open_request, user
from wispgate.api.http.fairness import MIN_QUEUE_LENGTH, Sender, Throttle
from wispgate.core import stalls

GREEDY = Sender("a", "greedy")


def test_runs_go_on_while_another_user_repeats_a_slow_request(own_gateway):
    script = [{"when": "x", "steps": [{"say": "Hello."}]}]
    gateway = own_gateway(models={"chat": {"provider": "mock", "script": script}})
    minter = gateway.key(can_mint=True, tools=["list_tasks"])
    greedy, other = (gateway.token(minter, user=name) for name in ("greedy", "other"))
    assert chat(gateway, other, "x").text == "Hello."
    history = [user("x")] * 15_000
    with ExitStack() as stack:
        flood = [
            stack.enter_context(open_request(gateway, greedy, [*history, user(f"x {number}")]))
            for number in range(16)
        ]
        select.select(flood, [], [], 30)
        assert [chat(gateway, other, f"x {number}").text for number in range(3)] == ["Hello."] * 3
        answered, _, _ = select.select(flood, [], [], 0)
    assert 0 < len(answered) < len(flood) / 2


@pytest.mark.anyio
async def test_a_stall_holds_back_only_its_sender_who_is_refused_once_many_wait():
    throttle = Throttle()
    throttle.charge(GREEDY, 1000)
    left = asyncio.Event()
    waiting = [
        asyncio.create_task(throttle.wait_for_turn(GREEDY, b"", left.wait)) for _ in range(MIN_QUEUE_LENGTH)
    ]
    await throttle.wait_for_turn(Sender("a", "other"), b" " * 2_000_000, left.wait)
    await asyncio.sleep(0.02)
    assert not any(each.done() for each in waiting)
    assert (throttle.is_backed_up(GREEDY, 0), throttle.is_backed_up(GREEDY, 1000)) == (True, False)
    left.set()
    outcomes = await asyncio.gather(*waiting, return_exceptions=True)
    assert {each.problem.code for each in outcomes} == {"client_left"}
    assert not throttle.is_backed_up(GREEDY, 0)


@pytest.mark.anyio
async def test_ordinary_conversations_start_together_and_huge_ones_in_turn():
    async def started_at_once(messages):
        throttle = Throttle()
        body = json.dumps({"messages": messages}).encode()
        tasks = [
            asyncio.create_task(throttle.wait_for_turn(GREEDY, body, asyncio.Event().wait)) for _ in range(3)
        ]
        await asyncio.sleep(0)
        return sum(not task.cancel() for task in tasks)

    assert await started_at_once([user("word, " * 100)] * 1000) == 3
    assert await started_at_once([user("a")] * 15_000) == 1
    assert await started_at_once([1] * 400_000) == 1


@pytest.mark.anyio
async def test_only_computing_is_reported_as_a_stall(monkeypatch):
    def compute():
        until = time.thread_time() + 0.03
        while time.thread_time() < until:
            pass

    def load_a_module():
        monkeypatch.setitem(sys.modules, "newly_imported", sys)
        compute()

    async def step(work):
        await asyncio.sleep(0)
        work()

    reported = []
    stalls.on_stall.set(reported.append)
    for work in (compute, load_a_module, lambda: time.sleep(0.03)):
        await asyncio.create_task(stalls.StallTimer(step(work)))
    stalls.on_stall.set(None)
    assert [seconds >= 0.03 for seconds in reported] == [True]
