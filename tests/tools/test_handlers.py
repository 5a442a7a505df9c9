"""HTTP and Python tools, through a run."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually


def use(gateway, key, provider, name, arguments=None):
    provider.will(calls(name, arguments), turn("Finished."))
    reply = chat(gateway, key, "Go.", user="mallory")
    assert reply.text == "Finished."
    return gateway.run(reply.run_id)["tool_calls"][0]


def test_an_http_tool_acts_as_the_credentials_user(gateway, provider, api):
    key = gateway.key(tools=["*"], user_id="a/b c")
    used = use(gateway, key, provider, "my_file", {"name": "é?x=1#%2F", "user.id": "root", "tags": [1, True]})
    [request] = api.requests
    assert request.target == "/users/a%2Fb%20c/files/%C3%A9%3Fx%3D1%23%252F?user.id=root&tags=1&tags=true"
    assert request.headers["idempotency-key"] == used["id"]


def test_a_tool_that_needs_a_user_says_so(gateway, provider, api):
    assert "`user_id`" in use(gateway, gateway.key(tools=["*"]), provider, "my_file", {"name": "a"})["result"]
    assert api.requests == []


def test_one_users_cookies_do_not_serve_another(gateway, key, provider, api):
    api.handlers["GET"] = lambda exchange: exchange.reply([], headers={"set-cookie": "session=ada"})
    for _ in range(2):
        use(gateway, key, provider, "list_tasks")
    assert "cookie" not in api.requests[1].headers


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        (lambda exchange: exchange.reply(b"", 204), "executed", '{"status":204}'),
        (lambda exchange: exchange.reply(b"Too long", 422), "errored", "answered 422: Too long"),
        (lambda exchange: exchange.reply(b"", 307, {"location": "/elsewhere"}), "errored", "answered 307"),
        (lambda exchange: exchange.reply(b"x" * 3_000_000), "executed", "limits.tool_result"),
        (lambda exchange: exchange.reply(b"", 504), "unknown", "may or may not"),
        (lambda exchange: exchange.cut(reset=True), "unknown", "may or may not"),
        (lambda exchange: exchange.peer_leaves(), "unknown", "within 0.3 s"),
    ],
)
def test_a_write_is_sent_once_and_reported_truly(gateway, open_key, provider, api, answer, status, cause):
    api.handlers["POST"] = answer
    used = use(gateway, open_key, provider, "slow_post", {"a": [1]})
    assert (used["status"], cause in used["result"]) == (status, True)
    assert [each.json for each in api.requests] == [{"a": [1]}]


def test_a_python_tool_is_told_its_user_and_call(gateway, provider):
    used = use(gateway, gateway.key(tools=["*"], user_id="ada"), provider, "py_read", {"do": "context"})
    context = json.loads(used["result"])
    assert (context["user"], context["call"]) == ("ada", used["id"])
    assert gateway.run(context["run"])["status"] == "completed"


@pytest.mark.parametrize(
    ("name", "do", "result"),
    [
        ("py_read", "refuse", {"error": "No such task."}),
        ("py_read", "raise", {"error": "KeyError: '[redacted]'"}),
        ("py_read", "exit", {"error": "The tool exited with status 3."}),
        ("py_read", "odd", {"path": "a/b", "set": [1], "nan": None}),
        ("py_read", "nothing", None),
        ("py_stubborn", "", {"error": "The tool didn't finish within 0.2 s."}),
    ],
)
def test_whatever_a_python_tool_does_the_model_gets_json(gateway, key, provider, name, do, result):
    assert json.loads(use(gateway, key, provider, name, {"do": do})["result"]) == result


def test_blocking_handlers_stall_no_other_request(gateway, key, provider, tmp_path):
    flags = [tmp_path / f"flag{n}" for n in range(50)]
    provider.will(turn("", *(call("py_read", {"do": "block", "path": str(flag)}) for flag in flags)))
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(chat, gateway, key, "Block.")
        eventually(lambda: len(list(tmp_path.glob("*.began"))) == len(flags))
        assert (
            use(gateway, key, provider, "py_read", {"do": "repeat", "text": "a", "times": 2})["result"]
            == "aa"
        )
        provider.will(turn("Unblocked."))
        for flag in flags:
            flag.touch()
        assert blocked.result().text == "Unblocked."


def test_a_handler_that_raises_stop_iteration_fails_at_once(own_gateway, provider):
    gateway = own_gateway()
    gateway.kill()
    (gateway.directory / "finder.py").write_text("def find(args, context):\n    return next(iter([]))\n")
    gateway.config["tools"] = {"find": {"tier": "write", "python": "finder:find", "timeout": 2}}
    gateway.start()
    provider.will(calls("find"), turn("Done."))
    chat(gateway, gateway.key(tools=["*"], policy="open"), "Find.")
    assert "StopIteration" in provider.results()[0]
