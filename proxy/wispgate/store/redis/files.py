"""Has Redis rewrite its append-only file and snapshot, which keep what was deleted until then."""

import asyncio
import time

from redis.exceptions import ResponseError

from wispgate.core.errors import StoreDownError
from wispgate.store.redis.link import Link, parse_info
from wispgate.store.redis.startup import setting

REWRITE_SECONDS = 300.0

_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


async def rewrite(link: Link, *, has_info: bool) -> list[str]:
    """Gives a sentence for each file that may still hold deleted data."""
    if not has_info:
        return ["Redis's files: without INFO, they can't be checked. Run BGREWRITEAOF and BGSAVE in Redis."]
    info = parse_info(await link.call("INFO", "persistence"))
    remains = []
    if info.get("aof_enabled") == "1" and not await _run(link, "BGREWRITEAOF", "aof_last_bgrewrite_status"):
        remains.append("Redis's append-only file: it wasn't rewritten. Run BGREWRITEAOF in Redis.")
    if await _may_have_snapshot(link, info) and not await _run(link, "BGSAVE", "rdb_last_bgsave_status"):
        remains.append("Redis's snapshot, if it has one: it wasn't rewritten. Run BGSAVE in Redis.")
    return remains


async def _may_have_snapshot(link: Link, info: dict[str, str]) -> bool:
    was_loaded = info.get("aof_enabled") == "0" and info.get("rdb_last_load_keys_loaded") != "0"
    return was_loaded or info.get("rdb_saves") != "0" or await setting(link, "save") != b""


async def _run(link: Link, command: str, status: str) -> bool:
    """Start a background rewrite and wait for it. False if it is forbidden, fails or takes too long."""
    deadline = time.monotonic() + REWRITE_SECONDS
    # One that is under way copies the data as it was when it began.
    while await _when_idle(link, deadline):
        try:
            await link.call(command)
        except StoreDownError as error:
            if not isinstance(error.__cause__, ResponseError):
                raise
            if any(words in str(error.__cause__) for words in ("in progress", "child process")):
                await asyncio.sleep(0.05)
                continue
            return False
        return (await _when_idle(link, deadline)).get(status) == "ok"
    return False


async def _when_idle(link: Link, deadline: float) -> dict[str, str]:
    """Redis's report once it is writing no file, or nothing after the deadline."""
    while time.monotonic() < deadline:
        info = parse_info(await link.call("INFO", "persistence"))
        if all(info.get(name, "0") == "0" for name in _BUSY):
            return info
        await asyncio.sleep(0.05)
    return {}
