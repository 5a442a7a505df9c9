import os
import pty
import re
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.demo import impersonal
from tests.support.servers import eventually


@pytest.fixture(autouse=True)
def scratch(shell, tmp_path):
    """Where the demo keeps its temporary files."""
    shell.environment = impersonal(shell.environment) | {"TMPDIR": str(tmp_path)}
    return tmp_path


class Terminal:
    def __init__(self, shell):
        self._ours, theirs = pty.openpty()
        shell.started.callback(os.close, self._ours)
        self.demo = shell.start("demo", stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "dumb"})
        os.close(theirs)

    def read_until(self, text):
        seen = self._read(lambda seen: text.encode() in seen)
        assert text in seen, seen
        return seen

    def read_to_end(self):
        return self._read(lambda seen: False)

    def _read(self, is_enough):
        seen = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while not is_enough(seen) and (piece := os.read(self._ours, 4096)):
                seen += piece
        return seen.decode(errors="replace")

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())


def test_it_reads_deletes_and_shows_the_trail(shell, scratch):
    printed = shell.run("demo", WISPGATE_CONFIG="elsewhere.yaml", WISPGATE_STORE="not a store").stdout
    before, after = printed.split("The list again")
    assert "2. Call the dentist" in before
    assert "auto-confirmed" in before
    assert re.search(r"1\. Buy milk\s+3\. Water the plants", after)
    assert re.findall(r"ada +(\w+)", after) == [
        "function_requested",
        "validation_passed",
        "confirmation_requested",
        "confirmation_accepted",
        "function_started",
        "function_executed",
    ]
    assert "scripted" in before
    assert "OPENAI_API_KEY" in after
    assert "wispgate demo --serve" in after
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(("answer", "record"), [("y", "function_executed"), ("n", "confirmation_rejected")])
def test_on_a_terminal_the_user_decides(shell, answer, record):
    terminal = Terminal(shell)
    terminal.read_until("[y/n]")
    terminal.type(answer)
    rest = terminal.read_until("OPENAI_API_KEY")
    assert record in rest
    assert ("2. Call the dentist" in rest) == (answer == "n")


def test_on_a_terminal_the_tour_ends_by_opening_the_page(shell, scratch):
    browser = scratch / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opened\n')
    browser.chmod(0o755)
    shell.environment["BROWSER"] = str(browser)
    terminal = Terminal(shell)
    terminal.read_until("[y/n]")
    terminal.type("y")
    page = re.search(r"Page +(\S+)", terminal.read_until("Ctrl-C"))[1]
    opened = scratch / "opened"
    eventually(lambda: opened.exists() and opened.read_text().strip() == page)
    assert "a Wispgate demo" in httpx.get(page).text


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(shell, scratch, interruption):
    terminal = Terminal(shell)
    terminal.read_until("[y/n]")
    [server] = psutil.Process(terminal.demo.pid).children()
    terminal.demo.send_signal(interruption)
    assert "Traceback" not in terminal.read_to_end()
    terminal.demo.wait(60)
    assert not server.is_running()
    assert list(scratch.iterdir()) == []
