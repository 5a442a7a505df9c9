"""What verification finds, and where it says that it is."""

import asyncio
import codecs
import gzip
import json
import random

import pytest
from msgspec.structs import replace

from tests.audit.ledger import ADA, SECRET_KEY, faults
from tests.support.fixtures import on_both_stores
from wispgate.audit.seals import LAST_CHECKPOINT, read_end
from wispgate.audit.verification import verify_files
from wispgate.core.errors import GatewayError, SetupError
from wispgate.store import Delete, Put, Trim

pytestmark = pytest.mark.anyio


async def remove_the_chain(store):
    beside = [Delete(each.key) for each in await store.scan("audit-beside")]
    await store.commit(Delete("audit-head"), Delete(LAST_CHECKPOINT), *beside)


@on_both_stores
async def test_an_untouched_log_verifies_and_its_unsealed_tail_is_not_vouched_for(ledger):
    assert (await ledger.log.verify()).ok
    await ledger.fill(1, 2300, 3)
    await ledger.write(2)
    report = await ledger.log.verify()
    assert (report.ok, report.after, report.through, report.verified, report.unsealed) == (
        True,
        0,
        2304,
        2304,
        2,
    )
    assert ledger.verify_lines(await ledger.exported()).verified == 2306


@on_both_stores
async def test_replicas_that_write_and_seal_at_once_make_one_chain(replica):
    async def work(ledger, seed):
        for count in random.Random(seed).choices(range(1, 9), k=25):
            await ledger.fill(count)

    replicas = [await replica() for _ in range(3)]
    await asyncio.gather(*map(work, replicas, range(3)))
    report, every = await replicas[0].log.verify(), await replicas[0].find()
    assert (faults(report), report.verified) == ([], len(every))
    assert await replicas[1].find(run_id="run_1") == [each for each in every if each["run_id"] == "run_1"]


@on_both_stores
async def test_each_changed_place_in_the_store_is_named(ledger):
    await ledger.fill(6, 8)
    await ledger.overwrite(4, (await ledger.value(4)).replace(b'"ada"', b'"eve"'))
    await ledger.overwrite(6, (await ledger.value(6)).replace(b'"pay"', b'"ask"'))
    eighth, ninth = await ledger.value(8), await ledger.value(9)
    await ledger.overwrite(8, ninth)
    await ledger.overwrite(9, eighth)
    await ledger.overwrite(11, b"\xff not\nJSON")
    await ledger.store.commit(Trim("audit", 2))
    report = await ledger.log.verify()
    assert faults(report) == [
        ("missing", 1, 2),
        ("edited", 4, 4),
        ("edited", 6, 6),
        ("edited", 8, 9),
        ("edited", 11, 11),
    ]
    assert faults(ledger.verify_lines(await ledger.exported())) == faults(report)
    assert "damaged" in (await ledger.find(after=10))[0]["error"]


@on_both_stores
async def test_records_removed_before_they_were_sealed_are_missed(ledger):
    await ledger.write(5)
    await ledger.store.commit(Trim("audit", 2))
    await ledger.seal()
    assert faults(await ledger.log.verify()) == [("missing", 1, 2)]


@on_both_stores
async def test_an_emptied_log_and_removed_seals_are_found(ledger):
    await ledger.fill(2, 3, 2)
    await ledger.store.commit(Delete("audit-seals/5"))
    assert faults(await ledger.log.verify()) == [("no_seal", 3, 5)]
    await ledger.store.commit(Trim("audit", 7))
    assert faults(await ledger.log.verify()) == [("cut", 1, 7)]


@pytest.mark.parametrize(
    ("tamper", "expected"),
    [
        (lambda lines: lines[:3] + lines[5:], [("missing", 3, 4)]),
        (lambda lines: lines[:7], [("cut", 7, 8)]),
        (lambda lines: lines[:1] + lines[2:], [("missing", 1, 1)]),
        (
            lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]],
            [("missing", 4, 4), ("misplaced", 4, 4)],
        ),
        (lambda lines: [*lines[:4], *lines[3:]], [("misplaced", 3, 3)]),
        (lambda lines: [*lines[:4], b"a note\n", *lines[4:]], [("unreadable", 3, 3)]),
        (lambda lines: [*lines[:-1], lines[-1][:-9]], [("edited", 8, 8)]),
        (lambda lines: [lines[0].replace(b'"through":8', b'"through":6'), *lines[1:7]], [("unsigned", 0, 0)]),
    ],
)
async def test_tampering_with_an_export_is_found(ledger, tamper, expected):
    await ledger.fill(8)
    assert faults(ledger.verify_lines(tamper(await ledger.exported()))) == expected


async def test_no_byte_of_an_export_can_change_unnoticed(ledger):
    await ledger.fill(1)
    await ledger.log.erase_user("ada")
    await ledger.write(1)
    heading, *lines = await ledger.exported()
    data = b"".join(lines)
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        assert not ledger.verify_lines([heading, changed]).ok, changed


async def test_a_fault_in_a_file_names_its_line(ledger):
    await ledger.fill(3)
    lines = await ledger.exported()
    [fault] = ledger.verify_lines([*lines[:2], lines[2].replace(b"ada", b"eve"), lines[3]]).faults
    assert fault.place == f"{ledger.directory / 'export.jsonl'}:3"
    assert fault.message.startswith("Record 2: edited")


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n").rstrip(),
        gzip.compress,
    ],
    ids=["bom and crlf", "utf-16", "blank lines", "gzip"],
)
async def test_an_export_verifies_however_it_was_saved(ledger, save):
    await ledger.write(3, replace(ADA, user_id="zoë\u2028😀"))
    lines = await ledger.exported()
    assert ledger.verify_lines([save(b"".join(lines))]) == ledger.verify_lines(lines)
    assert ledger.verify_lines(lines).verified == 3


@pytest.mark.parametrize("content", [b"", b'{"id": 1, "type": "model_call"}\n', b"\x1f\x8b\x08 broken"])
async def test_a_file_that_is_no_export_is_refused_by_name(ledger, content):
    with pytest.raises(SetupError, match=r"export\.jsonl"):
        ledger.verify_lines([content])


async def test_the_parts_of_an_export_must_all_be_there_and_may_overlap(ledger):
    await ledger.fill(9)
    first, second, third = [await ledger.exported(after=after, limit=3) for after in (0, 3, 6)]
    assert ledger.verify_lines(first + second + await ledger.exported(after=2) + third).verified == 9
    assert faults(ledger.verify_lines(first + third)) == [("missing", 4, 6)]
    assert faults(ledger.verify_lines(first + second)) == [("cut", 7, 9)]
    late = ledger.verify_lines(third)
    assert (late.ok, late.after, late.verified) == (True, 6, 3)


async def test_an_older_copy_passes_alone_but_not_beside_a_checkpoint(ledger):
    await ledger.fill(3)
    early, older = await ledger.log.checkpoint(), await ledger.exported()
    await ledger.write(2)
    late = await ledger.log.checkpoint()
    assert ledger.verify_lines(older, [early]).checkpoints == 1
    assert faults(ledger.verify_lines(older, [early, late])) == [("cut", 4, 5)]
    assert faults(ledger.verify_lines(older, [replace(late, id=3)])) == [("bad_checkpoint", 3, 3)]
    assert ledger.verify_lines(await ledger.exported(after=4), [early, late]).earlier_checkpoints == 1


@on_both_stores
async def test_a_log_that_was_edited_and_sealed_anew_differs_from_a_checkpoint(ledger, replica):
    await ledger.fill(4)
    kept = await ledger.log.checkpoint()
    await ledger.overwrite(2, (await ledger.value(2)).replace(b"ada", b"eve"))
    await remove_the_chain(ledger.store)
    await (await replica()).seal()
    assert faults(await ledger.log.verify([kept])) == [("rewritten", 4, 4)]


@on_both_stores
async def test_a_running_gateway_records_that_the_head_was_put_back(ledger):
    await ledger.fill(2)
    older = await ledger.store.get("audit-head")
    await ledger.fill(2)
    await ledger.store.commit(Put("audit-head", older.value))
    await ledger.seal()
    assert faults(await ledger.log.verify()) == [("chain_broken", 5, 5)]


async def test_a_checkpoint_can_stand_for_neither_end_of_the_log(ledger, replica):
    await ledger.fill(2)
    point = await ledger.log.checkpoint()
    await ledger.fill(2)
    await ledger.store.commit(replace(await read_end(ledger.store, "archived"), point=point).save_change())
    assert faults(await ledger.log.verify()) == [("unsigned", 2, 2)]

    head = replace(await read_end(ledger.store, "head"), point=point)
    await ledger.store.commit(Delete("audit-archived"), head.save_change())
    assert faults(await ledger.log.verify()) == [("unsigned", 0, 0)]
    await (await replica()).seal()
    assert faults(await ledger.log.verify()) == [("chain_broken", 5, 5)]


async def test_after_a_change_of_key_the_old_one_is_needed_to_verify(ledger, replica):
    await ledger.fill(3)
    forgetful = await replica(secret_key="another-root-secret")
    for command in (forgetful.log.checkpoint, forgetful.exported, lambda: forgetful.log.erase_user("ada")):
        with pytest.raises(GatewayError, match="isn't signed with this secret_key"):
            await command()
    await forgetful.fill(2)
    assert faults(await forgetful.log.verify()) == [("unknown_key", 1, 3), ("chain_broken", 6, 6)]
    report = await (await replica(secret_key="another-root-secret", other_keys=[SECRET_KEY])).log.verify()
    assert (report.ok, report.verified) == (True, 6)


async def test_a_newer_format_is_not_taken_for_ours(ledger):
    heading = json.loads((await ledger.exported())[0]) | {"wispgate_audit": 99}
    assert faults(ledger.verify_lines([json.dumps(heading).encode()])) == [("newer_format", 0, 0)]
    (ledger.directory / "empty").mkdir()
    with pytest.raises(SetupError, match=r"no \.jsonl file"):
        verify_files(ledger.chain, [ledger.directory / "empty"])
