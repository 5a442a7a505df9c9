"""What the console asks of the audit log: the newest first, a spreadsheet, and the last verification."""

import csv
import io

import anyio
import pytest

from tests.audit.ledger import ADA, BOB, tool_record
from tests.support.clients import chat
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import calls, turn
from wispgate import audit
from wispgate.audit import index
from wispgate.audit.seals import PAGE
from wispgate.store import Put, open_store


async def newest(ledger, before=None, **where):
    return [each["id"] async for each in await ledger.log.newest_first(audit.Filter(**where), before)]


@pytest.mark.anyio
@on_both_stores
async def test_each_filter_finds_the_same_in_both_directions_across_whole_pages(ledger):
    callers = [BOB if n % 250 in (0, 249) else ADA for n in range(2 * PAGE + 300)]
    for first in range(0, len(callers), 100):
        await ledger.store.commit(*(tool_record(callers[n], n) for n in range(first, first + 100)))
        if first < 2 * PAGE + 100:
            await ledger.seal()
    every = await ledger.find(limit=10**6)
    for where in (
        {}, {"user": "bob"}, {"user": "ada"}, {"key_id": "key_2", "function": "pay"}, {"run_id": "run_1"},
        {"run_id": "run_0", "user": "bob"}, {"type": "model_call"},
    ):  # fmt: skip
        ids = [each["id"] for each in every if where.items() <= each.items()]
        for cut in (1, PAGE, PAGE + 1, 2 * PAGE + 250, 10**6):
            assert await newest(ledger, cut, **where) == [each for each in reversed(ids) if each < cut]
            later = await ledger.find(after=cut, limit=10**6, **where)
            assert [each["id"] for each in later] == [each for each in ids if each > cut]
        assert await newest(ledger, **where) == ids[::-1]

    await ledger.roll_up(PAGE + 500)
    await ledger.archive()
    kept = await ledger.positions()
    assert kept[0] > 1
    assert await newest(ledger) == kept[::-1]
    assert await newest(ledger, user="bob") == [each for each in kept[::-1] if callers[each - 1] is BOB]


@pytest.mark.anyio
async def test_a_rare_user_is_found_without_reading_the_log_and_not_once_erased(ledger, monkeypatch):
    await ledger.store.commit(tool_record(BOB))
    await ledger.fill(3 * PAGE - 1)
    real, read = ledger.store.read, []

    async def counted(log, **span):
        read.extend(entries := await real(log, **span))
        return entries

    monkeypatch.setattr(ledger.store, "read", counted)
    assert await newest(ledger, user="bob") == [1]
    assert len(read) < 5

    await ledger.log.erase_user("bob")
    assert await index.find_in_page(ledger.store, 0, {"user": "bob"}) == []


def test_pages_lead_back_from_the_newest(gateway, key, provider):
    provider.will(calls("list_tasks", {}), turn("Finished."))
    run_id, found, after = chat(gateway, key, "Go.").run_id, [], 0
    while after is not None:
        page = gateway.get("/admin/audit", run_id=run_id, order="desc", limit=2, after=after).json()
        found, after = found + page["data"], page["next"]
    assert found == gateway.audit(run_id=run_id)[::-1]


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("\uff1d1", "'\uff1d1"),
        ("\t=1", r"\t=1"),
        ("a\r\n=1", r"a\r\n=1"),
        ('a;"=1', "a;'\"=1"),
        ('a",=1', 'a",=1'),
        ("Zoë-1", "Zoë-1"),
    ],
)
def test_no_cell_of_a_spreadsheet_is_a_formula(gateway, provider, text, cell):
    key = gateway.key(tools=["*"], user_id=text + (user := new_user()))
    provider.will(calls("py_read", {"do": "repeat", "text": text, "times": 1}), turn("Finished."))
    query = {"run_id": chat(gateway, key, "Go.").run_id, "type": "function_executed"}
    answer = gateway.get("/admin/audit/export", format="csv", **query)
    [row] = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig")))
    assert (row["user"], row["result"], row["function"]) == (cell + user, cell, "py_read")


@pytest.mark.parametrize(
    ("path", "query", "param"),
    [
        ("/admin/audit", {"order": "desc", "wait": 1}, "wait"),
        ("/admin/audit/export", {"user": "ada"}, "format"),
        ("/admin/audit/export", {"format": "csv", "limit": 5}, "format"),
        ("/admin/audit/export", {"format": "csv", "type": "executed"}, "type"),
    ],
)
def test_what_cannot_be_done_together_is_refused(gateway, path, query, param):
    answer = gateway.get(path, **query)
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)


def test_the_last_verification_is_kept_and_cannot_be_edited(own_gateway, tmp_path):
    gateway = own_gateway()
    gateway.key()
    assert gateway.get("/admin/audit/verify").json() == {"last": None}
    report = gateway.post("/admin/audit/verify").json()
    assert gateway.get("/admin/audit/verify").json()["last"]["report"] == report

    async def edit():
        store = await open_store("", tmp_path / "data")
        kept = await store.get("audit-verified")
        await store.commit(Put(kept.key, kept.value.replace(b'through\\":', b'through\\":9')))
        await store.close()

    anyio.run(edit)
    assert gateway.get("/admin/audit/verify").json() == {"last": None}
