"""Whose retention applies when processes on one store disagree, and what a change of it does to shares."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from wispgate.access.storage import receipts
from wispgate.access.storage.shares import Shares, meters_for
from wispgate.config import Settings
from wispgate.config.schema.agents import AgentConfig
from wispgate.config.schema.limits import ApprovalsConfig, RunsConfig
from wispgate.core.caller import Caller, Grant
from wispgate.core.messages import Message, Prompt
from wispgate.runs import retention
from wispgate.runs.journal import messages
from wispgate.runs.journal.reader import find_run
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Put, open_store

ADA = Caller("key", "key_1", Grant(), "ada")
LONG = Settings(agents={"helper": AgentConfig(model="chat", memory=True)})
SHORT = Settings(
    runs=RunsConfig(retention=0.01, lease=0.01),
    approvals=ApprovalsConfig(expires=0.01),
    agents={"helper": AgentConfig(model="chat", memory=True, memory_retention=0.01)},
)


@pytest.fixture
def on_store(tmp_path):
    async def opened(work):
        store = await open_store("", tmp_path)
        try:
            await work(store)
        finally:
            await store.close()

    return lambda work: asyncio.run(opened(work))


async def store_a_run(store, settings):
    ids, writes = await messages.save_changes(store, settings, ADA, [Message("user", "Hi")])
    asked = ev.RequestReceived(time.time(), ADA, Prompt(model="chat", stream=False, fields={}), ids, 0)
    journal = Journal(store, settings, Run("run_1", asked, asked))
    await journal.commit(asked, also=writes)
    await journal.commit(ev.RunEnded(time.time(), "completed"))


async def store_a_memory(store):
    shares = Shares(store, LONG.limits)
    await shares.commit(
        ADA, None, *await shares.charge_changes(ADA, Put("memory/1", b"x"), kind="memory/helper")
    )


async def kept(store, process):
    """Whether the run and the memory are left once they are older than SHORT allows."""
    await asyncio.sleep(0.05)
    await retention.release_due(store, process)
    return bool(await find_run(store, "run_1")), bool(await store.get("memory/1"))


def test_the_longest_retention_among_replicas_applies_until_that_replica_is_gone(on_store, monkeypatch):
    async def work(store):
        await retention.SharedLifetimes(store, lambda: LONG, "first").current()
        await store_a_run(store, LONG)
        await store_a_memory(store)
        second = retention.SharedLifetimes(store, lambda: SHORT, "second")
        assert await kept(store, second) == (True, True)
        monkeypatch.setattr(retention, "GONE_SECONDS", 0)
        assert await kept(store, second) == (False, False)

    on_store(work)


def test_a_restart_with_a_lowered_retention_applies_it_at_once(on_store):
    async def work(store):
        await retention.SharedLifetimes(store, lambda: LONG, "only").current()
        await store_a_run(store, LONG)
        await store_a_memory(store)
        assert await kept(store, retention.SharedLifetimes(store, lambda: SHORT, "only")) == (False, False)

    on_store(work)


def test_a_share_is_freed_when_the_store_expires_its_records_though_retention_was_raised(on_store):
    async def work(store):
        await store_a_run(store, replace(SHORT, runs=RunsConfig(retention=0.3, lease=0.01)))
        assert (await store.readings(meters_for(ADA)))[0].reserved
        await asyncio.sleep(0.35)
        await retention.release_due(store, retention.SharedLifetimes(store, lambda: LONG, "only"))
        assert (await store.readings(meters_for(ADA)))[0].reserved == 0
        assert await receipts.find(store, ["run/run_1"]) == [None]

    on_store(work)
