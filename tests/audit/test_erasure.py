import asyncio
import gzip
import json
import re

import pytest

from tests.audit.ledger import ADA, BOB, faults, tool_record
from tests.support.fixtures import on_both_stores
from wispgate import audit
from wispgate.audit import archives
from wispgate.audit.chain import Chain, sealed_parts
from wispgate.core.caller import MASTER, Caller, Grant
from wispgate.core.errors import GatewayError

pytestmark = pytest.mark.anyio


@on_both_stores
async def test_erasure_blanks_one_users_fields_and_the_chain_still_holds(ledger):
    await ledger.store.commit(
        audit.record("key_created", MASTER, key="key_1", alias="ada's laptop", for_user="ada"),
        audit.record("function_executed", ADA, function="pay", **audit.result_fields("Paid ada.")),
        tool_record(BOB, note={"user": "ada"}),
    )
    kept = await ledger.log.checkpoint()
    ledger.log.add(audit.record("model_call", ADA, model="chat", cost=0.5, error="ada is over budget"))

    assert await ledger.log.erase_user("ada") == 3
    created, executed, bobs, call, erasure = await ledger.find()
    assert not re.search(r"\bada\b|sha256", json.dumps([created, executed, call, erasure]))
    assert (bobs["note"], call["cost"], call["erased_by"], erasure["type"]) == (
        {"user": "ada"},
        0.5,
        5,
        "user_erased",
    )
    assert await ledger.find(owner=ADA.owner) == []
    assert len([each for each in await ledger.store.scan("audit-beside") if "owner" in each.key]) == 1
    for report in (await ledger.log.verify([kept]), ledger.verify_lines(await ledger.exported(), [kept])):
        assert (faults(report), report.verified, report.erased) == ([], 5, 3)
    assert await ledger.log.erase_user("ada") == 0


@on_both_stores
async def test_a_key_narrows_erasure_to_that_keys_user(ledger):
    ours, theirs = (Caller("token", key_id, Grant(), "ada") for key_id in ("key_a", "key_b"))
    await ledger.write(1200, ours)
    await ledger.write(2, theirs)
    assert await ledger.log.erase_user("ada", key_id="key_a") == 1200
    assert [each["key_id"] for each in await ledger.find(user="ada")] == ["key_b", "key_b"]
    assert len(await ledger.find(owner=theirs.owner)) == 2


@on_both_stores
async def test_a_user_still_finds_their_records_from_a_key_that_was_not_erased(ledger):
    second_key = Caller("key", "key_3", Grant(), "ada")
    for callers in ([ADA, second_key, ADA], [ADA, second_key], [ADA]):
        await ledger.store.commit(*map(tool_record, callers))
        await ledger.seal()
    assert await ledger.log.erase_user("ada", key_id=ADA.key_id) == 4
    assert [each["id"] for each in await ledger.find(owner=ADA.owner)] == [2, 5]


def test_what_is_left_of_equal_records_differs_so_it_cannot_be_guessed():
    first, second = (Chain("key").erase(1, tool_record(ADA).value, 2) for _ in range(2))
    assert b"salt" not in first
    assert sealed_parts(first).digest != sealed_parts(second).digest


@on_both_stores
async def test_deleting_fields_does_not_pass_for_an_erasure(ledger):
    await ledger.write(1, BOB)
    await ledger.write(6)
    await ledger.log.erase_user("bob")
    genuine = json.loads(await ledger.value(1))["erased"]

    await ledger.overwrite(2, sealed_parts(await ledger.value(2)).lasting + b"}")
    await ledger.overwrite(4, Chain("a guess").erase(4, await ledger.value(4), 8))
    borrowed = re.sub(
        rb'(?<="proof":")\w+', genuine["proof"].encode(), ledger.chain.erase(6, await ledger.value(6), 8)
    )
    await ledger.overwrite(6, borrowed)
    assert faults(await ledger.log.verify()) == [
        ("edited", 2, 2),
        ("forged_erasure", 4, 4),
        ("forged_erasure", 6, 6),
    ]


async def archived(ledger, *callers):
    """Archives a record of each caller, in a file of its own, which it gives."""
    for caller in callers:
        await ledger.write(1, caller)
    await ledger.seal()
    await ledger.roll_up((await ledger.positions())[-1])
    await ledger.archive()
    return max(ledger.archives.glob("*.jsonl"))


async def test_erasure_reaches_archives_however_they_are_kept(ledger):
    plain, zipped, untouched = [await archived(ledger, *each) for each in ([ADA, BOB], [BOB, ADA], [BOB])]
    kept = await ledger.log.checkpoint()
    plain.chmod(0o440)
    zipped.with_suffix(".jsonl.gz").write_bytes(gzip.compress(zipped.read_bytes()))
    zipped.rename(zipped.with_name(f".{zipped.name}.abandoned.draft"))
    inode = untouched.stat().st_ino

    assert await ledger.log.erase_user("ada") == 2
    [first, second, third] = sorted(ledger.archives.iterdir())
    for content in (first.read_bytes(), gzip.decompress(second.read_bytes())):
        assert (b'"ada"' in content, b'"bob"' in content) == (False, True)
    assert (first.stat().st_mode & 0o777, third.stat().st_ino) == (0o440, inode)
    report = await ledger.log.verify([kept], archives=True)
    assert (faults(report), report.verified, report.erased) == ([], 6, 2)


async def test_an_archive_being_written_cannot_bring_the_user_back(ledger, monkeypatch):
    loop, publish = asyncio.get_running_loop(), archives.publish_draft

    def erase_first(draft, path):
        monkeypatch.setattr(archives, "publish_draft", publish)
        assert b'"ada"' in draft.read_bytes()
        asyncio.run_coroutine_threadsafe(ledger.log.erase_user("ada"), loop).result()
        publish(draft, path)

    monkeypatch.setattr(archives, "publish_draft", erase_first)
    assert b'"ada"' not in (await archived(ledger, ADA)).read_bytes()
    assert faults(await ledger.log.verify(archives=True)) == []


async def test_erasures_at_the_same_time_do_not_undo_each_other(ledger):
    names = [f"person-{n}" for n in range(6)]
    path = await archived(ledger, *(Caller("key", "key_1", Grant(), name) for name in names))
    await asyncio.gather(*map(ledger.log.erase_user, names))
    assert b"person-" not in path.read_bytes()
    assert (await ledger.log.verify(archives=True)).erased == 6


async def test_an_unreadable_archive_fails_the_erasure_after_the_others_are_done(ledger):
    path = await archived(ledger, ADA)
    (ledger.archives / "cut.jsonl.gz").write_bytes(gzip.compress(path.read_bytes())[:-30])
    with pytest.raises(GatewayError, match=r"cut\.jsonl\.gz"):
        await ledger.log.erase_user("ada")
    assert b'"ada"' not in path.read_bytes()


@on_both_stores
async def test_large_records_are_sealed_found_and_erased_over_many_pages(ledger, monkeypatch):
    monkeypatch.setattr("wispgate.audit.seals.PAGE_BYTES", 30_000)
    await ledger.write(1100)
    await ledger.write(2, BOB)
    await ledger.seal()
    assert [each["id"] for each in await ledger.find(user="bob")] == [1101, 1102]
    assert len(await ledger.find(user="ada", limit=2000)) == 1100
    assert await ledger.log.erase_user("ada") == 1100
    report = await ledger.log.verify()
    assert (faults(report), report.verified, report.erased) == ([], 1103, 1100)
