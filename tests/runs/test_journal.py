import asyncio
import gc
from types import SimpleNamespace

import pytest

from wispgate.runs.journal.writer import Journal
from wispgate.store import StoreDownError


@pytest.mark.anyio
async def test_a_commit_that_fails_after_its_caller_was_cancelled_is_not_logged_as_a_crash(monkeypatch):
    began, crashes = asyncio.Event(), []

    async def fail_later(*_):
        began.set()
        await asyncio.wait([caller])
        raise StoreDownError

    monkeypatch.setattr(Journal, "_commit", fail_later)
    monkeypatch.setattr(asyncio.get_running_loop(), "call_exception_handler", crashes.append)
    others = asyncio.all_tasks()
    caller = asyncio.create_task(Journal(None, None, SimpleNamespace(events=[])).commit())
    await began.wait()
    caller.cancel()
    while asyncio.all_tasks() - others:
        await asyncio.sleep(0)
    await asyncio.sleep(0)
    caller = None
    gc.collect()
    assert crashes == []
