"""`wispgate demo --serve` from outside a browser. tests/system/browser/demo has the page."""

import signal
from importlib.resources import files
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support.demo import Demo
from tests.support.servers import eventually

STRANGER = "demo.invalid"


def processes_of(demo):
    parent = psutil.Process(demo.process.pid)
    return [parent, *parent.children(recursive=True)]


def listeners_of(demo):
    sockets = (each for process in processes_of(demo) for each in process.net_connections())
    return {f"http://{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.status == "LISTEN"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")) as demo:
        yield demo


@pytest.fixture(scope="module")
def notes(demo):
    [url] = listeners_of(demo) - {demo.page, demo.gateway}
    return url


@pytest.fixture
def visitor(demo):
    with httpx.Client(base_url=demo.page, timeout=60) as client:
        client.get("/").raise_for_status()
        yield client


def test_its_policy_passes_its_own_cases(shell):
    config = files("wispgate.demo") / "project/wispgate.yaml"
    result = shell.run("policy", "test", "--config", str(config))
    assert (result.stdout, result.stderr) == ("tasks: 5 of 5 cases pass\n", "")


def test_it_listens_on_loopback_only(demo):
    assert [urlsplit(each).hostname for each in listeners_of(demo)] == ["127.0.0.1"] * 3


def test_its_own_servers_refuse_other_hosts_and_origins(demo, notes, visitor):
    for method, url in [("GET", "/"), ("GET", "/tasks"), ("POST", "/token"), ("GET", f"{notes}/consent.css")]:
        assert visitor.request(method, url).status_code == 200
        for header in (
            {"host": STRANGER},
            {"origin": f"http://{STRANGER}"},
            {"origin": demo.gateway},
            {"origin": "null"},
        ):
            refusal = visitor.request(method, url, headers=header)
            assert (refusal.status_code, "only its own pages" in refusal.text) == (403, True), (url, header)


def test_a_token_is_for_a_visitor_the_page_and_the_assistant(demo, visitor):
    assert httpx.post(f"{demo.page}/token").status_code == 401
    token = visitor.post("/token").json()["token"]

    def get(path, origin):
        return httpx.get(demo.gateway + path, headers={"authorization": f"Bearer {token}", "origin": origin})

    assert [each["id"] for each in get("/v1/models", demo.page).json()["data"]] == ["assistant"]
    assert get("/v1/models", f"http://{STRANGER}").status_code == 403
    assert get("/admin/audit", demo.page).status_code == 403


def test_tasks_and_notes_are_reached_only_through_the_gateway(notes, visitor):
    user = visitor.get("/session").json()["user"]
    assert visitor.delete(f"/users/{user}/tasks").status_code == 401
    assert len(visitor.get("/tasks").json()) == 5
    assert visitor.post(f"{notes}/mcp", json={}).status_code == 401
    refusal = visitor.post(f"{notes}/register", json={"redirect_uris": [f"{notes}/elsewhere"]})
    assert refusal.json()["error"] == "invalid_redirect_uri"


@pytest.mark.parametrize("stop", ["Ctrl-C", signal.SIGTERM, signal.SIGHUP], ids=str)
def test_stopping_it_leaves_nothing_behind(tmp_path, stop):
    with Demo(tmp_path) as demo:
        processes = processes_of(demo)
        assert len(processes) > 1
        assert list(tmp_path.iterdir())
        if stop == "Ctrl-C":
            assert demo.press_ctrl_c() == (0, "")
        else:
            # Again and again, so that some land while it cleans up.
            eventually(lambda: demo.process.send_signal(stop) or demo.process.poll() is not None)
            assert (demo.process.returncode, demo.process.stdout.read()) == (0, "")
    assert [each for each in processes if each.is_running()] == []
    assert list(tmp_path.iterdir()) == []


def test_it_ends_if_its_gateway_dies(tmp_path):
    with Demo(tmp_path) as demo:
        processes_of(demo)[1].kill()
        assert demo.process.wait(60) == 1
        assert demo.process.stdout.read() == "Error: The demo's gateway stopped, with status -9.\n"
    assert list(tmp_path.iterdir()) == []
