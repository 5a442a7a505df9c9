"""The machine's cores and limits, and how to describe it."""

import os
import platform
import resource
from contextlib import suppress
from pathlib import Path

import psutil

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
_OPEN_FILES = 24_000

SUBJECT_CORE, LOAD_CORE = (_CORES[-1], _CORES[0]) if len(_CORES) > 1 else (None, None)


def pin(core: int | None) -> None:
    """Keep this process, and those that it starts, on one core."""
    if core is not None:
        os.sched_setaffinity(0, {core})


def allow_many_sockets() -> int:
    """How many this process and its children may now have. The usual 1,024 is too few: a stream takes two."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return max(soft, allowed)


def describe() -> str:
    cores = f"{os.cpu_count()} cores, {'not pinned' if SUBJECT_CORE is None else 'subject pinned to one'}"
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    system = f"{platform.system()} {platform.machine()}"
    return f"{_processor()} ({cores}), {memory}, {system}, Python {platform.python_version()}"


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
