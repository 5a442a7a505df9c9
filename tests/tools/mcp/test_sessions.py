"""What a server remembers in a session stays with one user."""

import threading
from contextlib import ExitStack, closing

import anyio
import psutil
import pytest
from starlette.responses import JSONResponse

from tests.support.clients import chat
from tests.support.fixtures import ORIGIN, new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import McpServer, SseServer, text, tool
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from tests.tools.mcp.plain_client import UNRULY, call, started, text_of


class Notebook:
    """Its tool `note` adds a word to its session's notes, and returns them all. `wait` holds a session."""

    def __init__(self, **options):
        self.notes = {}
        self.released = threading.Event()
        super().__init__(**options)
        self.definitions = [tool("note"), tool("wait")]

    async def _run(self, context, params, arguments):
        while params.name == "wait" and not self.released.is_set():
            await anyio.sleep(0.02)
        request = context.request
        session = request.headers.get("mcp-session-id") or request.query_params["session_id"]
        notes = self.notes.setdefault(session, [])
        notes.append(arguments.get("word", ""))
        return text(" ".join(notes))


class StreamableNotebook(Notebook, McpServer):
    pass


class SseNotebook(Notebook, SseServer):
    pass


@pytest.fixture(scope="module")
def _brokering(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("sessions")
    with ExitStack() as stack:
        servers = {
            "http": stack.enter_context(StreamableNotebook(legacy=True)),
            "sse": stack.enter_context(SseNotebook()),
            "new": stack.enter_context(McpServer()),
        }
        http = {"url": servers["http"].url}
        settings = {name: {"url": each.url} for name, each in servers.items()} | {
            "shared": http | {"sessions": "shared"},
            "few": http | {"max_sessions": 2},
            "four": http | {"max_sessions": 4},
            "brief": http | {"session_idle": 0.2},
            "program": UNRULY,
            "programs": UNRULY | {"sessions": "per_user", "max_sessions": 2},
        }
        config = standard_config(directory, *_peers)
        config["mcp_servers"] = {name: each | {"labels": {"*": []}} for name, each in settings.items()}
        gateway = stack.enter_context(Gateway(directory, config))
        assert {each["state"] for each in gateway.get("/admin/mcp").json()["data"]} == {"ready"}
        yield gateway, servers


def key_for(gateway, **fields):
    return gateway.key(tools=["*"], policy="open", **fields)


def users(gateway, count):
    return [key_for(gateway, user_id=new_user()) for _ in range(count)]


def visitors(gateway, count):
    public = key_for(gateway, public=True, origins=[ORIGIN], max_budget=1)
    headers = {"authorization": f"Bearer {public}", "origin": ORIGIN}
    minted = (gateway.http.post("/v1/tokens", json={}, headers=headers) for _ in range(count))
    return [each.raise_for_status().json()["token"] for each in minted]


def note(gateway, key, server, word):
    return call(gateway, key, f"{server}__note", {"word": word})


def ended_sessions(server):
    """Returns a list that collects the id of each session that the gateway ends."""
    ended = []

    async def intercept(request):
        if request.method == "DELETE":
            ended.append(request.headers["mcp-session-id"])

    server.intercept = intercept
    return ended


@pytest.mark.parametrize("kind", ["http", "sse"])
@pytest.mark.parametrize("callers", [users, visitors])
def test_each_user_has_a_session_of_their_own(gateway, kind, callers):
    ada, bob = callers(gateway, 2)
    assert note(gateway, ada, kind, "ada") == "ada"
    assert note(gateway, bob, kind, "bob") == "bob"
    assert note(gateway, ada, kind, "again") == "ada again"


def test_a_shared_session_is_a_setting(gateway):
    ada, bob = users(gateway, 2)
    note(gateway, ada, "shared", "ada")
    assert note(gateway, bob, "shared", "bob") == "ada bob"


def test_a_key_without_a_user_has_a_session_for_as_long_as_one_run(gateway, provider, servers):
    key, ended = key_for(gateway), ended_sessions(servers["http"])
    provider.will(calls("http__note", {"word": "one"}), calls("http__note", {"word": "two"}), turn("Done."))
    chat(gateway, key, "Take notes")
    assert provider.results() == ["one", "one two"]
    assert note(gateway, key, "http", "stranger") == "stranger"
    eventually(lambda: ["one", "two"] in map(servers["http"].notes.get, ended))


def test_an_idle_session_is_ended(gateway, servers, open_key):
    ended = ended_sessions(servers["http"])
    note(gateway, open_key, "brief", "fleeting")
    eventually(lambda: ["fleeting"] in map(servers["http"].notes.get, ended))
    assert note(gateway, open_key, "brief", "anew") == "anew"


def test_the_least_recently_used_session_makes_room(gateway, servers):
    ada, bob, cy = users(gateway, 3)
    ended = ended_sessions(servers["http"])
    for key, word in [(ada, "a"), (bob, "b"), (ada, "a"), (cy, "c")]:
        note(gateway, key, "few", word)
    eventually(lambda: ["b"] in map(servers["http"].notes.get, ended))
    assert note(gateway, ada, "few", "a") == "a a a"


@pytest.mark.parametrize("greedy", ["key", "visitors"])
def test_one_caller_can_neither_take_every_session_nor_end_a_users(gateway, servers, open_key, greedy):
    server = servers["http"]
    server.released.clear()
    *allowed, refused = [key_for(gateway)] * 3 if greedy == "key" else visitors(gateway, 2)
    note(gateway, open_key, "four", "kept")
    with ExitStack() as stack:
        stack.callback(server.released.set)
        held = [stack.enter_context(closing(started(gateway, key, "four__wait"))) for key in allowed]
        eventually(lambda: server.calls.count(("wait", {})) == len(held))
        assert "was not sent" in note(gateway, refused, "four", "more")
        assert note(gateway, open_key, "four", "still") == "kept still"
        assert note(gateway, *users(gateway, 1), "four", "newcomer") == "newcomer"
        server.released.set()
        assert [text_of(each) for each in held] == [""] * len(held)


def test_a_revision_without_sessions_gets_no_cookie_from_another_users_call(gateway, servers):
    cookies = []

    async def intercept(request):
        if b"tools/call" not in await request.body():
            return None
        cookies.append(request.headers.get("cookie"))
        answer = {"jsonrpc": "2.0", "id": (await request.json())["id"], "result": text("Done.")}
        return JSONResponse(answer, headers={"set-cookie": "cart=1"})

    servers["new"].intercept = intercept
    assert [call(gateway, key, "new__echo") for key in users(gateway, 2)] == ["Done."] * 2
    assert cookies == [None, None]


def test_a_program_is_shared_unless_each_user_is_to_have_one(gateway):
    keys = users(gateway, 3)
    assert len({int(call(gateway, key, "program__pid")) for key in keys}) == 1
    pids = [int(call(gateway, key, "programs__pid")) for key in keys]
    assert len(set(pids)) == 3 and int(call(gateway, keys[2], "programs__pid")) == pids[2]
    eventually(lambda: not psutil.pid_exists(pids[0]))
