"""Erasure takes what was in transit between processes for an MCP server's question."""

import asyncio
import re

from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls
from wispgate.store import Append, open_store


def test_a_result_that_nobody_collected_is_erased(gateway, provider, servers):
    name = new_user()
    key = gateway.key(tools=["*"], user_id=name, policy="open")
    held = re.compile(rb"held_[0-9a-f]{24}")
    earlier = set(held.findall(gateway.stored_bytes()))
    provider.will(calls("old__book"))
    chat(gateway, key, "Book a trip")
    [place] = set(held.findall(gateway.stored_bytes())) - earlier

    async def leave_a_result():
        folder = next(gateway.directory.rglob("wispgate.db")).parent
        store = await open_store(gateway.config.get("store", ""), folder)
        await store.commit(Append(f"{place.decode()}/next", b"Booked for Tombouctou"))
        await store.close()

    asyncio.run(leave_a_result())
    assert b"Tombouctou" in gateway.stored_bytes()
    gateway.post("/admin/erase", user=name).raise_for_status()
    assert b"Tombouctou" not in gateway.stored_bytes()
