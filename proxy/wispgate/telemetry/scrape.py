"""Answers a Prometheus scrape with the sum of every worker's metrics."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import fsum
from pathlib import Path
from typing import BinaryIO

import msgspec
import structlog
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from wispgate.core.background import BackgroundTasks
from wispgate.core.ids import new_id
from wispgate.telemetry.metrics import REGISTRY, Gauge, Labels, Snapshot, take_snapshot

_PUBLISH_SECONDS = 1

log = structlog.get_logger()

_folder: "SharedFolder | None" = None
"""None while this process serves alone."""


async def render_metrics() -> bytes:
    """Return all workers' metrics in Prometheus's text format."""
    own = take_snapshot()
    if _folder:
        # Else the next scrape, on another worker, could show less of ours than this one does.
        _folder.publish(own)
    return await asyncio.to_thread(generate_latest, _SumOfWorkers(own))


@asynccontextmanager
async def sharing() -> AsyncIterator[None]:
    """Publish this worker's metrics every second, if it has a folder to share them through."""
    global _folder
    if not (path := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
        yield
        return
    folder = _folder = SharedFolder(Path(path))

    async def publish() -> None:
        folder.publish(take_snapshot())

    tasks = BackgroundTasks()
    tasks.repeat("metrics sharing", publish, every=_PUBLISH_SECONDS)
    try:
        yield
    finally:
        await tasks.close()
        await publish()
        folder.release_lock()


@dataclass(frozen=True)
class _SumOfWorkers(Collector):
    own: Snapshot

    def collect(self) -> Iterator[Metric]:
        snapshots = [self.own, *(_folder.read_others() if _folder else ())]
        for name, metric in REGISTRY.items():
            rows: dict[Labels, list[list[float]]] = {}
            for snapshot in snapshots:
                for labels, numbers in snapshot.get(name, ()):
                    rows.setdefault(labels, []).append(numbers)
            sums = [(labels, [*map(fsum, zip(*rows[labels], strict=True))]) for labels in sorted(rows)]
            yield metric.to_family(sums)


class SharedFolder:
    """The folder in which each worker writes one file of metrics, and holds a lock while it lives."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Not named by process id: a later worker may get the same one.
        self._own = path / f"{new_id('worker')}.json"
        self._lock: BinaryIO | None = None
        self._is_failing = False

    def publish(self, snapshot: Snapshot) -> None:
        try:
            self._hold_lock()
            draft = self._own.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(snapshot))
            draft.replace(self._own)
        except OSError as error:
            if not self._is_failing:
                log.warning("metrics not shared", folder=str(self._path), cause=error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False

    def read_others(self) -> Iterator[Snapshot]:
        """Yield the other workers' metrics. A dead one keeps only its counters, so that totals never fall."""
        for file in set(self._path.glob("worker_*.json")) - {self._own}:
            try:
                snapshot = msgspec.json.decode(file.read_bytes(), type=Snapshot)
            except (OSError, msgspec.DecodeError):
                continue
            if not _is_locked(file.with_suffix(".lock")):
                snapshot |= {name: [] for name, metric in REGISTRY.items() if isinstance(metric, Gauge)}
            yield snapshot

    def release_lock(self) -> None:
        if self._lock:
            self._lock.close()

    def _hold_lock(self) -> None:
        """Take the lock, and take it again if something has deleted the folder."""
        import fcntl  # Windows has none, and no workers either.

        if not (path := self._own.with_suffix(".lock")).exists():
            self.release_lock()
            self._path.mkdir(mode=0o700, exist_ok=True)
            self._lock = path.open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)


def _is_locked(path: Path) -> bool:
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
