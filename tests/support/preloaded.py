"""Runs the `wispgate` command in a process forked from one that has already imported its libraries.

The package tests start hundreds of gateways, and importing libraries is most of each start. Wispgate's own
modules are not preloaded, so they are imported as they are for a user.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from importlib.metadata import entry_points

_LIBRARIES = [
    "aiohttp", "authlib.oidc.core", "click", "cryptography.fernet", "genai_prices",
    "filelock", "httpx", "joserfc.jwt", "jsonschema", "litestar", "mcp.client.sse", "mcp.server", "msgspec",
    "prometheus_client", "redis.asyncio", "regex", "ruamel.yaml", "structlog", "uvicorn", "uvloop",
]  # fmt: skip
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload([__name__, *_LIBRARIES])
[_COMMAND] = entry_points(group="console_scripts", name="wispgate")


class PreloadedCommand:
    """The running command, with the parts of `Popen` that tests use."""

    def __init__(self, command, *, cwd, env, log):
        self.args = command
        self._process = _FORK_SERVER.Process(target=_run, args=(command, cwd, env, log))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(command, cwd, env, log):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = command
    sys.dont_write_bytecode = False
    _COMMAND.load()()
