"""Follows the tutorial with its own files and commands, from an empty folder to Approve in Chromium."""

import re
import socket

from playwright.sync_api import expect

from tests.support.servers import eventually
from tests.system.manual.pages import runs
from tests.system.manual.terminal import Terminal

GATEWAY = "http://127.0.0.1:4000"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def send(tab, text):
    tab.get_by_label("Message").fill(text)
    tab.get_by_role("button", name="Send").click()


def shows(tab, text):
    expect(tab.locator("#reply")).to_have_text(text, timeout=60_000)


def try_the_page(tab):
    """Take the steps under "Try it", and check what the tutorial says each one shows."""
    send(tab, "list")
    shows(tab, "1. Buy milk 2. Call the dentist")

    send(tab, "delete task 2")
    expect(tab.get_by_role("dialog")).to_contain_text('Run delete_task {"id":2}?', timeout=60_000)
    tab.get_by_role("button", name="Approve").click()
    shows(tab, "Deleted: Call the dentist")
    send(tab, "list")
    shows(tab, "1. Buy milk")

    send(tab, "delete task 1")
    tab.get_by_role("button", name="Reject").click()
    shows(tab, re.compile("error"))
    send(tab, "list")
    shows(tab, "1. Buy milk")


@runs(
    "tutorial.md",
    install="pip install",
    tools="def delete_task",
    config="provider: mock",
    serve="wispgate serve",
    html="<!doctype html>",
    back_end="class Handler",
    start_back_end="python3 server.py",
    env="OPENAI_API_KEY",
    real_model="provider: openai",
)
def test_the_tutorial_ends_in_a_page_with_a_confirmed_tool(
    tmp_path,
    page,
    install,
    tools,
    config,
    serve,
    html,
    back_end,
    start_back_end,
    env,
    real_model,
):
    # tests/system/packaging covers the install itself.
    *_, version = Terminal(tmp_path).run(install.without("python3").without("source").without("pip"))
    assert re.search(r"\d+\.\d+", version)
    folder = tmp_path / "todo"
    (folder / "tasks.py").write_text(tools.text)
    (folder / "wispgate.yaml").write_text(config.text)

    first_terminal = Terminal(folder)
    with first_terminal.serving(serve) as gateway_url:
        printed = first_terminal.log.read_text()
        assert "delete_task" in printed
        assert (folder / ".wispgate/master_key").read_text().strip() in printed

        port = free_port()
        (folder / "index.html").write_text(html.filled({GATEWAY: gateway_url}).text)
        (folder / "server.py").write_text(back_end.filled({"8000": port, GATEWAY: gateway_url}).text)
        commands = start_back_end.without("source").filled({"8000": port})
        with Terminal(tmp_path).serving(commands, options="") as page_url:
            page.goto(page_url)
            try_the_page(page)

        # Loading a config doesn't call its provider, so this step stays offline too.
        (folder / ".env").write_text(env.filled({"sk-...": "sk-0123456789abcdef"}).text)
        tools_section = config.text[config.text.index("\ntools:") :]
        (folder / "wispgate.yaml").write_text(real_model.text + tools_section)
        eventually(lambda: "config reloaded" in first_terminal.log.read_text(), 60)
        assert "assistant (openai)" in first_terminal.shell("wispgate check").stdout
