"""The audit log as the rest of the gateway uses it, and its chores in the background."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import structlog

from wispgate.audit import erasure, export, last_verification, records
from wispgate.audit.chain import Chain, Checkpoint
from wispgate.audit.redaction import Rules
from wispgate.audit.retention import Retention
from wispgate.audit.sealer import Sealer
from wispgate.audit.seals import LAST_CHECKPOINT, PAGE, read_end
from wispgate.audit.search import Filter, newest_first, search
from wispgate.audit.verification import verify_store
from wispgate.audit.verifier import Report
from wispgate.config import Config
from wispgate.core.caller import MASTER, Caller
from wispgate.core.errors import GatewayError, SetupError
from wispgate.core.secrets import Secrets
from wispgate.store import Append, Put, Store, StoreDownError, StoreFullError

SEAL_SECONDS = 1.0
RETENTION_SECONDS = 2.0

_BATCH_SECONDS = 0.05
_LAST_SEAL_SECONDS = 2.0
_MAX_UNWRITTEN = 100_000

log = structlog.get_logger()


class AuditLog:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._unwritten: list[Append] = []
        self._writer: asyncio.Task[None] | None = None
        self._sealer = Sealer(store)
        self._secrets = Secrets(())
        self._chores: list[asyncio.Task[None]] = []
        self.configure(config)

    def configure(self, config: Config) -> None:
        settings = config.settings.audit
        self._secrets.add(config.secrets)
        records.redact_with(Rules(settings.redact, self._secrets))
        self._chain = Chain(config.settings.secret_key, config.settings.other_secret_keys)
        directory = Path(settings.archive_dir or config.data_dir / "audit")
        self._retention = Retention(
            self._store, self._chain, directory, settings.retention, settings.max_size
        )

    def start(self) -> None:
        """Seal and archive from now on, as a serving process does."""
        chores = [
            _repeat("sealing", lambda: self._sealer.catch_up(self._chain, give_way=True), SEAL_SECONDS),
            _repeat("archiving", lambda: self._retention.apply(), RETENTION_SECONDS),
        ]
        self._chores = list(map(asyncio.create_task, chores))

    def add(self, record: Append) -> None:
        """Write a record shortly. Those of tool calls and keys go in their own commits instead."""
        if len(self._unwritten) >= _MAX_UNWRITTEN:
            log.error("audit record not stored", record=record.value.decode())
            return
        self._unwritten.append(record)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_soon())

    async def flush(self) -> None:
        """Write what `add` was given, a page to a commit: after an outage there may be many."""
        for _ in range(0, len(self._unwritten), PAGE):
            batch = self._unwritten[:PAGE]
            del self._unwritten[:PAGE]
            try:
                if batch:
                    await self._store.commit(*batch)
            except StoreDownError:
                self._unwritten[:0] = batch
                raise

    async def close(self) -> None:
        if self._writer:
            self._writer.cancel()
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, return_exceptions=True)
        try:
            await self.flush()
            if self._chores:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._sealer.catch_up(self._chain), _LAST_SEAL_SECONDS)
        except StoreDownError:
            for record in self._unwritten:
                log.error("audit record not stored", record=record.value.decode())

    async def search(
        self, where: Filter, *, after: int, limit: int, wait: float = 0
    ) -> tuple[list[dict[str, Any]], int]:
        """Matching records, oldest first, and the cursor to go on from."""
        await self._flush_if_there_is_room()
        return await search(self._store, where, after=after, limit=limit, wait=wait)

    async def newest_first(self, where: Filter, before: int | None = None) -> AsyncGenerator[dict[str, Any]]:
        await self._flush_if_there_is_room()
        return newest_first(self._store, where, before=before)

    async def checkpoint(self) -> Checkpoint:
        """Vouches for all that has been recorded so far."""
        await self._seal_now()
        head = (await read_end(self._store, "head")).point
        point = self._chain.checkpoint("checkpoint", head.id, head.seal)
        # Durable, or a power cut could take records that the checkpoint vouches for.
        await self._store.commit(Put(LAST_CHECKPOINT, msgspec.json.encode(point)), durable=True)
        return point

    async def export(self, *, after: int = 0, limit: int | None = None) -> AsyncIterator[list[bytes]]:
        """Pages of lines, of all that has been recorded so far and is still in the store."""
        await self._seal_now()
        return export.lines(self._store, await export.heading_of(self._store, self._chain, after), limit)

    async def verify(self, checkpoints: Sequence[Checkpoint] = (), *, archives: bool = False) -> Report:
        directory = self._retention.directory if archives else None
        try:
            report = await verify_store(self._store, self._chain, checkpoints, directory)
        except SetupError as error:
            raise GatewayError(409, "archive_unreadable", str(error)) from None
        if self._chores:  # A command may have been run with another key.
            with suppress(StoreDownError):
                await last_verification.save(self._store, self._chain, report)
        return report

    async def last_verified(self) -> last_verification.Verified | None:
        return await last_verification.load(self._store, self._chain)

    async def erase_user(self, user: str, *, key_id: str | None = None, by: Caller = MASTER) -> int:
        """Blank the personal fields of a user's records in the store and the archives, and give their number.

        Records made later are left alone, so first stop what the user has running. After a failure, call it
        again.
        """
        await self._require_the_key()
        await asyncio.sleep(2 * _BATCH_SECONDS)  # for other processes to write what they hold
        await self.flush()
        [position] = await self._store.commit(records.record("user_erased", by, key=key_id), durable=True)
        await self._sealer.catch_up(self._chain)
        erasing = erasure.Erasure(self._chain, user, key_id, by=position)
        await erasing.from_store(self._store)
        await asyncio.to_thread(erasing.from_archives, self._retention.directory)
        return len(erasing.erased)

    async def _flush_if_there_is_room(self) -> None:
        """A full store can still be read, and that is when an operator wants to."""
        with suppress(StoreFullError):
            await self.flush()

    async def _seal_now(self) -> None:
        await self._require_the_key()
        await self.flush()
        await self._sealer.catch_up(self._chain)

    async def _require_the_key(self) -> None:
        """A command run without the server's environment has another key, which must seal nothing."""
        if not self._chores and not (await read_end(self._store, "head")).is_signed(self._chain):
            raise GatewayError(
                409,
                "audit_key_mismatch",
                "The audit log isn't signed with this secret_key. Set the gateway's own, or use --url.",
            )

    async def _write_soon(self) -> None:
        try:
            while self._unwritten:
                await asyncio.sleep(_BATCH_SECONDS)
                try:
                    await self.flush()
                except StoreDownError:
                    await asyncio.sleep(1)
        finally:
            self._writer = None


async def _repeat(name: str, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    """Outlives any failure, and reports a lasting one once."""
    failing = False
    while True:
        try:
            await chore()
            if failing:
                log.info(f"audit {name} resumed")
            failing = False
        except StoreDownError:
            pass  # The store has said so itself.
        except Exception as error:
            if not failing:
                log.error(f"audit {name} failed", cause=f"{type(error).__name__}: {error}")
            failing = True
        await asyncio.sleep(seconds)
