import asyncio
import sqlite3
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from tests.audit.ledger import ADA, Ledger, tool_record
from wispgate.store import open_store


@pytest.mark.anyio
async def test_an_audit_record_whose_commit_fails_during_shutdown_goes_to_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr("wispgate.store.sqlite.connection.LOCK_SECONDS", 0.1)
    store = await open_store("", tmp_path)
    commit = store.commit
    committing = asyncio.Event()

    async def observed_commit(*changes):
        committing.set()
        return await commit(*changes)

    monkeypatch.setattr(store, "commit", observed_commit)
    log = Ledger(store, tmp_path).log
    record = tool_record(ADA)
    with closing(sqlite3.connect(tmp_path / "wispgate.db")) as other_program, capture_logs() as lines:
        other_program.execute("BEGIN IMMEDIATE")
        log.add(record)
        await committing.wait()
        await log.close()
        await store.close()
    unstored = [line["record"] for line in lines if line["event"] == "audit record not stored"]
    assert unstored == [record.value.decode()]
