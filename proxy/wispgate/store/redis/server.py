"""Administers the Redis server: checks at start-up that it can be the store, and has it rewrite its files."""

import asyncio
import ssl
import time

import structlog
from redis.exceptions import AuthenticationError, ResponseError

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import FORMAT, refuse_newer_format
from wispgate.store.redis.connection import RedisPool, parse_info
from wispgate.store.redis.layout import FORMAT_KEY

log = structlog.get_logger()

REWRITE_SECONDS = 300.0

_REWRITING_FLAGS = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


async def connect(url: str) -> tuple[RedisPool, bool]:
    """Connect, refuse an unsuitable Redis, and warn about one that may lose data.

    Also return whether the account may use INFO, which an ACL with `-@dangerous` forbids.
    """
    try:
        redis = RedisPool(url)
    except (ValueError, TypeError):
        # The parser's message may quote part of the password.
        raise SetupError(
            "store: this isn't a valid Redis URL. Write redis://USER:PASSWORD@HOST:PORT/DB, "
            "and percent-encode any / ? # or @ in the password."
        ) from None
    place = f"store: the Redis at {redis.address}"
    try:
        info = parse_info(await redis.call_if_allowed("INFO") or b"")
        _check_server(info or await _hello(redis), place)
        await _check_format(redis, place)
        if info:
            _warn_of_eviction(info)
            await _warn_of_lost_writes(redis, info)
        else:
            log.warning(
                "store_unchecked",
                risk="Without INFO, it is unknown whether this Redis may lose data, or is nearly full.",
                fix="Add +info to the account's ACL.",
            )
    except BaseException as error:
        await redis.close()
        if isinstance(error, StoreDownError):
            raise SetupError(f"{place} {_explain_failure(error.__cause__, redis)}") from None
        raise
    return redis, bool(info)


async def _hello(redis: RedisPool) -> dict[str, str]:
    """Return the server's version and role under INFO's names, from a command that no ACL can forbid."""
    reply = await redis.call("HELLO", 2)
    fields = dict(zip(reply[::2], reply[1::2], strict=True))
    return {
        "redis_version": fields[b"version"].decode(),
        "cluster_enabled": "1" if fields[b"mode"] == b"cluster" else "0",
        "role": "slave" if fields[b"role"] == b"replica" else "master",
    }


def _check_server(info: dict[str, str], place: str) -> None:
    version = info.get("redis_version", "7")
    if int(version.partition(".")[0]) < 7:
        raise SetupError(f"{place} is version {version}. Use Redis 7 or later, or Valkey.")
    if info.get("cluster_enabled") == "1":
        raise SetupError(f"{place} is in cluster mode. Use a single primary.")
    if info.get("role") == "slave":
        raise SetupError(f"{place} is a replica. Use the primary.")


def _warn_of_eviction(info: dict[str, str]) -> None:
    # Managed services may hide `maxmemory`, and always have one.
    if info.get("maxmemory") != "0" and info.get("maxmemory_policy", "noeviction") != "noeviction":
        log.warning(
            "store_evicts",
            risk="When it is full, this Redis drops keys, budgets and approvals.",
            fix="Set maxmemory-policy noeviction in Redis.",
        )


async def _warn_of_lost_writes(redis: RedisPool, info: dict[str, str]) -> None:
    if info.get("aof_enabled") == "0":
        risk = "When it restarts, this Redis loses what was written since its last snapshot, if it has one."
    elif await _read_setting(redis, "appendfsync") not in (None, b"always"):
        risk = "When its machine fails, this Redis loses its latest writes."
    else:
        return
    log.warning("store_not_durable", risk=risk, fix="Set appendonly yes and appendfsync always in Redis.")


async def _read_setting(redis: RedisPool, name: str) -> bytes | None:
    """Return a server setting, or None if Redis won't say. Managed services forbid CONFIG."""
    try:
        found: list[bytes] = await redis.call("CONFIG", "GET", name)
    except StoreDownError:
        return None
    return found[1] if found else None


async def _check_format(redis: RedisPool, place: str) -> None:
    # Reading first lets a gateway start, and sweep, on a Redis that is full.
    found = await redis.call("GET", FORMAT_KEY) or await redis.call("SET", FORMAT_KEY, FORMAT, "NX", "GET")
    refuse_newer_format(int(found or FORMAT), place)


def _explain_failure(cause: BaseException | None, redis: RedisPool) -> str:
    """Turn a failure to connect into the end of a sentence that names the fix."""
    if isinstance(cause, AuthenticationError):
        return "refused to sign us in. Check the user and password in the URL."
    if isinstance(cause, ResponseError):
        # After these words Redis quotes the command, which may have been AUTH.
        answer = str(cause).partition(", with args")[0]
        return f"answered: {answer}. Check the URL's database number and the account's permissions."
    # redis-py raises its own error while it handles the system's.
    os_error = cause and cause.__context__
    if isinstance(os_error, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that we can't trust ({os_error.verify_message}). Use the host name that it "
            "was made for, and name a private CA by ending the URL with ?ssl_ca_certs=/path/to/ca.pem."
        )
    if redis.uses_tls and isinstance(os_error, FileNotFoundError | PermissionError | IsADirectoryError):
        return f"needs a TLS file that can't be read ({os_error.strerror}). Check the paths in the URL."
    other_scheme = "redis:// if it has no TLS" if redis.uses_tls else "rediss:// if it needs TLS"
    return f"can't be reached ({str(cause) or 'no answer'}). Start it, or correct the URL: {other_scheme}."


async def rewrite_files(redis: RedisPool, *, has_info: bool) -> list[str]:
    """Have Redis rewrite its append-only file and snapshot, which keep deleted data until then.

    Return a sentence for each file that may still hold some.
    """
    if not has_info:
        return ["Redis's files: without INFO, they can't be checked. Run BGREWRITEAOF and BGSAVE in Redis."]
    info = parse_info(await redis.call("INFO", "persistence"))
    unreached = []
    has_aof = info.get("aof_enabled") == "1"
    if has_aof and not await _run_rewrite(redis, "BGREWRITEAOF", "aof_last_bgrewrite_status"):
        unreached.append("Redis's append-only file: it wasn't rewritten. Run BGREWRITEAOF in Redis.")
    was_loaded = info.get("aof_enabled") == "0" and info.get("rdb_last_load_keys_loaded") != "0"
    was_saved = info.get("rdb_saves") != "0"
    may_have_snapshot = was_loaded or was_saved or await _read_setting(redis, "save") != b""
    if may_have_snapshot and not await _run_rewrite(redis, "BGSAVE", "rdb_last_bgsave_status"):
        unreached.append("Redis's snapshot, if it has one: it wasn't rewritten. Run BGSAVE in Redis.")
    return unreached


async def _run_rewrite(redis: RedisPool, command: str, status: str) -> bool:
    """Start a background rewrite and wait for it. Return False if it is forbidden, fails or is too slow."""
    deadline = time.monotonic() + REWRITE_SECONDS
    # A rewrite that is already running copies the data as it was when it began, so wait and start another.
    while await _wait_until_idle(redis, deadline):
        try:
            await redis.call(command)
        except StoreDownError as error:
            if not isinstance(error.__cause__, ResponseError):
                raise
            if any(words in str(error.__cause__) for words in ("in progress", "child process")):
                await asyncio.sleep(0.05)
                continue
            return False
        return (await _wait_until_idle(redis, deadline)).get(status) == "ok"
    return False


async def _wait_until_idle(redis: RedisPool, deadline: float) -> dict[str, str]:
    """Wait until Redis is writing no file, and return its INFO. Return nothing after the deadline."""
    while time.monotonic() < deadline:
        info = parse_info(await redis.call("INFO", "persistence"))
        if all(info.get(name, "0") == "0" for name in _REWRITING_FLAGS):
            return info
        await asyncio.sleep(0.05)
    return {}
