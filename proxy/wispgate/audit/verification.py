"""Verifies exports, archives and the store against the hash chain."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from wispgate.audit import archives, export
from wispgate.audit.chain import Chain, Checkpoint, from_hex, sealed_parts
from wispgate.audit.export import Heading, parse_line
from wispgate.audit.seals import LAST_CHECKPOINT, PAGE, is_full, read_page, try_decode
from wispgate.core.errors import SetupError
from wispgate.store import FORMAT, Store

MAX_FAULTS = 20

_ATTEMPTS = 3
_CHAIN_BROKEN = b'"type":"chain_broken"'

FaultKind = Literal[
    "edited", "missing", "misplaced", "cut", "rewritten", "forged_erasure", "unknown_key", "no_seal",
    "unsigned", "bad_checkpoint", "chain_broken", "unreadable", "newer_format",
]  # fmt: skip

_FAULT_MESSAGES: dict[FaultKind, str] = {
    "edited": "{records}: edited, or moved here from another place.",
    "missing": "{records}: removed, or moved to another place.",
    "misplaced": "{records}: out of order, or repeated.",
    "cut": "{records}: cut off the end, though a checkpoint or heading vouches for them.",
    "rewritten": "{records}: not as a checkpoint or heading has it, so the log was rewritten here or before.",
    "forged_erasure": "{records}: personal fields were removed, and not by an erasure under this secret_key.",
    "unknown_key": "{records}: sealed under another secret_key. If it is yours, add it to other_secret_keys.",
    "no_seal": "{records}: the seal was removed.",
    "unsigned": "Where the log starts and ends was changed, or signed under another secret_key.",
    "bad_checkpoint": "{records}: its checkpoint was changed, or signed under another secret_key.",
    "chain_broken": "{records}: a gateway found that the chain's head had been changed or put back.",
    "unreadable": "After {records}: a line that is not as `wispgate audit export` writes it.",
    "newer_format": "This was written by a newer Wispgate. Upgrade to verify it.",
}


class Fault(Struct):
    kind: FaultKind
    first: int
    last: int
    place: str
    """A file and a line, or the store."""
    message: str = ""


class Report(Struct):
    ok: bool = True
    after: int | None = None
    """Records up to this one were not among those given."""
    through: int = 0
    verified: int = 0
    erased: int = 0
    unsealed: int = 0
    """The store's newest records, for which nothing vouches yet."""
    checkpoints: int = 0
    earlier_checkpoints: int = 0
    """The checkpoints before `after`, which could not be compared."""
    faults: list[Fault] = []
    more_faults: int = 0


class Verified(Struct, frozen=True):
    """The latest verification. It is kept since a long log is slow to verify, and signed against forgery."""

    timestamp: str
    report: Report


class _ChainBroken(Struct):
    type: str
    head: Checkpoint
    last_seen: int | None = None


def verify_files(chain: Chain, paths: Sequence[Path], checkpoints: Iterable[Checkpoint] = ()) -> Report:
    if not (found := archives.sorted_archives(paths)):
        raise SetupError(f"There is no .jsonl file in {', '.join(map(str, paths))}.")
    verifier = Verifier(chain, checkpoints)
    for path in found:
        verifier.read(str(path), archives.read_lines(path))
    return verifier.finish()


async def verify_store(
    store: Store, chain: Chain, checkpoints: Sequence[Checkpoint] = (), archive_dir: Path | None = None
) -> Report:
    """Verify the store without changing it. With `archive_dir`, the archives and the store are one chain."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(export.ArchivedMeanwhileError):
            return await _verify_store_once(store, chain, checkpoints, archive_dir)
    return await _verify_store_once(store, chain, checkpoints, archive_dir)


async def _verify_store_once(
    store: Store, chain: Chain, checkpoints: Sequence[Checkpoint], archive_dir: Path | None
) -> Report:
    stored = await store.get(LAST_CHECKPOINT)
    last = stored and try_decode(stored, Checkpoint)
    verifier = Verifier(chain, [*checkpoints, last] if last else checkpoints)
    done: set[Path] = set()
    while True:
        # The heading is read first, since an archive is in place before the store gives up its records.
        heading = await export.build_heading(store, chain)
        if not archive_dir or not (paths := await asyncio.to_thread(_unread_archives, archive_dir, done)):
            break
        for path in paths:
            await _read_file(verifier, path)
        done.update(paths)
    async for page in export.read_pages(store, heading):
        verifier.read("", page)
    after = heading.through
    unsealed = 0
    while entries := await read_page(store, after):
        after = entries[-1].position
        unsealed += len(entries)
        if not is_full(entries):
            break
        await asyncio.sleep(0)
    return verifier.finish(unsealed)


async def _read_file(verifier: "Verifier", path: Path) -> None:
    with closing(archives.read_lines(path)) as lines:
        while page := await asyncio.to_thread(lambda: list(islice(lines, PAGE))):
            verifier.read(str(path), page)


def _unread_archives(directory: Path, done: set[Path]) -> list[Path]:
    paths = archives.list_archives(directory) if directory.exists() else []
    return archives.sorted_archives(set(paths) - done)


class Verifier:
    """Checks exported lines against the chain, one at a time. It does no I/O and keeps no records.

    After a fault it continues from the seals as they stand, so that every damaged place is reported.
    """

    def __init__(self, chain: Chain, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self._chain = chain
        self._report = Report()
        self._source = ""
        self._line = 0
        self._position = 0
        self._seal: bytes | None = None
        """The seal of the record at `_position`, if it is known."""
        self._expected_seals: dict[int, set[bytes]] = {}
        """The seals that records yet to come must have."""
        self._checkpoints: list[int] = []
        for point in dict.fromkeys(checkpoints):
            if chain.has_signed_checkpoint("checkpoint", point):
                self._expect_seal(point.id, point.seal)
                self._checkpoints.append(point.id)
            else:
                self._add_fault("bad_checkpoint", point.id)

    def read(self, source: str, lines: Iterable[bytes]) -> None:
        """Check the next lines of a file or, if `source` is empty, of the store."""
        if source != self._source:
            self._source = source
            self._line = 0
        for line in lines:
            self._line += 1
            if found := parse_line(line):
                entry, seal = found
                self._check_record(entry.position, seal, entry.value)
            elif line.strip():
                self._check_heading(line)

    def finish(self, unsealed: int = 0) -> Report:
        report = self._report
        if (last_expected := max(self._expected_seals, default=0)) > report.through:
            self._add_fault("cut", report.through + 1, last_expected)
        report.unsealed = unsealed
        report.earlier_checkpoints = sum(position < (report.after or 0) for position in self._checkpoints)
        report.checkpoints = len(self._checkpoints) - report.earlier_checkpoints
        for fault in report.faults:
            span = f"records {fault.first} to {fault.last}"
            if fault.first == fault.last:
                span = f"record {fault.first}"
            message = _FAULT_MESSAGES[fault.kind].format(records=span)
            fault.message = message[0].upper() + message[1:]
        return report

    def _check_heading(self, line: bytes) -> None:
        try:
            heading = msgspec.json.decode(line, type=Heading)
        except ValueError:
            self._add_fault("unreadable", self._position)
            return
        if heading.wispgate_audit > FORMAT:
            self._add_fault("newer_format", heading.after)
        elif self._chain.has_signed(heading.proof, *heading.statement):
            self._expect_seal(heading.through, heading.through_seal)
        else:
            self._add_fault("unsigned", heading.after)
        if self._report.after is None:
            self._report.after = heading.after
        elif heading.after > self._report.through:
            self._add_fault("missing", self._report.through + 1, heading.after)
        elif heading.after < self._report.after:
            self._add_fault("misplaced", heading.after + 1, heading.through)
        elif self._seal:
            self._expect_seal(self._position, self._seal.hex())  # This part must agree with the one before.
        self._advance(heading.after, from_hex(heading.after_seal))

    def _check_record(self, position: int, seal: bytes, value: bytes) -> None:
        report = self._report
        record = sealed_parts(value)
        if report.after is None:
            self._add_fault("unsigned", position)
            report.after = self._position = position - 1
        if position <= self._position:
            self._add_fault("misplaced", position)
            return
        if position > self._position + 1:
            self._add_fault("missing", self._position + 1, position - 1)
            self._seal = None
        if not seal:
            self._add_fault("no_seal", position)
        elif not self._chain.knows_key_of(seal):
            self._add_fault("unknown_key", position)
        elif self._seal is None:
            pass  # It follows a fault, which took away the seal to check it by.
        elif not self._chain.is_seal(seal, self._seal, position, record):
            self._add_fault("edited", position)
        elif record.erased_by and not self._chain.has_erased(position, record):
            self._add_fault("forged_erasure", position)
        elif _CHAIN_BROKEN in record.lasting and self._is_break(value):
            self._add_fault("chain_broken", position)
        elif position > report.through:
            report.verified += 1
            report.erased += bool(record.erased_by)
        self._advance(position, seal or None)

    def _is_break(self, value: bytes) -> bool:
        """True if a `chain_broken` record shows tampering, and not a gateway that lacked one of our keys."""
        try:
            found = msgspec.json.decode(value, type=_ChainBroken)
        except ValueError:
            return True
        return found.last_seen is not None or not self._chain.has_signed_checkpoint("head", found.head)

    def _advance(self, position: int, seal: bytes | None) -> None:
        self._position = position
        self._seal = seal
        self._report.through = max(self._report.through, position)
        expected = self._expected_seals.pop(position, None)
        if expected and seal is not None and expected != {seal}:
            self._add_fault("rewritten", position)

    def _expect_seal(self, position: int, seal: str) -> None:
        self._expected_seals.setdefault(position, set()).add(from_hex(seal))

    def _add_fault(self, kind: FaultKind, first: int, last: int | None = None) -> None:
        report = self._report
        last = first if last is None else last
        report.ok = False
        latest = report.faults[-1] if report.faults else None
        if latest and latest.kind == kind and 0 <= first - latest.last <= 1:
            latest.last = last
        elif len(report.faults) < MAX_FAULTS:
            fallback = "store" if self._line else "checkpoints"
            place = f"{self._source}:{self._line}" if self._source else fallback
            report.faults.append(Fault(kind, first, last, place))
        else:
            report.more_faults += 1
