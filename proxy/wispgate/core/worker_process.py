"""The program that a worker process runs. It reads pickled jobs, and writes each one's outcome."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any


def main() -> None:
    jobs = os.fdopen(os.dup(0), "rb")
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not be read as an outcome.
    while jobs.peek(1):
        outcomes.write(_run(*pickle.load(jobs)))
        outcomes.flush()


def _run(job: Callable[[], Any], cpu_seconds: float, memory: int | None) -> bytes:
    """Run a job, and return its result and exception, pickled. Past either limit, the process ends."""
    _limit_memory(memory)
    _limit_cpu(cpu_seconds)
    try:
        return pickle.dumps((job(), None))
    except MemoryError:
        raise
    except Exception as error:
        return pickle.dumps((None, error))
    finally:
        _limit_cpu(0)


def _limit_cpu(seconds: float) -> None:
    """Have the kernel end the process after this much CPU time, since native code can't be interrupted."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _limit_memory(size: int | None) -> None:
    if sys.platform == "linux":  # Elsewhere this limit is missing, or doesn't cover what malloc maps.
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        soft = hard if size is None or 0 <= hard < size else size
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
