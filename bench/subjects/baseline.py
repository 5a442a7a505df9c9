"""Wispgate as it was at another commit, so that a change's cost can be measured within one run."""

import compileall
import subprocess
from pathlib import Path

from bench import BenchError
from bench.subjects.wispgate import WispgateOnSqlite

_CHECKOUT = Path(__file__).parents[2]


class Baseline(WispgateOnSqlite):
    """Runs that commit's source on SQLite, with the dependencies that are installed now."""

    id = "baseline"
    commit: str

    def prepare(self, port: int) -> list[str]:
        archive = subprocess.check_output(["git", "archive", self.commit, "proxy"], cwd=_CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=self.directory, check=True)
        source = self.directory / "proxy"
        compileall.compile_dir(source, quiet=1)  # Or its start would include that.
        return ["env", f"PYTHONPATH={source}", *super().prepare(port)]


def baseline_at(revision: str) -> type[Baseline]:
    """Return the subject for a git revision."""
    command = ["git", "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}"]
    found = subprocess.run(command, cwd=_CHECKOUT, capture_output=True, text=True)
    if found.returncode:
        raise BenchError(f"git has no commit {revision!r}")
    commit = found.stdout.strip()
    return type("Baseline", (Baseline,), {"commit": commit, "name": f"Wispgate at {commit}"})
