"""An audit log on a real store, with its chores left for the test to run."""

from wispgate import audit
from wispgate.audit.archives import USAGE_CURSOR, Retention
from wispgate.audit.chain import Chain
from wispgate.audit.sealer import Sealer
from wispgate.audit.verification import verify_files
from wispgate.config import Config, Settings
from wispgate.core.caller import Caller, Grant
from wispgate.store import Amend, Put

SECRET_KEY = "root-secret-of-the-audit-tests"
ADA = Caller("key", "key_1", Grant(), "ada")
BOB = Caller("key", "key_2", Grant(), "bob")


def tool_record(caller, n=0, **fields):
    return audit.record(
        "function_started", caller, run_id=f"run_{n % 3}", function="pay", args={"n": n}, **fields
    )


def faults(report):
    assert report.ok == (not report.faults)
    return [(fault.kind, fault.first, fault.last) for fault in report.faults]


class Ledger:
    def __init__(self, store, directory, secret_key=SECRET_KEY, other_keys=()):
        self.store, self.directory, self.archives = store, directory, directory / "audit"
        settings = Settings(secret_key=secret_key, other_secret_keys=list(other_keys))
        nothing = {"policies": {}, "secrets": frozenset(), "warnings": ()}
        self.log = audit.AuditLog(
            store, Config(path=directory, settings=settings, data_dir=directory, **nothing)
        )
        self.chain, self._sealer = Chain(secret_key, other_keys), Sealer(store)

    async def write(self, count, caller=ADA):
        await self.store.commit(*(tool_record(caller, n) for n in range(count)))

    async def seal(self):
        await self._sealer.catch_up(self.chain)

    async def fill(self, *blocks):
        for count in blocks:
            await self.write(count)
            await self.seal()

    async def value(self, position):
        return (await self.store.read("audit", after=position - 1, limit=1))[0].value

    async def overwrite(self, position, value):
        await self.store.commit(Amend("audit", position, value))

    async def positions(self):
        return [entry.position for entry in await self.store.read("audit", limit=10**6)]

    async def find(self, after=0, limit=1000, **where):
        return (await self.log.search(audit.Filter(**where), after=after, limit=limit))[0]

    async def exported(self, **span):
        return [line async for page in await self.log.export(**span) for line in page]

    def verify_lines(self, lines, checkpoints=()):
        path = self.directory / "export.jsonl"
        path.write_bytes(b"".join(lines))
        return verify_files(self.chain, [path], checkpoints)

    async def roll_up(self, through):
        await self.store.commit(Put(USAGE_CURSOR, b"%d" % through))

    async def archive(self, seconds=0.0, max_size=2**40):
        await Retention(self.store, self.chain, self.archives, seconds, max_size).apply()
