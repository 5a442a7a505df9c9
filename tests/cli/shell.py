"""Runs the installed command as a user would."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.gateway import COMMAND


class Shell:
    """The installed command, run in one folder without the developer's own settings."""

    def __init__(self, directory):
        self.directory = directory
        self.environment = {name: value for name, value in os.environ.items() if "WISPGATE_" not in name}
        self.started = ExitStack()

    def start(self, *arguments, env=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [COMMAND, *arguments],
            cwd=self.directory,
            env=self.environment | (env or {}),
            text=True,
            **streams | options,
        )
        self.started.enter_context(process)
        self.started.callback(process.terminate)
        return process

    def run(self, *arguments, status=0, **env):
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=100)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def error(self, *arguments, **env):
        """The message of a command that has to fail in one line."""
        result = self.run(*arguments, status=1, **env)
        [line] = result.stderr.splitlines()
        assert result.stdout == ""
        return line.removeprefix("Error: ")


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    with shell.started:
        yield shell
