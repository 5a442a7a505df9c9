"""The audit log as the rest of the gateway uses it."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import structlog

from wispgate.audit import erasure, export, records
from wispgate.audit.archives import Retention
from wispgate.audit.chain import Chain, Checkpoint
from wispgate.audit.redaction import RedactionRules
from wispgate.audit.sealer import Sealer
from wispgate.audit.seals import LAST_CHECKPOINT, PAGE, read_end, try_decode
from wispgate.audit.search import Filter, newest_first, search
from wispgate.audit.verification import Report, Verified, verify_store
from wispgate.config import Config
from wispgate.core.background import BackgroundTasks
from wispgate.core.caller import MASTER, Caller
from wispgate.core.errors import GatewayError, SetupError
from wispgate.core.sanitize import Secrets
from wispgate.core.units import iso_time
from wispgate.store import Append, Put, Store, StoreDownError, StoreFullError

SEAL_SECONDS = 1.0
RETENTION_SECONDS = 2.0

_BATCH_SECONDS = 0.05
_LAST_SEAL_SECONDS = 2.0
_MAX_QUEUED = 100_000
_LAST_VERIFIED = "audit-verified"

log = structlog.get_logger()


class AuditLog:
    """Writes, searches, exports, verifies and erases records. In the background, it seals and archives."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._queue: list[Append] = []
        self._is_writing = False
        self._write_lock = asyncio.Lock()
        self._sealer = Sealer(store)
        self._secrets = Secrets(())
        self._tasks = BackgroundTasks()
        self._is_serving = False
        self.configure(config)

    def configure(self, config: Config) -> None:
        settings = config.settings.audit
        self._secrets.add(config.secrets)
        records.redact_with(RedactionRules(settings.redact, self._secrets))
        self._chain = Chain(config.settings.secret_key, config.settings.other_secret_keys)
        directory = Path(settings.archive_dir or config.data_dir / "audit")
        self._retention = Retention(
            self._store, self._chain, directory, settings.retention, settings.max_size
        )

    def start(self) -> None:
        """Start sealing and archiving in the background. Only a serving process does so."""
        self._is_serving = True
        # Lambdas, since a reload replaces the chain and the retention.
        self._tasks.repeat(
            "audit sealing",
            lambda: self._sealer.catch_up(self._chain, stop_on_conflict=True),
            every=SEAL_SECONDS,
        )
        self._tasks.repeat("audit archiving", lambda: self._retention.apply(), every=RETENTION_SECONDS)

    def add(self, record: Append) -> None:
        """Queue a record for the next batch. Those of tool calls and keys go in their own commits instead."""
        if len(self._queue) >= _MAX_QUEUED:
            log.error("audit record not stored", record=record.value.decode())
            return
        self._queue.append(record)
        if not self._is_writing:
            self._is_writing = True
            self._tasks.start("audit writing", self._write_soon())

    async def flush(self) -> None:
        """Write the queued records, one page to a commit, since after an outage there may be many."""
        for _ in range(0, len(self._queue), PAGE):
            batch = self._queue[:PAGE]
            del self._queue[:PAGE]
            try:
                if batch:
                    await self._store.commit(*batch)
            except StoreDownError:
                self._queue[:0] = batch
                raise

    async def close(self) -> None:
        """Stop the background tasks, then write and seal what is left."""
        async with self._write_lock:  # A batch that was cancelled and then failed would vanish unlogged.
            await self._tasks.close()
        try:
            await self.flush()
            if self._is_serving:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._sealer.catch_up(self._chain), _LAST_SEAL_SECONDS)
        except StoreDownError:
            for record in self._queue:
                log.error("audit record not stored", record=record.value.decode())

    async def search(
        self, where: Filter, *, after: int, limit: int, wait: float = 0
    ) -> tuple[list[dict[str, Any]], int]:
        """Return matching records, oldest first, and the cursor to continue from."""
        await self._flush_unless_full()
        return await search(self._store, where, after=after, limit=limit, wait=wait)

    async def newest_first(self, where: Filter, before: int | None = None) -> AsyncGenerator[dict[str, Any]]:
        await self._flush_unless_full()
        return newest_first(self._store, where, before=before)

    async def checkpoint(self) -> Checkpoint:
        """Return a signed checkpoint that covers every record so far."""
        await self._seal_now()
        head = (await read_end(self._store, "head")).point
        point = self._chain.checkpoint("checkpoint", head.id, head.seal)
        # Durable, or a power cut could take records that the checkpoint vouches for.
        await self._store.commit(Put(LAST_CHECKPOINT, msgspec.json.encode(point)), durable=True)
        return point

    async def export(self, *, after: int = 0, limit: int | None = None) -> AsyncIterator[list[bytes]]:
        """Return every record so far that is still in the store, as pages of JSON lines."""
        await self._seal_now()
        heading = await export.build_heading(self._store, self._chain, after)
        return export.read_pages(self._store, heading, limit)

    async def verify(self, checkpoints: Sequence[Checkpoint] = (), *, archives: bool = False) -> Report:
        directory = self._retention.directory if archives else None
        try:
            report = await verify_store(self._store, self._chain, checkpoints, directory)
        except SetupError as error:
            raise GatewayError(409, "archive_unreadable", str(error)) from None
        if self._is_serving:  # A command may have been run with another key.
            text = msgspec.json.encode(Verified(iso_time(time.time()), report)).decode()
            signed = msgspec.json.encode([text, self._chain.sign("verified", text)])
            with suppress(StoreDownError):
                await self._store.commit(Put(_LAST_VERIFIED, signed))
        return report

    async def last_verified(self) -> Verified | None:
        stored = await self._store.get(_LAST_VERIFIED)
        text, proof = (stored and try_decode(stored, tuple[str, str])) or ("", "")
        is_signed = self._chain.has_signed(proof, "verified", text)
        return msgspec.json.decode(text, type=Verified) if is_signed else None

    async def erase_user(self, user: str, *, key_id: str | None = None, by: Caller = MASTER) -> int:
        """Erase the personal fields of a user's records in the store and the archives, and count them.

        Later records are left alone, so first stop what the user has running. After a failure, call it again.
        """
        await self._require_signing_key()
        await asyncio.sleep(2 * _BATCH_SECONDS)  # for other processes to write what they hold
        await self.flush()
        [position] = await self._store.commit(records.record("user_erased", by, key=key_id), durable=True)
        await self._sealer.catch_up(self._chain)
        eraser = erasure.RecordEraser(self._chain, user, key_id, by=position)
        await eraser.from_store(self._store)
        await asyncio.to_thread(eraser.from_archives, self._retention.directory)
        return len(eraser.erased)

    async def _flush_unless_full(self) -> None:
        """Flush, unless the store is full. It can still be read then, which is when an operator needs to."""
        with suppress(StoreFullError):
            await self.flush()

    async def _seal_now(self) -> None:
        await self._require_signing_key()
        await self.flush()
        await self._sealer.catch_up(self._chain)

    async def _require_signing_key(self) -> None:
        """Refuse to seal with the wrong key, which a command has if it lacks the server's environment."""
        if not self._is_serving and not (await read_end(self._store, "head")).is_signed(self._chain):
            raise GatewayError(
                409,
                "audit_key_mismatch",
                "The audit log isn't signed with this secret_key. Set the gateway's own, or use --url.",
            )

    async def _write_soon(self) -> None:
        try:
            while self._queue:
                await asyncio.sleep(_BATCH_SECONDS)
                try:
                    async with self._write_lock:
                        await self.flush()
                except StoreDownError:
                    await asyncio.sleep(1)
        finally:
            self._is_writing = False
