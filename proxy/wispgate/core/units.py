"""Parses and formats durations, sizes and times."""

import re
from datetime import UTC, datetime
from functools import lru_cache

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
MINUTE = 60
HOUR = 3600
DAY = 86400

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "mo": 30 * DAY}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": KIB, "mib": MIB, "gib": GIB}
_QUANTITY = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([a-z]*)")


def parse_duration(value: str | float) -> float:
    """Convert `60`, `60s`, `15m`, `24h`, `7d`, `2w` or `1mo` to seconds."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match or match[2] not in _SECONDS:
        raise ValueError(f"{value!r} is not a duration; write seconds, or a number and s, m, h, d, w or mo")
    return float(match[1]) * _SECONDS[match[2]]


def lacks_unit(value: object) -> bool:
    """True for ambiguous text such as `30`, which may have meant days. From `3600` up, it means seconds."""
    match = isinstance(value, str) and _QUANTITY.fullmatch(value.strip())
    return bool(match and not match[2] and 0 < float(match[1]) < HOUR)


def ask_for_unit(number: str) -> str:
    """Return the end of the error message for a value that `lacks_unit`."""
    n = number.strip()
    return f"needs a unit: {n}d for days, {n}h for hours, {n}m for minutes or {n}s for seconds"


def parse_size(value: str | float) -> int:
    """Convert `1000`, `64KiB`, `1MB` or `32 MiB` to bytes."""
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{value!r} is not a size; write bytes, or a number and KiB, MiB or GiB")
    return int(float(match[1]) * _BYTES[match[2]])


def iso_time(seconds: float) -> str:
    """Format a Unix time as RFC 3339 in UTC. The width is fixed, so it also sorts as text."""
    second, microseconds = divmod(round(seconds * 10**6), 10**6)
    return f"{_iso_second(second)}.{microseconds // 1000:03}Z"


@lru_cache(16)
def _iso_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()[:-6]
