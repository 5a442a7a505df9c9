"""Checks exported lines against the chain, one at a time. No I/O, and no memory of the records."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from wispgate.audit.chain import Chain, Checkpoint, covered, from_hex
from wispgate.audit.export import Heading, parse_line
from wispgate.store import FORMAT

MOST_FAULTS = 20

_BREAK = b'"type":"chain_broken"'

Kind = Literal[
    "edited", "missing", "misplaced", "cut", "rewritten", "forged_erasure", "unknown_key", "no_seal",
    "unsigned", "bad_checkpoint", "chain_broken", "unreadable", "newer_format",
]  # fmt: skip

_MEANINGS: dict[Kind, str] = {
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
    kind: Kind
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
    """Those before `after`, which could not be compared."""
    faults: list[Fault] = []
    more_faults: int = 0


class _Break(Struct):
    type: str
    head: Checkpoint
    last_seen: int | None = None


class Verifier:
    """Goes on after a fault, from the seals as they stand, so that each place is named."""

    def __init__(self, chain: Chain, checkpoints: Iterable[Checkpoint] = ()) -> None:
        self._chain = chain
        self._report = Report()
        self._source, self._line = "", 0
        self._position = 0
        self._seal: bytes | None = None
        """The seal of the record at `_position`, if it is known."""
        self._promised: dict[int, set[bytes]] = {}
        """The seals that records yet to come must have."""
        self._checkpoints: list[int] = []
        for point in dict.fromkeys(checkpoints):
            if chain.vouches_for("checkpoint", point):
                self._promise(point.id, point.seal)
                self._checkpoints.append(point.id)
            else:
                self._fault("bad_checkpoint", point.id)

    def read(self, source: str, lines: Iterable[bytes]) -> None:
        """Takes the next lines of a file or, if `source` is empty, of the store."""
        if source != self._source:
            self._source, self._line = source, 0
        for line in lines:
            self._line += 1
            if found := parse_line(line):
                entry, seal = found
                self._record(entry.position, seal, entry.value)
            elif line.strip():
                self._heading(line)

    def finish(self, unsealed: int = 0) -> Report:
        report = self._report
        if (promised := max(self._promised, default=0)) > report.through:
            self._fault("cut", report.through + 1, promised)
        report.unsealed = unsealed
        report.earlier_checkpoints = sum(position < (report.after or 0) for position in self._checkpoints)
        report.checkpoints = len(self._checkpoints) - report.earlier_checkpoints
        for fault in report.faults:
            span = (
                f"record {fault.first}"
                if fault.first == fault.last
                else f"records {fault.first} to {fault.last}"
            )
            message = _MEANINGS[fault.kind].format(records=span)
            fault.message = message[0].upper() + message[1:]
        return report

    def _heading(self, line: bytes) -> None:
        try:
            heading = msgspec.json.decode(line, type=Heading)
        except ValueError:
            self._fault("unreadable", self._position)
            return
        if heading.wispgate_audit > FORMAT:
            self._fault("newer_format", heading.after)
        elif self._chain.has_signed(heading.proof, *heading.statement):
            self._promise(heading.through, heading.through_seal)
        else:
            self._fault("unsigned", heading.after)
        if self._report.after is None:
            self._report.after = heading.after
        elif heading.after > self._report.through:
            self._fault("missing", self._report.through + 1, heading.after)
        elif heading.after < self._report.after:
            self._fault("misplaced", heading.after + 1, heading.through)
        elif self._seal:
            self._promise(self._position, self._seal.hex())  # This part must agree with the one before.
        self._arrive(heading.after, from_hex(heading.after_seal))

    def _record(self, position: int, seal: bytes, value: bytes) -> None:
        report, record = self._report, covered(value)
        if report.after is None:
            self._fault("unsigned", position)
            report.after = self._position = position - 1
        if position <= self._position:
            self._fault("misplaced", position)
            return
        if position > self._position + 1:
            self._fault("missing", self._position + 1, position - 1)
            self._seal = None
        if not seal:
            self._fault("no_seal", position)
        elif not self._chain.knows_key_of(seal):
            self._fault("unknown_key", position)
        elif self._seal is None:
            pass  # It follows a fault, which took away the seal to check it by.
        elif not self._chain.is_seal(seal, self._seal, position, record):
            self._fault("edited", position)
        elif record.erased_by and not self._chain.has_erased(position, record):
            self._fault("forged_erasure", position)
        elif _BREAK in record.lasting and self._is_break(value):
            self._fault("chain_broken", position)
        elif position > report.through:
            report.verified += 1
            report.erased += bool(record.erased_by)
        self._arrive(position, seal or None)

    def _is_break(self, value: bytes) -> bool:
        """It was none if the gateway only lacked a key that we have."""
        try:
            found = msgspec.json.decode(value, type=_Break)
        except ValueError:
            return True
        return found.last_seen is not None or not self._chain.vouches_for("head", found.head)

    def _arrive(self, position: int, seal: bytes | None) -> None:
        self._position, self._seal = position, seal
        self._report.through = max(self._report.through, position)
        if position in self._promised and self._promised.pop(position) != {seal} and seal is not None:
            self._fault("rewritten", position)

    def _promise(self, position: int, seal: str) -> None:
        self._promised.setdefault(position, set()).add(from_hex(seal))

    def _fault(self, kind: Kind, first: int, last: int | None = None) -> None:
        report, last = self._report, first if last is None else last
        report.ok = False
        latest = report.faults[-1] if report.faults else None
        if latest and latest.kind == kind and 0 <= first - latest.last <= 1:
            latest.last = last
        elif len(report.faults) < MOST_FAULTS:
            place = (
                f"{self._source}:{self._line}" if self._source else "store" if self._line else "checkpoints"
            )
            report.faults.append(Fault(kind, first, last, place))
        else:
            report.more_faults += 1
