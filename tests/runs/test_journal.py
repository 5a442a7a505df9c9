import asyncio
import gc
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from wispgate.runs.engine.scheduler import Scheduler
from wispgate.runs.journal import timers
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


@pytest.mark.anyio
async def test_the_sweep_for_due_runs_goes_on_after_an_unexpected_error(monkeypatch):
    swept_again = asyncio.Event()
    errors = [RuntimeError("Once.")]

    async def expired(*_):
        if errors:
            raise errors.pop()
        swept_again.set()
        return []

    monkeypatch.setattr(timers, "expired", expired)
    scheduler = Scheduler(None)
    with capture_logs() as logs:
        scheduler.start()
        await asyncio.wait_for(swept_again.wait(), 60)
        await scheduler.close()
    assert [entry["event"] for entry in logs] == ["run sweep failed"]
