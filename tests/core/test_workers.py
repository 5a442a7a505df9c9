"""Worker processes: their limits, and who gets the next one."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from wispgate.core import workers
from wispgate.core.caller import Caller, Grant, Token

pytestmark = pytest.mark.anyio
ENDLESS = (re.match, "(a+)+$", "a" * 60 + "!")


@pytest.fixture(autouse=True)
async def _own_pool():
    yield
    workers.stop_idle()


def visitor(key, address, user="anonymous"):
    return Caller("token", key, Grant(), user, token=Token(id="t", user_id=user, visitor=address))


def start(caller, work):
    token = workers.current_caller.set(caller)
    task = asyncio.create_task(work)
    workers.current_caller.reset(token)
    return task


@asynccontextmanager
async def cancelling(tasks):
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def test_one_worker_gives_results_and_exceptions_whatever_it_prints():
    pid = await workers.run(os.getpid)
    assert await workers.run(os.write, 1, b"noise") == 5
    with pytest.raises(ValueError, match="invalid literal"):
        await workers.run(int, "x")
    assert await workers.run(os.getpid) == pid != os.getpid()


async def test_work_past_the_time_limit_is_refused_and_the_next_is_done():
    workers.set_limits(0.1, 2**30)
    with pytest.raises(workers.WorkLimitError, match=r"limits\.work_time"):
        await workers.run(*ENDLESS)
    assert await workers.run(abs, -1) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a worker's memory.")
async def test_work_past_the_memory_limit_is_refused():
    workers.set_limits(10, 100 * 2**20)
    assert await workers.run(eval, "len(bytes(50 * 2**20))")
    with pytest.raises(workers.WorkLimitError, match=r"limits\.work_memory"):
        await workers.run(eval, "len(bytes(150 * 2**20))")


async def test_cancelled_work_loses_its_process():
    process = psutil.Process(await workers.run(os.getpid))
    async with cancelling([asyncio.create_task(workers.run(*ENDLESS))]):
        await asyncio.sleep(0)
    while process.is_running():
        await asyncio.sleep(0.01)
    assert await workers.run(os.getpid) != process.pid


async def test_quick_work_passes_slow_work_even_of_the_same_key(monkeypatch):
    monkeypatch.setattr(workers, "_QUICK_CPU_SECONDS", 0.05)
    workers.set_limits(600, 2**30)
    slow = [start(visitor("site", f"greedy {n}"), workers.run(*ENDLESS)) for n in range(3)]
    async with cancelling(slow):
        assert await start(visitor("site", "other"), workers.run(abs, -1)) == 1
        assert not any(task.done() for task in slow)


async def test_work_that_is_not_quick_still_gets_its_answer(monkeypatch):
    monkeypatch.setattr(workers, "_QUICK_CPU_SECONDS", 0.001)
    assert await workers.run(sum, range(3_000_000)) == 4_499_998_500_000


@pytest.mark.parametrize(
    ("greedy", "held", "other"),
    [
        ([visitor("site", "one address", f"user {n}") for n in range(9)], 2, visitor("site", "another")),
        ([visitor("site", f"address {n}") for n in range(9)], 3, visitor("another site", "another")),
    ],
    ids=["one user", "one key"],
)
async def test_a_backlog_leaves_a_slot_for_others(greedy, held, other):
    slots = workers.FairSlots(4)
    holders = []

    async def hold():
        async with slots.hold():
            holders.append(workers.current_caller.get())
            await asyncio.Event().wait()

    async with cancelling([start(caller, hold()) for caller in (*greedy, other)]):
        await asyncio.sleep(0)
        assert holders == [*greedy[:held], other]


async def test_a_worker_does_not_run_the_hosts_script_again(tmp_path):
    (tmp_path / "host.py").write_text(
        "import asyncio\nfrom wispgate.core import workers\n"
        "open('starts', 'a').write('.')\nprint(asyncio.run(workers.run(abs, -7)))\n"
    )
    done = subprocess.run([sys.executable, "host.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr, Path(tmp_path, "starts").read_text()) == ("7\n", "", ".")
