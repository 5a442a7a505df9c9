"""What the audit log costs when it is long: `python -m bench.audit --records 1000000 [--redis URL]`.

Each step runs in a new process, so that its peak memory is its own.
"""

import argparse
import asyncio
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from bench import machine
from wispgate import audit
from wispgate.audit import export
from wispgate.audit.archives import USAGE_CURSOR, Retention
from wispgate.audit.chain import Chain
from wispgate.audit.sealer import Sealer
from wispgate.audit.search import search
from wispgate.audit.verification import verify_files, verify_store
from wispgate.core.caller import Caller, Grant
from wispgate.store import Append, Put, Store, open_store

CHAIN = Chain("the benchmark's secret key")
PAGE = 1000
CALLERS = [Caller("key", f"key_{n:024}", Grant(), f"user-{n}") for n in range(97)]
USAGE = {"prompt_tokens": 812, "completion_tokens": 96, "total_tokens": 908}


def sample(n: int, tool_share: float) -> Append:
    """A relayed model call or, in runs of five, a tool's record."""
    caller = CALLERS[n // 5 % len(CALLERS)]
    if n % PAGE >= tool_share * PAGE:
        return audit.record(
            "model_call", caller, model="gpt-6.2-sol", usage=USAGE, cost=0.00299, duration_ms=731
        )
    call = {"run_id": f"run_{n // 5:024}", "function": "add_task", "tier": "write"}
    return audit.record("function_started", caller, **call, args={"title": "Water the plants", "list": 7})


async def write(store: Store, directory: Path, count: int, tool_share: float = 0.1) -> int:
    for first in range(0, count, PAGE):
        await store.commit(*(sample(n, tool_share) for n in range(first, min(first + PAGE, count))))
    return count


async def seal(store: Store, directory: Path, count: int) -> int:
    await Sealer(store).catch_up(CHAIN)
    return (await export.build_heading(store, CHAIN)).through


async def list_all(store: Store, directory: Path, count: int) -> int:
    after = seen = 0
    while (page := await search(store, audit.Filter(), after=after, limit=PAGE))[0]:
        after, seen = page[1], seen + len(page[0])
    return seen


async def verify(store: Store, directory: Path, count: int) -> int:
    return (await verify_store(store, CHAIN)).verified


async def export_all(store: Store, directory: Path, count: int) -> int:
    written = -1  # the heading
    with (directory / "export.jsonl").open("wb") as file:
        async for page in export.read_pages(store, await export.build_heading(store, CHAIN)):
            file.writelines(page)
            written += len(page)
    return written


async def verify_export(store: Store, directory: Path, count: int) -> int:
    return verify_files(CHAIN, [directory / "export.jsonl"]).verified


async def archive(store: Store, directory: Path, count: int) -> int:
    await store.commit(Put(USAGE_CURSOR, b"%d" % count))
    await Retention(store, CHAIN, directory / "audit", seconds=0, max_size=1).apply()
    return (await export.build_heading(store, CHAIN)).after


async def verify_archives(store: Store, directory: Path, count: int) -> int:
    return (await verify_store(store, CHAIN, archive_dir=directory / "audit")).verified


STEPS = (write, seal, list_all, verify, export_all, verify_export, archive, verify_archives)


async def _measured(step, url: str, directory: Path, count: int, *options: float) -> tuple[float, float]:
    """Microseconds of CPU a record, and the MiB by which the process grew at most."""
    store = await open_store(url, directory)
    try:
        if step is write and (await store.read("audit", limit=1) or await store.get("audit-head")):
            sys.exit("This store has an audit log already. Give --redis an empty database.")
        before, began = psutil.Process().memory_info().rss, time.process_time()
        if (handled := await step(store, directory, count, *options)) != count:
            sys.exit(f"{step.__name__} handled {handled} of {count} records.")
        seconds = time.process_time() - began
    finally:
        await store.close()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds / count * 1e6, max(peak - before, 0) / 2**20


def _in_this_process(*arguments) -> tuple[float, float]:
    return asyncio.run(_measured(*arguments))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.audit", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--tool-share", type=float, default=0.1, help="the part that are tools' records")
    parser.add_argument("--redis", default="", metavar="URL", help="an empty database; default: SQLite")
    options = parser.parse_args()
    if options.records < 1 or not 0 <= options.tool_share <= 1:
        parser.error("--records is at least 1, and --tool-share is from 0 to 1")
    machine.pin(machine.SUBJECT_CORE)
    print(f"{options.records} records on {'Redis' if options.redis else 'SQLite'}; {machine.describe()}")
    print(f"{'step':<16}{'CPU µs a record':>16}{'growth, MiB':>14}")
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, **fresh) as pool:
        for step in STEPS:
            extra = [options.tool_share] if step is write else []
            work = pool.submit(
                _in_this_process, step, options.redis, Path(directory), options.records, *extra
            )
            cpu, growth = work.result()
            print(f"{step.__name__:<16}{cpu:>16.1f}{growth:>14.1f}", flush=True)


if __name__ == "__main__":
    main()
