"""How long the command takes to say anything."""

import subprocess
import sys
import time

from bench import BenchError, machine
from bench.rounds import Bench
from bench.server import inherited_environment


def measure(bench: Bench) -> None:
    _help_seconds()  # which may have to compile the source
    for kinds in bench.rounds("wispgate --help", bench.gateways[:1]):
        bench.record(kinds[0], help_s=_help_seconds())


def _help_seconds() -> float:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "wispgate", "--help"],
        capture_output=True,
        text=True,
        env=inherited_environment(),
        preexec_fn=lambda: machine.pin(machine.SUBJECT_CORE),
    )
    if done.returncode or "serve" not in done.stdout:
        raise BenchError(f"`wispgate --help` failed: {done.stderr[-2000:]}")
    return time.perf_counter() - began
