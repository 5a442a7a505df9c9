"""examples/, started as its README says but on free ports. Forgewisp's runs against our stand-in."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from tests.support.fixtures import new_user
from tests.support.gateway import Gateway
from tests.support.servers import eventually
from tests.system.browser.checks import PHONE, assert_accessible
from tests.system.interop import peers

EXAMPLES = Path(__file__).parents[4] / "examples"
LIBRARIES = {"openai": "/sdk/index.mjs", "@forgewisp/core": "/forgewisp_stand_in.js"}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "tasks", tmp_path_factory.mktemp("examples") / "tasks")
    with Gateway(folder, yaml.safe_load((folder / "wispgate.yaml").read_text())) as gateway:
        yield gateway


@contextmanager
def back_end(gateway, folder, key=None):
    """Gives its address and its key. Each has a user of its own, and so a fresh list of tasks."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def moved(text):
        return re.sub(r"\b[48]000\b", lambda old: str(gateway.port if old[0] == "4000" else port), text)

    for file in (EXAMPLES / "browser").glob("*.*"):
        (folder / file.name).write_text(moved(file.read_text()).replace("example-user", new_user()))
    shutil.copy(Path(__file__).with_name("forgewisp_stand_in.js"), folder)
    (folder / "sdk").symlink_to(peers.HERE / "node_modules" / "openai")
    (folder / "app.html").write_text(f"<script type=importmap>{json.dumps({'imports': LIBRARIES})}</script>")

    [command] = re.findall(r"\$\(wispgate (.*)\)", moved((EXAMPLES / "README.md").read_text()))
    key = key or gateway.cli(*shlex.split(command), check=True).stdout.strip()
    url, environment = f"http://127.0.0.1:{port}", os.environ | {"MINTING_KEY": key}
    with subprocess.Popen([sys.executable, folder / "back_end.py"], env=environment) as process:
        try:
            eventually(lambda: is_up(url))
            yield url, key
        finally:
            process.kill()


def is_up(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success


@pytest.fixture
def app(tasks, tmp_path, page):
    """Its address. Afterwards, the page's requests and the back end's answer are searched for the key."""
    sent = []
    page.on("request", lambda it: sent.append((it.url, it.headers, it.post_data)))
    with back_end(tasks, tmp_path) as (url, key):
        yield url
        minted = httpx.post(f"{url}/token").text
        assert "wgt-" in minted and key not in str([minted, sent])


def choose(page, choice):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('Run delete_task {"id":2}?')
    page.keyboard.press("Enter")  # One too many decides nothing.
    dialog.get_by_role("button", name=choice).click()


def say(page, words):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message").fill(words)
    page.keyboard.press("Enter")
    return page.get_by_role("status")


def test_the_plain_page_lists_rejects_and_deletes(app, page):
    page.set_viewport_size(PHONE["viewport"])
    page.goto(app)
    for words, choice, shown in [
        ("Delete task 2", "Reject", "rejected"),
        ("What's on my list?", None, "2. Call the dentist"),
        ("Delete task 2", "Run", "Deleted task 2"),
    ]:
        status = say(page, words)
        if choice:
            choose(page, choice)
        expect(status).to_contain_text(shown)

    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.route("**/events?*", lambda _: None)  # The next reply stays under way.
    say(page, "What's on my list?")
    page.keyboard.type("And then?\n")
    expect(page.get_by_label("Message")).to_have_value("And then?")
    assert_accessible(page)


@pytest.mark.parametrize("module", ["forgewisp.js", "openai.js"])
def test_an_agent_lists_rejects_and_deletes_with_a_new_token_each_time(app, page, module):
    bearers = set()
    page.on("request", lambda it: "/v1/chat/" in it.url and bearers.add(it.headers.get("authorization")))
    page.goto(f"{app}/app.html")
    script = """([module, words]) => {
        const chunks = [];
        window.outcome = null;
        import(`./${module}`)
            .then(({ask}) => ask(words, chunk => chunks.push(chunk)))
            .then(answer => outcome = [answer, chunks], error => outcome = [error.stack, []]);
    }"""

    def ask(words, choice=None):
        page.evaluate(script, [module, words])
        if choice:
            choose(page, choice)
        answer, chunks = page.wait_for_function("outcome", polling=20).json_value()
        assert "".join(chunks) == answer and len(chunks) > 1
        return answer

    assert "rejected" in ask("Delete task 2", "Reject")
    assert "2. Call the dentist" in ask("What's on my list?")
    assert ask("Delete task 2", "Run") == "Deleted task 2: Call the dentist"
    assert len(bearers) >= 3


def test_a_back_end_with_a_wrong_key_says_so_on_the_page(tasks, tmp_path, page):
    with back_end(tasks, tmp_path, key="sk-wrong") as (url, _):
        page.goto(url)
        expect(say(page, "Hello.")).to_contain_text("The gateway gave no token: HTTP Error 401")
        expect(page.get_by_label("Message")).to_have_value("Hello.")
