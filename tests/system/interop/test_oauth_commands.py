"""`wispgate mcp login`, `list` and `reseal`, against oidc-provider."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.support.fixtures import on_both_stores
from tests.support.gateway import COMMAND, SECRET_KEY
from tests.support.servers import eventually
from tests.system.interop.oauth_people import Person, link_in, obliging_model

pytest_plugins = ["tests.system.interop.oauth_fixtures"]

NEW_KEY = "root-secret-1b6e0d92c7a4f3581b6e0d92c7a4f358"


@contextmanager
def logging_in(ada, *options):
    """Its browser only prints the link."""
    command = [COMMAND, "mcp", "login", "notes", "--key", ada.key, *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"BROWSER": "echo"}
    with subprocess.Popen(
        command, cwd=ada.replicas[0].directory, env=environment, text=True, **pipes
    ) as login:
        try:
            yield login
        finally:
            login.kill()


def test_login_opens_a_browser_and_passes_the_code_on(person, replicas):
    ada = person()
    with logging_in(ada, "--url", replicas[0].url) as login:
        back = ada.visit(ada.authorize(link_in(login.stdout.readline()))).headers["location"]
        assert back.startswith("http://127.0.0.1:") and "close this window" in httpx.get(back).text
        assert login.communicate(timeout=30)[0] == "Connected notes.\n" and login.returncode == 0
    assert ada.ask("notes__me").text == f"This is {ada.name}."


def test_login_takes_a_pasted_code_and_wakes_the_run(person, replicas):
    ada = person()
    waiting = ada.say("notes__me").run_id
    with logging_in(ada, "--paste") as login:
        code = ada.sign_in(link_in(login.stderr.readline()))
        assert login.communicate(f" {code}\n", timeout=30)[0].strip() == "Connected notes."
    assert replicas[0].run_once(waiting, "completed")["output_text"] == f"This is {ada.name}."


def test_login_ends_when_the_user_denies(person, replicas):
    ada = person()
    with logging_in(ada, "--url", replicas[0].url) as login:
        back = ada.visit(ada.authorize(link_in(login.stdout.readline()), deny="1")).headers["location"]
        assert back.startswith("http://127.0.0.1:") and "Nothing was connected" in httpx.get(back).text
        assert "access_denied" in login.communicate(timeout=30)[1] and login.returncode == 1


@pytest.mark.parametrize("options", [[], ["--paste"]])
def test_one_ctrl_c_ends_a_login(person, replicas, options):
    with logging_in(person(), "--url", replicas[0].url, *options) as login:
        assert link_in(login.stderr.readline())
        assert not options or login.stderr.read(4) == "Code"
        # Python misses a signal that comes between its prompt and its read.
        eventually(lambda: psutil.Process(login.pid).status() == psutil.STATUS_SLEEPING)
        login.send_signal(signal.SIGINT)
        assert login.wait(30) != 0 and "Traceback" not in login.stderr.read()


def test_login_says_that_it_needs_a_users_key(replicas):
    done = replicas[0].cli("mcp", "login", "notes", "--paste", "--url", replicas[0].url)
    assert done.returncode == 1 and "--key" in done.stderr


def test_list_shows_what_users_were_shown(person, replicas):
    assert person().connect().ask("Hi").text == "Hello."
    done = replicas[1].cli("mcp", "list", "--url", replicas[1].url)
    notes, office = done.stdout.split("\n\n")
    assert "each user connects" in notes and "notes__me" in notes and "notes__save" in notes
    assert "ready" in office and "office__me" in office


@on_both_stores
def test_the_secret_key_is_rotated_without_losing_a_grant(own_gateway, oauth_settings, provider, authority):
    # Over plain http the gateway registers as another kind of client.
    gateway = own_gateway(**oauth_settings | {"public_url": "http://localhost:4000"})
    ada, provider.otherwise = Person([gateway]).connect(), obliging_model

    def restart(**keys):
        gateway.stop()
        gateway.config |= keys
        gateway.start()

    def reseal():
        return json.loads(gateway.cli("mcp", "reseal", "--json", "--url", gateway.url).stdout)

    restart(secret_key=NEW_KEY)
    assert not ada.connection["connected"]
    assert (counts := reseal())["resealed"] == 0 < counts["unreadable"]

    restart(other_secret_keys=[SECRET_KEY])
    assert ada.connection["connected"]
    assert reseal() == {"resealed": counts["unreadable"], "unreadable": 0}

    restart(other_secret_keys=[])
    authority.destroy("access_token", account=ada.name)
    assert ada.ask("notes__me").text == f"This is {ada.name}."
    assert gateway.post("/admin/erase", user=ada.name).json()["connections"] == 1
