"""A reader's terminal: bash, with the installed command and none of the developer's own variables."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.support.gateway import COMMAND
from tests.support.servers import eventually

NEXT = "--- the next command ---"


def commands(block):
    lines = re.split(r"(?<!\\)\n", block.text.strip())
    return [line for line in lines if line and not line.startswith("#")]


class Terminal:
    def __init__(self, directory, **variables):
        self.directory = directory
        self.log = None
        path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = {"PATH": path, "HOME": str(directory), "PYTHONUTF8": "1"} | variables

    def run(self, block, typed=""):
        """Runs the commands in one shell, and gives what each printed. All must succeed."""
        done = self.shell(f"\necho '{NEXT}'\n".join(commands(block)), typed)
        assert done.returncode == 0, f"{block} failed:\n{done.stdout}\n{done.stderr}"
        return done.stdout.split(f"{NEXT}\n")

    def shell(self, script, typed=""):
        return subprocess.run(**self._bash(script), input=typed, capture_output=True, text=True)

    @contextmanager
    def serving(self, block, options="--port 0"):
        """Run commands, the last of which is a server that is given `options`, and yield its address."""
        *before, last = commands(block)
        with NamedTemporaryFile("w", dir=self.directory, suffix=".log", delete=False) as output:
            log = self.log = Path(output.name)
            script = "\n".join([*before, f"exec env {last.partition(' #')[0]} {options}"])
            process = subprocess.Popen(**self._bash(script), stdout=output, stderr=output)

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r'(?:"url":"|running on |Open )(http://127\.0\.0\.1:\d+)\D', log.read_text())

        with process:
            try:
                yield eventually(address, 90)[1]
            finally:
                process.terminate()

    def _bash(self, script):
        arguments = ["bash", "-euo", "pipefail", "-c", script]
        return {"args": arguments, "cwd": self.directory, "env": self.variables}
