"""server-everything and server-filesystem, used through chat requests."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import pytest

from bench.server import free_port
from tests.support import one_call
from tests.support.clients import assistant, chat, events, in_background, user
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from tests.system.interop.peers import NODE, script

each_transport = pytest.mark.parametrize("server", ["piped", "served", "sse"])


@contextmanager
def everything_over_http(transport="streamableHttp", path="/mcp"):
    port = free_port()
    url, environment = f"http://127.0.0.1:{port}", {"PATH": os.environ["PATH"], "PORT": str(port)}

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(url)

    command = [*NODE, script("server-everything"), transport]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(answers, 30)
            yield url + path
        finally:
            process.kill()


def program(package, *arguments):
    return {"command": NODE[0], "args": [*NODE[1:], script(package), *arguments]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def _gateway(tmp_path_factory, _peers, files):
    directory = tmp_path_factory.mktemp("reference")
    # That tool would fetch an outside URL.
    everything = {"tiers": {"*": "read"}, "labels": {"*": ["private"]}, "deny": ["gzip-file-as-resource"]}
    with everything_over_http() as url, everything_over_http("sse", "/sse") as sse_url:
        config = standard_config(directory, *_peers)
        config["models"]["seeing"] = config["models"]["chat"] | {"vision": True}
        config["mcp_servers"] = {
            "piped": program("server-everything", "stdio") | everything | {"env": {"GREETING": "hello"}},
            "served": {"url": url} | everything,
            "sse": {"url": sse_url} | everything,
            "files": program("server-filesystem", str(files)) | {"trust_annotations": True},
        }
        with Gateway(directory, config) as gateway:
            states = [(each["state"], each["withheld"]) for each in gateway.get("/admin/mcp").json()["data"]]
            assert states == [("ready", [])] * 4
            yield gateway


@pytest.fixture
def gateway(_gateway, provider):
    return _gateway


@pytest.fixture
def key(gateway):
    return gateway.key(tools=["piped__*", "served__*", "sse__*", "files__*"], user_id=new_user())


@pytest.fixture
def use(gateway, provider, key):
    return partial(one_call.use, gateway, provider, key)


@each_transport
def test_each_kind_of_result_reaches_the_model(use, provider, server):
    assert use(f"{server}__echo", {"message": "Grüß dich"}) == "Echo: Grüß dich"
    assert "temperature" in json.loads(use(f"{server}__get-structured-content", {"location": "Chicago"}))
    assert "demo://resource/" in use(f"{server}__get-resource-links", {"count": 1})
    use(f"{server}__get-tiny-image", model="seeing")
    assert "data:image/png;base64," in json.dumps(provider.last["messages"][-1])


@each_transport
def test_progress_reaches_the_client(gateway, provider, key, server):
    provider.will(
        calls(f"{server}__trigger-long-running-operation", {"duration": 1, "steps": 2}), turn("Done.")
    )
    run_id = in_background(gateway, key)
    gateway.run_once(run_id, "completed")
    reports = [each for each in events(gateway, key, run_id) if each["type"] == "progress"]
    assert (reports[0]["progress"], reports[0]["total"]) == (1, 2)


@each_transport
def test_the_user_answers_a_servers_form(gateway, provider, key, server):
    provider.will(calls(f"{server}__trigger-elicitation-request"), turn("Done."))
    asking = chat(gateway, key, "Ask me").text
    assert f"The MCP server {server} asks" in asking
    assert chat(gateway, key, [user("Ask me"), assistant(asking), user("name: Ada")]).text == "Done."
    assert "Name: Ada" in provider.results()[0]


def test_a_program_gets_nothing_of_the_gateways_environment(use):
    environment = json.loads(use("piped__get-env"))
    assert environment.pop("GREETING") == "hello"
    assert set(environment) <= {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}


def test_a_file_is_read_at_once(use, files):
    (files / "note.txt").write_text("Buy milk.")
    assert use("files__read_text_file", {"path": str(files / "note.txt")}).startswith("Buy milk.")
    assert "Access denied" in use("files__read_text_file", {"path": str(files.parent / "other.txt")})


@pytest.mark.parametrize("approve", [True, False])
def test_a_file_is_written_only_once_that_is_confirmed(gateway, provider, key, files, approve):
    path = files / f"{approve}.txt"
    provider.will(calls("files__write_file", {"path": str(path), "content": "Hello."}), turn("Done."))
    run_id = in_background(gateway, key)
    [approval] = eventually(lambda: gateway.pending(key))
    assert not path.exists()
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=approve)
    gateway.run_once(run_id, "completed")
    assert (path.exists() and path.read_text()) == (approve and "Hello.")
