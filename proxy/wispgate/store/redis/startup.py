"""Connects, refuses a Redis that can't be the store, and warns about one that may lose data."""

import ssl

import structlog
from redis.exceptions import AuthenticationError, ResponseError

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import FORMAT
from wispgate.store.engine import refuse_newer_format
from wispgate.store.redis.layout import FORMAT_KEY
from wispgate.store.redis.link import Link, parse_info

log = structlog.get_logger()


async def connect(url: str) -> tuple[Link, bool]:
    """Also says whether the account may use INFO, which an ACL with `-@dangerous` forbids."""
    link = _link_to(url)
    place = f"store: the Redis at {link.address}"
    try:
        info = await _info(link)
        _check_server(info or await _hello(link), place)
        await _check_format(link, place)
        if info:
            _warn_of_eviction(info)
            await _warn_of_lost_writes(link, info)
        else:
            log.warning(
                "store_unchecked",
                risk="Without INFO, it is unknown whether this Redis may lose data, or is nearly full.",
                fix="Add +info to the account's ACL.",
            )
    except BaseException as error:
        await link.close()
        if isinstance(error, StoreDownError):
            raise SetupError(f"{place} {_explain(error.__cause__, link)}") from None
        raise
    return link, bool(info)


def _link_to(url: str) -> Link:
    try:
        return Link(url)
    except (ValueError, TypeError):
        # The parser's own words may quote part of the password.
        raise SetupError(
            "store: this isn't a valid Redis URL. Write redis://USER:PASSWORD@HOST:PORT/DB, "
            "and percent-encode any / ? # or @ in the password."
        ) from None


async def _info(link: Link) -> dict[str, str]:
    """Empty if Redis refuses the command."""
    try:
        return parse_info(await link.call("INFO"))
    except StoreDownError as error:
        if isinstance(error.__cause__, ResponseError):
            return {}
        raise


async def _hello(link: Link) -> dict[str, str]:
    """The server's version and role under INFO's names, from a command that no ACL can forbid."""
    reply = await link.call("HELLO", 2)
    facts = dict(zip(reply[::2], reply[1::2], strict=True))
    return {
        "redis_version": facts[b"version"].decode(),
        "cluster_enabled": "1" if facts[b"mode"] == b"cluster" else "0",
        "role": "slave" if facts[b"role"] == b"replica" else "master",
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


async def _warn_of_lost_writes(link: Link, info: dict[str, str]) -> None:
    if info.get("aof_enabled") == "0":
        risk = "When it restarts, this Redis loses what was written since its last snapshot, if it has one."
    elif await setting(link, "appendfsync") not in (None, b"always"):
        risk = "When its machine fails, this Redis loses its latest writes."
    else:
        return
    log.warning("store_not_durable", risk=risk, fix="Set appendonly yes and appendfsync always in Redis.")


async def setting(link: Link, name: str) -> bytes | None:
    """None if Redis won't say: managed services forbid CONFIG."""
    try:
        found: list[bytes] = await link.call("CONFIG", "GET", name)
    except StoreDownError:
        return None
    return found[1] if found else None


async def _check_format(link: Link, place: str) -> None:
    # Reading first lets a gateway start, and sweep, on a Redis that is full.
    found = await link.call("GET", FORMAT_KEY) or await link.call("SET", FORMAT_KEY, FORMAT, "NX", "GET")
    refuse_newer_format(int(found or FORMAT), place)


def _explain(cause: BaseException | None, link: Link) -> str:
    if isinstance(cause, AuthenticationError):
        return "refused to sign us in. Check the user and password in the URL."
    if isinstance(cause, ResponseError):
        # After these words Redis quotes the command, which may have been AUTH.
        answer = str(cause).partition(", with args")[0]
        return f"answered: {answer}. Check the URL's database number and the account's permissions."
    # redis-py raises its own error while it handles the system's.
    beneath = cause and cause.__context__
    if isinstance(beneath, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that we can't trust ({beneath.verify_message}). Use the host name that it "
            "was made for, and name a private CA by ending the URL with ?ssl_ca_certs=/path/to/ca.pem."
        )
    if link.uses_tls and isinstance(beneath, FileNotFoundError | PermissionError | IsADirectoryError):
        return f"needs a TLS file that can't be read ({beneath.strerror}). Check the paths in the URL."
    other = "redis:// if it has no TLS" if link.uses_tls else "rediss:// if it needs TLS"
    return f"can't be reached ({str(cause) or 'no answer'}). Start it, or correct the URL: {other}."
