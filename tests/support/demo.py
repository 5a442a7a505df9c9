"""`wispgate demo --serve`, started as a user would start it."""

import os
import re
import signal
import subprocess

import httpx

from tests.support.gateway import COMMAND
from tests.support.providers.provider import Provider

# What would lead the demo to the developer's own provider, Ollama or browser.
_PERSONAL = re.compile(r"WISPGATE_.*|.*_(API_KEY|BASE_URL)|OLLAMA_HOST|BROWSER|(WAYLAND_)?DISPLAY")


def impersonal(environment):
    kept = {name: value for name, value in environment.items() if not _PERSONAL.fullmatch(name)}
    return kept | {"BROWSER": "true"}


class Demo:
    def __init__(self, directory, *options, command=COMMAND, **variables):
        environment = impersonal(os.environ) | {"TMPDIR": str(directory)} | variables
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(
            [command, "demo", "--serve", *options],
            cwd=directory,
            env=environment,
            text=True,
            start_new_session=True,
            **streams,
        )

    def __enter__(self):
        self.printed = ""
        try:
            while "Ctrl-C" not in self.printed:
                line = self.process.stdout.readline()
                assert line, self.printed
                self.printed += line
        except BaseException:
            self.__exit__()
            raise
        self.page, self.console, self.master_key = (
            re.search(rf"{name} +(\S+)", self.printed)[1] for name in ("Page", "Console", "Master key")
        )
        self.gateway = self.console.removesuffix("/console/")
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)

    def press_ctrl_c(self):
        """Signals the gateway too, as a terminal does. Gives the exit status and the rest of the output."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60), self.process.stdout.read()

    def as_operator(self, path, **query):
        headers = {"authorization": f"Bearer {self.master_key}"}
        return httpx.get(self.gateway + path, params=query, headers=headers).raise_for_status().json()


class Ollama(Provider):
    """`models` gives each one's capabilities, by its name."""

    def __init__(self, **models):
        super().__init__()
        self.models = models

    def answer(self, exchange):
        if exchange.path == "/api/tags":
            return exchange.reply({"models": [{"name": name} for name in self.models]})
        if exchange.path == "/api/show":
            return exchange.reply({"capabilities": self.models[exchange.received.json["model"]]})
        return super().answer(exchange)
