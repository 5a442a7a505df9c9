"""The containers' own steps and commands, run without Docker. Only paths and addresses are changed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import eventually

CHECKOUT = Path(__file__).parents[3]
_INHERITED = ("COMPOSE_", "MAKE", "PYTHONPATH", "REDIS", "VIRTUAL_ENV", "WISPGATE_")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED)}


def run(command, cwd=None, **variables):
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, timeout=500, **streams)


def output(command, cwd=None, **variables):
    result = run(command, cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def program(name):
    return shutil.which(name) or pytest.skip(f"This test needs {name} on PATH.")


class Program:
    """One that can be started again, as a container can."""

    def __init__(self, command, directory, variables, ready):
        directory.mkdir(parents=True, exist_ok=True)
        self._command, self._variables, self._ready = command, ENVIRONMENT | variables, ready
        self._log = directory / "output.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, cwd=self._log.parent, env=self._variables, stdout=log, stderr=log
            )
        try:
            eventually(lambda: self._ready in self.log or self.process.poll() is not None, 60)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()


class Image:
    """The Dockerfile, carried out under `root`. All its stages share that folder."""

    def __init__(self, root):
        self._root, self.variables = root, {}
        text = (CHECKOUT / "deploy/Dockerfile").read_text().replace("\\\n", " ")
        self.steps = re.findall(r"^([A-Z]+) +(.*)", text, re.MULTILINE)

    def build(self):
        context, directory = _build_context(self._root / "context"), None
        for instruction, text in self.steps:
            match instruction, shlex.split(self.inside(text)):
                case "WORKDIR", [path]:
                    (directory := Path(path)).mkdir(parents=True, exist_ok=True)
                case "ENV", [setting]:
                    name, value = setting.replace("$PATH", ENVIRONMENT["PATH"]).split("=", 1)
                    self.variables[name] = value
                case "COPY", ["--from=build", source, target]:
                    assert source == target, "a virtual environment can't be moved"
                    shutil.rmtree(self.inside("/src"))
                case "COPY", [*sources, target]:
                    for source in sources:
                        copy = shutil.copytree if (context / source).is_dir() else shutil.copy
                        copy(context / source, directory / target)
                case "RUN", ["useradd", *_]:
                    pass  # it would change this machine
                case "RUN", [name, *arguments]:
                    output([sys.executable if name == "python" else name, *arguments], directory)
                case _:
                    assert instruction in ("FROM", "USER", "EXPOSE", "HEALTHCHECK", "CMD"), text
        return self

    def inside(self, text):
        return re.sub(r"(?<![\w.])/(?=(src|opt|etc|var)\b)", f"{self._root}/", text)

    def last(self, instruction):
        return [text for each, text in self.steps if each == instruction][-1]

    def command(self, instruction, port):
        """That of CMD or HEALTHCHECK, moved to a loopback port."""
        text = self.last(instruction).replace("0.0.0.0", "127.0.0.1").replace(self.last("EXPOSE"), str(port))
        return json.loads(text[text.index("[") :])


def _build_context(folder):
    """What .dockerignore lets through. It ignores everything, lets paths back in, then ignores names."""
    first, *rules = re.findall(r"^[^#\n].*", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    assert first == "*"
    ignored = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule[0] != "!"))
    folder.mkdir()
    for name in (rule[1:] for rule in rules if rule[0] == "!"):
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, folder / name, ignore=ignored)
        else:
            shutil.copy(CHECKOUT / name, folder / name)
    return folder
