"""Another proxy, with nothing on. Those with pins in bench/peers install there, where git ignores them."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from bench import BenchError
from bench.plan import Plan
from bench.subjects.base import Subject

_PEERS = Path(__file__).parents[1] / "peers"
_INSTALL_SECONDS = 900


class Peer(Subject):
    @classmethod
    def home(cls) -> Path:
        return _PEERS / cls.id

    @classmethod
    def install_once(cls, into: str, version: str, *commands: list[str]) -> None:
        """And again when `version` changes."""
        stamp = cls.home() / into / ".installed"
        if stamp.exists() and stamp.read_text() == version:
            return
        print(f"Installing {cls.name} in {stamp.parent}", file=sys.stderr)
        for command in commands:
            try:
                done = subprocess.run(
                    command, cwd=cls.home(), capture_output=True, text=True, timeout=_INSTALL_SECONDS
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                raise BenchError(f"it didn't install: {error}") from None
            if done.returncode:
                raise BenchError(f"it didn't install: {(done.stdout + done.stderr).strip()[-400:]}")
        stamp.write_text(version)

    def adapt(self, plan: Plan) -> Plan:
        """It has no books to catch up on."""
        return replace(plan, settle=min(plan.settle, 0.1))

    def environment(self) -> dict[str, str]:
        """None of the user's credentials, databases, proxies or collectors."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "LANG": "C.UTF-8"}


class PythonPeer(Peer):
    """In a venv of its own, on the same Python as Wispgate."""

    @classmethod
    def install(cls) -> None:
        pip = [cls.program("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        cls.install_once(
            ".venv",
            f"{sys.version}\n{(cls.home() / 'requirements.txt').read_text()}",
            [sys.executable, "-m", "venv", "--clear", ".venv"],
            [*pip, "--no-deps", "--requirement", "requirements.txt"],
        )

    @classmethod
    def program(cls, name: str) -> str:
        return str(cls.home() / ".venv/bin" / name)
